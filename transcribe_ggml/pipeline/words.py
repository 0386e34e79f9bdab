"""Timed tokens to words and segments."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..decoding import Token
from ..text.tokenizer import Tokenizer
from ..transcript import Segment, Word

SENTENCE_END = re.compile(r"[.?!。？！]\W*$")  # noqa: RUF001


@dataclass
class Spelled:
    text: str  # with the space before it, if there is one
    tokens: list[Token]


def spell(tokens: Sequence[Token], tokenizer: Tokenizer) -> list[Spelled]:
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    words: list[Spelled] = []
    for token in tokens:
        if spelling := tokenizer.spelling(token.id):
            if not words or (spelling.startswith(b" ") and words[-1].text.strip()):
                words.append(Spelled("", []))
            words[-1].text += decoder.decode(spelling)
            words[-1].tokens.append(token)
    return [word for word in words if word.text.strip()]


def segments(tokens: Sequence[Token], tokenizer: Tokenizer, offset: float, frame_seconds: float) -> Iterator[Segment]:
    """One for each sentence. Punctuation alone, which a model may give for silence, is no text."""
    spelled = spell(tokens, tokenizer)
    if not any(character.isalnum() for word in spelled for character in word.text):
        return
    words: list[Word] = []
    for word in spelled:
        start, end = (round(offset + frame * frame_seconds, 3) for frame in (word.tokens[0].start, word.tokens[-1].end))
        words.append(Word(word.text.strip(), start, end, min(token.probability for token in word.tokens)))
        if word is spelled[-1] or SENTENCE_END.search(word.text):
            yield Segment(" ".join(word.text for word in words), words[0].start, end, tuple(words))
            words = []
