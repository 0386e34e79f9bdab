"""Damaged weights never answer."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import gguf
import numpy as np
import pytest
import transcribe_cpp
from conftest import TUNED, run
from gguf.scripts.gguf_new_metadata import MetadataDetails, copy_with_new_metadata
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file
from stored_models import CLIP, RELEASED, TEXT, flip, overwrite, refusal, text_of

import transcribe_ggml as tg
from transcribe_ggml.checkpoints import digests
from transcribe_ggml.checkpoints.quantize import QUANTS
from transcribe_ggml.checkpoints.verify import DIGESTS_KEY, SHORTEST_HOLE, SLACK, has_hole
from transcribe_ggml.files import CACHE_VARIABLE
from transcribe_ggml.ggml import KERNELS, GgufHeader
from transcribe_ggml.nn import silero

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cache")]
MATRIX = "enc.blocks.1.ff1.linear1.weight"
SUFFIXES = [".gguf", *[".packed"] * bool(TUNED)]


def rewritten(source, path, changes=None, removed=()):
    """By gguf's own tool."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(path, reader.get_field("general.architecture").contents())
    copy_with_new_metadata(reader, writer, changes or {}, removed)
    return path


@pytest.fixture(params=["with digests", "without"])
def model(request, tiny_gguf, tmp_path):
    return rewritten(tiny_gguf, tmp_path / "model.gguf", removed=[DIGESTS_KEY] * (request.param == "without"))


@pytest.mark.parametrize("kernels", KERNELS)
def test_a_file_of_the_first_release_gives_the_text_that_it_gave(kernels, tmp_path):
    assert DIGESTS_KEY not in GgufHeader(RELEASED).metadata
    assert text_of(RELEASED, kernels=kernels) == TEXT
    tg.convert(RELEASED, tmp_path / "again.gguf")
    assert GgufHeader(tmp_path / "again.gguf").infos.keys() == GgufHeader(RELEASED).infos.keys()
    assert text_of(tmp_path / "again.gguf", kernels=kernels) == TEXT


@pytest.mark.parametrize("options", [{}, {"kernels": "stock"}, {"quant": "f16"}], ids=str)
def test_a_file_whose_end_is_zeros_is_refused_by_name(model, options, cache):
    tg.load(model, **options)  # that it once was whole does not count
    overwrite(model, model.stat().st_size - 300_000, bytes(300_000))
    assert f"{model} is damaged" in refusal(model, **options)
    assert not any(cache.rglob("*.gguf"))
    with pytest.raises(tg.ModelError, match=r"model\.gguf is damaged"):
        tg.convert(model, model.with_name("other.gguf"))


