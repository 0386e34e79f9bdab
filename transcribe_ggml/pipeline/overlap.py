"""Merges two transcriptions of stretches that overlap."""

import math
from collections.abc import Sequence

from ..text.detokenize import bare
from ..transcript import Word

SAME_TIME = 0.5  # seconds by which two passes may place one word apart
CUT_WORD = 0.3  # seconds from the edge of a chunk


def splice(earlier: Sequence[Word], later: Sequence[Word], time: float, reach: float) -> tuple[int, int]:
    """Where to stop in `earlier` and start in `later`: at a word that both have, within `reach` of `time`.

    They overlap for twice that on either side.
    """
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
    # Where one of them has no words, the other's stand, but for one that the edge of its chunk may have cut.
    resumes = min((word.start for word in later if word.end > time), default=math.inf)
    stop = sum(word.start < time or word.end <= min(resumes, time + 2 * reach - CUT_WORD) for word in earlier)
    edge = earlier[stop - 1].end if stop else time - 2 * reach + CUT_WORD
    return stop, sum((word.start + word.end) / 2 < edge for word in later)


def repeated(words: Sequence[Word], others: Sequence[Word]) -> list[Word]:
    """Those of `words` that `others` has at the same time. Two people may say one word at once, but not two."""
    pairs = {
        (i, j)
        for i, a in enumerate(words)
        for j, b in enumerate(others)
        if abs(a.start - b.start) <= SAME_TIME and a.timed and bare(a.text) == bare(b.text)
    }
    return [words[i] for i, j in sorted(pairs) if {(i - 1, j - 1), (i + 1, j + 1)} & pairs]
