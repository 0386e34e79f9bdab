"""What cannot be made again is never destroyed. Here a recording is a line of text, which the model repeats."""

import errno
import json
import multiprocessing
import os
import resource
import shutil
import signal
import stat
import sys
from collections import Counter
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest
from archive import outputs
from click.testing import CliRunner
from fuzzing import ROUNDS, capped, damaged
from scripted import segment

import transcribe_ggml as tg
from transcribe_ggml.archives import job, manifest
from transcribe_ggml.cli import main

RELEASED = Path(__file__).with_name("released")
FORK = multiprocessing.get_context("fork")
seconds = count(1_600_000_000)


def transcript_of(text):
    return tg.Transcript(text, "en", 9.0, (segment(text, 0, None),))


class EchoRun:
    """The prompt is added to the text, as other settings would change it. The word stop is a Ctrl-C."""

    def __init__(self, recordings, options, progress):
        self.recordings, self.prompt, self.begun = recordings, options.prompt or "", {}

    def __iter__(self):
        for index, recording in enumerate(self.recordings):
            source = recording.source
            text = Path(source).read_text() if isinstance(source, str) else source.read().decode()
            if "stop" in text and not self.prompt:
                self.begun[index] = transcript_of(text.partition(" stop")[0])
                raise KeyboardInterrupt
            yield transcript_of(f"{text.strip()} {self.prompt}".strip())

    def so_far(self):
        return self.begun


@pytest.fixture(autouse=True)
def loads(tmp_path, monkeypatch):
    """Has an item for each time that a model is loaded."""
    calls = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(job, "load_model", lambda _: calls.append(1) or nullcontext(SimpleNamespace(_run=EchoRun)))
    return calls


def run(line, data=None):
    result = CliRunner().invoke(main, line.split(), data, catch_exceptions=False)
    return result.exit_code, result.stderr


def record(name, text, time=None):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (time or next(seconds),) * 2)


def texts(folder="out"):
    return {name: Path(folder, name).read_text().strip() for name in outputs(Path(folder))}


@pytest.fixture(params=["{}", "{}/a.wav"], ids=["folder", "named"])
def transcribe(request):
    """Both kinds of job follow one rule."""
    return lambda folder="in", flags="": run(f"{request.param.format(folder)} -o out {flags}")


def test_our_own_output_is_skipped_or_replaced(transcribe, loads):
    record("in/a.wav", "one")
    assert transcribe()[0] == 0 and run("in/a.wav -o out") == (0, "") and len(loads) == 1
    assert transcribe(flags="--prompt better")[0] == 0
    assert texts() == {"a.txt": "one better"}


@pytest.mark.parametrize("second", ["card1", "card2"])
@pytest.mark.parametrize("clock", [None, 315532800], ids=["with a clock", "without"])
def test_a_card_that_is_used_again_costs_no_transcript(transcribe, second, clock):
    record("card1/a.wav", "one", clock)
    transcribe("card1", "-f txt -f srt")
    shutil.rmtree("card1")
    record(f"{second}/a.wav", "two", clock)
    status, report = transcribe(second, "-f txt -f srt")
    assert status == 0 and "out/a.txt" in report and "its old text is now in out/a.2.txt" in report
    assert {name: text[-3:] for name, text in texts().items()} == {
        "a.txt": "two", "a.srt": "two", "a.2.txt": "one", "a.2.srt": "one"
    }  # fmt: skip


def test_cards_that_take_turns_pile_up_no_copies(transcribe):
    for turn in range(6):
        record("in/a.wav", ["one", "two"][turn % 2], time=1 + turn % 2)
        assert transcribe()[0] == 0
    assert sorted(texts().values()) == ["one", "two"] and texts()["a.txt"] == "two"


def test_an_edit_stays_and_only_a_different_text_is_put_beside_it(transcribe, loads):
    record("in/a.wav", "one")
    run("in -o out")
    Path("out/a.txt").write_text("corrected")
    assert transcribe()[0] == 0 and len(loads) == 1
    record("in/a.wav", "one")  # as a copy would, it gets another time
    assert transcribe()[0] == 0 and texts() == {"a.txt": "corrected"}
    for prompt in "better", "best":
        status, report = transcribe(flags=f"--prompt {prompt}")
        assert status == 1 and "out/a.txt was edited, so it stays" in report and "is in out/a.2.txt" in report
        assert run(f"in/a.wav -o out --prompt {prompt}") == (0, "")
        assert texts() == {"a.txt": "corrected", "a.2.txt": f"one {prompt}"}
    Path("out/a.txt").unlink()
    assert transcribe(flags="--prompt best")[0] == 0 and texts() == {"a.txt": "one best"}


