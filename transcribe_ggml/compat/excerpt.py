"""The part of a recording that whisper.cpp's offset and duration choose, and who speaks in it."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator

import numpy as np

from ..arrays import Array
from ..audio import SAMPLE_RATE
from ..audio.recording import Gap, Recording, Source, recording_of
from .parameters import Parameters

CENTISECOND = SAMPLE_RATE // 100  # in samples
LOUDER = 1.1  # the ratio at which one channel is taken for the speaker


class Excerpt(Recording):
    """What comes before it is a gap, so that times stay on the recording's own timeline."""

    def __init__(self, source: Source, parameters: Parameters) -> None:
        self.whole = recording_of(source)
        super().__init__(self.whole)
        self.name, self.damage = self.whole.name, self.whole.damage
        self.watch: Callable[[Array | Gap], None] | None = None  # sees each block of the whole
        self.start = max(0, parameters.offset_t) * SAMPLE_RATE // 1000
        self.end = self.start + parameters.duration * SAMPLE_RATE // 1000 if parameters.duration > 0 else math.inf

    def read(self, track: int | None = None, channel: int | None = None) -> Iterator[Array | Gap]:
        position = 0
        for block in self.whole.read(track, channel):
            if self.watch:
                self.watch(block)
            size = block if isinstance(block, Gap) else block.shape[1]
            first, last = (int(min(max(edge - position, 0), size)) for edge in (self.start, self.end))
            if self.whole.expected:
                self.expected = min(self.whole.expected, self.end / SAMPLE_RATE)
            if first < last:
                if 0 < self.start == position + first:
                    yield self.start
                yield last - first if isinstance(block, Gap) else block[:, first:last]
            if (position := position + size) >= self.end:
                return

    def percent(self, seconds: float) -> int:
        """How much of the excerpt lies before a time. 0 where the source does not say how long it is."""
        start = self.start / SAMPLE_RATE
        length = (self.expected or 0) - start
        return max(0, min(100, round(100 * (seconds - start) / length))) if length > 0 else 0


class Channels:
    """The levels of a stereo recording's two sides and of their difference, noted as its blocks go by."""

    def __init__(self) -> None:
        self.position = 0
        self.levels: list[tuple[int, Array]] = []  # each block's first centisecond, and its [3, centiseconds]

    def note(self, block: Array | Gap) -> None:
        if not isinstance(block, Gap) and len(block) == 2:
            sides = np.abs(np.vstack([block, block[0] - block[1]]))
            level = np.add.reduceat(sides, np.arange(0, block.shape[1], CENTISECOND), axis=1)
            self.levels.append((self.position // CENTISECOND, level))
        self.position += block if isinstance(block, Gap) else block.shape[1]

    def speaker(self, t0: int, t1: int, channel: int | None) -> str:
        """Between two times in centiseconds: `channel`, or else the louder one. "?" for a voice in the centre."""
        first, last = (bisect_right(self.levels, time, key=lambda entry: entry[0]) for time in (t0, t1))
        sums = (level[:, max(0, t0 - at) : t1 - at].sum(1) for at, level in self.levels[max(0, first - 1) : last])
        left, right, difference = sum(sums, np.zeros(3))
        if channel is not None and difference >= (LOUDER - 1) * min(left, right):
            return str(channel) if channel in (0, 1) else "?"  # whisper.cpp's clients know no others
        return "0" if left > LOUDER * right else "1" if right > LOUDER * left else "?"
