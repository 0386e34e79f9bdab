"""Each request runs on a thread of its own, and one of them computes at a time."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..ggml import before_each_run

# In seconds.
SHORTEST_TURN = 0.1
LONG_TURN = 0.6  # after which others need not wait for a batch of chunks to end
PATIENCE = 5.0  # the longest that a request lets newer ones go ahead


class Cancelled(Exception):
    """The client has left."""


class Scheduler:
    """A request lets others go ahead for as long as it has computed so far, so short ones overtake and none starves."""

    def __init__(self, count_seconds: Callable[[float], None]) -> None:
        self.count_seconds = count_seconds
        self.changed = threading.Condition()
        self.waiting: dict[Ticket, float] = {}  # to when each is due
        self.holder: Ticket | None = None
        self.has_interrupted = False  # a ticket in the middle of a batch, which keeps its memory; so only one may be

    def next(self) -> "Ticket | None":
        return None if self.holder else min(self.waiting, key=self.waiting.__getitem__)


class Ticket:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cancelled = scheduler, False
        self._began = self._used = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        """For work that someone has just asked for."""
        self._used = 0.0
        self._take()
        try:
            with before_each_run(self._interrupt):
                yield
        finally:
            self._give()

    def _interrupt(self) -> None:
        scheduler = self._scheduler
        if self._cancelled:
            raise Cancelled
        if time.monotonic() - self._began >= LONG_TURN and not scheduler.has_interrupted:
            scheduler.has_interrupted = True
            try:
                self._take()
            finally:
                scheduler.has_interrupted = False

    def pause(self) -> None:
        """Within a turn, a moment at which others may go ahead."""
        if self._cancelled or time.monotonic() - self._began >= SHORTEST_TURN:
            self._take()

    def cancel(self) -> None:
        """From any thread. The ticket gets Cancelled at its next pause, or at once if it is waiting."""
        with self._scheduler.changed:
            self._cancelled = True
            if self in self._scheduler.waiting:
                self._scheduler.changed.notify_all()

    def _take(self) -> None:
        scheduler = self._scheduler
        with scheduler.changed:
            self._give()
            scheduler.waiting[self] = time.monotonic() + min(self._used, PATIENCE)
            scheduler.changed.wait_for(lambda: self._cancelled or scheduler.next() is self)
            del scheduler.waiting[self]
            if self._cancelled:
                scheduler.changed.notify_all()
                raise Cancelled
            scheduler.holder, self._began = self, time.monotonic()

    def _give(self) -> None:
        scheduler = self._scheduler
        with scheduler.changed:
            if scheduler.holder is self:
                seconds = time.monotonic() - self._began
                self._used, scheduler.holder = self._used + seconds, None
                scheduler.count_seconds(seconds)
                scheduler.changed.notify_all()
