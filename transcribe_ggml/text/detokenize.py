"""From tokens to words."""

import codecs
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .tokenizer import Tokenizer

# Kana and Han are written without spaces, so there each token counts as a word.
UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")


class DecodedToken(NamedTuple):
    id: int
    start: int  # the first encoder frame that emits it
    end: int  # the frame after the last
    probability: float


@dataclass
class DecodedWord:
    text: str
    spaced: bool
    first: int  # the index of its first token
    end: int
    letters: list[DecodedToken] = field(default_factory=list)  # punctuation has no sound, and models emit it late
    tokens: list[DecodedToken] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)  # what each of those adds to the text

    @property
    def sounding(self) -> list[DecodedToken]:
        return self.letters or self.tokens


def is_letter(character: str) -> bool:
    """Digits count, and so do combining marks, which are the vowels of many scripts."""
    return character.isalnum() or unicodedata.category(character).startswith("M")


def has_letters(text: str) -> bool:
    return any(character.isalnum() for character in text)


def bare(text: str) -> str:
    """For comparing words whatever their case, spacing and punctuation."""
    folded = unicodedata.normalize("NFC", text.casefold())
    return folded if folded.isalnum() else "".join(filter(is_letter, folded))


def detokenize(tokens: Sequence[DecodedToken], tokenizer: Tokenizer) -> list[DecodedWord]:
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    words: list[DecodedWord] = []
    first, spaced = 0, False
    for index, token in enumerate(tokens):
        piece = decoder.decode(tokenizer.token_bytes(token.id))
        spaced |= piece[:1].isspace()
        if not (piece := " ".join(piece.split())):  # a space, a control token or part of a character
            continue
        previous = words[-1].text if words else ""
        splits = has_letters(piece) and has_letters(previous) and UNSPACED.search(previous[-2:] + piece[0])
        if not words or spaced or splits:
            words.append(DecodedWord("", spaced or not (words or UNSPACED.match(piece)), first, first))
        word = words[-1]
        word.text, word.end = word.text + piece, index + 1
        word.tokens.append(token)
        word.pieces.append(piece)
        if has_letters(piece):
            word.letters.append(token)
        first, spaced = index + 1, False
    return words
