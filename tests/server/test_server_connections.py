"""Clients that are slow or idle. The servers here have seconds where the real limits are minutes."""

import json
import resource
import select
import socket
from contextlib import ExitStack, suppress
from http.client import HTTPResponse

import psutil
import pytest
from serving import messages, running, sentence, serve_after, talk, wait_until
from websockets.sync.client import connect

pytestmark = pytest.mark.slow

HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
# A small buffer, so that a client that does not read is soon felt.
SMALL_BUFFER = """
import socket
listen = socket.socket.listen
socket.socket.listen = lambda self, n: self.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096) or listen(self, n)
"""


@pytest.fixture
def opened():
    """Opens a connection that has sent some bytes and reads nothing."""
    with ExitStack() as stack:

        def open_one(server, data=b""):
            connection = stack.enter_context(socket.socket())
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.settimeout(60)
            connection.connect(("127.0.0.1", server.port))
            connection.sendall(data)
            return connection

        yield open_one


def is_held(server, connection):
    return connection.getsockname() in (own.raddr for own in psutil.Process(server.process.pid).net_connections())


def log_of(server):
    return (server.folder / "log").read_text().splitlines()[1:]


@pytest.mark.parametrize("limits", [(1024, 1024), (256, 8192)], ids=["scarce", "raised"])
def test_thousands_of_idle_connections_keep_nobody_out(tiny_gguf, tiny, tmp_path, opened, limits):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    command = serve_after(f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, {limits})")
    with running(tmp_path, "-m", tiny_gguf, command=command) as server, connect(server.live, proxy=None) as live:
        assert json.loads(live.recv())["type"] == "ready"
        idle = [opened(server, [b"", HEALTH[:20], HEALTH][number % 3]) for number in range(2000)]
        assert server.http.get("/health").json() == {"status": "ok"}
        assert server.post(talk(2)).json()["text"] == tiny.transcribe(talk(2)).text  # which needs a file too
        assert is_held(server, idle[-1]) and is_held(server, idle[0]) == (limits[1] > 1024)
        live.send(sentence()[44:])  # the oldest connection, but it has a request
        live.send("end")
        assert messages(live)[-1]["transcript"]["text"]
    assert not log_of(server)


def test_each_kind_of_stalled_client_is_dropped_in_silence(tiny_gguf, tmp_path, opened):
    command = serve_after(f"{SMALL_BUFFER}settings.IDLE_SECONDS = 2")
    with running(tmp_path, "-m", tiny_gguf, command=command) as server:
        upload, unread = server.raw_request(sentence()), server.raw_request(talk(24), "/transcribe")
        stalled = [
            opened(server, unread),
            opened(server),
            opened(server, HEALTH[:20]),
            opened(server, HEALTH),
            opened(server, upload[:9000]),
            opened(server, HEALTH.replace(b"/health", b"/page/main.js") * 200),
            opened(server, b"nonsense\r\n\r\n"),
            opened(server, upload.replace(b"Content-Disposition", b"\0" * 19)),
        ]
        trickling = [
            opened(server, HEALTH[:-2] + b"X: "),
            opened(server, upload[:9000]),
            opened(server, upload[:9000].replace(b"POST /v1", b"POST /v9")),  # it is answered, and goes on sending
        ]

        def all_are_dropped():
            for connection in trickling:
                with suppress(OSError):
                    connection.send(b"x")
            return not any(is_held(server, connection) for connection in stalled + trickling)

        with connect(server.live, proxy=None) as live:
            live.send(sentence()[44:])
            wait_until(all_are_dropped)
            *_, done, error = messages(live)
        assert done["transcript"]["text"] and "for 2 s" in error["error"]["message"]
        assert stalled[4].recv(12) == b"HTTP/1.1 408"
        assert server.metric('requests_total{route="/transcribe",status="408"}') == 1
        assert server.metric("open_requests") == 0
    assert not log_of(server)


def test_a_slow_client_that_keeps_going_is_not_dropped(tiny_gguf, tiny, tmp_path, opened):
    with running(tmp_path, "-m", tiny_gguf, command=serve_after("settings.IDLE_SECONDS = 2")) as server:
        request, connection = server.raw_request(sentence()), opened(server)
        for start in range(0, len(request), step := len(request) // 30):
            assert not select.select([connection], [], [], 0.1)[0]
            connection.sendall(request[start : start + step])
        reply = HTTPResponse(connection)
        reply.begin()
        assert json.load(reply)["text"] == tiny.transcribe(sentence()).text


def test_stalled_requests_give_up_their_places_on_a_full_server(tiny_gguf, tmp_path, opened):
    command = serve_after("settings.BUSY_IDLE_SECONDS = 1")
    with running(tmp_path, "-m", tiny_gguf, "--max-requests", 1, command=command) as server:
        upload = opened(server, server.raw_request(sentence())[:9000])
        server.wait_for_requests(1)
        wait_until(lambda: upload.send(b"x") and server.post(sentence()).status_code == 200)
        assert upload.recv(12) == b"HTTP/1.1 408"
        server.wait_for_requests(0)
        with connect(server.live, proxy=None) as live:
            live.send(sentence()[44:])
            server.wait_for_requests(1)
            wait_until(lambda: server.post(sentence()).status_code == 200)
            *_, done, error = messages(live)
        assert done["transcript"]["text"] and error["type"] == "error"
