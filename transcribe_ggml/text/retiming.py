"""Times for the words of a corrected text, from those of the words that it had."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

from ..transcript import Segment, Word, joined
from .detokenize import UNSPACED, bare
from .merge import changed_ranges

SHORTEST_WORD, LONGEST_WORD = 0.1, 0.5  # seconds that an inserted word needs of a pause, and takes of a long one

Piece = tuple[Word, int | None]  # with the index of the old word that it comes from


def words_of(text: str, like: Word) -> Iterator[Word]:
    """`text` in words that are otherwise `like` this one. In a script without spaces, each character is one."""
    for number, run in enumerate(text.split()):
        letters = [i for i, character in enumerate(run) if character.isalnum()]
        starts = [0, *(j for i, j in pairwise(letters) if UNSPACED.search(run[i] + run[j]))]
        for start, stop in pairwise([*starts, len(run)]):
            yield replace(like, text=run[start:stop], spaced=not start and (like.spaced or number > 0))


def spread(words: Sequence[Word], start: float, end: float) -> list[Word]:
    """The `words`, sharing the time from `start` to `end` by their lengths."""
    sizes = [0, *accumulate(len(word.text) for word in words)]
    times = [start, *(round(start + (end - start) * size / sizes[-1], 3) for size in sizes[1:-1]), end]
    return [replace(word, start=a, end=b) for word, (a, b) in zip(words, pairwise(times), strict=False)]


def reworded(words: Sequence[Word], text: str) -> tuple[Word, ...]:
    """The words of `text`, which is a correction of these `words` and starts with a space if one comes before it.

    A word that stays keeps its times, and others share those of the words that they replace. Their confidence is 1.
    """
    template = replace(words[0], confidence=1.0, spaced=text.startswith(" "))
    old = [
        (x, i) for i, word in enumerate(words) for x in spread(list(words_of(word.text, word)), word.start, word.end)
    ]
    new = list(words_of(text, template))
    pieces: list[Piece] = []
    done = 0

    def keep(stop: int) -> None:
        kept = zip(old[done:stop], new[len(pieces) : len(pieces) + stop - done], strict=True)
        pieces.extend([(replace(was, text=now.text, spaced=now.spaced), i) for (was, i), now in kept])

    inserted = []
    keys = [bare(word.text) for word, _ in old], [bare(word.text) for word in new]
    for start, stop, first, last in changed_ranges(*keys):
        keep(start)
        if stop - start == last - first:
            pairs = zip(old[start:stop], new[first:last], strict=True)
            pieces += [(replace(now, start=was.start, end=was.end), i) for (was, i), now in pairs]
        else:
            span = (old[start][0].start, old[stop - 1][0].end) if start < stop else (words[0].start, words[-1].end)
            pieces += [(word, None) for word in spread(new[first:last], *span)]
            inserted += [(first, last)] * (start == stop and bool(old))
        done = stop
    keep(len(old))
    timed = [word for word, _ in pieces]
    for first, last in inserted:
        make_room(timed, first, last)
    return tuple(rejoined(timed, [index for _, index in pieces]))


def make_room(words: list[Word], first: int, last: int) -> None:
    """Times the inserted `words` from `first` to `last`: in the pause there, or else with a share of a neighbour's."""
    count = last - first
    if first and last < len(words) and words[last].start - (start := words[first - 1].end) >= SHORTEST_WORD * count:
        end = min(words[last].start, round(start + LONGEST_WORD * count, 3))
    elif first:
        first, start = first - 1, words[first - 1].start
        end = max(words[first].end, words[last].start if last < len(words) else 0)
    else:
        last, start, end = last + 1, words[last].start, words[last].end
    words[first:last] = spread(words[first:last], start, end)


def rejoined(pieces: Sequence[Word], origins: Sequence[int | None]) -> Iterator[Word]:
    """Puts back together the characters that were one word, which `origins` tells."""
    starts = [piece.spaced or origins[i] is None or origins[i] != origins[i - 1] for i, piece in enumerate(pieces)]
    for _, group in groupby(zip(accumulate(starts), pieces, strict=True), lambda item: item[0]):
        parts = [piece for _, piece in group]
        yield replace(parts[0], text=joined(parts), end=parts[-1].end, confidence=max(x.confidence for x in parts))


def fitted(segment: Segment, start: float, end: float) -> Segment:
    """The `segment` and its words, from `start` to `end`. Only the outer words move, if that is enough."""
    words = list(segment.words)
    if words and not words[0].timed:
        words = [replace(word, start=start, end=end) for word in words]
    elif words and (start, end) != (words[0].start, words[-1].end):
        origin, length = words[0].start, words[-1].end - words[0].start
        if length > 0 and not (start < words[0].end and words[-1].start < end):

            def moved(time: float) -> float:
                return round(start + (end - start) * min(1, max(0, (time - origin) / length)), 3)

            words = [replace(word, start=moved(word.start), end=moved(word.end)) for word in words]
        words[0] = replace(words[0], start=start)
        words[-1] = replace(words[-1], end=end)
    return replace(segment, start=start, end=end, words=tuple(words))
