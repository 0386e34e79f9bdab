"""Cuts a stream of samples into pieces that one pass transcribes well. Only dead air is left out."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..audio import SAMPLE_RATE
from ..audio.levels import STEP, dead_air, levels, smoothed, speaking_level, windows
from ..audio.recording import Gap
from ..ggml import Array

# In steps of 20 ms.
DEAD_AIR, DEAD_SILENCE = 250, 50
MARGIN = 15  # of dead air that stays with the sound beside it
PAUSE = 12  # longer than the closure of any consonant
OVERLAP = 100  # on each side of a cut that has no pause
ROUND_LENGTH = 16  # lengths that are multiples of this recur, and so do their plans

# In dB.
PAUSE_DEPTH = 18  # below the speaking level
ODD_LENGTH = 20  # what a cut at a round length is worth


class Chunk(NamedTuple):
    start: int  # in samples
    samples: Array
    shared: int = 0  # samples at its end that the next chunk has too

    @property
    def end(self) -> int:
        return self.start + self.samples.size


class Cutter:
    """A recording of up to `longest` seconds stays whole; a longer one is cut into pieces of up to `usual`.

    For a model that `pads` every piece to the longest, they are kept few. Only with word times can it use `overlaps`.
    """

    def __init__(self, longest: float, usual: float, pads: bool = False, overlaps: bool = True) -> None:
        self.limit, self.usual = (round(seconds * SAMPLE_RATE / STEP) for seconds in (longest, usual))
        self.pads = pads
        self.dead_silence = DEAD_AIR if pads else DEAD_SILENCE
        self.overlaps = overlaps
        self.start, self.held = 0, np.empty(0, np.float32)

    def cut(self, blocks: Iterable[Array | Gap]) -> Iterator[Chunk]:
        """The chunks, and then an empty one at the recording's end."""
        waiting, size = [], 0
        for block in blocks:
            if isinstance(block, Gap):  # more than dead air's worth of silence is only counted
                skipped, block = (
                    max(0, block - 2 * DEAD_AIR * STEP),
                    np.zeros(min(block, 2 * DEAD_AIR * STEP), np.float32),
                )
            else:
                skipped = 0
            waiting.append(block)
            size += block.size
            if skipped or self.held.size + size > (self.limit + DEAD_AIR) * STEP:
                yield from self._drain(waiting, last=bool(skipped))
                waiting, size = [], 0
                self.start += skipped
        yield from self._drain(waiting, last=True)
        yield Chunk(self.start, self.held)

    def _drain(self, blocks: list[Array], last: bool) -> Iterator[Chunk]:
        self.held = np.concatenate([self.held, *blocks])
        while self.held.size > (0 if last else (self.limit + DEAD_AIR) * STEP):
            keep, end, resume = self._next(levels(self.held[: (self.limit + DEAD_AIR) * STEP]))
            if keep:
                yield Chunk(self.start, self.held[: end * STEP].copy(), (end - resume) * STEP)
            self.start, self.held = self.start + min(resume * STEP, self.held.size), self.held[resume * STEP :]

    def _next(self, level: Array) -> tuple[bool, int, int]:
        """Whether the next piece has sound, where it ends, and where the one after it starts."""
        dead = dead_air(level, DEAD_AIR, self.dead_silence)
        if dead[0]:
            end = level.size if dead.all() else int(dead.argmin())
            end -= MARGIN if end * STEP < self.held.size else 0
            return False, end, end
        end = min(level.size, int(dead.argmax()) + MARGIN) if dead.any() else level.size
        if end <= self.limit:
            return True, end, end
        self.limit = self.usual
        if end := best_pause(level, self.usual, self.pads):
            return True, end, end
        if not self.overlaps:
            end = quietest(level, self.usual // 2, self.usual)
            return True, end, end
        return True, self.usual, self.usual - 2 * OVERLAP


def best_pause(level: Array, latest: int, pads: bool, earliest: int = 0) -> int:
    """The step at which to cut, or 0."""
    costs = cut_costs(level[:latest], speaking_level(level))
    for first in (max(earliest, latest * 3 // 4 if pads else 0, latest // 3), max(earliest, latest // 3)):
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
    return first + int(smoothed(level, PAUSE)[first:end].argmin())


def halves(chunk: Chunk) -> list[Chunk]:
    """Cut at the quietest moment of the middle third."""
    level = levels(chunk.samples)
    cut = STEP * quietest(level, level.size // 3, 2 * level.size // 3)
    return [Chunk(chunk.start, chunk.samples[:cut]), Chunk(chunk.start + cut, chunk.samples[cut:])]
