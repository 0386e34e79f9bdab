import os
import signal
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from archive import COMMAND, check_transcripts, command, many, outputs, record, writings
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from serving import wait_until
from speech import RATE, SENTENCES, save, speak

from transcribe_ggml.archives import Transcriber
from transcribe_ggml.archives.outputs import sole_folder_job
from transcribe_ggml.archives.tree import folded, output_stems
from transcribe_ggml.cli import main

pytestmark = pytest.mark.slow


@pytest.fixture
def job(tiny_gguf, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, inputs=("in",), output="out"):
        result = CliRunner().invoke(main, [*inputs, "-o", output, "-m", str(tiny_gguf), *arguments])
        assert not isinstance(result.exception, Exception), result.exception
        return result.exit_code, result.stderr

    return run


def test_a_tree_is_mirrored_and_failures_are_listed(job, tiny):
    names = ["a.wav", "deep/er/B.WAV", "deep/talk.wav", "deep/talk.mp4", "-é ü.v2.ogg", os.fsdecode(b"caf\xe9.wav")]
    for seed, name in enumerate(names):
        record(Path("in", name), 2, seed)
    for name in "in/cover.jpg", "in/notes.txt", "in/._a.wav", "in/.DS_Store", "in/deep/bad.mp3":
        Path(name).write_text("no sound")
    Path("in/deep/loop").symlink_to("..")
    Path("in/gone.wav").symlink_to("nowhere")
    os.mkfifo("in/pipe.wav")
    status, report = job("-f", "txt", "-f", "srt")
    stems = ["a", "deep/er/B", "deep/talk.wav", "deep/talk.mp4", "-é ü.v2", os.fsdecode(b"caf\xe9")]
    assert outputs(Path("out")) == {f"{stem}.{format}" for stem in stems for format in ("txt", "srt")}
    for name, stem in zip(names, stems, strict=True):
        assert Path(f"out/{stem}.txt").read_text().split() == tiny.transcribe(Path("in", name)).text.split() != []
    left_out, summary, *failures = report.splitlines()
    assert (status, left_out) == (1, "Left out as not recordings: 1 .jpg")
    assert summary == "6 transcribed (00:00:12), 0 already done, 3 failed:"
    assert all(name in line for name, line in zip(("gone.wav", "pipe.wav", "bad.mp3"), failures, strict=True))
    assert "0 transcribed (00:00:00), 6 already done, 3 failed" in job("-f", "txt", "-f", "srt")[1]


def test_only_what_changed_is_done_again(job):
    a, b = record(Path("in/a.wav")), record(Path("in/b.wav"))
    Path("terms.txt").write_text("Kowloon")

    def redone(*arguments):
        before = writings(Path("out"))
        assert job(*arguments)[0] == 0
        return sorted(writings(Path("out")) - before)

    job()
    with mock.patch("transcribe_ggml.archives.job.load_model") as load:
        assert redone("-t", "1", "--device", "cpu") == [] == load.mock_calls
    record(a, seed=1)
    b.chmod(0o600)
    assert redone() == ["a.2.txt", "a.txt"]
    Path("out/b.txt").unlink()
    assert redone("-f", "txt", "-f", "vtt") == ["a.vtt", "b.txt", "b.vtt"]
    for options in (["--vocabulary", "terms.txt"], ["--quant", "f16"], ["--no-itn"], ["--beam-size", "2"]):
        assert redone(*options) == ["a.txt", "b.txt"]
        assert redone(*options) == []
    Path("in").rename("moved")
    assert "2 already done" in job("--beam-size", "2", inputs=["moved"])[1]


def test_several_inputs_keep_their_names(job):
    for name in "x/calls/a.wav", "y/calls/a.wav", "memos/a.wav", "a.dictation":
        record(Path(name))
    assert job(inputs=["x/calls", "y/calls/", "memos", "memos", "a.dictation"])[0] == 0
    assert outputs(Path("out")) == {"calls/a.wav.txt", "calls/a.wav-2.txt", "memos/a.txt", "a.txt"}


def test_what_cannot_work_is_refused(job):
    Path("in").mkdir()
    assert job() == (1, "Error: there are no recordings in in\n")
    record(Path("in/a.wav"))
    assert "need -o DIR" in CliRunner().invoke(main, ["in"]).stderr
    assert "Ray address 'local'" in job("--ray", "local")[1]
    os.mkfifo("pipe")
    assert "pipe is not a regular file" in job("--ray", "local", inputs=["pipe"])[1]
    with sole_folder_job(Path("out")):
        assert "another job is writing to out" in job()[1]
    with mock.patch.object(Path, "write_bytes", side_effect=OSError(28, "No space left on device")):
        assert job()[1].startswith("Error: cannot write out/a.txt: No space left on device; make room")
    assert job()[0] == 0


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "terminated"])
def test_a_job_that_is_stopped_halfway_ends_with_every_transcript_once(tiny_gguf, tmp_path, stop):
    top, output = tmp_path / "in", tmp_path / "out"
    sources, arguments = many(top, 200), [top, "-o", output, "-f", "json", "-m", tiny_gguf]
    with subprocess.Popen([*COMMAND, *arguments]) as process:
        wait_until(lambda: sum(1 for _ in output.glob("*/*.json")) >= 60)
        process.send_signal(stop)
    assert process.returncode == (130 if stop == signal.SIGTERM else -stop)
    before = {path: path.stat().st_mtime_ns for path in output.glob("*/*.json")}
    assert len(before) < len(sources)
    recorded = len(writings(output))
    assert 0 <= len(before) - recorded <= (stop == signal.SIGKILL)  # a kill may leave the last one pending
    status, report = command(*arguments)
    assert (status, f" {recorded} already done" in report) == (0, True)
    assert {path: path.stat().st_mtime_ns for path in before} == before
    check_transcripts(tiny_gguf, sources, top, output)


@given(st.lists(st.from_regex(r"([aA\u00e9]|e\u0301)(-2)?(\.(wav|mp3)(-2)?){1,2}", fullmatch=True)))
def test_no_two_outputs_share_a_name(tmp_path, names):
    assert len({folded(stem) for stem in output_stems(names, tmp_path, ["txt"], [])}) == len(names)


@pytest.mark.parametrize("column", ["path", "amplitude"])
def test_the_callable_for_ray_takes_paths_and_samples(tiny, tiny_gguf, tmp_path, column):
    samples = speak(SENTENCES[1])[::2]
    batch = {"path": np.array([str(save(samples, tmp_path / "a.wav", "-c:a pcm_f32le"))]), "id": np.array([7])}
    rate = RATE if column == "path" else RATE // 2
    if column == "amplitude":
        batch |= {"amplitude": samples[None, None], "sample_rate": np.array([rate])}
    rows, expected = Transcriber(tiny_gguf)(batch), tiny.transcribe(samples, sample_rate=rate)
    assert (rows["text"], rows["duration"], rows["id"]) == ([expected.text], [expected.duration], [7])
    assert expected.text and "path" in rows and "amplitude" not in rows
