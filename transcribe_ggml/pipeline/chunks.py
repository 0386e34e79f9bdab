"""Cuts a signal into chunks that one pass transcribes well. Only digital silence is left out."""

import logging
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..audio import SAMPLE_RATE
from ..audio.levels import STEP, broadband_levels, is_silent, pause_levels, runs, smoothed, speaking_level, windows
from ..audio.recording import Gap
from ..families.base import Traits

# In steps of 20 ms.
SKIPPED_SILENCE, LOOKAHEAD = 50, 250  # the least that is skipped; a model that pads its chunks skips only the longer
MARGIN = 15  # of silence that stays with the sound beside it
PAUSE = 12  # longer than the closure of any consonant
LONG_PAUSE, SHORTEST_CHUNK = 150, 200  # a chunk ends at such a pause, with so much sound on either side
OVERLAP = 100  # on each side of a cut that has no pause
ROUND_LENGTH = 16  # lengths that are multiples of this recur, and so do their plans

# In dB.
PAUSE_DEPTH = 18  # below the speaking level
ODD_LENGTH = 20  # what a cut at a round length is worth

ADJOINING = 0.5  # seconds between spans that count as one

Span = tuple[float, float]  # seconds on the recording's timeline
logger = logging.getLogger("transcribe_ggml")


def log_span(channel: int, span: Span, decision: str, *values: object) -> None:
    logger.info(f"%.2f to %.2f s%s: {decision}", *span, f", channel {channel}" * bool(channel), *values)


class Chunk(NamedTuple):
    start: int  # in samples
    samples: Array
    shared: int = 0  # samples at its end that the next chunk has too
    channel: int = 0

    @property
    def end(self) -> int:
        return self.start + self.samples.size

    @property
    def span(self) -> Span:
        return self.start / SAMPLE_RATE, self.end / SAMPLE_RATE

    def between(self, start: float, end: float) -> Chunk:
        first, last = (min(max(0, round(time * SAMPLE_RATE) - self.start), self.samples.size) for time in (start, end))
        return self._replace(start=self.start + first, samples=self.samples[first:last], shared=0)


class Chunker:
    """Takes a signal block by block. `start` is the first sample that a later chunk can have."""

    def __init__(self, traits: Traits, start: int = 0, channel: int = 0) -> None:
        self.traits, self.limit = traits, round(traits.chunk_seconds * SAMPLE_RATE / STEP)
        self.channel, self.start, self.held = channel, start, np.empty(0, np.float32)
        self.waiting: list[Array] = []

    def feed(self, block: Array | Gap, last: bool = False) -> Iterator[Chunk]:
        skipped = 0
        if isinstance(block, Gap):  # a long one is only counted
            skipped, block = max(0, block - LOOKAHEAD * STEP), np.zeros(min(block, LOOKAHEAD * STEP), np.float32)
        self.waiting.append(block)
        reach = (self.limit + LOOKAHEAD) * STEP
        if self.held.size + sum(map(len, self.waiting)) > (most := 0 if last or skipped else reach):
            self.held, self.waiting = np.concatenate([self.held, *self.waiting]), []
        while self.held.size > most:
            has_sound, end, resume = self._next(self.held[:reach])
            chunk = Chunk(self.start, self.held[: end * STEP].copy(), (end - resume) * STEP, self.channel)
            self.start, self.held = self.start + min(resume * STEP, self.held.size), self.held[resume * STEP :]
            if has_sound:
                yield chunk
            else:
                log_span(self.channel, chunk.span, "skipped, as it is digital silence")
        self.start += skipped

    def _next(self, samples: Array) -> tuple[bool, int, int]:
        """Whether the next piece has sound, the step at which it ends, and the one at which the piece after starts."""
        end, least = -(-samples.size // STEP), LOOKAHEAD if self.traits.pads_clips else SKIPPED_SILENCE
        for first, stop in runs(is_silent(broadband_levels(samples))):
            if stop - first >= least and not first:
                stop -= MARGIN if stop * STEP < self.held.size else 0
                return False, stop, stop
            if stop - first >= least:
                end = first + MARGIN
                break
        may_pause = not self.traits.pads_clips and end >= LONG_PAUSE + 2 * SHORTEST_CHUNK
        if end <= self.limit and not may_pause:
            return True, end, end
        level = pause_levels(samples)
        if may_pause and (cut := long_pause(level[:end], self.limit)):
            return True, cut, cut
        if end <= self.limit:
            return True, end, end
        if end := best_pause(level, self.limit, self.traits.pads_clips):
            return True, end, end
        if not self.traits.word_times:  # so that nothing could merge an overlap
            end = quietest(level, self.limit // 2, self.limit)
            return True, end, end
        return True, self.limit, self.limit - 2 * OVERLAP


def long_pause(level: Array, latest: int) -> int:
    """The middle of the first one that has speech on both sides, or 0. A new speaker or language often follows it."""
    for first, end in runs(smoothed(level, PAUSE // 2) < speaking_level(level) - PAUSE_DEPTH):
        middle = ROUND_LENGTH * round((first + end) / 2 / ROUND_LENGTH)
        if (
            end - first >= LONG_PAUSE
            and first >= SHORTEST_CHUNK
            and middle <= latest
            and end <= level.size - SHORTEST_CHUNK
        ):
            return middle
    return 0


def best_pause(level: Array, latest: int, is_late_better: bool, earliest: int = 0) -> int:
    """The step at which to cut, or 0."""
    costs = cut_costs(level[:latest], speaking_level(level))
    for first in (max(earliest, latest * 3 // 4 if is_late_better else 0, latest // 3), max(earliest, latest // 3)):
        if np.isfinite(costs[first:]).any():
            return first + int(costs[first:].argmin()) + PAUSE // 2
    return 0


def cut_costs(level: Array, speaking: float) -> Array:
    """For the middle of a pause from each step on; infinite where there is none."""
    quiet = windows(level, PAUSE).max(1)
    around = smoothed(level, 3 * PAUSE)[PAUSE // 2 :][: quiet.size]  # a pause between sentences is quiet further out
    is_odd = (PAUSE // 2 + np.arange(quiet.size)) % ROUND_LENGTH > 0
    return np.where(quiet < speaking - PAUSE_DEPTH, around + quiet + ODD_LENGTH * is_odd, np.inf)


def quietest(level: Array, first: int, end: int) -> int:
    return first + int((smoothed(level, PAUSE) + smoothed(level, 3 * PAUSE))[first:end].argmin())


def split(chunk: Chunk, earliest: float = 1 / 3, latest: float = 2 / 3) -> list[Chunk]:
    """In two, at the quietest moment between these shares of its length."""
    level, (start, end) = pause_levels(chunk.samples), chunk.span
    cut = start + quietest(level, int(level.size * earliest), 1 + int(level.size * latest)) * STEP / SAMPLE_RATE
    return [chunk.between(start, cut), chunk.between(cut, end)]


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that touch as one."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1] + ADJOINING:
            start, end = result[-1][0], max(end, result.pop()[1])
        result.append((round(start, 3), round(end, 3)))
    return result
