"""What requests share."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from ..options import TranscribeOptions
from .errors import ApiError
from .metrics import Metrics
from .pool import ModelPool
from .scheduler import Scheduler, Ticket
from .settings import Settings

T = TypeVar("T")


class Service:
    """`options` hold where a request gives none."""

    def __init__(self, settings: Settings, pool: ModelPool, options: TranscribeOptions) -> None:
        self.settings, self.pool, self.options = settings, pool, options
        self.metrics = Metrics()
        self.closing = asyncio.Event()
        self.tickets: set[Ticket] = set()
        self._scheduler = Scheduler(self.metrics.compute.inc)
        self._threads = ThreadPoolExecutor(settings.max_requests, "request")
        self.metrics.open.set_function(lambda: len(self.tickets))

    @contextmanager
    def admitted(self) -> Iterator[Ticket]:
        if self.closing.is_set():
            raise ApiError(503, "the server is shutting down", "overloaded")
        if len(self.tickets) >= self.settings.max_requests:
            raise ApiError(
                503, f"the server is busy with {len(self.tickets)} requests; try again shortly", "overloaded"
            )
        self.tickets.add(ticket := Ticket(self._scheduler))
        try:
            yield ticket
        finally:
            ticket.cancel()
            self.tickets.remove(ticket)

    def start(self, function: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)

    def check_length(self, seconds: float) -> None:
        if seconds > (most := self.settings.max_duration):
            advice = "split it, or raise the server's --max-duration"
            raise ApiError(413, f"the audio is longer than {most:g} s; {advice}", "audio_too_long", "file")
