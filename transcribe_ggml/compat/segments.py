"""Segments as whisper.cpp has them: times in centiseconds, and text with its own leading space."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import NamedTuple

from .. import transcript
from .parameters import Parameters

LEAST_PROBABILITY = 1e-10


class WhisperToken(NamedTuple):
    id: int
    text: str
    t0: int
    t1: int
    p: float
    timed: bool = True  # False where its times are its segment's


@dataclass(frozen=True)
class WhisperSegment:
    tokens: tuple[WhisperToken, ...]
    speaker: str | None = None
    channel: int | None = None
    language: str | None = None
    no_speech: float = 0.0

    @property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)

    @property
    def t0(self) -> int:
        return self.tokens[0].t0

    @property
    def t1(self) -> int:
        return max(token.t1 for token in self.tokens)  # not the last one's, where it joins overlapping segments

    @property
    def mean_log_probability(self) -> float:
        return fmean(math.log(max(token.p, LEAST_PROBABILITY)) for token in self.tokens)


def tokens_of(word: transcript.Word) -> list[WhisperToken]:
    def centiseconds(time: float) -> int:
        return round(100 * min(max(time, word.start), word.end))

    return [
        WhisperToken(
            token.id,
            " " * (word.spaced and not index) + token.text,
            centiseconds(token.start),
            centiseconds(token.end),
            token.probability,
            word.timed,
        )
        for index, token in enumerate(word.tokens)
    ]


def wrapped(segments: Iterable[transcript.Segment], parameters: Parameters) -> Iterator[WhisperSegment]:
    """Our segments, each broken before the token or word that would make it too long."""
    most_characters, most_tokens = (n if n > 0 else math.inf for n in (parameters.max_len, parameters.max_tokens))
    for segment in segments:
        words = [tokens_of(word) for word in segment.words]
        part = partial(WhisperSegment, channel=segment.channel, language=segment.language, no_speech=segment.no_speech)
        if not segment.words[0].timed:  # its parts would have no times
            yield part(tuple(token for word in words for token in word))
            continue
        line: list[WhisperToken] = []
        length = 0
        for unit in words if parameters.split_on_word else ([token] for word in words for token in word):
            size = sum(len(token.text) for token in unit)
            if line and (length + size > most_characters or len(line) + len(unit) > most_tokens):
                yield part(tuple(line))
                line, length = [], 0
            line += unit
            length += size
        yield part(tuple(line))
