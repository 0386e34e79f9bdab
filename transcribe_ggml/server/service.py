"""What requests share."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from ..options import TranscribeOptions
from .clients import Client
from .errors import ApiError
from .metrics import Metrics
from .pool import ModelPool
from .scheduler import Scheduler, Ticket
from .settings import BUSY_IDLE_SECONDS, Settings


class Service:
    """`options` hold where a request gives none."""

    def __init__(self, settings: Settings, pool: ModelPool, options: TranscribeOptions) -> None:
        self.settings, self.pool, self.options = settings, pool, options
        self.metrics = Metrics()
        self.closing = asyncio.Event()
        self.requests: dict[Ticket, Client] = {}  # the open ones
        self._scheduler = Scheduler(self.metrics.compute.inc)
        self._threads = ThreadPoolExecutor(2 * settings.max_requests, "request")  # displaced ones need theirs to end
        self.metrics.open.set_function(lambda: len(self.requests))

    @contextmanager
    def admitted(self, client: Client) -> Iterator[Ticket]:
        """On a full server, a request takes the place of the one whose client has stalled for longest."""
        if self.closing.is_set():
            raise ApiError(503, "the server is shutting down", "overloaded")
        others = [other for other in self.requests.values() if not other.is_displaced]
        if len(others) >= self.settings.max_requests:
            slowest = max(others, key=lambda other: other.lag)
            if slowest.lag <= BUSY_IDLE_SECONDS:
                raise ApiError(503, f"the server is busy with {len(others)} requests; try again shortly", "overloaded")
            slowest.displace(BUSY_IDLE_SECONDS)
        ticket = Ticket(self._scheduler)
        self.requests[ticket] = client
        try:
            yield ticket
        finally:
            ticket.cancel()
            del self.requests[ticket]

    def start[T](self, function: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)

    def check_length(self, seconds: float) -> None:
        if seconds > (most := self.settings.max_duration):
            advice = "split it, or raise the server's --max-duration"
            raise ApiError(413, f"the audio is longer than {most:g} s; {advice}", "audio_too_long", "file")
