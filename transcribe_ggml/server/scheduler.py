"""Each request runs on a thread of its own, and one of them computes at a time.

A request can give way before any graph. One that does so within a batch keeps that batch's memory, so requests go in
lanes by the length of their audio, and each lane has one batch under way. However many wait in one lane, the others
stay open.
"""

import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..ggml import before_each_run

# In seconds.
LANES = (10, 60)  # of audio, the most in each but the last
TIME_SLICE = 0.25
PATIENCE = 5.0  # the longest that a request lets newer ones go ahead
PATIENCE_PER_SECOND = 0.1  # of its audio


class Cancelled(Exception):
    """The client has left."""


class Scheduler:
    """The request that is due first goes next. A long one is due later, so short ones overtake and none starves."""

    def __init__(self, count_seconds: Callable[[float], None]) -> None:
        self.count_seconds = count_seconds
        self.changed = threading.Condition()
        self.waiting: list[Ticket] = []
        self.holder: Ticket | None = None
        self.lanes_due = [0.0] * (len(LANES) + 1)  # so that many long requests together take no more than one

    def next(self) -> Ticket | None:
        if self.holder:
            return None
        taken = {ticket.lane for ticket in self.waiting if ticket.in_batch}
        ready = (ticket for ticket in self.waiting if not (ticket.awaits_batch and ticket.lane in taken))
        return min(ready, key=lambda ticket: (max(ticket.due, self.lanes_due[ticket.lane]), ticket.due))


class Ticket:
    """One request's place with the scheduler."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cancelled = scheduler, False
        self.awaits_batch = self.in_batch = False  # neither, while it decodes audio
        self._audio = 0.0  # seconds
        self._asked = self._began = 0.0  # when it asked for this time slice, and when it last got the turn
        self._used = 0.0  # of the slice, before that

    @property
    def lane(self) -> int:
        return bisect_left(LANES, self._audio)

    @property
    def due(self) -> float:
        return self._asked + min(PATIENCE_PER_SECOND * self._audio, PATIENCE)

    @contextmanager
    def turn(self, audio_seconds: float = 0) -> Iterator[None]:
        """For work that someone has just asked for, on `audio_seconds` of audio if that is known."""
        self._audio, self._used, self._asked = audio_seconds, 0, time.monotonic()
        self.awaits_batch = self.in_batch = False
        self._wait()
        try:
            with before_each_run(self._before_graph):
                yield
        finally:
            self._give_way()

    def between_batches(self, audio_seconds: float) -> None:
        """Within a turn, while the request decodes audio, of which it has had `audio_seconds`."""
        lane, self._audio, self.in_batch = self.lane, audio_seconds, False
        if self.lane != lane or self._must_stop():
            self._wait()

    def cancel(self) -> None:
        """From any thread. The request gets Cancelled at its next graph or block, or at once if it is waiting."""
        with self._scheduler.changed:
            self._cancelled = True
            if self in self._scheduler.waiting:
                self._scheduler.changed.notify_all()

    def _before_graph(self) -> None:
        self.awaits_batch = not self.in_batch
        if self.awaits_batch or self._must_stop():
            self._wait()
        self.awaits_batch, self.in_batch = False, True

    def _must_stop(self) -> bool:
        return self._cancelled or self._used + time.monotonic() - self._began >= TIME_SLICE

    def _wait(self) -> None:
        scheduler = self._scheduler
        with scheduler.changed:
            self._give_way()
            scheduler.waiting.append(self)
            scheduler.changed.wait_for(lambda: self._cancelled or scheduler.next() is self)
            scheduler.waiting.remove(self)
            if self._cancelled:
                scheduler.changed.notify_all()
                raise Cancelled
            scheduler.holder, self._began = self, time.monotonic()

    def _give_way(self) -> None:
        scheduler, now = self._scheduler, time.monotonic()
        with scheduler.changed:
            if scheduler.holder is not self:
                return
            scheduler.holder = None
            scheduler.count_seconds(now - self._began)
            self._used += now - self._began
            if self._used >= TIME_SLICE:
                self._used, self._asked = 0, now
                scheduler.lanes_due[self.lane] = self.due
            scheduler.changed.notify_all()
