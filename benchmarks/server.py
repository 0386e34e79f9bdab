"""How long a short request waits behind long ones and idle connections, and what a crowd gets. Linux only."""

import argparse
import io
import json
import os
import random
import resource
import select
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

import corpus
import numpy as np
import psutil

import transcribe_ggml as tg

PATH, BOUNDARY = "/v1/audio/transcriptions", "4f1c9e0b7a5d"
HEADERS = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY}"}
CLIENTS, ROUNDS = 16, 5
LONG_REQUESTS, BEAMS, MOST_WAIT = 4, 5, 2.0  # the target, in seconds beyond the short request's own time
IDLE_CONNECTIONS = 2000


def wav(samples):
    return corpus.save(io.BytesIO(), samples).getvalue()


def form(audio, **fields):
    head = "".join(
        f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}\r\n'
        for name, value in fields.items()
    )
    head += f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="file"; filename="audio"\r\n\r\n'
    return head.encode() + audio + f"\r\n--{BOUNDARY}--\r\n".encode()


def post(port, audio):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", PATH, form(audio), HEADERS)
    with connection.getresponse() as response:
        return response.status, json.load(response).get("text")


def begin(port, audio, share=1.0, path=PATH, **fields):
    """A connection that has sent this share of its request."""
    body, connection = form(audio, **fields), socket.create_connection(("127.0.0.1", port))
    headers = {**HEADERS, "Host": "localhost", "Content-Length": len(body)}
    head = f"POST {path} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items()) + "\r\n"
    connection.sendall(head.encode() + body[: round(share * len(body))])
    return connection


def timed(function, *arguments):
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def get(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=10)
    connection.request("GET", path)
    with connection.getresponse() as response:
        return response.read().decode()


def idling(port):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))  # the server has its own, from before
    with ExitStack() as stack:
        for _ in range(IDLE_CONNECTIONS):
            stack.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(b"GET /health HT")
        answer, seconds = timed(get, port, "/health")
    assert json.loads(answer) == {"status": "ok"}
    print(f"/health with {IDLE_CONNECTIONS} idle connections: {seconds:.3f} s")


def overtaking(port, server, folder, probes, count, beams):
    """The longest wait of a 3 s request behind `count` long ones. Only models that generate text use the beams."""
    long, short = wav(corpus.lasting(folder, 20 * 60)), wav(corpus.reading(folder, 3))
    answer, alone = min(timed(post, port, short) for _ in range(3))
    times, memory = [], 0
    with ExitStack() as stack:
        others = [stack.enter_context(begin(port, long, path="/inference", beam_size=beams)) for _ in range(count)]
        for _ in range(probes):
            time.sleep(random.uniform(0.1, 0.6))
            if select.select(others, [], [], 0)[0]:  # one has its answer
                break
            own, seconds = timed(post, port, short)
            assert own == answer and own[0] == 200
            times.append(seconds)
            memory = max(memory, server.memory_info().rss)
    while "transcribe_open_requests 0.0" not in get(port, "/metrics"):
        time.sleep(0.1)
    print(
        f"3 s alone: {alone:.2f} s; behind {count} x 20 minutes with a beam of {beams}: median {median(times):.2f} s, "
        f"worst {max(times):.2f} s of {len(times)}, a wait of {max(times) - alone:.2f} s; {memory / 2**20:.0f} MiB"
    )
    return max(times) - alone


def crowd(port, server, spool, model, folder, count, longest):
    """The library and the server take turns. Only good requests count as work done."""
    clips = [clip for clip in corpus.clips(folder) if clip["duration"] <= longest]
    files = [(Path(folder) / clip["audio"]).read_bytes() for clip in clips]
    large = wav(np.tile(corpus.reading(folder, 30), 3))  # it spools to disk

    def client(request):
        kind, audio = request
        if kind == "good":
            return post(port, audio)
        if kind == "bad":
            assert post(port, random.randbytes(len(audio)))[0] == 400
        else:
            begin(port, large, 0.7 if kind == "cut" else 1).close()

    seconds, right, total = np.zeros(3), 0, 0
    for number in range(ROUNDS):
        kinds = random.choices(["good", "bad", "cut", "left"], [80, 10, 5, 5], k=count // ROUNDS)
        requests = [(kind, random.choice(files)) for kind in kinds]
        good = [audio for kind, audio in requests if kind == "good"]
        expected, single = timed(list, map(model.transcribe, good))
        _, batched = timed(model.transcribe_batch, good)
        with ThreadPoolExecutor(CLIENTS) as pool:
            answers, served = timed(lambda: list(filter(None, pool.map(client, requests))))  # noqa: B023
        right += sum(answer == (200, result.text) for answer, result in zip(answers, expected, strict=True))
        total, seconds = total + len(good), seconds + np.array([single, batched, served])
        time.sleep(0.3)
        left = len([file for file in server.open_files() if file.path.startswith(spool)]) + len(os.listdir(spool))  # noqa: PTH208
        memory = server.memory_info()
        print(
            f"round {number + 1}: library {single:.2f} s, as a batch {batched:.2f} s, server {served:.2f} s; "
            f"{memory.rss / 2**20:.0f} MiB, {server.num_fds()} descriptors, {left} files left"
        )
    single, batched, served = seconds
    print(f"{right} of {total} good requests got the library's text")
    print(f"throughput: {single / served:.0%} of transcribe's, {batched / served:.0%} of transcribe_batch's")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--model", default="granite-5")
    parser.add_argument("--probes", type=int, default=24, help="short requests behind the long ones")
    parser.add_argument("--requests", type=int, default=500, help="0 leaves the crowd out")
    parser.add_argument("--longest", type=float, default=4, help="seconds of the crowd's clips")
    arguments = parser.parse_args()
    random.seed(0)
    command = [sys.executable, "-m", "transcribe_ggml", "serve", "--port", "0", "-m", arguments.model]
    with (
        tempfile.TemporaryDirectory() as spool,
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | {"TMPDIR": spool}) as process,
    ):
        try:
            port = int(next(line for line in process.stderr if "Listening" in line).rpartition(":")[2])
            server = psutil.Process(process.pid)
            idling(port)
            overtaking(port, server, arguments.corpus, arguments.probes, 1, 1)
            wait = overtaking(port, server, arguments.corpus, arguments.probes, LONG_REQUESTS, BEAMS)
            if arguments.requests:
                model = tg.load(arguments.model)
                crowd(port, server, spool, model, arguments.corpus, arguments.requests, arguments.longest)
        finally:
            process.terminate()
    if wait > MOST_WAIT:
        sys.exit(f"the short request waited {wait:.2f} s, over the target of {MOST_WAIT:g} s")


if __name__ == "__main__":
    main()