def test_a_foreign_file_and_another_recordings_transcript_stay(transcribe):
    for name, text in ("in/a.wav", "one"), ("other/a.wav", "two"), ("out/a.srt", "typed"):
        record(name, text)
    status, report = transcribe(flags="-f txt -f srt")
    assert status == 1 and "out/a.srt was not written by this command" in report
    status, report = transcribe("other")
    assert status == 1 and f"out/a.txt is the transcript of {Path('in/a.wav').absolute()}" in report
    assert {name: text[-3:] for name, text in texts().items()} == {
        "a.srt": "ped", "a.2.srt": "one", "a.txt": "one", "a.3.txt": "two"
    }  # fmt: skip


def test_a_numbered_copy_takes_no_other_recordings_name():
    for name, text in ("in/a.wav", "the larger"), ("in/a.2.wav", "two"), ("out/a.txt", "typed"):
        record(name, text)
    run("in -o out")
    assert texts() == {"a.txt": "typed", "a.2.txt": "two", "a.3.txt": "the larger"}


def test_overwrite_replaces_regardless(transcribe, loads):
    record("in/a.wav", "one")
    record("out/a.txt", "typed")
    assert [transcribe(flags="--overwrite")[0] for _ in range(2)] == [0, 0] and len(loads) == 2
    assert texts() == {"a.txt": "one"}


def test_a_replaced_file_keeps_its_mode_and_a_link_stays_a_link(transcribe):
    record("in/a.wav", "one")
    transcribe()
    Path("out/a.txt").rename(target := Path("private.txt").absolute())
    Path("out/a.txt").symlink_to(target)
    target.chmod(0o640)
    record("in/a.wav", "two")
    assert transcribe()[0] == 0 and Path("out/a.txt").is_symlink()
    assert (target.read_text(), texts()["a.2.txt"]) == ("two\n", "one")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (target, Path("out/a.2.txt"))] == [0o640] * 2


def test_a_folder_or_a_pipe_under_the_name_is_left_alone():
    record("a.wav", "one")
    Path("out/a.txt").mkdir(parents=True)
    os.mkfifo("out/a.srt")
    assert run("a.wav -o out -f txt -f srt")[0] == 1 and outputs(Path("out")) == {"a.2.txt", "a.2.srt"}


def test_standard_input_is_never_skipped_nor_its_text_replaced():
    assert [run("- -o out", text)[0] for text in ("one", "one", "two", "two")] == [0] * 4
    assert texts() == {"stdin.txt": "two", "stdin.2.txt": "one"}


def test_the_text_so_far_has_its_own_name_until_there_is_a_whole_one():
    record("a.wav", "one stop two")
    record("out/a.partial.srt", "typed")
    status, report = run("a.wav -o out -f txt -f srt")
    assert (status, report.splitlines()[-1]) == (130, "Interrupted; a.wav is transcribed up to 00:00:09")
    assert (texts()["a.partial.txt"], texts()["a.partial.srt"]) == ("one", "typed")
    assert run("a.wav -o out --prompt on")[0] == 0
    assert outputs(Path("out")) == {"a.txt", "a.partial.srt", "a.partial.2.srt"}


def test_an_output_with_a_formats_suffix_is_that_file():
    record("a.wav", "one")
    record("b.wav", "two")
    assert run("a.wav -o out/Talk.SRT") == run("a.wav -o out/Talk.SRT -f srt") == (0, "")
    assert texts() == {"Talk.SRT": "1\n00:00:00,000 --> 00:00:01,000\none"}
    assert run("b.wav -o out/Talk.SRT")[0] == 1 and texts()["Talk.2.SRT"].endswith("two")
    for line in "a.wav b.wav -o x.srt", "a.wav -o x.srt -f txt", ". -o x.srt":
        status, report = run(line)
        assert status == 2 and "give x.srt/" in report
    Path("terms.txt").write_text("Zoë")
    assert "one of the inputs" in run("a.wav -o terms.txt --vocabulary terms.txt --overwrite")[1]
    assert run("a.wav -o x.srt/") == run("b.wav -o x.srt") == (0, "")
    assert outputs(Path("x.srt")) == {"a.txt", "b.txt"}


