import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest
from speech import babble
from stored_models import refusal

import transcribe_ggml as tg
from transcribe_ggml.checkpoints import resolve
from transcribe_ggml.ggml import quants

CLIP = babble(2)
LOAD = "import sys, transcribe_ggml as tg; tg.load(sys.argv[1])"


def kinds(cache):
    return sorted(path.suffix for path in cache.rglob("*.*") if path.is_file())


def test_a_folder_converts_once(tiny_folder, tiny, cache, monkeypatch):
    tg.load(tiny_folder)
    monkeypatch.setattr(resolve, "write", None)
    assert tg.load(tiny_folder).transcribe(CLIP) == tiny.transcribe(CLIP)


def test_a_changed_source_is_never_served_from_the_cache(tiny_folder, tiny_gguf, cache, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    before = tg.load(folder).transcribe(CLIP).text
    tokenizer = folder / "tokenizer.json"
    times = tokenizer.stat()
    tokenizer.write_text(tokenizer.read_text().replace('a": ', 'y": '))
    os.utime(tokenizer, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert tg.load(folder).transcribe(CLIP).text == before.replace("a", "y") != before
    assert kinds(cache).count(".gguf") == 1

    path = shutil.copy(tiny_gguf, tmp_path / "model.gguf")
    tg.load(path)
    tg.convert(folder, path, "q4_k_m")
    assert tg.load(path).transcribe(CLIP) == tg.load(folder, quant="q4_k_m").transcribe(CLIP)


def test_a_gguf_file_can_be_quantised_again(tiny_folder, tiny_gguf, tmp_path):
    tg.convert(tiny_folder, tmp_path / "f32.gguf", "f32")
    tg.convert(tmp_path / "f32.gguf", tmp_path / "q8.gguf", "q8_0")
    assert (tmp_path / "q8.gguf").read_bytes() == tiny_gguf.read_bytes()
    assert resolve.open_gguf(tiny_gguf, "q8_0").path.read_bytes() == tiny_gguf.read_bytes()
    with pytest.raises(tg.ModelError, match="overwrite"):
        tg.convert(tiny_gguf, tiny_gguf)


def test_two_first_runs_at_once(tiny_folder, cache):
    runs = [subprocess.Popen([sys.executable, "-c", LOAD, tiny_folder]) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert set(kinds(cache)) <= {".gguf", ".packed"}
    assert kinds(cache).count(".gguf") == 1


def test_a_killed_conversion_leaves_nothing_broken(tiny_folder, tiny, cache):
    kill = "import os; from transcribe_ggml.ggml import quants; quants.quantize = lambda *_: os.kill(os.getpid(), 9); "
    assert subprocess.run([sys.executable, "-c", kill + LOAD, tiny_folder]).returncode == -signal.SIGKILL
    assert kinds(cache) == [".partial"]
    assert tg.load(tiny_folder).transcribe(CLIP) == tiny.transcribe(CLIP)
    assert ".partial" not in kinds(cache)


def test_a_full_disk_leaves_nothing_broken(tiny_folder, cache, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(quants, "quantize", full)
    assert "No space left" in refusal(tiny_folder)
    assert kinds(cache) == []
    (tmp_path / "out.gguf").write_text("kept")
    with pytest.raises(tg.ModelError, match="No space left"):
        tg.convert(tiny_folder, tmp_path / "out.gguf")
    assert (tmp_path / "out.gguf").read_text() == "kept"


def test_bad_names(tmp_path, tiny_gguf):
    assert "choose granite-5" in refusal("granite5")
    assert "no model 'models/gone.gguf'" in refusal("models/gone.gguf")
    assert "no model ''" in refusal("")
    assert "choose from f32" in refusal(tiny_gguf, quant="q3")
    assert "no config.json" in refusal(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    assert "is a 'bert' model" in refusal(tmp_path)
    assert "not a GGUF file" in refusal(tmp_path / "config.json")


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "processor_config.json"])
def test_an_incomplete_folder(name, tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    os.truncate(folder / name, 100)
    assert "cannot convert" in refusal(folder)
    (folder / name).unlink()
    assert name in refusal(folder)


def test_foreign_and_incomplete_gguf_files(tiny_gguf, tmp_path):
    data, path = tiny_gguf.read_bytes(), tmp_path / "bad.gguf"
    for size in (4, 20, 3000, len(data) // 2, len(data) - 100):
        path.write_bytes(data[:size])
        assert "cut off or damaged" in refusal(path)
    for old, new, message in [
        (b"granite_speech5_ctc", b"some_language_model", "holds a 'some_language_model' model"),
        (b"blocks.2.ff1.linear2.weight", b"blocks.2.ff1.linear9.weight", "no tensor enc.blocks.2.ff1.linear2.weight"),
        (b"encoder.n_heads", b"encoder.n_hands", "lacks 'stt.granite5_ctc.encoder.n_heads'"),
    ]:
        path.write_bytes(data.replace(old, new))
        assert message in refusal(path)


def test_a_first_run_without_network(cache, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HOME": str(tmp_path / "hub")}
        command = [sys.executable, "-m", "transcribe_ggml", "convert", "granite-5", "-o", tmp_path / "out.gguf"]
        run = subprocess.run(command, env=os.environ | hub, capture_output=True, text=True)
    assert run.returncode == 1
    (line,) = run.stderr.splitlines()
    assert "the first run needs the network" in line


@pytest.mark.slow
def test_later_loads_need_no_network_and_no_heavy_imports(granite):
    script = (
        "import socket, sys; socket.socket = None\n"
        "import transcribe_ggml as tg, transcribe_ggml.cli.transcribe; tg.load()\n"
        "heavy = 'huggingface_hub torch transformers av gguf ray tqdm rapidfuzz transcribe_ggml.experiments'\n"
        "heavy += ' tokenizers transcribe_ggml.decoding.vocabulary transcribe_ggml.text.corrections'\n"
        "print(*set(heavy.split()) & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
