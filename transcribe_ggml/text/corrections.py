"""Carries a correction of a stored transcript to all three copies of its text: the whole, the segments and the words.

Where two copies agree against the third, either side may be the correction. So a file holds checksums, from which the
original is found, and the copies are merged against that.
"""

import logging
import re
import unicodedata
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, chain, combinations, pairwise
from typing import NamedTuple

from ..transcript import Segment, Transcript, joined
from .detokenize import UNSPACED, has_letters
from .merge import MOST_CHANGES, Conflict, Edit, TooDifferent, applied, edits, merged, positions
from .retiming import fitted, reworded

# Stored checksums count these tokens: a word, a mark, or a character of a script that is written without spaces.
MARKS = r"!-/:-@\[-`{-~\xa1\xab\xbb\xbf\u060c\u061f\u0964\u2010-\u205e\u3001-\u303f\uff01-\uff0f\uff1a-\uff20"
SCRIPTS = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
LETTERS = rf"[^ {MARKS}{SCRIPTS}]+"
TOKEN = re.compile(rf" ?(?:{LETTERS}(?:[-.,:/'\u2019]{LETTERS})*|[^ ])")
SENTENCE_ENDS = frozenset(".?!\u2026\u3002\uff1f\uff01")
REACH = 32  # tokens from where a segment's original is expected in the whole text
MOST_EDITS_TRIED = 6  # in every combination, where all three copies of one segment were edited
TEXT, SEGMENTS, WORDS = "text", "segments", "words"

logger = logging.getLogger("transcribe_ggml")


class CorrectionError(Exception):
    """The corrections cannot all hold."""


class SegmentChecksum(NamedTuple):
    text: int
    tokens: int
    words: int
    start: float
    end: float


@dataclass(frozen=True)
class Checksums:
    text: int
    words: int
    segments: tuple[SegmentChecksum, ...]  # by the segments' ids


class Original(NamedTuple):
    """The text as it was written."""

    tokens: Sequence[str]
    ends: Sequence[int]  # of its segments, after a 0
    homes: Sequence[int]  # the segment in which each token is now


def tokenized(text: str, spaced: bool = False) -> list[str]:
    """The tokens of `text`, each with any space before it. `spaced` says whether the first has one."""
    return TOKEN.findall(" " * spaced + " ".join(text.split()))


def checksum(tokens: Sequence[str]) -> int:
    return zlib.crc32("".join(tokens).strip().encode(errors="replace"))


def checksums_of(transcript: Transcript) -> Checksums:
    """What is stored with `transcript`."""
    texts = [tokenized(segment.text) for segment in transcript.segments]
    segments = tuple(
        SegmentChecksum(checksum(tokens), len(tokens), len(segment.words), segment.start, segment.end)
        for tokens, segment in zip(texts, transcript.segments, strict=True)
    )
    words = [f"{word.text} {word.spaced} {word.start:.3f} {word.end:.3f} " for word in transcript.words]
    return Checksums(checksum([transcript.text]), checksum(words), segments)


def aligned_start(text: str, words: Sequence[str]) -> list[str]:
    """The tokens of `text`, which cannot say whether a space comes before it. The tokens of its `words` may."""
    tokens = tokenized(text)
    if tokens and words and tokens[0] == words[0].lstrip():
        return [words[0], *tokens[1:]]
    return tokenized(text, spaced=not UNSPACED.match(text.lstrip()))


