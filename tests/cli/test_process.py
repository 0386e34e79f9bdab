"""Signals, full disks and broken standard streams end each command cleanly."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from archive import COMMAND, many, outputs, record
from click.testing import CliRunner
from conftest import program
from serving import pcm
from speech import babble

from transcribe_ggml.cli import main
from transcribe_ggml.compat import whisper_cli, whisper_server
from transcribe_ggml.console.process import interruptible

PROGRAMS = {
    "ours": shlex.join(COMMAND),
    **{
        name: shlex.join([sys.executable, "-c", f"from transcribe_ggml.compat.{name} import main; exit(main())"])
        for name in ("whisper_cli", "whisper_server")
    },
}
FULL = "cannot write to standard output: No space left on device"


@pytest.fixture(autouse=True)
def with_a_recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record(Path("a.wav"), 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{ours} a.wav -m {model} > /dev/full", FULL),
        ("{ours} a.wav -m {model} -f json >&-", "cannot write to standard output: Bad file descriptor"),
        ("{ours} - -m {model} <&-", "cannot read <stdin>: Bad file descriptor"),
        ("{ours} live -m {model} <&-", "cannot read standard input: Bad file descriptor"),
        ("{ours} --help > /dev/full", "No space left on device"),
        ("{whisper_cli} -np a.wav -m {model} > /dev/full", FULL),
        ("{whisper_cli} -np - -m {model} <&-", "cannot read <stdin>: Bad file descriptor"),
        ("{whisper_server} --version > /dev/full", "No space left on device"),
    ],
)
def test_a_broken_stream_gets_one_line(line, cause, tiny_gguf):
    done = subprocess.run(line.format(model=tiny_gguf, **PROGRAMS), shell=True, capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1) and cause in done.stderr, done.stderr


@pytest.mark.parametrize("command", [whisper_cli, whisper_server])
@pytest.mark.parametrize("pattern", ["a{99999999999}", "(" * 5000, "(?a)(?u)"], ids=["repeats", "depth", "flags"])
def test_a_pattern_that_cannot_be_compiled_gets_one_line(command, pattern, capsys):
    assert command.main(["--suppress-regex", pattern]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith("give a regular expression")


@pytest.mark.slow
def test_a_full_disk_gets_one_line_and_the_job_goes_on_once_there_is_room(tiny_gguf):
    unshare = [program("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode and not os.environ.get("CI"):
        pytest.skip("this system allows no mount namespace")
    many(Path("in"), 12)
    job = f"{PROGRAMS['ours']} -m {tiny_gguf} -o disk/out"
    script = f"""mkdir disk && mount -t tmpfs -o size=24k disk disk
        {job} in; echo $? $(find disk -name '*.partial'); {job} a.wav > rescued; echo $?
        mount -o remount,size=1m disk; {job} in 2>&1; cp -r disk/out ."""
    done = subprocess.run([*unshare, "sh", "-c", script], capture_output=True, text=True)
    folder, named = done.stderr.splitlines()
    assert folder.endswith("No space left on device; make room, and the job goes on from here")
    assert named.endswith("its text is on standard output") and Path("rescued").read_text().strip()
    assert done.stdout.startswith("1\n1\n") and done.stdout.endswith("5 already done, 0 failed\n")
    assert len(outputs(Path("out"))) == 12


@pytest.fixture
def sigterm_while_writing(monkeypatch):
    """Once, when a partial file has just been written."""
    fsync = os.fsync

    def terminated(descriptor):
        if list(Path().glob(".*.partial")):
            monkeypatch.setattr(os, "fsync", fsync)
            assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(os, "fsync", terminated)


@pytest.mark.usefixtures("sigterm_while_writing")
def test_sigterm_leaves_no_partial_file_of_convert(tiny_folder):
    assert CliRunner().invoke(main, ["convert", str(tiny_folder), "-o", "model.gguf"]).exit_code == 130
    assert outputs(Path()) == {"a.wav"}


@pytest.mark.usefixtures("sigterm_while_writing")
def test_sigterm_does_not_cost_a_transcript_that_is_being_written(tiny_gguf):
    assert CliRunner().invoke(main, ["a.wav", "-m", str(tiny_gguf), "-o", "."]).exit_code == 130
    assert outputs(Path()) == {"a.wav", "a.txt"}


@pytest.mark.usefixtures("sigterm_while_writing")
def test_whisper_cli_overwrites_but_never_by_half(tiny_gguf):
    (old := Path("a.wav.txt")).write_text("old")
    old.chmod(0o600)
    arguments = ["-m", str(tiny_gguf), "a.wav", "-otxt"]
    assert (whisper_cli.main(arguments), old.read_text(), outputs(Path())) == (130, "old", {"a.wav", old.name})
    assert whisper_cli.main(arguments) == 0 and old.read_text() != "old" and old.stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_sigterm_ends_live_with_its_last_words(tiny_gguf):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "live", "-m", tiny_gguf], bufsize=0, **pipes) as process:
        process.stdin.write(pcm(babble(20)))
        first = process.stdout.read(1)
        process.send_signal(signal.SIGTERM)
        assert (process.wait(30), bool(first.strip())) == (0, True) and process.stdout.read().endswith(b"\n")


def test_a_signal_that_is_sent_twice_counts_once_and_nohup_holds():
    stops, before = [], signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with interruptible(lambda: stops.append(1)):
        signal.raise_signal(signal.SIGHUP)
        assert not stops
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
    assert (stops, signal.signal(signal.SIGHUP, before)) == ([1], signal.SIG_IGN)