def test_a_folder_that_the_first_release_finished_is_not_transcribed_again(loads):
    shutil.copytree(RELEASED, "out")
    for name, size in ("memo", 246928), ("2024/café", 121544):  # all that its manifest knows of them, with their time
        record(f"in/{name}.wav", "new".ljust(size), time=1_700_000_000)
    before = texts()
    assert run("in -o out -f txt -f srt -f json") == (0, "0 transcribed (00:00:00), 2 already done, 0 failed\n")
    assert run("in/memo.wav -o out") == (0, "") and not loads and texts() == before
    record("in/memo.wav", "new")
    assert run("in -o out")[0] == 0 and texts() == before | {"memo.txt": "new", "memo.2.txt": before["memo.txt"]}


def test_what_the_first_release_wrote_for_a_named_file_is_accepted(monkeypatch):
    shutil.copytree(RELEASED, "out", ignore=shutil.ignore_patterns(".*", "2024"))
    Path("out/memo.srt").write_bytes(Path("out/memo.srt").read_bytes().replace(b"\n", b"\r\n"))  # as on Windows
    record("memo.wav", "sound")
    monkeypatch.setattr(sys.modules[__name__], "transcript_of", lambda _: saved)
    saved, before = tg.formats.from_json(Path("out/memo.json").read_bytes()), texts()
    assert run("memo.wav -o out -f txt -f srt -f json") == (0, "") and texts() == before


def test_commands_that_write_at_once_lose_nothing(loads):
    names = [[f"{side}/same.wav", *(f"{side}/{side}{i}.wav" for i in range(30))] for side in "abcd"]
    for name in sum(names, []):  # noqa: RUF017
        record(name, name)
    commands = [FORK.Process(target=run, args=(f"{' '.join(own)} -o out",)) for own in names]
    for command in commands:
        command.start()
    for command in commands:
        command.join()
    assert sorted(texts().values()) == sorted(name for own in names for name in own)
    assert [run(f"{' '.join(own)} -o out") for own in names] == [(0, "")] * 4 and not loads


def test_another_users_manifest_in_a_shared_folder_stops_nothing():
    record("a.wav", "one")
    record("b.wav", "two")
    run("a.wav -o out")

    def refuse(event, arguments):
        if event == "open" and manifest.NAME in str(arguments[0]) and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            raise PermissionError(errno.EACCES, "Permission denied")

    def as_another_user():
        sys.addaudithook(refuse)
        assert run("b.wav -o out") == run("b.wav -o out") == (0, "")

    (process := FORK.Process(target=as_another_user)).start()
    process.join()
    assert (process.exitcode, texts()) == (0, {"a.txt": "one", "b.txt": "two"})


def test_a_damaged_manifest_costs_no_text():
    for name in "abc":
        record(f"in/{name}.wav", name)
    run("in -o out")
    whole = Path("out", manifest.NAME).read_bytes()
    Path("out/b.txt").write_text("corrected")
    for seed in range(60 * ROUNDS):
        Path("out", manifest.NAME).write_bytes(damaged(whole, Random(seed)))
        with capped():
            assert run("in -o out")[0] in (0, 1)
        assert texts().items() - {("b.2.txt", "b")} == {("a.txt", "a"), ("b.txt", "corrected"), ("c.txt", "c")}, seed
        assert run("in -o out")[1].startswith("0 transcribed"), seed
        Path("out/b.2.txt").unlink(missing_ok=True)


def test_a_manifest_without_line_ends_takes_little_memory():
    record("a.wav", "one")
    Path("out").mkdir()
    with Path("out", manifest.NAME).open("wb") as file:
        file.truncate(100 << 20)
    with capped():
        assert run("a.wav -o out") == (0, "")
    assert json.loads(Path("out", manifest.NAME).read_bytes().splitlines()[-1])["output"] == "a.txt"


