import fcntl
import os
import pty
import signal
import struct
import subprocess
import sys
import termios
from contextlib import suppress

import numpy as np
import pytest
from speech import SENTENCES, save, speak, words

import transcribe_ggml as tg

COMMAND = [sys.executable, "-m", "transcribe_ggml"]
pytestmark = pytest.mark.usefixtures("granite")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments, data=b""):
    run = subprocess.run([*COMMAND, *arguments], input=data, capture_output=True)
    return run.returncode, run.stdout.decode(), run.stderr.decode()


def on_a_terminal(stream, *arguments, data=b""):
    """What the command writes to `stream` when that is a terminal."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, stream: theirs}
    with open("input", "w+b") as source:  # noqa: PTH123
        source.write(data)
        source.seek(0)
        with subprocess.Popen([*COMMAND, *arguments], stdin=source, **pipes):
            os.close(theirs)
            shown = b""
            with suppress(OSError):
                while block := os.read(ours, 4096):
                    shown += block
    return shown.decode()


def pcm(samples):
    return (samples * (2**15 - 1)).astype("<i2").tobytes()


def test_only_the_words_are_printed(tmp_path):
    memo = save(speak(SENTENCES[1]), tmp_path / "memo.m4a", "-ar 48000")
    for status, text, errors in command("memo.m4a"), command("-", data=memo.read_bytes()):
        assert (status, words(text), errors) == (0, words(SENTENCES[1]), "")
    assert "x real time" in on_a_terminal("stderr", "memo.m4a")


def test_one_bad_file_does_not_cost_the_others(tmp_path):
    for name, sentence in zip("ac", SENTENCES, strict=False):
        save(speak(sentence), tmp_path / f"{name}.flac")
    status, text, errors = command("a.flac", "b.flac", "c.flac")
    assert (status, words(text)) == (1, words(f"a.flac {SENTENCES[0]} b.flac c.flac {SENTENCES[1]}"))
    assert errors == "Error: cannot read b.flac: No such file or directory; check the path\n"


def test_outputs_overwrite_no_input_and_not_each_other(tmp_path):
    (tmp_path / "other").mkdir()
    names = ["talk.wav", "talk.flac", "other/talk.wav", "notes.txt", "terms.wav"]
    sentences = [SENTENCES[0], "Send it to Caitlynn on Monday", *SENTENCES[2:]]
    for name, sentence in zip(names, sentences, strict=True):
        save(speak(sentence.replace("Caitlynn", "Katelyn")), tmp_path / name, "-f wav")
    (tmp_path / "terms.txt").write_text("Caitlynn\n")
    assert command(*names, "-o", ".", "-f", "txt", "-f", "json", "--vocabulary", "terms.txt") == (0, "", "")
    for stem, sentence in zip(["talk.wav", "talk.flac", "talk.wav-2", "notes-2", "terms-2"], sentences, strict=True):
        assert words((tmp_path / f"{stem}.txt").read_text()) == words(sentence)
    assert "Caitlynn" in tg.formats.from_json((tmp_path / "talk.flac.json").read_bytes()).text
    assert (tmp_path / "notes.txt").read_bytes().startswith(b"RIFF")


def test_a_cut_off_file_is_transcribed_with_a_warning(tmp_path):
    path = save(np.concatenate([*map(speak, SENTENCES)]), tmp_path / "talk.flac")
    os.truncate(path, path.stat().st_size // 2)
    status, text, errors = command("talk.flac")
    assert (status, words(text)[:15]) == (0, words(SENTENCES[0]))
    assert errors.startswith("Warning: talk.flac is damaged or cut off at 00:00:")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_a_signal_keeps_what_was_transcribed(tmp_path, stop):
    os.mkfifo("endless.wav")
    wav = save(np.concatenate([*map(speak, SENTENCES * 8)]), tmp_path / "talk.wav").read_bytes()
    with subprocess.Popen([*COMMAND, "endless.wav", "-o", ".", "-f", "srt"], stderr=subprocess.PIPE) as process:
        with open("endless.wav", "wb", buffering=0) as fifo:  # noqa: PTH123
            fifo.write(wav[:-1000])  # returns once most of it is taken in, which is after the first chunks are done
            process.send_signal(stop)
            assert process.wait(30) == 130
        assert process.stderr.read().startswith(b"Interrupted; endless.wav is transcribed up to 00:0")
    assert "new project" in (tmp_path / "endless.partial.srt").read_text()


def test_live_reads_samples_and_shows_a_draft_only_on_a_terminal():
    data = pcm(np.concatenate([*map(speak, SENTENCES[:2])]))
    status, text, errors = command("live", data=data)
    assert (status, words(text), errors) == (0, words(" ".join(SENTENCES[:2])), "")
    assert "\x1b" not in text
    assert "\r\x1b[K" in on_a_terminal("stdout", "live", data=data)


def test_models_says_what_is_cached():
    rows = {line.split()[0]: line for line in command("models")[1].splitlines()}
    assert {"granite-5", "parakeet-v3", "parakeet-ctc", "nemotron-streaming", "sensevoice"} < rows.keys()
    assert "q8_0" in rows["granite-5"] and "Apache-2.0" in rows["granite-5"]
    assert "q8_0" not in rows["sensevoice"] and "yue" in rows["sensevoice"]
