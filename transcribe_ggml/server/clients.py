"""How long the client of an open request has kept the server waiting."""

import asyncio
import math
import time
from collections.abc import Awaitable

from starlette.types import Message, Scope

from .errors import ApiError
from .settings import IDLE_SECONDS

LEAST_RATE = 1000  # bytes a second; what comes more slowly is a stall
CHECK_SECONDS = 0.5

Addresses = tuple[object, object]  # of a connection's two ends: the server's, then the client's


class Lag:
    """The time spent waiting for one direction of a connection, less what its bytes have made up for."""

    def __init__(self) -> None:
        self.limit: float = IDLE_SECONDS
        self._before = 0.0
        self._since = math.inf  # when the present wait began

    @property
    def seconds(self) -> float:
        """0 unless the server is waiting now."""
        return max(0, self._before + time.monotonic() - self._since)

    async def wait[T](self, transfer: Awaitable[T]) -> T:
        task, self._since = asyncio.ensure_future(transfer), time.monotonic()
        try:
            while not task.done():
                if self.seconds > self.limit:
                    raise ApiError(408, f"the client has sent or read next to nothing for {self.limit:g} s; try again")
                await asyncio.wait([task], timeout=CHECK_SECONDS)
            return task.result()
        finally:
            task.cancel()
            self._before, self._since = self.seconds, math.inf

    def make_up(self, seconds: float) -> None:
        self._before = max(0, self._before - seconds)


class Client:
    """A request's transfers go through it, and raise an ApiError once they have stalled for too long."""

    def __init__(self, scope: Scope) -> None:
        self.addresses: Addresses = scope["server"], scope["client"]
        self.is_displaced = False  # so that its request no longer counts against the limit
        self._inward, self._outward = Lag(), Lag()

    @property
    def lag(self) -> float:
        return max(self._inward.seconds, self._outward.seconds)

    def displace(self, seconds: float) -> None:
        """Its request ends as one that has stalled for `seconds`."""
        self.is_displaced, self._inward.limit, self._outward.limit = True, seconds, seconds

    async def receive(self, receiving: Awaitable[Message]) -> Message:
        message = await self._inward.wait(receiving)
        if not self.is_displaced:
            self._inward.make_up(len(message.get("body") or message.get("bytes") or b"") / LEAST_RATE)
        return message

    async def send(self, sending: Awaitable[None]) -> None:
        await self._outward.wait(sending)
        if not self.is_displaced:
            self._outward.make_up(math.inf)  # it waits only while the buffers are full, so they have drained
