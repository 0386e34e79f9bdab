"""Damage, unrecognized speech, channels and the log reach the user through every front end."""

import json
import logging
import pickle
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import scripted
from click.testing import CliRunner
from scripted import CALL
from serving import TRANSCRIPTIONS, running, sentence
from test_cli import on_a_terminal

import transcribe_ggml as tg
from transcribe_ggml.archives.cluster import FileWorker
from transcribe_ggml.checkpoints.resolve import aliases
from transcribe_ggml.cli import main
from transcribe_ggml.compat import whisper_cli
from transcribe_ggml.compat.pywhispercpp.model import Model
from transcribe_ggml.options import LoadOptions, TranscribeOptions

SPANS = {"damage": [[8, 10.5], [25, 25]], "unrecognized": [[12, 19.25]]}
LOST = [
    "Warning: {} is damaged or cut off at 00:00:08 to 00:00:10, 00:00:25 for an unknown length;"
    " the rest is transcribed",
    "Warning: {} has speech that was not recognized at 00:00:12 to 00:00:19; listen there, or try another model",
]


def warnings(name):
    return [line.format(name) for line in ("Warning: {} has a dubbed track", *LOST)]


@pytest.fixture(autouse=True)
def scripted_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "in/call.wav", "mixed/foreign.wav", "mixed/call.wav":
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(sentence())
    with scripted.pipeline():
        yield


@pytest.fixture
def command(tiny_gguf):
    def run(line):
        result = CliRunner().invoke(main, [*line.split(), "-m", str(tiny_gguf)], catch_exceptions=False)
        return result.exit_code, result.stderr.splitlines()

    return run


@pytest.fixture(scope="module")
def server(tiny_gguf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with running(folder, "-m", tiny_gguf, command=[*scripted.COMMAND, "serve"]) as server:
        yield server


def test_the_command_warns_and_says_more_with_v(command):
    assert command("in/call.wav") == (0, warnings("in/call.wav"))
    status, (first, reason, *others) = command("-v in/call.wav")
    assert (status, [first, *others]) == (0, warnings("in/call.wav")) and reason.startswith("TranscribeOptions(")
    assert command("in -o out")[1][:-1] == warnings(Path("in/call.wav").absolute())
    assert command("bench in/call.wav -n 3")[1].count("Warning: in/call.wav has a dubbed track") == 1


def test_live_warns(tiny_gguf, monkeypatch):
    monkeypatch.setattr(tg.Stream, "finish", lambda self: CALL)
    monkeypatch.setattr("transcribe_ggml.cli.live.os", SimpleNamespace(read=lambda *_: b""))
    with Path("in/call.wav").open("rb") as samples:
        result = CliRunner().invoke(main, ["live", "-m", str(tiny_gguf)], samples, catch_exceptions=False)
    assert result.stderr.splitlines() == [line.format("the audio") for line in LOST]


@pytest.mark.parametrize("line", ["in/call.wav", "in -o out"])
def test_the_log_starts_on_a_line_without_the_progress_bar(line, tiny_gguf, monkeypatch):
    monkeypatch.setattr("test_cli.COMMAND", scripted.COMMAND)
    shown = on_a_terminal("stderr", *line.split(), "-v", "-m", tiny_gguf)
    assert shown.index("%|") < shown.index("Warning")
    assert len(re.findall(r"(?:\r {40,}\r+|\n)(?:Warning|TranscribeOptions)", shown)) == 4


def test_a_clusters_worker_sends_its_log_back(tiny_gguf, caplog):
    caplog.set_level(logging.WARNING, "transcribe_ggml")  # and restores it
    (worker := FileWorker()).load(LoadOptions(tiny_gguf), TranscribeOptions())
    results, log = worker.transcribe(["a.wav", "b.wav"])
    assert (results, log[::2]) == ([CALL] * 2, [(logging.WARNING, f"{name}.wav has a dubbed track") for name in "ab"])


def test_a_foreign_language_fails_its_file_alone(command):
    for line in "mixed/foreign.wav mixed/call.wav -o named", "mixed -o walked":
        status, lines = command(line)
        (failure,) = (line for line in lines if "foreign.wav" in line)
        assert status == 1 and "a language that this model lacks" in failure
        assert [path.name for path in Path(line.split()[-1]).glob("*.txt")] == ["call.txt"]


def test_a_language_error_pickles():
    error = pickle.loads(pickle.dumps(tg.LanguageError("the cause", CALL)))
    assert (type(error), str(error), error.transcript) == (tg.LanguageError, "the cause", CALL)


@pytest.mark.parametrize(
    ("alias", "advice"),
    [
        ("granite-5", "use one that has more (parakeet-v3, whisper-large-v3-turbo, whisper-small), or give `language`"),
        ("parakeet-v3", "use one that has more (whisper-large-v3-turbo, whisper-small), or give `language`"),
        ("whisper-large-v3-turbo", "give `language`"),
    ],
)
def test_a_language_error_names_other_models(alias, advice):
    message = tg.Model._unsupported_language_message(aliases()[alias], "a.wav")
    assert message.startswith("a.wav ") and f"{', '.join(aliases()[alias].languages)}); {advice} to keep" in message


def test_whisper_cli_warns_names_channels_and_orders_its_cues(tiny_gguf, capsys):
    flags = f"-m {tiny_gguf} -np -di -ml 12 -sow -osrt -ovtt -olrc -otxt -of out in/call.wav mixed/foreign.wav"
    assert whisper_cli.main(flags.split()) == 1
    lines = [line for line in capsys.readouterr().err.splitlines() if not line.startswith("output_")]
    assert lines[:3] == warnings("in/call.wav")
    assert lines[3].startswith("error: mixed/foreign.wav seems to be in a language that this model lacks")
    spoken = ["0) We should", "0) meet on", "0) Monday", "0) morning.", "1) Ja, gerne."]
    assert Path("out.txt").read_text().splitlines() == [f"(speaker {text}" for text in spoken]
    for name in "out.srt", "out.vtt", "out.lrc":
        assert re.findall("We|meet|Monday|Ja", Path(name).read_text()) == ["We", "Ja", "meet", "Monday"]


def test_a_single_segment_covers_every_channel(tiny_gguf):
    (segment,) = Model(tiny_gguf).transcribe("in/call.wav", single_segment=True)
    assert (segment.t0, segment.t1) == (100, 690)


@pytest.mark.parametrize("route", [TRANSCRIPTIONS, "/inference"])
def test_the_servers_replies(server, route):
    for format in "json", "text", "srt", "verbose_json":
        reply = server.post(sentence(), route, response_format=format)
        assert reply.headers["X-Audio-Damage"] == "8-10.5, 25-25"
        assert reply.headers["X-Audio-Unrecognized"] == "12-19.25"
        assert "json" not in format or SPANS.items() <= reply.json().items()
    assert [(x["channel"], x["language"]) for x in reply.json()["segments"]] == [(0, "en"), (1, "de")]
    assert "Warning" not in (server.folder / "log").read_text()


def test_the_servers_streams(server):
    done = json.loads(server.post(sentence(), stream="true").text.split("data: ")[-1])
    assert done["type"] == "transcript.text.done" and SPANS.items() <= done.items()
    with server.events(sentence()) as events:
        *_, done = events
    assert tg.formats.from_json(json.dumps(done["transcript"])) == CALL


def test_the_server_has_a_code_for_a_foreign_language(server):
    reply = server.post(sentence(), prompt="foreign")
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "unsupported_language")