class Copies:
    """A transcript's three texts as tokens. `ids` are its segments' places in the `stored` checksums."""

    def __init__(self, transcript: Transcript, ids: Sequence[int | None], stored: Checksums | None) -> None:
        self.transcript, self.stored = transcript, stored
        self.written = stored.segments if stored else ()
        self.ids = [id if id is not None and 0 <= id < len(self.written) else None for id in ids]
        self.parts: dict[str, list[list[str]]] = {SEGMENTS: [], WORDS: []}  # by segment
        has_words = bool(transcript.words)
        for segment, id in zip(transcript.segments, self.ids, strict=True):
            spoken = joined(segment.words, continuing=True)
            words = tokenized(spoken, spoken.startswith(" "))
            text = aligned_start(segment.text, words)
            # A segment without words has its text to go by, unless its only word was deleted.
            written = self.written[id] if id is not None and has_words else None
            is_emptied = written and written.words == 1 and written.text == checksum(text)
            self.parts[SEGMENTS].append(text)
            self.parts[WORDS].append(words if segment.words or is_emptied else text)
        self.tokens = {side: list(chain(*parts)) for side, parts in self.parts.items()}
        self.tokens[TEXT] = aligned_start(transcript.text, self.tokens[WORDS])
        self.owners = {side: [i for i, part in enumerate(parts) for _ in part] for side, parts in self.parts.items()}
        self.guessed: set[int] = set()  # the parts of the original that no checksum confirms

    def original(self) -> list[list[str]]:
        """The tokens of each segment as it was written. Where that cannot be told, those of its words."""
        text = self.tokens[TEXT]
        if not (self.stored and self.written):
            self.guessed = set(range(len(self.ids)))
            return self.parts[WORDS]
        if checksum([self.transcript.text]) == self.stored.text:
            ends = [0, *accumulate(max(0, written.tokens) for written in self.written[:-1]), len(text)]
            return [text[start:stop] for start, stop in pairwise(ends)]
        grouped: dict[str, list[list[str]]] = {side: [[] for _ in self.written] for side in self.parts}
        current = 0
        for index, id in enumerate(self.ids):
            current = current if id is None else id  # a new segment goes with the one before it
            for side, parts in self.parts.items():
                grouped[side][current] += parts[index]
        found = [
            segment if checksum(segment) == written.text else words
            for segment, words, written in zip(grouped[SEGMENTS], grouped[WORDS], self.written, strict=True)
        ]
        self.recover(found)
        return found

    def recover(self, parts: list[list[str]]) -> None:
        """Finds the original of those `parts` whose segment and words were both edited, or deleted."""
        text, base, ends = self.tokens[TEXT], list(chain(*parts)), [0, *accumulate(map(len, parts))]
        changes = {side: edits(base, self.tokens[side], set(ends), side) for side in (TEXT, SEGMENTS)}
        in_text, passed = positions(len(base), changes[TEXT]), 0
        options = sorted(chain(*changes.values()), key=lambda edit: edit[:2])
        starts = [edit.start for edit in options]

        def candidates(start: int, stop: int, size: int) -> Iterator[tuple[list[str], int]]:
            """Each with where it ends in the whole text, if it is from there."""
            expected = max(passed, in_text[start - 1] + 1 if start else 0)
            for first in range(max(0, expected - REACH), expected + REACH) if 0 < size <= len(text) else ():
                yield text[first : first + size], first + size
            inside = [x for x in options[bisect_left(starts, start) : bisect_right(starts, stop)] if x.stop <= stop]
            for count in range(1, len(inside) + 1) if len(inside) <= MOST_EDITS_TRIED else ():
                for chosen in combinations(inside, count):
                    with suppress(Conflict):
                        yield list(applied(base, merged(chosen), start, stop)), 0

        budget = 4 * REACH * len(text) + MOST_CHANGES  # tokens, which only damaged checksums could use up
        for index, (written, span) in enumerate(zip(self.written, pairwise(ends), strict=True)):
            if checksum(parts[index]) == written.text:
                continue
            for tokens, end in candidates(*span, written.tokens if budget > 0 else 0):
                budget -= len(tokens)
                if checksum(tokens) == written.text:
                    parts[index], passed = tokens, max(passed, end)
                    break
            else:
                self.guessed.add(index)

    def corrected(self) -> list[list[str]]:
        """The tokens of each segment, with the edits of every copy."""
        parts = self.original()
        base, ends = list(chain(*parts)), [0, *accumulate(map(len, parts))]
        breaks, owners = set(ends), self.owners[SEGMENTS] or [0]
        # Nobody corrects a transcript to nothing, so an empty text is left to the segments.
        sides = (SEGMENTS, WORDS, TEXT) if self.tokens[TEXT] else (SEGMENTS, WORDS)
        changes = {side: edits(base, self.tokens[side], breaks, side) for side in sides}
        homes = [owners[min(at, len(owners) - 1)] for at in positions(len(base), changes[SEGMENTS])]
        original = Original(base, ends, homes)
        try:
            chosen = merged(chain(*changes.values()))
        except Conflict as conflict:
            old = base[min(x.start for x in conflict.edits) : max(x.stop for x in conflict.edits)]
            first, second = (f"{quoted(edit.tokens)} in the {edit.side}" for edit in conflict.edits)
            place = self.place(homes[conflict.edits[1].start])
            raise CorrectionError(f"{place}, {quoted(old)} became {first} but {second}; make them agree") from None
        chosen = self.without_deleted_segments(chosen, original)
        in_words = {edit[:2] for edit in changes[WORDS]}
        self.warn_of_guesses([edit for edit in chosen if edit[:2] not in in_words], original)
        return self.shared_out(chosen, original)

    def without_deleted_segments(self, changes: Sequence[Edit], original: Original) -> list[Edit]:
        """What is left of a deleted segment in the whole text looks like an insertion there."""
        missing = {original.ends[i]: self.written[i] for i in self.guessed - set(self.ids) if self.written}
        kept, breaks = [], set(original.ends)
        for edit in changes:
            if edit.side == TEXT and edit.start == edit.stop and edit.start in breaks:
                if (written := missing.get(edit.start)) and len(edit.tokens) >= max(2, written.tokens / 2):
                    raise CorrectionError(
                        f"the segment at {written.start:.2f} s was deleted, but corrected to {quoted(edit.tokens)} in "
                        "the text; delete it there too, or put the segment back"
                    )
                if not self.stored and edit.tokens[-1] in SENTENCE_ENDS and not is_attached(edit.tokens[0]):
                    message = "%s, only the text has %s, so that is taken for a deleted segment"
                    logger.warning(message, self.place(original.homes[edit.start]), quoted(edit.tokens))
                    continue
            kept.append(edit)
        return kept

    def warn_of_guesses(self, changes: Sequence[Edit], original: Original) -> None:
        """These `changes` overrule the words, which may themselves be the correction where no checksum tells."""
        last = len(original.ends) - 1
        if doubts := [x for x in changes if min(bisect_right(original.ends, x.start), last) - 1 in self.guessed]:
            edit, others = doubts[0], f", and likewise in {len(doubts) - 1} more places" * (len(doubts) > 1)
            logger.warning(
                "%s, nothing tells which was corrected, so %s in the %s overrules %s in the words%s",
                self.place(original.homes[edit.start]),
                quoted(edit.tokens),
                edit.side,
                quoted(original.tokens[edit.start : edit.stop]),
                others,
            )

    def shared_out(self, changes: Sequence[Edit], original: Original) -> list[list[str]]:
        """The tokens of each segment after the `changes`."""
        result: list[list[str]] = [[] for _ in self.ids]
        done, last, size = 0, original.homes[0], len(original.tokens)
        for edit in [*changes, Edit(size, size, [], side=SEGMENTS)]:
            for token, last in zip(original.tokens[done : edit.start], original.homes[done : edit.start], strict=True):
                result[last].append(token)
            if edit.side == TEXT:
                places = homes_of_new_text(edit, original, last)
            else:
                places = self.owners[edit.side][edit.position : edit.position + len(edit.tokens)]
            for token, last in zip(edit.tokens, places, strict=True):
                result[last].append(token)
            done = edit.stop
        return result

    def place(self, index: int) -> str:
        return f"in segments[{index}], at {self.transcript.segments[index].start:.2f} s"

    def retimed(self, index: int) -> Segment:
        """The segment, once its start and end agree with its words' again."""
        segment, id = self.transcript.segments[index], self.ids[index]
        if id is None or not segment.words:
            return segment
        written, times = self.written[id], []
        for name, word in ("start", segment.words[0]), ("end", segment.words[-1]):
            was, own, words = (getattr(part, name) for part in (written, segment, word))
            if len({was, own, words}) == 3 and len(segment.words) == written.words:
                raise CorrectionError(
                    f"{self.place(index)}, the {name} became {own} in the segment but {words} in its words; "
                    "make them agree"
                )
            times.append(words if own == was else own)
        if times == [written.start, written.end] == [segment.words[0].start, segment.words[-1].end]:
            return segment
        if times[0] > times[1]:
            raise CorrectionError(f"{self.place(index)}, the end comes before the start; correct one of them")
        return fitted(segment, *times)


