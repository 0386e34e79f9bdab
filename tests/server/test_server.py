"""OpenAI's API, the WebSocket, and taking turns. The model has random weights, so the library says what is right."""

import json
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from urllib.parse import urlencode

import numpy as np
import openai
import psutil
import pytest
from openai.types import ErrorObject, Model, audio
from serving import TRANSCRIPTIONS, messages, pcm, running, sentence, talk
from speech import SENTENCES, ffmpeg, speak
from websockets.sync.client import connect

import transcribe_ggml as tg

LONG = 48  # repeats, which make 20 minutes


@pytest.fixture(scope="module")
def server(tiny_gguf, tmp_path_factory):
    with running(tmp_path_factory.mktemp("server"), "-m", tiny_gguf) as server:
        yield server


@pytest.fixture(scope="module")
def expected(tiny):
    transcript = tiny.transcribe(talk(3))
    assert len(transcript.segments) > 2
    return transcript


def create(server, data, **options):
    return server.openai().audio.transcriptions.create(file=("talk.wav", data), **{"model": "whisper-1"} | options)


def strictly(kind, parsed):
    """The client itself checks nothing."""
    return kind.model_validate(parsed.to_dict(), strict=True)


@pytest.mark.parametrize("model", ["whisper-1", "gpt-4o-mini-transcribe", "tiny.gguf"])
def test_json(server, tiny, model):
    result = strictly(audio.Transcription, create(server, sentence(), model=model, include=["logprobs"]))
    assert result.text == tiny.transcribe(sentence()).text == "".join(entry.token for entry in result.logprobs) != ""


def test_text_and_subtitles(server, expected):
    assert create(server, talk(3), response_format="text") == expected.text + "\n"
    for format in ("srt", "vtt"):
        assert create(server, talk(3), response_format=format) == tg.formats.render(expected, format)


def test_verbose_json(server, expected):
    options = {"language": "en", "timestamp_granularities": ["word", "segment"]}
    result = create(server, talk(3), response_format="verbose_json", **options)
    strictly(audio.TranscriptionVerbose, result)
    assert (result.language, result.duration, result.text) == ("english", expected.duration, expected.text)
    assert [(w.word, w.start, w.end) for w in result.words] == [(w.text, w.start, w.end) for w in expected.words]
    assert [(s.text.strip(), s.end) for s in result.segments] == [(s.text, s.end) for s in expected.segments]


def test_streamed_deltas_add_up(server, expected):
    *deltas, done = create(server, talk(3), stream=True, include=["logprobs"])
    assert len(deltas) > 1
    assert "".join(strictly(audio.TranscriptionTextDeltaEvent, event).delta for event in deltas) == expected.text
    assert strictly(audio.TranscriptionTextDoneEvent, done).text == expected.text


@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_model_that_cannot_translate_says_so(server):
    with pytest.raises(openai.BadRequestError, match="cannot translate"):
        server.openai().audio.translations.create(file=sentence(), model="whisper-1")


def test_models(server):
    models = server.openai().models
    assert [strictly(Model, model).id for model in models.list()] == ["tiny.gguf", "whisper-1"]
    assert models.retrieve("tiny.gguf").id == "tiny.gguf"
    assert models.retrieve("gpt-4o-transcribe").id == "gpt-4o-transcribe"  # as a transcription takes it
    with pytest.raises(openai.NotFoundError):
        models.retrieve("parakeet-v3")


@pytest.mark.parametrize(
    ("data", "options", "status", "cause"),
    [
        (b"not audio", {}, 400, "the upload is not audio"),
        (b"not audio", {"stream": True}, 400, "the upload is not audio"),
        (b"", {}, 400, "is empty"),
        (None, {"temperature": 9}, 400, "temperature"),
        (None, {"response_format": "xml"}, 400, "one of json"),
        (None, {"response_format": "diarized_json"}, 400, "speakers"),
        (None, {"response_format": "srt", "stream": True}, 400, "cannot be streamed"),
        (None, {"keywords": ["x" * 999]}, 400, "vocabulary"),
        (None, {"model": "parakeet-v3"}, 404, "--models"),
    ],
)
def test_errors_have_openais_shape(server, data, options, status, cause):
    with pytest.raises(openai.APIStatusError) as raised:
        create(server, sentence() if data is None else data, **options)
    assert raised.value.status_code == status
    assert cause in ErrorObject.model_validate(raised.value.body).message


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("application/json", b"{}"),
        ("application/x-www-form-urlencoded", b"file=talk.wav"),
        ("multipart/form-data", b"x"),
        ("multipart/form-data; boundary=b", b"nonsense"),
        (
            "multipart/form-data; boundary=b",
            b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n',
        ),
    ],
)
def test_malformed_forms(server, kind, body):
    response = server.http.post(TRANSCRIPTIONS, content=body, headers={"Content-Type": kind})
    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")


