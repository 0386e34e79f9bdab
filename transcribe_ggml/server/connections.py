"""What uvicorn does not bound: the number and the age of idle connections. And a gentler end to a long message."""

import asyncio
import sys
import time
from collections import OrderedDict
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import CloseCode
from websockets.server import ServerProtocol

from .clients import CHECK_SECONDS, Addresses
from .settings import IDLE_SECONDS

MOST_IDLE, FEWEST_IDLE = 2048, 16  # connections, where file descriptors are plenty and where they are scarce
ACCEPTED_AT_ONCE = 16  # before any of them is counted
OTHER_DESCRIPTORS = 64 + 4 * ACCEPTED_AT_ONCE  # for models, and for connections that are opening or closing
TOO_LARGE = "too_large"  # a key of the ASGI message that stands for one that was not read


def most_connections(max_requests: int) -> int:
    """Raises the process's limit on file descriptors as far as they need. Each may also have a file open."""
    wanted = MOST_IDLE + max_requests
    if sys.platform == "win32":
        return wanted
    import resource

    needed, limits = OTHER_DESCRIPTORS + 2 * wanted, resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, hard = (needed if limit == resource.RLIM_INFINITY else limit for limit in limits)
    if soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft := min(needed, hard), limits[1]))
    return min(wanted, max(max_requests + FEWEST_IDLE, (soft - OTHER_DESCRIPTORS) // 2))


class Connection(NamedTuple):
    addresses: Addresses
    since: float  # when it was last of use
    unsent: int = 0  # bytes, at the last check


class ConnectionTracker:
    """One is idle unless `busy` lists it, as having an open request, or its client is reading an answer."""

    def __init__(self, most: int, busy: Callable[[], Collection[Addresses]]) -> None:
        self._most, self._busy = most, busy
        self._open: OrderedDict[asyncio.Transport, Connection] = OrderedDict()  # the longest idle first

    def add(self, transport: asyncio.Transport, addresses: Addresses) -> None:
        if len(self._open) >= self._most:
            busy = self._busy()
            if oldest := next((other for other, own in self._open.items() if own.addresses not in busy), None):
                self._drop(oldest)
        self._open[transport] = Connection(addresses, time.monotonic())

    def renew(self, transport: asyncio.Transport) -> None:
        if connection := self._open.pop(transport, None):
            self._open[transport] = connection._replace(since=time.monotonic())

    def discard(self, transport: asyncio.Transport) -> None:
        self._open.pop(transport, None)

    async def drop_idle(self) -> None:
        """Runs until it is cancelled."""
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            busy = self._busy()
            for transport, connection in list(self._open.items()):
                unsent, is_busy = transport.get_write_buffer_size(), connection.addresses in busy
                self._open[transport] = connection._replace(unsent=unsent)
                if unsent < connection.unsent or (is_busy and not unsent):
                    self.renew(transport)
                elif not is_busy and time.monotonic() - connection.since > IDLE_SECONDS:
                    self._drop(transport)

    def _drop(self, transport: asyncio.Transport) -> None:
        self.discard(transport)
        transport.abort()  # `close` would wait for the client to read


class HttpProtocol(H11Protocol):
    def __init__(self, tracker: ConnectionTracker, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.tracker = tracker

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.tracker.add(transport, (self.server, self.client))

    def on_response_complete(self) -> None:
        self.tracker.renew(self.transport)
        super().on_response_complete()

    def connection_lost(self, error: Exception | None) -> None:
        self.tracker.discard(self.transport)
        super().connection_lost(error)


class LenientFraming(ServerProtocol):
    """At a message that is too large it stops reading, but can still write."""

    has_overflowed = False

    def fail(self, code: CloseCode | int, reason: str = "") -> None:
        if code == CloseCode.MESSAGE_TOO_BIG:
            self.has_overflowed = True
        else:
            super().fail(code, reason)


class WebSocketProtocol(WebSocketsSansIOProtocol):
    """Leaves a message that is too large to the route, which has the text so far to send before it closes."""

    conn: LenientFraming

    def __init__(self, tracker: ConnectionTracker, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.tracker, self.conn = tracker, LenientFraming(max_size=self.config.ws_max_size, logger=self.logger)

    def data_received(self, data: bytes) -> None:
        if not self.conn.has_overflowed:
            super().data_received(data)

    def handle_parser_exception(self) -> None:
        if self.conn.has_overflowed:
            self.handle_events()  # the messages before it
            self.queue.put_nowait({"type": "websocket.receive", TOO_LARGE: True})  # type: ignore[arg-type]
        else:
            super().handle_parser_exception()

    async def send(self, message: Any) -> None:
        await super().send(message)
        if self.conn.has_overflowed and self.close_sent:  # the client's reply to that would go unread
            self.transport.write_eof()

    def connection_lost(self, error: Exception | None) -> None:
        self.tracker.discard(self.transport)
        super().connection_lost(error)
