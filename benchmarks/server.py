"""How long a short request waits behind a long one, and what a crowd of clients gets. Linux only."""

import argparse
import io
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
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


def wav(samples):
    return corpus.save(io.BytesIO(), samples).getvalue()


def form(audio):
    head = f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="file"; filename="audio"\r\n\r\n'
    return head.encode() + audio + f"\r\n--{BOUNDARY}--\r\n".encode()


def post(port, audio):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", PATH, form(audio), HEADERS)
    with connection.getresponse() as response:
        return response.status, json.load(response).get("text")


def begin(port, audio, share=1.0):
    """A connection that has sent this share of its request."""
    body, connection = form(audio), socket.create_connection(("127.0.0.1", port))
    headers = {**HEADERS, "Host": "localhost", "Content-Length": len(body)}
    head = f"POST {PATH} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items()) + "\r\n"
    connection.sendall(head.encode() + body[: round(share * len(body))])
    return connection


def timed(function, *arguments):
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def overtaking(port, folder):
    long, short = wav(corpus.lasting(folder, 20 * 60)), wav(corpus.reading(folder, 3))
    alone, behind = [timed(post, port, short) for _ in range(3)], []
    with begin(port, long) as connection:
        for _ in range(12):
            time.sleep(random.uniform(0.1, 0.6))
            behind.append(timed(post, port, short))
        connection.setblocking(False)
        try:
            connection.recv(1)
            print("the long request ended early, so not every short one was behind it")
        except BlockingIOError:
            pass
    assert {answer for answer, _ in behind} == {alone[0][0]}
    waits = [seconds for _, seconds in behind]
    print(f"3 s alone: {min(seconds for _, seconds in alone):.2f} s")
    print(f"3 s behind 20 minutes: median {median(waits):.2f} s, worst {max(waits):.2f} s of {len(waits)}")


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
            overtaking(port, arguments.corpus)
            if arguments.requests:
                server, model = psutil.Process(process.pid), tg.load(arguments.model)
                crowd(port, server, spool, model, arguments.corpus, arguments.requests, arguments.longest)
        finally:
            process.terminate()


if __name__ == "__main__":
    main()