def test_a_form_that_is_cut_short_gives_no_partial_text(server):
    request = server.http.build_request("POST", TRANSCRIPTIONS, files={"file": ("a.wav", sentence())})
    kind = {"Content-Type": request.headers["Content-Type"]}
    assert server.http.post(TRANSCRIPTIONS, content=request.read()[:-20_000], headers=kind).status_code == 400


def test_damage_is_reported(server):
    assert "X-Audio-Damage" in server.post(talk()[:200_000]).headers
    whole = server.post(sentence())
    assert "X-Audio-Damage" not in whole.headers and "damage" not in whole.json()


@pytest.mark.parametrize("extra", [[], ["-H", "Transfer-Encoding: chunked"]])
def test_curl(server, tiny, tmp_path, extra):
    ffmpeg("-i", "-", path := tmp_path / "mémo.m4a", data=sentence())
    command = ["curl", "-sSf", "--noproxy", "*", server.url + TRANSCRIPTIONS, "-F", f"file=@{path}", *extra]
    assert json.loads(subprocess.check_output(command))["text"] == tiny.transcribe(path).text


def test_progress_events(server, expected):
    with server.events(talk(3), formats=["srt"]) as events:
        *reports, done = events
    assert done["transcript"] == json.loads(tg.formats.to_json(expected))
    assert [segment for report in reports for segment in report["segments"]] == done["transcript"]["segments"]
    assert done["files"] == {"srt": tg.formats.to_srt(expected)}


@pytest.fixture(scope="module")
def names(tiny):
    """A list of thousands as a spreadsheet saves it, and the terms in it that change the text."""
    said = [word.text for word in tiny.transcribe(sentence()).words if word.text.isalpha()]
    terms = [f"{a} {b}".title() for a, b in pairwise(said)]
    others = [f"Zq{number}xj Vw{number}" for number in range(5000)]
    return "\ufeff# Names\r\n" + "; ".join(others) + "\r\n" + "\r\n".join(terms), [*others, *terms]


def test_a_vocabulary_is_one_field_or_a_file(server, tiny, names):
    text, expected = names[0], tiny.transcribe(sentence(), vocabulary=names[1]).text
    assert expected != tiny.transcribe(sentence()).text
    assert server.post(sentence(), vocabulary=text).json()["text"] == expected
    assert server.post(sentence(), "/inference", vocabulary=text).json()["text"].split() == expected.split()
    files = {"file": sentence(), "vocabulary": ("names.csv", text.encode())}
    assert server.http.post(TRANSCRIPTIONS, files=files).json()["text"] == expected
    with server.events(sentence(), vocabulary=text) as events:
        assert list(events)[-1]["transcript"]["text"] == expected


@pytest.mark.parametrize(
    ("parts", "status", "cause"),
    [
        ([("vocabulary", ("names.txt", "Zoë".encode("utf-16")))], 400, "UTF-8"),
        ([("vocabulary", ("names.rtf", rb"{\rtf1 Zoe}"))], 400, "plain text"),
        ([("vocabulary", (None, b"Zoe\n" * 300_000))] * 4, 413, "4 MB"),
        ([("prompt", ("prompt.txt", b"x" * 70_000))], 400, "65536 characters"),
    ],
)
def test_text_that_cannot_be_used_is_refused(server, parts, status, cause):
    response = server.http.post(TRANSCRIPTIONS, files=[("file", sentence()), *parts])
    assert response.status_code == status and cause in response.json()["error"]["message"]


def test_a_live_vocabulary_is_in_the_query_or_the_first_message(server, names):
    def text(query, *first):
        with connect(f"{server.live}?{urlencode({'latency': 10, **query})}", proxy=None) as live:
            for message in *first, sentence()[44:], "end":
                live.send(message)
            return messages(live)[-1]["transcript"]["text"]

    few = names[1][5000:]
    whole = text({}, json.dumps({"vocabulary": names[0]}))
    assert whole == text({"vocabulary": ";".join(few)}) != text({})


@pytest.mark.parametrize(
    "sent", [["[]"], ['{"vocabulary": 1}'], ['{"vocabulary": "\\ud800"}'], [bytes(64), '{"vocabulary": "Zoe"}']]
)
def test_live_messages_that_are_out_of_order(server, sent):
    with connect(server.live, proxy=None) as live:
        for message in sent:
            live.send(message)
        assert "vocabulary" in messages(live)[-1]["error"]["message"]


