"""Words laid out as cues that can be read in the time that they are shown."""

import heapq
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from ..transcript import Segment, Word, joined

LINE_WIDTH = 42  # in columns, of which a Chinese or Japanese character takes two
LONGEST_CUE, SHORTEST_CUE = 7.0, 1.0  # seconds
PAUSE, LINGER = 0.8, 0.3

CLAUSE_END = re.compile(r"[^\w'’\-]$")  # noqa: RUF001
LEANS_FORWARD = re.compile(
    r"a|an|the|of|to|in|on|at|for|with|and|or|my|his|her|their|our|your|mrs?\.|dr\.", re.IGNORECASE
)
CANNOT_START = re.compile(r"[^\w\"'“‘«¿¡(\[「『（]|[ーぁぃぅぇぉっゃゅょァィゥェォッャュョ々]")  # noqa: RUF001
HIRAGANA = re.compile("[\u3041-\u309f]")


class Cue(NamedTuple):
    start: float
    end: float
    lines: tuple[str, ...]
    longest: float = LONGEST_CUE  # that it may stay


def width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def break_quality(before: Word, after: Word) -> float:
    """In columns of imbalance that a break here is worth."""
    quality = 30 * bool(CLAUSE_END.search(before.text)) + 40 * min(0.5, after.start - before.end)
    quality -= 20 * bool(LEANS_FORWARD.fullmatch(before.text)) + 100 * bool(CANNOT_START.match(after.text))
    if not after.spaced:  # in Japanese, endings and particles in hiragana belong to the word before them
        quality += -25 if HIRAGANA.match(after.text) else 15 * bool(HIRAGANA.match(before.text[-1]))
    return quality


def breaks(words: Sequence[Word]) -> list[int]:
    """The places to split the words in two, the best first."""
    ends = list(accumulate(width(word.text) + word.spaced for word in words))
    tolerance = max(1, ends[-1] / (2 * LINE_WIDTH))
    return sorted(
        range(1, len(words)),
        key=lambda i: abs(2 * ends[i - 1] - ends[-1]) / tolerance - break_quality(words[i - 1], words[i]),
    )


def lines(words: Sequence[Word]) -> tuple[str, ...] | None:
    """The words on one line or two, if they fit."""
    if (size := width(joined(words))) <= LINE_WIDTH:
        return (joined(words),)
    halves = ((joined(words[:i]), joined(words[i:])) for i in (breaks(words) if size <= 2 * LINE_WIDTH + 1 else ()))
    return next((pair for pair in halves if max(map(width, pair)) <= LINE_WIDTH), None)


def split(words: Sequence[Word]) -> Iterator[Cue]:
    if (len(words) == 1 or words[-1].end - words[0].start <= LONGEST_CUE) and (laid_out := lines(words)):
        yield Cue(words[0].start, words[-1].end, laid_out)
    else:
        place = breaks(words)[0]
        yield from split(words[:place])
        yield from split(words[place:])


def pieces(word: Word) -> Iterator[Word]:
    """The word on one line of text, or in parts where no line would hold it."""
    text = " ".join(word.text.split())
    size, length = (
        LINE_WIDTH if width(text) == len(text) or width(text) <= LINE_WIDTH else LINE_WIDTH // 2,
        word.end - word.start,
    )
    for i in range(0, len(text), size):
        start, end = (word.start + length * min(1, n / len(text)) for n in (i, i + size))
        yield replace(word, text=text[i : i + size], start=start, end=end, spaced=word.spaced and not i)


def wrapped(words: Sequence[Word]) -> tuple[str, ...]:
    """On as many lines as they take."""
    if laid_out := lines(words):
        return laid_out
    place = breaks(words)[0]
    return wrapped(words[:place]) + wrapped(words[place:])


def cues(segments: Sequence[Segment]) -> list[Cue]:
    """Ordered by start. Those of different channels overlap where their speakers do."""
    channels = dict.fromkeys(segment.channel for segment in segments)
    laid_out = (channel_cues([segment for segment in segments if segment.channel == channel]) for channel in channels)
    return list(heapq.merge(*laid_out, key=lambda cue: cue.start))


def channel_cues(segments: Sequence[Segment]) -> list[Cue]:
    found: list[Cue] = []
    for segment in segments:
        words = [
            piece
            for word in segment.words or [Word(segment.text, segment.start, segment.end, 1)]
            for piece in pieces(word)
        ]
        if words and not words[0].timed:  # so no part of the segment has times of its own
            found.append(Cue(segment.start, segment.end, wrapped(words), longest=math.inf))
            continue
        starts = [i for i, word in enumerate(words) if not i or word.start - words[i - 1].end >= PAUSE]
        for first, stop in pairwise([*starts, len(words)]):
            found += split(words[first:stop])
    timed: list[Cue] = []
    for cue, following in zip(found, [*(cue.start for cue in found[1:]), float("inf")], strict=False):
        start = round(max(cue.start, timed[-1].end if timed else 0), 3)
        end = min(max(cue.end, min(cue.end + LINGER, start + SHORTEST_CUE)), following, start + cue.longest)
        timed.append(Cue(start, round(max(end, start + 0.001), 3), cue.lines))
    return timed
