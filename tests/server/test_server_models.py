"""The model pool: files that are broken or replaced, and the server's options on every route."""

import json
import re
import shutil

import pytest
from serving import TRANSCRIPTIONS, messages, running, sentence, serve_after
from websockets.sync.client import connect

import transcribe_ggml as tg
from transcribe_ggml.server.errors import api_error
from transcribe_ggml.server.pool import ModelPool

pytestmark = pytest.mark.slow

ROUTES = (TRANSCRIPTIONS, "/v1/audio/translations", "/transcribe", "/inference", "/load")


@pytest.fixture(scope="module")
def models(tiny_gguf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("private models")
    shutil.copy(tiny_gguf, folder / "first.gguf")
    (folder / "cut.gguf").write_bytes(tiny_gguf.read_bytes()[:5000])
    (folder / "empty.bin").write_bytes(b"lmgg" + bytes(99))
    (folder / "noise.nemo").write_bytes(b"noise")
    (folder / "checkpoint").mkdir()
    (folder / "checkpoint/config.json").write_text("{")
    return folder


@pytest.fixture(scope="module")
def server(models, tmp_path_factory):
    with running(tmp_path_factory.mktemp("server"), "-m", models / "first.gguf", "--models", models) as server:
        yield server


@pytest.mark.parametrize("name", ["cut.gguf", "empty.bin", "noise.nemo", "checkpoint"])
def test_a_broken_models_path_goes_to_the_log_alone_and_once(server, models, name):
    replies = [server.post(sentence(), route, model=name) for route in ROUTES]
    replies.append(server.post(b"", "/load", model=str(models / name)))
    assert {reply.status_code for reply in replies} == {400}
    with connect(f"{server.live}?model={name}", proxy=None) as live:
        texts = [json.dumps(messages(live)), *(reply.text for reply in replies)]
    assert all(f"'{name}' does not load" in text and "/" not in text for text in texts)
    assert sum(str(models / name) in line for line in (server.folder / "log").read_text().splitlines()) == 1


@pytest.mark.parametrize("path", ["/srv/my models/a.gguf", "'/a.gguf'", r"C:\Users\Zoë\a.gguf", r"\\nas\models\a.gguf"])
def test_no_later_error_shows_a_path(path, caplog):
    for message in f"{path} has changed; load it again", f"cannot read {path}":
        assert "a.gguf" not in str(api_error(tg.ModelError(message))) and message in caplog.text
    assert str(api_error(tg.ModelError("use openai/whisper-tiny"))) == "use openai/whisper-tiny"


def test_load_takes_a_file_that_was_replaced(server, models, built, tiny, tmp_path):
    from references import Whisper

    def replace(name, source):
        shutil.copy(source, models / "partial")
        (models / "partial").replace(models / name)

    def text(**fields):
        return server.post(sentence(), language="en", **fields).json()["text"]

    tg.convert(built(Whisper).path, other := tmp_path / "other.gguf")
    old, new = (model.transcribe(sentence(), language="en").text for model in (tiny, tg.load(other)))
    assert text() == old != new
    replace("second.gguf", models / "first.gguf")
    assert text(model="second.gguf") == old
    replace("second.gguf", other)
    assert text(model="second.gguf") == new

    replace("first.gguf", models / "cut.gguf")
    assert server.post(b"", "/load", model="first.gguf").status_code == 400
    assert text() == text(model="first.gguf") == old
    replace("first.gguf", other)
    assert server.post(b"", "/load", model="first.gguf").is_success
    assert text() == new


def test_load_keeps_a_model_unless_it_can_no_longer_answer(tiny_gguf):
    pool = ModelPool(tg.load, str(tiny_gguf), [])
    first = pool.model()
    pool.switch(tiny_gguf.name)
    assert pool.model() is first
    first.close()
    pool.switch(tiny_gguf.name)
    assert pool.model().transcribe(sentence()).text


RECORDING_OPTIONS = """
from transcribe_ggml import Model
original = Model._family_options
Model._family_options = lambda self, options: print(options, flush=True) or original(self, options)
"""


def test_the_servers_options_apply_on_every_route(built, tmp_path):
    from references import Canary

    (tmp_path / "names.txt").write_text("Kowloon")
    flags = [
        "-l",
        "de",
        "--translate",
        "en",
        "--beam-size",
        2,
        "--no-itn",
        "--prompt",
        "Hi",
        "--vocabulary",
        "names.txt",
    ]
    parts = ["language='de'", "beam_size=2", "itn=False", "prompt='Hi'", "vocabulary=('Kowloon', 'Zoe')"]
    with running(tmp_path, "-m", built(Canary).path, *flags, command=serve_after(RECORDING_OPTIONS)) as server:
        for route in ROUTES[:-1]:
            assert server.post(sentence(), route, vocabulary="Zoe").is_success
        with connect(f"{server.live}?vocabulary=Zoe", proxy=None) as live:
            assert json.loads(live.recv())["type"] == "ready"
    records = (tmp_path / "log").read_text().partition("Listening")[2].splitlines()[1:]
    assert [re.search("translate=(.*?),", record)[1] for record in records] == ["'en'", "True", *["'en'"] * 3]
    assert all(part in record for part in parts for record in records)