def homes_of_new_text(edit: Edit, original: Original, previous: int) -> list[int]:
    """A segment for each token of an `edit` to the whole text. `previous` is that of the token before it."""
    base, homes = original.tokens, original.homes
    replaced = [homes[i] for i in range(edit.start, edit.stop) if has_letters(base[i])] or homes[edit.start : edit.stop]
    if not replaced:  # between two segments, what follows the end of a sentence begins the second
        tokens = [base[edit.start - 1] if edit.start else "", *edit.tokens]
        first = max((i for i, token in enumerate(tokens) if token in SENTENCE_ENDS), default=len(edit.tokens))
        while first < len(edit.tokens) and is_attached(edit.tokens[first]):
            first += 1
        return [previous] * first + [homes[edit.start]] * (len(edit.tokens) - first)
    found: list[int] = []
    count, seen = sum(map(has_letters, edit.tokens)) or 1, 0
    for token in edit.tokens:
        if not is_attached(token):
            previous = replaced[min(seen * len(replaced) // count, len(replaced) - 1)]
        found.append(previous)
        seen += has_letters(token)
    return found


def is_attached(token: str) -> bool:
    """Whether it is a mark that belongs to the word before it."""
    return not token.startswith(" ") and not has_letters(token) and unicodedata.category(token[0]) not in ("Ps", "Pi")


def quoted(tokens: Sequence[str]) -> str:
    text = "".join(tokens).strip()
    return repr(text[:60] + "..." * (len(text) > 60)) if text else "nothing"


def with_text(segment: Segment, tokens: Sequence[str]) -> Segment:
    """The `segment` with the text of `tokens`, and words to match."""
    text = "".join(tokens)
    if tokenized(segment.text) != tokenized(text):
        segment = replace(segment, text=text.strip())
    if not segment.words:
        return segment
    words = tuple(word for word in segment.words if word.text.strip())
    if joined(words).split() != text.split():
        words = reworded(words or segment.words, text)
    if words == segment.words:
        return segment
    if not words[0].timed:
        return fitted(replace(segment, words=words), segment.start, segment.end)
    start = segment.start if words[0].start == segment.words[0].start else words[0].start
    end = segment.end if words[-1].end == segment.words[-1].end else words[-1].end
    return replace(segment, start=start, end=end, words=words)


def reconciled(transcript: Transcript, ids: Sequence[int | None], stored: Checksums | None) -> Transcript:
    """`transcript` with each correction in all three copies. Raises CorrectionError.

    `ids` are its segments' places in the checksums that were `stored` with it; a file of 0.1.0 has neither.
    """
    if stored and checksums_of(transcript) == stored:
        return transcript
    if not transcript.segments:  # its text has nowhere to go but a segment of its own
        text = "" if stored and checksum([transcript.text]) == stored.text else transcript.text.strip()
        return replace(transcript, text=text, segments=(Segment(text, 0.0, transcript.duration, ()),) * bool(text))
    copies = Copies(transcript, ids, stored)
    try:
        corrected = copies.corrected()
        segments = tuple(with_text(copies.retimed(index), tokens) for index, tokens in enumerate(corrected) if tokens)
    except TooDifferent:
        raise CorrectionError(
            f"its text, segments and words differ in passages of over {MOST_CHANGES:,} words"
        ) from None
    text = "".join(chain(*corrected)).strip()
    return replace(
        transcript, text=transcript.text if transcript.text.split() == text.split() else text, segments=segments
    )
