"""Differences between lists of tokens, and the merge of several lists that were edited from one."""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

MOST_CHANGES = 100_000  # beyond a difference in length; the time to align grows with their number
PHRASE = 4  # tokens


class TooDifferent(Exception):
    """Two lists are beyond MOST_CHANGES apart."""


class Edit(NamedTuple):
    start: int  # in the original
    stop: int
    tokens: Sequence[str]  # that take their place
    position: int = 0  # of those, in the edited list
    side: str = ""  # which list that is

    def covers(self, other: Edit) -> bool:
        """Whether it makes the `other` edit, and perhaps more before or after that."""
        if self.side == other.side or not self.start <= other.start <= other.stop <= self.stop:
            return False
        if not other.tokens:
            return not self.tokens
        size = len(other.tokens)
        return (other.start == self.start and self.tokens[:size] == other.tokens) or (
            other.stop == self.stop and self.tokens[-size:] == other.tokens
        )


class Conflict(Exception):
    """Two edits change the same tokens in different ways."""

    def __init__(self, first: Edit, second: Edit) -> None:
        super().__init__()
        self.edits = first, second


class Change(NamedTuple):
    """A run of tokens that differs between two lists."""

    start: int  # in the old one
    stop: int
    first: int  # in the new one
    last: int

    def shifted(self, by: int) -> Change:
        return Change(*(index + by for index in self))

    def joined(self, following: Change) -> Change:
        return self._replace(stop=following.stop, last=following.last)


def changed_ranges(old: Sequence[str], new: Sequence[str]) -> list[Change]:
    """Where `old` and `new` differ. Raises TooDifferent.

    Phrases are aligned first. By tokens alone, the words that stay could as well match any in a deleted passage.
    """
    phrases = (["\n".join(tokens[i : i + PHRASE]) for i in range(len(tokens))] for tokens in (old, new))
    return [
        Change(start + a, start + b, first + c, first + d)
        for start, stop, first, last in (fewest_changes(*phrases) if old != new else ())
        for a, b, c, d in fewest_changes(old[start:stop], new[first:last])
    ]


def fewest_changes(old: Sequence[str], new: Sequence[str]) -> list[Change]:
    from rapidfuzz.distance import Levenshtein

    limit = MOST_CHANGES + abs(len(old) - len(new))
    if (distance := Levenshtein.distance(old, new, score_cutoff=limit, score_hint=64)) > limit:
        raise TooDifferent
    changes: list[Change] = []
    for tag, *indices in Levenshtein.opcodes(old, new, score_hint=distance).as_list():
        if tag != "equal":
            change = Change(*indices)
            changes.append(changes.pop().joined(change) if changes and changes[-1].stop == change.start else change)
    return changes


def shifts(old: Sequence[str], new: Sequence[str], changes: Sequence[Change], index: int) -> range:
    """How far one of the `changes` can move. Among repeated tokens, an insertion or deletion fits in several places."""
    start, stop, first, last = changes[index]
    if start < stop and first < last:
        return range(1)
    tokens, begin, end = (old, start, stop) if first == last else (new, first, last)
    earliest = changes[index - 1].stop if index else 0
    latest = changes[index + 1].start if index + 1 < len(changes) else len(old)
    left = right = 0
    while start + left > earliest and tokens[begin + left - 1] == tokens[end + left - 1]:
        left -= 1
    while stop + right < latest and tokens[begin + right] == tokens[end + right]:
        right += 1
    return range(left, right + 1)


def compacted(old: Sequence[str], new: Sequence[str], changes: list[Change]) -> list[Change]:
    """Joins the insertions, and the deletions, that only a chance match keeps apart."""
    for index in reversed(range(len(changes))):
        changes[index] = changes[index].shifted(shifts(old, new, changes, index)[-1])
    kept: list[Change] = []
    for change in changes:
        while kept:
            moved = change.shifted(shifts(old, new, [kept[-1], change, Change(change.stop, 0, 0, 0)], 1)[0])
            both = kept[-1].joined(moved)
            if moved.start > kept[-1].stop or (both.start < both.stop and both.first < both.last):
                break
            change = both
            kept.pop()
        kept.append(change)
    return kept


def edits(old: Sequence[str], new: Sequence[str], breaks: Container[int], side: str = "") -> list[Edit]:
    """What turns `old` into `new`, the list that is called `side`. Each edit is as small as it can be.

    One that fits in several places takes the first, or better one at the `breaks` between segments, so that the same
    change gives the same edit on every side.
    """
    found: list[Edit] = []
    changes = compacted(old, new, changed_ranges(old, new))
    for index, change in enumerate(changes):
        places = map(change.shifted, shifts(old, new, changes, index))
        start, stop, first, last = changes[index] = max(places, key=lambda x: (x.start in breaks) + (x.stop in breaks))
        if stop - start == last - first:
            found += [Edit(i, i + 1, [new[j]], j, side) for j, i in enumerate(range(start, stop), first)]
        else:
            found.append(Edit(start, stop, new[first:last], first, side))
    return found


def merged(changes: Iterable[Edit]) -> list[Edit]:
    """The `changes` of all sides in order, each once: of equal ones, the first. Raises Conflict."""
    kept: list[Edit] = []
    distinct: dict[tuple[object, ...], Edit] = {}
    for edit in changes:
        distinct.setdefault((edit.start, edit.stop, *edit.tokens), edit)
    for edit in sorted(distinct.values(), key=lambda edit: edit[:2]):
        if kept and kept[-1].covers(edit):
            continue
        while kept and edit.covers(kept[-1]):
            kept.pop()
        if kept and (edit.start < kept[-1].stop or edit[:2] == kept[-1][:2]) and edit.side != kept[-1].side:
            raise Conflict(kept[-1], edit)
        kept.append(edit)
    return kept


def applied(old: Sequence[str], changes: Iterable[Edit], start: int, stop: int) -> Iterator[str]:
    """The tokens of `old` from `start` to `stop`, after the `changes`, which lie in order within that range."""
    for edit in changes:
        yield from old[start : edit.start]
        yield from edit.tokens
        start = edit.stop
    yield from old[start:stop]


def positions(size: int, changes: Iterable[Edit]) -> list[int]:
    """Where each of an original's `size` tokens, and its end, are after the `changes`. A removed one is at its edit."""
    found: list[int] = []
    position = 0
    for edit in changes:
        found += range(position, edit.position)
        found += [edit.position] * (edit.stop - edit.start)
        position = edit.position + len(edit.tokens)
    return found + list(range(position, position + size + 1 - len(found)))
