"""whisper-server's flags, routes and fields, on whisper-tiny's real weights."""

import json
import re
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import mock

import httpx2 as httpx
import numpy as np
import pytest
from conftest import program
from openai.types import audio
from serving import TRANSCRIPTIONS, WHISPER_SERVER, Server, pcm, running, sentence, talk, wait_until, wav
from speech import SENTENCES, ffmpeg, speak, words

import transcribe_ggml as tg
from transcribe_ggml.audio.recording import Recording
from transcribe_ggml.compat.whisper_server import main
from transcribe_ggml.families.base import Recognition
from transcribe_ggml.options import TranscribeOptions
from transcribe_ggml.pipeline import review

SPOKEN = words(SENTENCES[1])
DETECTION = {"detected_language", "detected_language_probability", "language_probabilities"}


@pytest.fixture(scope="module")
def models(tiny_gguf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    shutil.copy(tiny_gguf, folder / "random.gguf")
    (folder / "broken.bin").write_bytes(b"lmgg" + bytes(99))
    (folder / "link.gguf").symlink_to(tiny_gguf)
    return folder


@pytest.fixture(scope="module")
def server(whisper_bin, models, tmp_path_factory):
    flags = ["--model", whisper_bin, "--host", "127.0.0.1", "--language", "auto", "--convert", "--models", models]
    with running(tmp_path_factory.mktemp("server"), *flags, command=WHISPER_SERVER) as server:
        yield server


@pytest.fixture(scope="module")
def original(whisper_bin, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [program("whisper-server"), "-m", whisper_bin, "--host", "127.0.0.1", "--port", str(port), "-ac", "256"]
    with subprocess.Popen([*command, "-t", "1"], cwd=(folder := tmp_path_factory.mktemp("original"))) as process:
        server = Server(process, folder, f"http://127.0.0.1:{port}")

        def is_up():
            with suppress(httpx.ConnectError):
                return server.http.get("/health").is_success

        try:
            wait_until(is_up)
            yield server
        finally:
            process.kill()


def infer(server, data=None, **fields):
    return server.post(data or sentence(1), "/inference", **fields)


def shape(value):
    """Of JSON, its keys and types; of text, its layout."""
    if isinstance(value, dict):
        return {key: "codes" if key == "language_probabilities" else shape(item) for key, item in value.items()}
    if isinstance(value, list):
        return shape(value[0])
    if isinstance(value, str):
        return re.sub(r"\d", "0", re.sub(r"[a-zA-Z].*", "words", value))
    return type(value)


@pytest.mark.parametrize("format", ["json", "text", "srt", "vtt", "verbose_json"])
def test_responses_have_the_originals_structure(server, original, format):
    ours, theirs = (infer(each, response_format=format, language="en") for each in (server, original))
    read = json.loads if "json" in format else str
    document = read(ours.text)
    if format == "verbose_json":  # what we add to it
        assert document.pop("damage") == document.pop("unrecognized") == []
        for segment in document["segments"]:
            del segment["channel"], segment["language"]
    assert shape(document) == shape(read(theirs.text))
    assert server.http.get("/health").text == original.http.get("/health").text


def test_curl(server, tmp_path):
    (path := tmp_path / "a.wav").write_bytes(sentence(1))
    fields = [f"file=@{path}", "temperature=0.0", "temperature_inc=0.2", "prompt=", "response_format=json", "vad=true"]
    command = ["curl", "-sSf", "--noproxy", "*", f"{server.url}/inference", "-H", "Content-Type: multipart/form-data"]
    text = json.loads(subprocess.check_output([*command, *(f"-F{field}" for field in fields)]))["text"]
    assert words(text) == SPOKEN and text.startswith(" ") and text.endswith("\n")


def test_fields_last_for_one_request(server):
    fields = {"max_len": 1, "split_on_word": "true", "offset_n": 10, "beam_size": 2}
    cues = infer(server, response_format="srt", **fields).text.split("\n\n")[:-1]
    assert [cue.split()[0] for cue in cues] == [str(11 + n) for n in range(len(SPOKEN))]
    assert infer(server, response_format="srt").text.count("-->") == 1


def test_an_excerpt_keeps_the_recordings_times(server):
    start = speak(SENTENCES[0]).size / 16_000 + 0.5
    fields = {"offset_t": round(1000 * start), "duration": speak(SENTENCES[1]).size // 16 + 800}
    result = infer(server, talk(), response_format="verbose_json", no_language_probabilities="1", **fields).json()
    assert words(result["text"]) == SPOKEN and not DETECTION & result.keys()
    assert start <= result["segments"][0]["start"] < start + 1
    assert result["duration"] == pytest.approx(len(talk()) / 32_000, abs=0.01)


def test_detecting_the_language(server):
    result = infer(server, response_format="verbose_json", detect_language="true").json()
    assert (result["detected_language"], result["segments"]) == ("english", [])
    assert result["language_probabilities"]["en"] == result["detected_language_probability"] > 0.5


def test_the_louder_channel_is_the_speaker(server):
    stereo = ffmpeg("-i", "-", "-af", "pan=stereo|c1=c0", "-f", "wav", "-", data=sentence(1))
    assert infer(server, stereo, diarize="true").json()["text"].startswith("(speaker 1) ")


@pytest.mark.filterwarnings("ignore:deprecated")
def test_translation(server):
    command = ["espeak-ng", "-v", "es", "-s", "130", "--stdout", "Buenos días. Muchas gracias, mi amigo."]
    spanish = subprocess.check_output(command)
    assert "gracias" in words(infer(server, spanish, language="es").json()["text"])
    assert "thank" in words(infer(server, spanish, language="es", translate="true").json()["text"])
    result = server.openai().audio.translations.create(file=spanish, model="whisper-1", response_format="verbose_json")
    assert "thank" in words(audio.TranslationVerbose.model_validate(result.to_dict()).text)


def test_requests_that_take_turns_get_what_they_get_alone(server):
    requests = [{"data": talk(2)}, {"prompt": "Mum."}, {"data": sentence(2), "beam_size": 3}, {"data": sentence(3)}]
    requests.insert(0, {"data": talk(3), "beam_size": 2})
    with ThreadPoolExecutor() as pool:
        together = list(pool.map(lambda fields: infer(server, **fields).json()["text"], requests))
    assert together == [infer(server, **fields).json()["text"] for fields in requests]


def test_a_minute_is_streamed_chunk_by_chunk(server):
    with server.events(talk(3)) as events:
        *reports, done = events
    first = reports[0]
    assert 0 < first["done"] <= 30 and first["total"] == pytest.approx(done["transcript"]["duration"], abs=0.01)
    assert first["segments"][0]["words"][0]["end"] > 0
    assert done["transcript"]["text"] == server.post(talk(3)).json()["text"]


def test_the_first_chunks_of_a_watched_recording_are_not_batched(whisper_bin):
    model, recording, sizes = tg.load(whisper_bin, threads=1), Recording(talk(10)), []
    model._family.recognize = lambda clips, options: sizes.append(len(clips)) or [Recognition([])] * len(clips)
    recording.is_watched = True
    with mock.patch.object(review, "missed_speech", return_value=[]):
        model.transcribe(recording)
    assert sizes[:4] == [1] * 4 and max(sizes) == 4


@pytest.mark.slow
def test_no_speech_prob_is_whispers(server, whisper_folder, whisper_bin):
    import torch
    from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

    reference = WhisperForConditionalGeneration.from_pretrained(whisper_folder)
    (clip,) = tg.load(whisper_bin)._recognizer(TranscribeOptions()).clips(Recording(sentence(1)).read())  # trimmed
    features = WhisperFeatureExtractor()(clip.samples, sampling_rate=16_000, return_tensors="pt")
    start, no_speech = torch.tensor([[50258]]), 50362
    expected = reference(**features, decoder_input_ids=start).logits[0, 0].softmax(-1)[no_speech].item()
    exact, served = (tg.load(whisper_bin, quant=quant).transcribe(sentence(1)).segments[0] for quant in ("f32", None))
    assert exact.no_speech == pytest.approx(expected, rel=0.01)
    for route in TRANSCRIPTIONS, "/inference":
        (segment,) = server.post(sentence(1), route, response_format="verbose_json").json()["segments"]
        assert segment["no_speech_prob"] == pytest.approx(served.no_speech)


def test_silence_after_speech_gets_no_text(server):
    assert infer(server, prompt="Mother").json()["text"]
    assert infer(server, wav(pcm(np.zeros(48_000)))).json() == {"text": ""}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"data": b"noise"}, "not audio"),
        ({"beam_size": "many"}, "beam_size"),
        ({"beam_size": 10**6}, "beam size"),
        ({"language": "klingon"}, "klingon"),
        ({"tinydiarize": "true"}, "not implemented"),
    ],
)
def test_errors_have_whisper_servers_shape(server, fields, cause):
    response = infer(server, **fields)
    assert response.status_code == 400 and cause in response.json()["error"]


