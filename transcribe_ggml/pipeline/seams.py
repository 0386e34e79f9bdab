"""Joins two transcriptions of stretches that overlap."""

from collections.abc import Sequence

from ..text.spelling import bare
from ..transcript import Word

SAME_TIME = 0.5  # seconds by which two passes may place one word apart


def splice(earlier: Sequence[Word], later: Sequence[Word], time: float, reach: float) -> tuple[int, int]:
    """Where to stop in `earlier` and start in `later`: at a word that both heard, within `reach` of `time`."""
    pairs = [
        (abs(a.start - time) + 10 * abs(a.start - b.start), i, j)
        for i, a in enumerate(earlier)
        if abs(a.start - time) <= reach
        for j, b in enumerate(later)
        if abs(a.start - b.start) <= SAME_TIME and bare(a.text) == bare(b.text)
    ]
    if pairs:
        _, i, j = min(pairs)
        return i + 1, j + 1
    stop = sum(word.start < time for word in earlier)
    edge = earlier[stop - 1].end if stop else time - reach
    return stop, sum((word.start + word.end) / 2 < edge for word in later)
