"""Who gets in, what they can reach, and how much they can take."""

import json
import socket
import subprocess

import pytest
from serving import SERVE, TRANSCRIPTIONS, messages, running, sentence, talk
from speech import ffmpeg
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from transcribe_ggml import TranscribeError
from transcribe_ggml.audio.recording import Recording
from transcribe_ggml.server import run
from transcribe_ggml.server.settings import Settings

pytestmark = pytest.mark.slow
FRIEND, KEY = "http://localhost:3000", "s3cret/(+)="


@pytest.fixture(scope="module")
def server(tiny_gguf, tmp_path_factory):
    limits = ["--max-upload", 2, "--max-duration", 40, "--max-requests", 2]
    allowed = ["--allow-origin", FRIEND + "/", "--allow-host", "Speech.example"]
    with running(tmp_path_factory.mktemp("server"), "-m", tiny_gguf, *limits, *allowed) as server:
        yield server


@pytest.mark.parametrize("origin", ["https://other.example", "null", "http://127.0.0.1:1", "http://localhost:30000"])
def test_pages_of_other_origins_are_refused(server, origin):
    response = server.post(sentence(), headers={"Origin": origin})
    assert response.status_code == 403 and "access-control-allow-origin" not in response.headers
    with pytest.raises(InvalidStatus, match="403"):
        connect(server.live, origin=origin, proxy=None).__enter__()


def test_our_page_and_allowed_origins_get_in(server):
    assert server.post(sentence(), headers={"Origin": server.url}).status_code == 200
    asking = {"Origin": FRIEND, "Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-a"}
    for response in server.post(sentence(), headers={"Origin": FRIEND}), server.http.options("/load", headers=asking):
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, FRIEND)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("rebound.example", 403),
        ("127.0.0.1.rebound.example", 403),
        ("localhost.rebound.example", 403),
        ("[oops", 403),
        ("LOCALHOST", 200),
        ("[::1]", 200),
        ("speech.example", 200),
    ],
)
def test_a_name_that_was_pointed_at_us_is_refused(server, host, status):
    host = f"{host}:{server.port}"
    assert server.post(sentence(), headers={"Host": host, "Origin": f"http://{host.lower()}"}).status_code == status
    assert server.http.get("/metrics", headers={"Host": host}).status_code == status


def test_another_address_needs_a_key_or_a_flag(monkeypatch):
    monkeypatch.setattr(socket.socket, "bind", lambda *_: None)  # tests stay on loopback
    for host in ("0.0.0.0", "::", "", "0"):
        with pytest.raises(TranscribeError, match="--api-key"):
            run.bound(Settings(host, api_key=""))
    for settings in Settings("0.0.0.0", api_key=KEY), Settings("0.0.0.0", no_api_key=True), Settings("localhost"):
        run.bound(settings).close()


def test_a_port_in_use_is_one_line(server):
    result = subprocess.run([*SERVE, "--port", str(server.port)], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1) and "--port" in result.stderr


def test_api_key(tiny_gguf, tmp_path):
    with running(tmp_path, "-m", tiny_gguf, "--api-key", KEY) as server:
        for path in ("/v1/models", "/metrics", "/info", "/page/../info", "/missing"):
            assert server.http.get(path).status_code == 401
        for path in (TRANSCRIPTIONS, "/transcribe", "/inference", "/load", "/health"):
            for header in ("", "Bearer", "Bearer wrong", KEY, "Bearer é"):
                assert server.post(b"", path, {"Authorization": header.encode()}).status_code == 401
        assert [server.http.get(path).status_code for path in ("/", "/health", "/page/main.js")] == [200] * 3
        assert server.openai(KEY).audio.transcriptions.create(file=sentence(), model="whisper-1").text
        with pytest.raises(InvalidStatus, match="401"):
            connect(server.live, subprotocols=["transcribe", "bearer.wrong"], proxy=None).__enter__()
        with connect(server.live, additional_headers={"Authorization": f"Bearer {KEY}"}, proxy=None) as live:
            assert json.loads(live.recv())["type"] == "ready"


def test_large_uploads_are_refused_whether_or_not_they_say_so(server):
    request = server.http.build_request("POST", TRANSCRIPTIONS, files={"file": ("a.wav", talk(4))})
    kind = {"Content-Type": request.headers["Content-Type"]}
    for content in request.read(), iter([request.read()]):
        response = server.http.post(TRANSCRIPTIONS, content=content, headers=kind)
        assert (response.status_code, response.json()["error"]["code"]) == (413, "file_too_large")


def test_long_audio_is_refused_whether_or_not_it_says_so(server, tmp_path):
    silence = ["-f", "lavfi", "-i", "anullsrc=r=8000:cl=mono", "-t", 600, "-f", "flac"]
    ffmpeg(*silence, tmp_path / "said.flac")
    for data in (tmp_path / "said.flac").read_bytes(), ffmpeg(*silence, "-"):
        response = server.post(data)
        assert (response.status_code, response.json()["error"]["code"]) == (413, "audio_too_long")


def test_a_wrong_guess_at_the_length_is_not_held_against_an_upload(server, tiny):
    """FFmpeg takes a raw AAC file's length from the bit rate of its first frames."""
    data = ffmpeg("-i", "-", "-af", "adelay=5000", "-b:a", "64k", "-f", "adts", "-", data=talk())
    expected = tiny.transcribe(recording := Recording(data))
    assert expected.duration < 40 < recording.expected
    assert server.post(data).json()["text"] == expected.text != ""
    with server.events(data) as events:
        assert next(events)["total"] == pytest.approx(expected.duration, abs=0.01)
    verbose = server.post(data, "/inference", response_format="verbose_json").json()
    assert verbose["duration"] == pytest.approx(expected.duration, abs=0.01)


def test_audio_that_says_it_is_too_long_is_refused_before_any_of_it_is_transcribed(server):
    assert server.post(talk(2), "/transcribe").status_code == 413  # a first event would have made it 200


def test_long_live_audio_ends_with_its_text_so_far(server):
    with connect(server.live, proxy=None) as live:
        live.send(talk())
        live.send(talk())
        *_, done, error = messages(live)
    assert done["transcript"]["text"] and error["error"]["code"] == "audio_too_long"


def test_a_full_queue_says_when_to_retry(server):
    server.wait_for_requests(0)
    data = sentence()
    with connect(server.live, proxy=None), connect(server.live, proxy=None):
        server.wait_for_requests(2)
        response = server.post(data)
        assert (response.status_code, response.headers["Retry-After"]) == (503, "2")
        assert server.http.get("/health").status_code == 200
    server.wait_for_requests(0)
    assert server.post(sentence()).status_code == 200


PLAYLISTS = {
    "list.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{}\n#EXT-X-ENDLIST\n",
    "list.ffconcat": "ffconcat version 1.0\nfile '{}'\n",
}


@pytest.mark.parametrize("name", PLAYLISTS)
def test_a_playlist_opens_nothing(server, name):
    ffmpeg("-i", "-", private := server.folder / "private.mp3", data=sentence())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for target in private, f"file:{private}", private.name, "http://{}:{}/a.mp3".format(*listener.getsockname()):
            assert server.post(PLAYLISTS[name].format(target).encode(), name=name).status_code == 400
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