def test_a_hole_anywhere_is_refused(model, rng):
    data = model.read_bytes()
    for start in rng.integers(10, len(data) // 4096 - 16, 12) * 4096:
        model.write_bytes(data[:start] + bytes(1 << 16) + data[start + (1 << 16) :])
        assert "damaged" in refusal(model)


def test_one_wrong_bit_is_refused(tiny_gguf, tmp_path):
    path = Path(shutil.copy(tiny_gguf, tmp_path))
    flip(path, GgufHeader(path).infos[MATRIX].start + 1000)
    assert f"'{MATRIX}' does not match its digest" in refusal(path)


@pytest.mark.parametrize("quant", QUANTS)
def test_values_and_scales_that_are_not_numbers_are_refused_without_a_digest(tiny_gguf, tmp_path, quant):
    tg.convert(tiny_gguf, tmp_path / "ours.gguf", quant)
    path = rewritten(tmp_path / "ours.gguf", tmp_path / "model.gguf", removed=[DIGESTS_KEY])
    overwrite(path, GgufHeader(path).infos[MATRIX].start, b"\xff" * 256)
    assert "not numbers" in refusal(path)


def test_edited_metadata_is_no_damage(tiny_gguf, tiny, tmp_path):
    name = MetadataDetails(gguf.GGUFValueType.STRING, "a longer name, which moves every tensor along")
    edited = tg.load(rewritten(tiny_gguf, tmp_path / "edited.gguf", {"general.name": name}))
    assert (edited.metadata["general.name"], edited.metadata[DIGESTS_KEY]) == (name.value, tiny.metadata[DIGESTS_KEY])
    assert text_of(edited) == text_of(tiny)


def test_digests_that_another_quantiser_kept_are_no_damage(tiny_folder, tiny, tiny_gguf, tmp_path):
    tg.convert(tiny_folder, tmp_path / "f32.gguf", "f32")
    stale = MetadataDetails(gguf.GGUFValueType.ARRAY, GgufHeader(tmp_path / "f32.gguf").metadata[DIGESTS_KEY])
    assert text_of(rewritten(tiny_gguf, tmp_path / "q8.gguf", {DIGESTS_KEY: stale})) == text_of(tiny)


def test_transcribe_cpp_ignores_the_digests(tiny_gguf, tmp_path):
    texts = []
    for path in tiny_gguf, rewritten(tiny_gguf, tmp_path / "plain.gguf", removed=[DIGESTS_KEY]):
        with transcribe_cpp.Model(path) as peer, peer.session(n_threads=1) as session:
            texts.append(session.run(CLIP, timestamps="none").text)
    assert texts[0] == texts[1] != ""


@pytest.mark.parametrize("quant", ["f32", "q8_0", "q4_k_m", "q6_k"])
def test_rows_of_zeros_are_no_damage(tiny_folder, tmp_path, quant):
    folder = shutil.copytree(tiny_folder, tmp_path / "pruned")
    tensors = load_file(folder / "model.safetensors")
    tensors["encoder.layers.1.feed_forward1.linear1.weight"][50:250] = 0
    tensors["encoder.layers.1.feed_forward1.linear1.bias"][:] = 0
    tensors["encoder.out.weight"][-60:] = 0
    save_file(tensors, folder / "model.safetensors")
    tg.convert(folder, tmp_path / "ours.gguf", quant)
    plain = rewritten(tmp_path / "ours.gguf", tmp_path / "plain.gguf", removed=[DIGESTS_KEY])
    np.testing.assert_array_equal(*(run(tg.load(path), CLIP)[0]["logits"] for path in (plain, tmp_path / "ours.gguf")))


@given(st.integers(100, 2000), st.integers(0, 50), st.integers(0, 2000), st.integers(0, 150))
def test_a_run_of_zeros_is_a_hole_unless_it_is_whole_rows(row, first, offset, rows):
    values = np.ones((400, row), np.uint8)
    values[first : first + rows] = 0
    assert not has_hole(values)
    start = (first + rows + 2) * row + 1 + offset % (row - SLACK - 1)
    values.reshape(-1)[start : start + SHORTEST_HOLE] = 0
    assert has_hole(values)


@pytest.mark.parametrize("filling", [b"\0", b"\xff"])
def test_a_damaged_checkpoint_is_not_converted(tiny_folder, tmp_path, filling):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    overwrite(folder / "model.safetensors", 4 << 20, filling * (1 << 20))
    assert f"{folder} is damaged" in refusal(folder)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("source", ["tiny_folder", "tiny_gguf"])
def test_a_damaged_cache_file_is_made_again(request, source, suffix, tiny, cache, caplog):
    source = request.getfixturevalue(source)
    tg.load(source)
    (path,) = cache.rglob(f"*{suffix}")
    whole = path.read_bytes()
    for damage in (
        lambda: overwrite(path, 1 << 20, bytes(1 << 20)),
        lambda: flip(path, 1_000_003),
        lambda: os.truncate(path, 0),
    ):
        damage()
        assert text_of(source) == text_of(tiny)
        assert path.read_bytes() == whole
    assert caplog.text.count(f"{source} in the cache is damaged") == 3


def test_damage_that_changes_no_time_is_found_by_samples_or_within_a_month(tiny_gguf, cache, monkeypatch):
    real = os.fstat
    monkeypatch.setattr(digests, "os", mock.Mock(wraps=os))
    digests.os.fstat = lambda x: mock.Mock(st_size=real(x).st_size, st_ino=0, st_mtime_ns=0, st_ctime_ns=0)
    tg.load(tiny_gguf)
    (path,) = cache.rglob("*.gguf")
    overwrite(path, 1_000_003, bytes(100_000))
    tg.load(tiny_gguf)
    assert path.read_bytes() == tiny_gguf.read_bytes()
    flip(path, 1_000_003)
    next_month = digests.time.time() + 31 * 24 * 3600
    monkeypatch.setattr(digests, "time", mock.Mock(time=lambda: next_month))
    tg.load(tiny_gguf)
    assert path.read_bytes() == tiny_gguf.read_bytes()


def test_damaged_records_do_no_harm(cache):
    tg.load(RELEASED)
    for filling in b"", b"\0" * 33, b"0123456789abcdef 0123456789abcdef", b"[]":
        for record in [*cache.glob("digests/*"), *cache.rglob("source")]:
            record.write_bytes(filling)
        assert text_of(RELEASED) == TEXT


def test_a_damaged_vad_is_refused(tmp_path, monkeypatch):
    path = Path(shutil.copy(silero.WEIGHTS_FILE, tmp_path))
    flip(path, 500_000)
    monkeypatch.setattr(silero, "WEIGHTS_FILE", path)
    with pytest.raises(tg.ModelError, match=r"silero_vad_16k\.safetensors is damaged"):
        tg.load(RELEASED)


def test_a_damaged_download_of_the_build_is_fetched_again(monkeypatch):
    vendor = Path(__file__).parents[2] / "vendor"
    monkeypatch.setattr(sys, "argv", ["fetch.py", str(vendor / "silero")])
    cached_source = runpy.run_path(str(vendor / "fetch.py"))["cached_source"]

    def download(scratch):
        (scratch / "kept").mkdir()
        (scratch / "kept" / "weights").write_text("whole")
        return scratch / "kept"

    fetches = cached_source.__globals__["download"] = mock.Mock(side_effect=download)
    (cached_source() / "weights").write_text("holey")
    assert [(cached_source() / "weights").read_text() for _ in range(2)] == ["whole"] * 2
    assert fetches.call_count == 2


# In another process, since a failure here is a signal.
OVERWRITING = """
import os, shutil, sys
from pathlib import Path
import transcribe_ggml as tg
from stored_models import CLIP, RELEASED, text_of

def outcome(call):
    try:
        return "same" if call() == expected else "wrong"
    except tg.ModelError as error:
        return "error" if "overwritten" in str(error) else error

original, path, cache = map(Path, sys.argv[1:])
changes = {
    "shorter": lambda x: shutil.copyfile(RELEASED, x),
    "zeros": lambda x: x.write_bytes(bytes(x.stat().st_size)),
    "replaced": lambda x: os.replace(shutil.copy(RELEASED, path.with_name("new")), x),
    "removed": os.unlink,
}
for kernels in "tuned", "stock":
    expected = text_of(original, kernels=kernels)
    for target in "own", ".gguf", ".packed":
        for name, change in changes.items():
            model = tg.load(shutil.copy(original, path), kernels=kernels)
            stream = model.stream(language="en")
            for file in [path] if target == "own" else [*cache.rglob("*" + target)]:
                change(file)
            print(kernels, target, name, outcome(lambda: text_of(model)))
            outcome(lambda: (stream.feed(CLIP), stream.finish()))
"""


def test_changing_a_loaded_file_gives_the_old_model_or_an_error(tiny_gguf, tmp_path, cache):
    folders = [Path(__file__).parent, Path(__file__).parents[1], *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders)), CACHE_VARIABLE: str(cache)}
    command = [sys.executable, "-c", OVERWRITING, tiny_gguf, tmp_path / "model.gguf", cache]
    rows = [line.split() for line in subprocess.check_output(command, env=environment, text=True).splitlines()]
    assert len(rows) == 24
    for kernels, target, change, outcome in rows:
        is_mapped = target == ".gguf" or (target == ".packed" and kernels == "tuned" and TUNED)
        assert outcome == ("error" if is_mapped and change in ("shorter", "zeros") else "same")


def test_a_file_that_changes_while_it_is_copied_is_not_kept(tiny_gguf, tmp_path, monkeypatch):
    path, copy = Path(shutil.copy(tiny_gguf, tmp_path)), shutil.copyfileobj
    monkeypatch.setattr(shutil, "copyfileobj", lambda *x: (path.write_bytes(RELEASED.read_bytes()), copy(*x)))
    assert "changed while it was read" in refusal(path)
