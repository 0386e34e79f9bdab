"""Downloads, by the Hub's own client from a stand-in for the Hub on this machine."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import urlsplit

import huggingface_hub
import pytest
import torch
from click.testing import CliRunner
from references import Whisper
from safetensors.numpy import load_file, save
from speech import SENTENCES, speak, words
from stored_models import flip, refusal, text_of

import transcribe_ggml as tg
from transcribe_ggml.cli import main
from transcribe_ggml.families.base import Alias
from transcribe_ggml.families.granite5 import LANGUAGES, Granite5

pytestmark = pytest.mark.slow
COMMIT = "c0" * 20
GRANITE = Granite5.aliases["granite-5"].repository
CARD = b"---\nlanguage: [en, de]\nlicense: mit\n---\n"


def described(name, data):
    entry = {"type": "file", "path": name, "size": len(data)}
    entry["oid"] = hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()
    if name.endswith((".safetensors", ".bin", ".nemo")):
        entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 134}
    return entry


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, files, headers = urlsplit(self.path).path, self.server.files, {"X-Repo-Commit": COMMIT}
        if "/resolve/" in path:
            name = path.partition("/resolve/")[2].partition("/")[2]
            body, entry = files[name], described(name, files[name])
            headers["ETag"] = f'"{entry.get("lfs", entry)["oid"]}"'
            self.server.sent += [name] * (self.command == "GET")
        else:
            listing = [described(*file) for file in files.items()]
            body = json.dumps(listing if "/tree/" in path else {"id": "a/b", "sha": COMMIT}).encode()
        self.send_response(200)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch, cache):
    """Every repository has its `files`. `sent` lists those that were downloaded."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.sent, address = {}, [], f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
        }
        for setting in settings.items():
            monkeypatch.setattr(huggingface_hub.constants, *setting)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def offline():
    return mock.patch.object(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def downloaded(tmp_path, name):
    (path,) = tmp_path.glob(f"hub/*/snapshots/*/{name}")
    return path


def test_only_the_files_that_a_model_needs_are_downloaded(hub, built):
    """The listing is whisper-large-v3's, whose weights are there in five forms."""
    unneeded = """
        .gitattributes added_tokens.json flax_model.msgpack merges.txt model.fp32-00001-of-00002.safetensors
        model.fp32-00002-of-00002.safetensors model.safetensors.index.fp32.json normalizer.json preprocessor_config.json
        pytorch_model.bin pytorch_model.bin.index.fp32.json pytorch_model.fp32-00001-of-00002.bin
        pytorch_model.fp32-00002-of-00002.bin special_tokens_map.json tokenizer_config.json vocab.json
    """
    needed = files_in(built(Whisper).path) | {"README.md": CARD}
    hub.files |= needed | {name: name.encode() for name in unneeded.split()}
    assert text_of("whisper-large-v3") == text_of(built(Whisper).path)
    assert sorted(hub.sent) == sorted(needed)
    assert sum(name.endswith(".safetensors") for name in needed) == 1


def test_a_model_that_we_cannot_run_is_refused_before_its_weights_come(hub):
    hub.files |= {"config.json": b'{"model_type": "bert"}', "model.safetensors": b"weights"}
    assert "someone/bert is a 'bert' model" in refusal("someone/bert")
    assert hub.sent == ["config.json"]


def test_offline_only_the_needed_files_must_be_there(hub, tiny_folder, tiny, cache, tmp_path):
    hub.files |= files_in(tiny_folder) | {"README.md": CARD}
    huggingface_hub.snapshot_download(GRANITE, ignore_patterns="README.md")
    with offline():
        model = tg.load("granite-5")
        assert (text_of(model), model.languages) == (text_of(tiny), LANGUAGES)
        shutil.rmtree(cache)
        downloaded(tmp_path, "tokenizer.json").unlink()
        assert "the first run needs the network" in refusal("granite-5")
    assert tg.load("granite-5").languages == ("en", "de")


def test_shards_that_are_not_all_there_are_not_converted(hub, tiny_folder, tiny, cache, tmp_path):
    hub.files |= files_in(tiny_folder)
    del hub.files["model.safetensors"]
    tensors = [*load_file(tiny_folder / "model.safetensors").items()]
    hub.files |= {f"model-0000{n + 1}-of-00002.safetensors": save(dict(tensors[n::2])) for n in range(2)}
    assert text_of("granite-5") == text_of(tiny)
    shutil.rmtree(cache)
    downloaded(tmp_path, "model-00002-*").unlink()
    with offline():
        assert "the first run needs the network" in refusal("granite-5")


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_a_damaged_download_is_fetched_again(hub, tiny_folder, tiny, cache, tmp_path, name):
    hub.files |= files_in(tiny_folder)
    tg.load("granite-5")
    shutil.rmtree(cache)
    flip(path := downloaded(tmp_path, name), len(hub.files[name]) - 200)
    with offline():
        assert f"{path} does not match the Hub's checksum" in refusal("granite-5")
    hub.sent.clear()
    assert (text_of("granite-5"), hub.sent) == (text_of(tiny), [name])


def test_a_prepared_model_needs_neither_the_hub_nor_its_download(hub, tiny_folder, tiny, cache, tmp_path):
    def command(*arguments):
        return CliRunner().invoke(main, arguments, catch_exceptions=False).output

    hub.files |= files_in(tiny_folder)
    assert command("cache", "prepare", "granite-5").startswith("Prepared granite-5")
    size = sum(len(hub.files[name]) for name in hub.sent)
    assert command("cache").splitlines()[1].split()[3] == f"{size / 1e6:.1f}"
    assert "q8_0" in command("models").splitlines()[1]
    image = shutil.copytree(cache, tmp_path / "image", copy_function=shutil.copyfile)
    assert command("cache", "remove", "--download", "granite-5").count("Removed") == 2
    assert not [*tmp_path.glob("hub/*/blobs/*"), *cache.glob("models/*")]
    image.replace(shutil.rmtree(cache) or cache)
    with offline():
        assert text_of("granite-5") == text_of(tiny)


def test_a_repository_with_only_a_nemo_archive(hub, built, tmp_path):
    from references import ParakeetCtc
    from test_nemo_archives import CONFIGS, archive, nemo_weights, saved

    path = archive(tmp_path / "model.nemo", CONFIGS[ParakeetCtc], saved(nemo_weights(built(ParakeetCtc))))
    hub.files |= {"model.nemo": path.read_bytes(), "README.md": CARD, "plot.json": b"{}"}
    model = tg.load("someone/parakeet")
    assert (text_of(model), model.languages, hub.sent) == (text_of(path), ("en", "de"), ["model.nemo", "README.md"])


def test_a_tuned_whisper_with_pickled_weights_and_a_slow_tokenizer(whisper_folder, cache, tmp_path):
    (folder := tmp_path / "tuned" / "whisper").mkdir(parents=True)
    for name in "config.json", "generation_config.json", "vocab.json", "added_tokens.json":
        shutil.copy(whisper_folder / name, folder)
    merges = json.loads((whisper_folder / "tokenizer.json").read_bytes())["model"]["merges"]
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *merges, ""]), "utf-8")
    weights = load_file(whisper_folder / "model.safetensors")
    torch.save({name: torch.tensor(values) for name, values in weights.items()}, folder / "pytorch_model.bin")
    tuned, original = (tg.load(x, quant="f16").metadata for x in (folder, whisper_folder))
    assert {key for key in original if tuned.get(key) != original[key]} <= {"general.name", "general.license"}


def test_a_whisper_that_was_distilled_to_english_loads_as_english(whisper_folder, hub, monkeypatch):
    """whisper-tiny stands in for it: both have every language's token, and expect one in the prompt."""
    from transcribe_ggml.families.whisper import Whisper as Family

    monkeypatch.setitem(Family.aliases, "distilled", Alias("someone/distilled", ("en",), 1, "MIT"))
    hub.files |= files_in(whisper_folder)
    model = tg.load("distilled")
    prompt = model._family.prompt([], "en", mock.Mock(translate=None))
    assert (model.languages, model.translates, prompt) == (("en",), False, [50258, 50259, 50359, 50363])
    assert words(model.transcribe(speak(SENTENCES[1])).text) == words(SENTENCES[1])