def test_live_audio(server, tiny):
    data = pcm(speak(SENTENCES[0]))
    with connect(f"{server.live}?latency=10&formats=vtt", proxy=None) as live:
        for start in range(0, len(data), 3201):  # samples are split between messages
            live.send(data[start : start + 3201])
        live.send("end")
        ready, *updates, done = messages(live)
    stream = tiny.stream(latency=10)
    stream.feed(np.frombuffer(data, "<i2"))
    assert (ready, live.close_code) == ({"type": "ready"}, 1000)
    assert "".join(update["final"] for update in updates) == done["transcript"]["text"] == stream.finish().text != ""
    assert done["files"]["vtt"].startswith("WEBVTT")


def test_live_audio_sent_at_once_is_all_transcribed(server):
    data = talk(4)[44:]
    with connect(f"{server.live}?sample_rate=8000", proxy=None, max_queue=None, max_size=None) as live:
        live.send(data)
        live.send("end")
        assert messages(live)[-1]["transcript"]["duration"] == pytest.approx(len(data) / 2 / 8000, abs=0.01)


@pytest.mark.parametrize("large", [bytes(5 << 20), [bytes(1 << 20)] * 9, "x" * (5 << 20)], ids=type)
def test_a_message_that_is_too_large_loses_none_of_the_text_before_it(server, large):
    def sent(last):
        with connect(f"{server.live}?latency=10", proxy=None) as live:
            live.send(sentence()[44:])
            live.send(last)
            return messages(live), live.close_code

    (*_, done, error), code = sent(large)
    assert done == sent("end")[0][-1] and done["transcript"]["text"]
    assert (error["error"]["code"], code) == ("message_too_large", 1008)


@pytest.mark.parametrize("query", ["sample_rate=7", "sample_rate=0", "sample_rate=1e308", "latency=nan", "formats=doc"])
def test_live_errors(server, query):
    with connect(f"{server.live}?{query}", proxy=None) as live:
        assert [message["type"] for message in messages(live)] == ["error"]
    assert live.close_code == 1008


def test_a_short_request_overtakes_a_long_one_whose_client_then_cancels_it(server, tiny):
    left = 'requests_total{route="/transcribe",status="499"}'
    heard, before = server.metric("audio_seconds_total"), server.metric(left)
    with server.events(talk(LONG)) as events:
        total = next(events)["total"]
        assert server.post(sentence(1)).json()["text"] == tiny.transcribe(sentence(1)).text
    server.wait_for_requests(0)
    assert server.metric(left) == before + 1
    assert 0 < server.metric("audio_seconds_total") - heard < total


def drop(server, data, share):
    """Sends part or all of a request, and leaves."""
    whole = server.raw_request(data)
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(whole[: round(share * len(whole))])


@pytest.mark.slow
def test_each_of_many_clients_gets_its_own_text(server, tiny):
    texts = [tiny.transcribe(sentence(index)).text for index in range(len(SENTENCES))]
    assert len(set(texts)) == len(texts)

    def client(number):
        match number % 8:
            case 0:
                assert server.post(b"noise" * 300_000).status_code == 400
            case 1:
                drop(server, talk(3), 0.8 if number % 16 == 1 else 1)
            case 2:
                with connect(server.live, proxy=None) as live:
                    live.send(talk())
            case _:
                assert server.post(sentence(number % 5)).json()["text"] == texts[number % 5]

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(client, range(80)))
    server.wait_for_requests(0)
    assert not [file for file in psutil.Process(server.process.pid).open_files() if "spool" in file.path]


@pytest.mark.slow
def test_sigterm_lets_work_finish(tiny_gguf, tmp_path):
    with (
        running(tmp_path, "-m", tiny_gguf) as server,
        connect(f"{server.live}?latency=10", proxy=None) as live,
        server.events(talk(12)) as events,
    ):
        live.send(pcm(speak(SENTENCES[0])))
        assert live.ping().wait(30)  # so the samples have arrived
        total = next(events)["total"]
        server.process.send_signal(signal.SIGTERM)
        assert list(events)[-1]["transcript"]["duration"] == pytest.approx(total)
        *_, done, error = messages(live)
        assert done["transcript"]["text"] and "shutting down" in error["error"]["message"]
        assert server.process.wait(30) == 0


def test_other_commands_leave_the_servers_packages_alone_and_serve_says_what_to_install():
    code = "import sys; sys.modules.update(starlette=None, uvicorn=None); from transcribe_ggml.cli import main; main()"
    assert subprocess.run([sys.executable, "-c", code, "devices"], capture_output=True).returncode == 0
    result = subprocess.run([sys.executable, "-c", code, "serve"], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "pip install" in result.stderr
