"""Each input to one of our readers gives a result or one of our errors, in bounded time and memory."""

import io
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from references import Nemotron, SenseVoice, Whisper
from stored_models import RELEASED, overwrite, refusal

import transcribe_ggml as tg
from transcribe_ggml.checkpoints.torch_file import torch_tensors

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")


def fuzz(reader, sample, count):
    script = Path(__file__).with_name("fuzz.py")
    read, refused = map(int, subprocess.check_output([sys.executable, script, reader, sample, str(count)]).split())
    assert read + refused == count
    assert min(read, refused) > 0


@pytest.mark.slow
def test_gguf_files(tmp_path):
    fuzz("gguf", shutil.copy(RELEASED, tmp_path), 300)


@pytest.mark.slow
def test_whisper_cpp_files(tmp_path, whisper_folder):
    from test_legacy import random_bin

    fuzz("legacy", random_bin(tmp_path, whisper_folder, 32), 60)


@pytest.mark.slow
def test_pickles(tmp_path):
    torch.save(torch.nn.Linear(3, 5).state_dict(), tmp_path / "model.pt")
    fuzz("pickled", tmp_path / "model.pt", 1500)


@pytest.mark.slow
def test_vocabulary_lists(tmp_path):
    (tmp_path / "terms.csv").write_text('sep=;\nKowloon;"Nuzhat\nal-Zaman"\n# names\n- Siobhán, 1.5\n', "utf-8")
    fuzz("vocabulary", tmp_path / "terms.csv", 100)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "keys"),
    [
        (Nemotron, ["predictor.n_layers", "max_symbols", "att_context_left", "num_mels", "n_fft", "win_length"]),
        (Whisper, ["decoder.n_layers", "decoder.n_heads"]),
        (SenseVoice, ["lfr_m"]),
    ],
)
def test_a_size_that_would_exhaust_the_machine_is_refused(built, family, keys, tmp_path):
    tg.convert(built(family).path, path := tmp_path / "model.gguf")
    data = path.read_bytes()
    for key in keys:
        path.write_bytes(data)
        overwrite(path, data.index(key.encode()) + len(key) + 4, (1 << 30).to_bytes(4, "little"))
        assert f"{key}' is 1073741824" in refusal(path)


DOUBLED = b")" + b"2\x86" * 200  # a tuple that holds another twice, 200 deep
BOMBS = {
    "a key that never hashes": b"}" + DOUBLED + b"Ns",
    "a set of the same": b"(" + DOUBLED + b"\x91",
    "a storage's name that never prints": b"(NVFloatStorage\n" + DOUBLED + b"tQ",
    "a terabyte of zeros": b"\x96" + (1 << 40).to_bytes(8, "little"),
    "an index that unpacks to 32 MB": b"}" * (32 << 20),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_pickle_cannot_take_unbounded_time_or_memory(bomb):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model/data.pkl", b"\x80\x02" + BOMBS[bomb] + b"N.")
    with pytest.raises(pickle.UnpicklingError) as caught:
        torch_tensors(file)
    assert not isinstance(caught.value.__cause__, MemoryError)
