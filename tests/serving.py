"""Real servers on loopback, and what their tests share."""

import json
import os
import re
import subprocess
import sys
import time
import wave
from contextlib import contextmanager, suppress
from functools import cache
from io import BytesIO
from pathlib import Path

import httpx2 as httpx
import numpy as np
import openai
from speech import RATE, SENTENCES, silence, speak
from websockets.exceptions import ConnectionClosed

SERVE = [sys.executable, "-m", "transcribe_ggml", "serve"]
WHISPER_SERVER = [str(Path(sys.executable).with_name("transcribe-whisper-server"))]
TRANSCRIPTIONS = "/v1/audio/transcriptions"


def serve_after(code):
    """The command for a server that first runs `code`, in which `settings` is the module."""
    setup = f"from transcribe_ggml.server import settings\n{code}"
    return [sys.executable, "-c", f"{setup}\nfrom transcribe_ggml.cli import main\nmain()", "serve"]


class Server:
    def __init__(self, process, folder, url):
        self.folder = folder  # in which it runs
        self.process, self.url, self.port = process, url, httpx.URL(url).port
        self.http = httpx.Client(base_url=url, timeout=60, trust_env=False)
        self.live = url.replace("http", "ws", 1) + "/live"

    def openai(self, key="unused"):
        http = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, http_client=http)

    def post(self, audio, path=TRANSCRIPTIONS, headers=None, name="audio.wav", **fields):
        return self.http.post(path, files={"file": (name, audio)}, data=fields, headers=headers)

    def raw_request(self, audio, path=TRANSCRIPTIONS):
        request = self.http.build_request("POST", path, files={"file": ("a.wav", audio)})
        head = b"".join(b"%s: %s\r\n" % pair for pair in request.headers.raw)
        return f"POST {path} HTTP/1.1\r\n".encode() + head + b"\r\n" + request.read()

    @contextmanager
    def events(self, audio, **fields):
        with self.http.stream("POST", "/transcribe", files={"file": ("audio.wav", audio)}, data=fields) as response:
            yield (json.loads(line.removeprefix("data: ")) for line in response.iter_lines() if line)

    def metric(self, name):
        found = re.search(rf"^transcribe_{re.escape(name)} (.*)", self.http.get("/metrics").text, re.MULTILINE)
        return float(found[1]) if found else 0

    def wait_for_requests(self, count):
        wait_until(lambda: self.metric("open_requests") == count)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def running(folder, *arguments, command=SERVE):
    """At the end it must stop cleanly, having logged no failure and left no file in `folder / "spool"`."""
    (spool := folder / "spool").mkdir(exist_ok=True)
    log = folder / "log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "--port", "0", "-t", "1", *map(str, arguments)],
            cwd=folder,
            stdout=output,
            stderr=output,
            env=os.environ | {"TMPDIR": str(spool)},
        )
    try:
        wait_until(lambda: re.search("at http.*\n", log.read_text()) or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        server = Server(process, folder, re.search(r"at (http\S+)", log.read_text())[1])
        with server.http:
            yield server
        process.terminate()
        assert process.wait(30) == 0
        assert not re.search("Traceback|ERROR", log.read_text()), log.read_text()
        assert not list(spool.iterdir())
    finally:
        process.kill()
        process.wait()


def messages(live):
    found = []
    with suppress(ConnectionClosed):
        while True:
            found.append(json.loads(live.recv(60)))
    return found


def pcm(samples):
    return (np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes()


def wav(data):
    with wave.open(file := BytesIO(), "wb") as writer:
        writer.setparams((1, 2, RATE, 0, "NONE", ""))
        writer.writeframes(data)
    return file.getvalue()


@cache
def sentence(index=0):
    return wav(pcm(speak(SENTENCES[index])))


@cache
def talk(repeats=1):
    """About 25 s for each repeat."""
    return wav(b"".join(pcm(speak(text)) + pcm(silence(0.9)) for text in SENTENCES) * repeats)
