"""Timed tokens to words, and words to segments."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from ..arrays import Array
from ..audio.levels import STEP_SECONDS
from ..text.detokenize import DecodedWord
from ..transcript import Segment, Token, Word, joined

SENTENCE_END = re.compile(r"[.?!…。？！]\W*$")  # noqa: RUF001
ABBREVIATION = re.compile(r"(Mr|Mrs|Ms|Dr|St|Prof|Sr|Jr|vs|[A-Z])\.|(\w\.){2,}")
SEGMENT_PAUSE, LONGEST_SEGMENT = 0.8, 30.0  # seconds
LONGEST_TAIL = 0.6  # seconds that a word may sound after its last token
TAIL_DEPTH = 25  # dB below its peak at which it is over
FADED_STEPS = 8  # for which it must stay there, since a consonant's closure is as quiet


def extent(level: Sequence[float], start: float, last: float, following: float) -> tuple[float, float]:
    """Where a word sounds, given the times of its first and last tokens and of the next word.

    Models mark a token at one frame, perhaps in the silence before it, and say nothing of where its sound ends.
    """
    first, middle, limit = (round(time / STEP_SECONDS) for time in (start, last, min(following, last + LONGEST_TAIL)))
    if not (own := level[first:limit]):
        return start, min(following, last + LONGEST_TAIL)
    floor, fade = max(own) - TAIL_DEPTH, b"\1" * FADED_STEPS
    quiet = bytes([step < floor for step in level[first : limit + FADED_STEPS]]) + fade
    onset = quiet.index(0)
    faded = quiet.find(fade, max(onset, middle - first) + 1)
    end = start + STEP_SECONDS * faded if 0 < faded < len(own) else min(following, last + LONGEST_TAIL)
    return start + STEP_SECONDS * onset, end


def parts(word: DecodedWord, start: float, end: float, offset: float, frame_seconds: float) -> tuple[Token, ...]:
    """The word's tokens, which share its time between them."""
    if "".join(word.pieces) != word.text:  # with_names
        return (Token(word.tokens[0].id, word.text, start, end, min(token.probability for token in word.sounding)),)
    marks = (min(round(offset + token.start * frame_seconds, 3), end) for token in word.tokens[1:])
    spans = pairwise(accumulate([start, *marks, end], max))
    return tuple(
        Token(token.id, piece, *span, token.probability)
        for token, piece, span in zip(word.tokens, word.pieces, spans, strict=True)
    )


def word_confidence(word: DecodedWord) -> float:
    return round(min(token.probability for token in word.sounding), 4)


def timed(
    decoded: Sequence[DecodedWord],
    offset: float,
    frame_seconds: float,
    level: Array,
    duration: float,
    language: str | None = None,
) -> list[Word]:
    words, steps = [], level.tolist()  # a word's few steps take numpy several times as long
    starts = [min(word.sounding[0].start * frame_seconds, duration - STEP_SECONDS) for word in decoded]
    for word, first, following in zip(decoded, starts, [*starts[1:], duration], strict=False):
        times = extent(steps, first, word.sounding[-1].start * frame_seconds, following)
        start, end = (round(offset + time, 3) for time in times)
        tokens = parts(word, start, end, offset, frame_seconds)
        words.append(Word(word.text, start, end, word_confidence(word), word.spaced, tokens, language=language))
    return words


def untimed(decoded: Sequence[DecodedWord], start: float, end: float, language: str | None = None) -> list[Word]:
    """Words of which it is only known that all of them lie between these times."""
    start, end = round(start, 3), round(end, 3)
    words = []
    for word in decoded:
        tokens = tuple(replace(token, end=end) for token in parts(word, start, end, start, 0))
        words.append(
            Word(word.text, start, end, word_confidence(word), word.spaced, tokens, timed=False, language=language)
        )
    return words


class Segmenter:
    """Breaks words, as they come, at sentences, pauses and changes of language."""

    def __init__(self) -> None:
        self.words: list[Word] = []

    def feed(self, words: Sequence[Word], last: bool) -> Iterator[Segment]:
        for word in words:
            if self.words and self.ends_before(word):
                yield self.take()
            self.words.append(word)
        if last and self.words:
            yield self.take()

    def ends_before(self, word: Word) -> bool:
        previous = self.words[-1]
        if not word.timed:  # nothing tells where one of a chunk's sentences ends
            return word.start != previous.start
        sentence = SENTENCE_END.search(previous.text) and not ABBREVIATION.fullmatch(previous.text)
        return (
            bool(sentence)
            or word.language != previous.language
            or word.start - previous.end >= SEGMENT_PAUSE
            or word.end - self.words[0].start > LONGEST_SEGMENT
        )

    def take(self) -> Segment:
        words, self.words = tuple(self.words), []
        return Segment(joined(words), words[0].start, words[-1].end, words)