def load(server, name):
    return server.http.post("/load", files={"model": (None, str(name))})


def test_load_opens_only_what_was_given(server, models, whisper_bin, tiny_gguf, tiny):
    outside = f"{models}/../{tiny_gguf.parent.name}/{tiny_gguf.name}"
    for name in tiny_gguf, outside, "link.gguf", models, "granite-5", "openai/whisper-tiny", "\0", "x" * 9000:
        assert "does not offer" in load(server, name).json()["error"]
    assert load(server, "broken.bin").status_code == 400
    assert words(infer(server).json()["text"]) == SPOKEN

    random_text = tiny.transcribe(sentence(1)).text
    assert server.post(sentence(1), model="random.gguf").json()["text"] == random_text
    assert load(server, models / "random.gguf").text == "Load was successful!"
    assert words(infer(server).json()["text"]) == words(random_text)
    assert load(server, whisper_bin).is_success
    assert words(infer(server).json()["text"]) == SPOKEN


def test_paths_and_a_public_folder(tiny_gguf, tmp_path):
    (public := tmp_path / "public").mkdir()
    (public / "index.html").write_text("mine")
    flags = ["-m", tiny_gguf, "--request-path", "/asr/", "--inference-path", TRANSCRIPTIONS, "--public", public]
    with running(tmp_path, *flags, "--tmp-dir", tmp_path / "spool", command=WHISPER_SERVER) as server:
        assert server.url.endswith("/asr")
        assert (server.http.get("/").text, server.http.get("/health").json()) == ("mine", {"status": "ok"})
        assert server.post(sentence(), model="whisper-large-v3").json()["text"].endswith("\n")
        assert server.http.get("/%2e%2e/log").status_code == 404


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--help"], 0, "--inference-path"),
        (["--port", "http"], 1, "--port"),
        (["--frobnicate"], 1, "unknown argument"),
        (["-tdrz"], 1, "not implemented"),
        (["--port", "0", "-m", "missing.bin"], 3, "missing.bin"),
    ],
)
def test_exit_codes(capsys, arguments, status, cause):
    assert main(arguments) == status
    assert cause in capsys.readouterr().err