def run_into(trouble, step, line, output):
    """The trouble comes at that step of those that touch the output folder."""
    steps = count()

    def hook(event, arguments):
        is_step = event in ("open", "os.rename", "os.remove", "os.chmod") and output in str(arguments[0])
        if not is_step or (late := next(steps) - step) < 0:
            return
        if trouble == "full disk" and event == "open" and arguments[2] & os.O_CREAT:
            raise OSError(errno.ENOSPC, "No space left on device")
        if trouble == "torn write" and not late and Path(output, manifest.NAME).exists():
            resource.setrlimit(resource.RLIMIT_FSIZE, (Path(output, manifest.NAME).stat().st_size + step,) * 2)
        if trouble in (signal.SIGKILL, signal.SIGTERM) and not late:
            signal.raise_signal(trouble)

    sys.addaudithook(hook)
    run(line)


class Archive:
    """Recordings and their transcripts in use, with what must never be lost."""

    NAMES = ("a", "b", "sub/a")

    def __init__(self, random):
        self.random, self.serial, self.top, self.out = random, count(), "in", "out"
        self.typed = {}  # the bytes that people wrote, by name
        self.transcribed = set()  # the recordings whose text has been seen in the output folder
        self.cards = []  # earlier recordings, which may come back
        for name in self.NAMES:
            self.record(name)

    def record(self, name=None):
        name = name or self.random.choice(self.NAMES)
        if earlier := [card for card in self.cards if card[0] == name and self.random.random() < 0.2]:
            _, text, time = earlier[0]
        else:
            text, time = f"take{next(self.serial):03}", self.random.choice([1, next(seconds)])
            self.cards.append((name, text, time))
        record(f"{self.top}/{name}.wav", text, time)

    def edit(self):
        if names := sorted(outputs(Path(self.out)) - self.partials()):
            self.type(name := self.random.choice(names), Path(self.out, name).read_text())

    def type(self, name=None, text=""):
        name = name or f"{self.random.choice(self.NAMES)}{self.random.choice(['', '.2'])}.txt"
        if text or not (Path(self.out, name).exists() or name in self.typed):
            self.typed[name] = f"{text}typed{next(self.serial)}\n"
            record(Path(self.out, name), self.typed[name])

    def move(self):
        which = self.random.choice(["top", "out"])
        Path(getattr(self, which)).mkdir(exist_ok=True)
        setattr(self, which, str(Path(getattr(self, which)).rename(f"{which}{next(self.serial)}")))

    def transcribe(self):
        named = " ".join(f"{self.top}/{name}.wav" for name in self.random.sample("ab", self.random.randint(1, 2)))
        flags = self.random.choice(["", "", "--prompt better", "-f txt -f tsv"])
        line = f"{self.random.choice([self.top, named])} -o {self.out} {flags}"
        trouble = self.random.choice([None, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, "full disk", "torn write"])
        before = self.partials()
        if trouble:
            (
                process := FORK.Process(target=run_into, args=(trouble, self.random.randrange(40), line, self.out))
            ).start()
            process.join()
            assert process.exitcode == 0 or trouble == signal.SIGKILL
        else:
            run(line)
        assert self.partials() <= before or trouble == signal.SIGKILL

    def partials(self):
        return {name for name in outputs(Path(self.out)) if name.endswith(".partial")}

    def check(self):
        found = {name: text for name, text in texts(self.out).items() if name not in self.partials()}
        assert all(Path(self.out, name).read_text() == text for name, text in self.typed.items())
        present = {word for name, text in found.items() if name.endswith(".txt") for word in text.split()}
        assert self.transcribed <= present
        self.transcribed |= {word for word in present if word.startswith("take")}
        return found


@pytest.mark.slow
@pytest.mark.parametrize("seed", sorted({*range(4 * ROUNDS), 14, 38}))  # these two stop a job at a rare moment
def test_a_mix_of_jobs_edits_moves_kills_and_a_full_disk(seed):
    archive = Archive(random := Random(seed))
    actions = [archive.transcribe, archive.record, archive.edit, archive.type, archive.move]
    for action in random.choices(actions, [8, 4, 1, 1, 1], k=50):
        action()
        archive.check()
    run(line := f"{archive.top} -o {archive.out}")
    assert run(line) == (0, "0 transcribed (00:00:00), 3 already done, 0 failed\n")
    found = archive.check()
    assert not archive.partials()
    copies = Counter(text for name, text in found.items() if name.endswith(".txt"))
    for name in archive.NAMES:
        take = Path(f"{archive.top}/{name}.wav").read_text()
        assert copies[take] == 1 or (not copies[take] and any(text.startswith(take) for text in archive.typed.values()))
    assert set(copies.values()) == {1}
