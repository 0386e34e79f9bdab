"""Listening, and stopping without losing work."""

import asyncio
import ipaddress
import logging
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial

import uvicorn

from ..errors import TranscribeError
from ..model import Model
from ..options import TranscribeOptions
from .app import create_app
from .connections import ACCEPTED_AT_ONCE, ConnectionTracker, HttpProtocol, WebSocketProtocol, most_connections
from .pool import ModelPool, Source
from .service import Service
from .settings import IDLE_SECONDS, LARGEST_MESSAGE, Settings


def bound(settings: Settings) -> socket.socket:
    """Not yet listening, so that apps which poll the port see nothing until the model is ready."""
    try:
        # Where localhost has both, clients that know only 127.0.0.1 must still get through.
        family, *_, address = min(
            socket.getaddrinfo(settings.host or "0.0.0.0", settings.port, type=socket.SOCK_STREAM)
        )
        if not (ipaddress.ip_address(address[0]).is_loopback or settings.api_key or settings.no_api_key):
            advice = "give --api-key, or --no-api-key to let them all in"
            raise TranscribeError(f"other machines can reach the address {address[0]}; {advice}")
        listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        if sys.platform != "win32":  # there it would share a port that is in use
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        advice = "choose another --host or --port"
        raise TranscribeError(f"cannot listen on {settings.host}:{settings.port}: {cause}; {advice}") from error
    return listener


class Server(uvicorn.Server):
    def __init__(self, service: Service, announce: Callable[[], None]) -> None:
        self.tracker = ConnectionTracker(
            most_connections(service.settings.max_requests),
            lambda: {client.addresses for client in service.requests.values()},
        )
        logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it logs each malformed form
        config = uvicorn.Config(
            create_app(service),
            http=partial(HttpProtocol, self.tracker),  # type: ignore[arg-type]
            ws=partial(WebSocketProtocol, self.tracker),  # type: ignore[arg-type]
            loop="asyncio",
            backlog=ACCEPTED_AT_ONCE,
            lifespan="off",
            log_level="error",  # its warnings are about clients, who could fill the log with them
            proxy_headers=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=IDLE_SECONDS,  # for the last answers to be read
            ws_max_size=LARGEST_MESSAGE,
            ws_per_message_deflate=False,
            ws_ping_timeout=None,  # the answer to a ping may wait behind minutes of audio
        )
        super().__init__(config)
        self.service, self.announce = service, announce

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():  # asyncio takes one number for the queue and for how many it accepts at once
            listener.listen(socket.SOMAXCONN)
        self.dropping = asyncio.create_task(self.tracker.drop_idle())
        self.announce()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn would cut WebSockets off at once, and their last words with them."""
        self.service.closing.set()
        for server in self.servers:
            server.close()
        while self.service.requests and not self.force_exit:
            await asyncio.sleep(0.05)
        for ticket in self.service.requests:
            ticket.cancel()
        await super().shutdown(sockets)


def serve(
    settings: Settings,
    load: Callable[[Source], Model],
    model: str,
    options: TranscribeOptions,
    announce: Callable[[str], None],
    check: Callable[[Model], object],
) -> None:
    """Returns after SIGTERM or Ctrl-C, once every request is answered. `announce` gets the server's URL, and
    `check` the first model.
    """
    with bound(settings) as listener:
        pool = ModelPool(load, model, settings.models)
        check(pool.model())
        host, port, *_ = listener.getsockname()
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}{settings.request_path}"
        server = Server(Service(settings, pool, options), lambda: announce(url))
        for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises it again at the end, which is no failure
            signal.signal(number, server.handle_exit)
        server.run([listener])
