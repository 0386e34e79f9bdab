"""What the cache keeps, where it works, and `transcribe-ggml cache`."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner
from conftest import TUNED, program
from speech import save
from stored_models import CLIP, RELEASED, TEXT, flip, text_of

import transcribe_ggml as tg
from transcribe_ggml.checkpoints import digests
from transcribe_ggml.checkpoints.cache import ModelCache
from transcribe_ggml.cli import main
from transcribe_ggml.files import CACHE_VARIABLE

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture
def model(tmp_path):
    return Path(shutil.copy(RELEASED, tmp_path / "model.gguf"))


def made(cache):
    return {path: path.stat().st_mtime_ns for path in cache.glob("models/*/*.*")}


def command(*arguments, status=0):
    result = CliRunner().invoke(main, ["cache", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def with_read_only(folder, *arguments):
    """Runs the command where `folder` is mounted read-only, which stops root too, and where there is no network."""
    isolated = [program("unshare"), "--map-root-user", "--mount", "--net"]
    if subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("this system allows no namespaces")
    script = 'mount --bind "$0" "$0" && mount -o remount,ro,bind "$0" && exec "$@"'
    line = [*isolated, "sh", "-c", script, folder, sys.executable, "-m", "transcribe_ggml", *arguments]
    return subprocess.run(line, capture_output=True, text=True)


def test_a_warm_start_reads_no_file_through(tiny_folder, model):
    for source in tiny_folder, model:
        tg.load(source)
        with mock.patch.object(digests, "content_digest", side_effect=AssertionError):
            tg.load(source)


@pytest.mark.slow
def test_a_cache_that_was_copied_with_tar_works_read_only(model, cache, tmp_path, temporary, monkeypatch):
    command("prepare", model)
    (image := tmp_path / "image").mkdir()
    archive = subprocess.check_output([program("tar"), "-cC", tmp_path, cache.name, model.name])
    subprocess.run(["tar", "-xC", image], input=archive, check=True)
    shutil.rmtree(cache)
    monkeypatch.setenv(CACHE_VARIABLE, str(image / "cache"))
    arguments = save(CLIP, tmp_path / "clip.wav"), "-m", image / model.name, "-l", "en"
    done = with_read_only(image, *arguments)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, TEXT, "")
    assert len([*temporary.glob("*/*")]) == 2 + bool(TUNED)  # what was verified is remembered there

    for path in made(image / "cache"):
        flip(path, path.stat().st_size - 100)
    done = with_read_only(image, *arguments)
    assert (done.returncode, done.stdout.strip()) == (0, TEXT)
    assert "prepared in memory" in done.stderr
    assert with_read_only(image, "cache", "prepare", image / model.name).returncode == 1


def test_a_cache_and_a_checkpoint_that_were_copied_without_their_times_are_reused(
    tiny_folder, cache, tmp_path, monkeypatch
):
    expected = text_of(tiny_folder)
    copy = shutil.copytree(cache, tmp_path / "copy", copy_function=shutil.copyfile)
    folder = shutil.copytree(tiny_folder, tmp_path / "moved" / tiny_folder.name, copy_function=shutil.copyfile)
    monkeypatch.setenv(CACHE_VARIABLE, str(copy))
    before = made(copy)
    assert (text_of(folder), made(copy)) == (expected, before)


@pytest.mark.parametrize("system", ["linux", "darwin", "win32"])
def test_without_any_cache_a_model_runs_from_memory(system, tiny_folder, tiny, temporary, monkeypatch, caplog):
    expected = text_of(tiny)
    monkeypatch.setenv(CACHE_VARIABLE, f"{os.devnull}/cache")
    monkeypatch.setattr("transcribe_ggml.checkpoints.cache.sys", mock.Mock(platform=system))
    assert text_of(tiny_folder) == expected
    assert text_of(RELEASED) == text_of(RELEASED, kernels="stock") == TEXT
    assert caplog.text.count("prepared in memory") == 3
    assert [path.name.rpartition("-")[0] for path in temporary.iterdir()] == ["transcribe-ggml-digests"]


def test_another_users_records_are_not_believed(model, temporary, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, f"{os.devnull}/cache")
    monkeypatch.setattr(os, "getuid", lambda: 54321)
    (folder := temporary / "transcribe-ggml-digests-54321").mkdir()
    assert folder not in digests.record_folders()


def test_a_moved_file_keeps_its_packed_copy(model, cache, tiny_gguf):
    tg.load(model)
    before, moved = made(cache), model.rename(model.with_name("moved.gguf"))
    assert (text_of(moved), made(cache)) == (TEXT, before)
    tg.load(tiny_gguf)
    assert before.items() < made(cache).items()


@pytest.mark.parametrize("change", [os.unlink, lambda path: path.write_text("something else")])
def test_what_was_made_from_a_file_that_is_gone_goes_with_the_next_model(model, cache, tiny_gguf, change):
    tg.load(model)
    before = made(cache)
    change(model)
    tg.load(tiny_gguf)
    assert before.keys().isdisjoint(made(cache))
    assert len(ModelCache.all()) == 1


def test_another_machines_models_go_only_when_asked(model, cache, tiny_gguf):
    with mock.patch.object(platform, "node", lambda: "elsewhere"):
        tg.load(model)
    model.unlink()
    tg.load(tiny_gguf)
    assert f"{model} (orphan)" in command()
    assert command("prune").startswith(f"Removed {model}, 0.")
    assert [x.source for x in ModelCache.all()] == [tiny_gguf]


def test_pruning_takes_the_first_releases_files_and_none_of_the_users(cache):
    old = cache / "models" / "whisper-tiny-0123456789abcdef"
    theirs = [cache / "models" / "mine" / "0123456789abcdef.gguf", old / "notes.txt"]
    for path in *theirs, old / "0123456789abcdef.q8_0.gguf", old / "0123456789abcdef.avx2.packed", old / "lock":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    command("prune")
    assert [*filter(Path.is_file, sorted(cache.glob("models/*/*")))] == theirs


def test_the_command_prepares_lists_and_removes(model, tiny_folder, cache):
    assert command() == f"0.0 MB in {cache}\n"
    assert command("prepare", model, tiny_folder, "--quant", "f16").count("Prepared") == 2
    before = made(cache)
    tg.load(tiny_folder, quant="f16")
    assert made(cache) == before
    size = sum(path.stat().st_size for path in cache.glob(f"models/{tiny_folder.name}*/*"))
    rows = [line.split() for line in command("list").splitlines()]
    assert [str(tiny_folder), f"{size / 1e6:.1f}", "MB", "-", "f16.gguf"] in rows

    loaded = tg.load(model)
    command("remove", tiny_folder)
    assert "holds no" in command("remove", tiny_folder, status=1)
    assert [x.source for x in ModelCache.all()] == [model]
    assert (tiny_folder / "model.safetensors").exists()
    model.unlink()
    command("remove", model)
    assert (made(cache), text_of(loaded)) == ({}, TEXT)


def test_a_foreign_file_is_refused_before_it_is_read_through(model):
    model.write_bytes(model.read_bytes().replace(b"granite_speech5_ctc", b"some_language_model"))
    with mock.patch.object(digests, "content_digest", side_effect=AssertionError), pytest.raises(tg.ModelError):
        tg.load(model)
