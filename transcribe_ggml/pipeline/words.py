"""Timed tokens to words, and words to segments."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from ..audio import SAMPLE_RATE
from ..audio.levels import STEP
from ..ggml import Array
from ..text.spelling import Spelled
from ..transcript import Segment, Word, joined

SENTENCE_END = re.compile(r"[.?!…。？！]\W*$")  # noqa: RUF001
ABBREVIATION = re.compile(r"(Mr|Mrs|Ms|Dr|St|Prof|Sr|Jr|vs|[A-Z])\.|(\w\.){2,}")
SEGMENT_PAUSE, LONGEST_SEGMENT = 0.8, 30.0  # seconds
LONGEST_TAIL = 0.4  # seconds that a word may sound after its last token
TAIL_DEPTH = 25  # dB below its peak at which it is over


def timed(spelled: Sequence[Spelled], offset: float, frame_seconds: float, level: Array, duration: float) -> list[Word]:
    """Models mark where a token starts, not where its sound ends: a word ends when it fades, or the next begins."""
    words, step = [], STEP / SAMPLE_RATE
    starts = [min(word.sounding[0].start * frame_seconds, duration - step) for word in spelled]
    for word, start, following in zip(spelled, starts, [*starts[1:], duration], strict=False):
        last = max(start, word.sounding[-1].start * frame_seconds) + frame_seconds
        end = last + LONGEST_TAIL
        if (peak := level[int(start / step) : int(last / step) + 1]).size:
            faded = np.flatnonzero(level[int(last / step) : int(end / step)] < peak.max() - TAIL_DEPTH)
            end = last + step * int(faded[0]) if faded.size else end
        confidence = round(min(token.probability for token in word.sounding), 4)
        words.append(
            Word(word.text, round(offset + start, 3), round(offset + min(end, following), 3), confidence, word.spaced)
        )
    return words


class Segmenter:
    """Breaks words, as they come, at sentences and pauses."""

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
        sentence = SENTENCE_END.search(previous.text) and not ABBREVIATION.fullmatch(previous.text)
        return (
            bool(sentence)
            or word.start - previous.end >= SEGMENT_PAUSE
            or word.end - self.words[0].start > LONGEST_SEGMENT
        )

    def take(self) -> Segment:
        words, self.words = tuple(self.words), []
        return Segment(joined(words), words[0].start, words[-1].end, words)
