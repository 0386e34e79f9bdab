"""Words laid out as cues that can be read in the time that they are shown."""

import heapq
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from ..transcript import Segment, Word, joined
from .retiming import spread, words_of

LINE_WIDTH = 42  # in columns, of which a Chinese or Japanese character takes two
LONGEST_CUE, SHORTEST_CUE = 7.0, 1.0  # seconds
PAUSE, LINGER = 0.8, 0.3
MOST_WORDS_WEIGHED = 200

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
    """In columns. An accent or a vowel sign that sits on its letter takes none."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(x) in "WF") for x in text if unicodedata.category(x) != "Mn")


def break_quality(before: Word, after: Word) -> float:
    """In columns of imbalance that a break here is worth."""
    quality = 30 * bool(CLAUSE_END.search(before.text)) + 40 * min(0.5, max(0, after.start - before.end))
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


def halved(words: Sequence[Word], fits: Callable[[Sequence[Word]], bool]) -> Iterator[Sequence[Word]]:
    """The `words` in runs, split at their best breaks until each `fits`."""
    waiting = [words]
    while waiting:
        if fits(run := waiting.pop()):
            yield run
            continue
        # The best break may lie near an end each time, so a run of many cues is split within its middle half.
        margin = len(run) // 4 if len(run) > MOST_WORDS_WEIGHED else 0
        place = next(place for place in breaks(run) if margin <= place <= len(run) - margin)
        waiting += [run[place:], run[:place]]


def split(words: Sequence[Word]) -> Iterator[Cue]:
    def fits(run: Sequence[Word]) -> bool:
        return (len(run) == 1 or run[-1].end - run[0].start <= LONGEST_CUE) and bool(lines(run))

    return (Cue(run[0].start, run[-1].end, lines(run) or ()) for run in halved(words, fits))


def pieces(word: Word) -> Iterator[Word]:
    """The word on one line of text, or in parts where no line would hold it."""
    text = " ".join(word.text.split())
    starts, used = [0], 0
    for index, size in enumerate(map(width, text)):
        if used + size > LINE_WIDTH:
            starts.append(index)
            used = 0
        used += size
    for first, stop in pairwise([*starts, len(text)]) if text else ():
        start, end = (word.start + (word.end - word.start) * (n / len(text)) for n in (first, stop))
        yield replace(word, text=text[first:stop], start=start, end=end, spaced=word.spaced and not first)


def wrapped(words: Sequence[Word]) -> tuple[str, ...]:
    """On as many lines as they take."""
    return tuple(line for run in halved(words, lambda run: bool(lines(run))) for line in lines(run) or ())


def cues(segments: Sequence[Segment]) -> list[Cue]:
    """Ordered by start. Those of different channels overlap where their speakers do."""
    channels: defaultdict[int | None, list[Segment]] = defaultdict(list)
    for segment in segments:
        channels[segment.channel].append(segment)
    return list(heapq.merge(*map(channel_cues, channels.values()), key=lambda cue: cue.start))


def channel_cues(segments: Sequence[Segment]) -> list[Cue]:
    found: list[Cue] = []
    for segment in segments:
        whole = Word(segment.text, segment.start, segment.end, 1)
        spoken = segment.words or spread(list(words_of(segment.text, whole)), segment.start, segment.end)
        words = [piece for word in spoken for piece in pieces(word)]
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
