"""What requests share."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from ..options import TranscribeOptions
from .metrics import Metrics
from .refusals import Refusal
from .settings import Settings
from .shelf import Shelf
from .turns import Job, Turns

T = TypeVar("T")


class Service:
    """`options` hold where a request gives none."""

    def __init__(self, settings: Settings, shelf: Shelf, options: TranscribeOptions) -> None:
        self.settings, self.shelf, self.options = settings, shelf, options
        self.metrics = Metrics()
        self.closing = asyncio.Event()
        self.jobs: set[Job] = set()
        self._turns = Turns(self.metrics.compute.inc)
        self._threads = ThreadPoolExecutor(settings.max_requests, "request")
        self.metrics.open.set_function(lambda: len(self.jobs))

    @contextmanager
    def admitted(self) -> Iterator[Job]:
        if self.closing.is_set():
            raise Refusal(503, "the server is shutting down", "overloaded")
        if len(self.jobs) >= self.settings.max_requests:
            raise Refusal(503, f"the server is busy with {len(self.jobs)} requests; try again shortly", "overloaded")
        self.jobs.add(job := Job(self._turns))
        try:
            yield job
        finally:
            job.cancel()
            self.jobs.remove(job)

    def start(self, function: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)

    def check_length(self, seconds: float) -> None:
        if seconds > (most := self.settings.max_duration):
            advice = "split it, or raise the server's --max-duration"
            raise Refusal(413, f"the audio is longer than {most:g} s; {advice}", "audio_too_long", "file")
