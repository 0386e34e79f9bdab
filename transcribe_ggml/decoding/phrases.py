"""The runs of recognized words that a term might replace."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..text.detokenize import DecodedWord, bare, is_letter

APOSTROPHE = re.compile(r"(?<=\w)['\u2019](?=\w)")
NUMBER = re.compile(r"\d+(?:[^\w\s]\d+)*")
# A possessive, or a word that French, Italian and Catalan elide, stays beside the term that replaces the rest.
CLITICS = re.compile(r"((?:[dl]|qu|[ad]ll|[dn]ell|dall|sull)['\u2019])?(.+?)(['\u2019]s)?", re.IGNORECASE | re.DOTALL)
PAUSES, LONGEST_INITIALS = ",;:?!。、，", 2  # noqa: RUF001
WORDS_PER_SPACE = 4  # in scripts without spaces, where each token is a word
SPOKEN_SYMBOLS = str.maketrans({"#": " sharp ", "+": " plus ", "&": " and ", "@": " at "})


def spoken(term: str) -> str:
    """So that "C#" replaces "C sharp", and not every "C"."""
    return " ".join(term.translate(SPOKEN_SYMBOLS).split())


class Key(NamedTuple):
    """What two spellings of one term share. "1.5" and "15" differ in it, and so do "she'll" and "shell"."""

    letters: str
    numbers: tuple[str, ...]

    @staticmethod
    def of(text: str) -> Key:
        if text.isalpha():
            return Key(bare(text), ())
        return Key("'".join(map(bare, APOSTROPHE.split(text))), tuple(NUMBER.findall(text)))


@dataclass(frozen=True)
class Phrase:
    first: int  # indices of words
    end: int
    before: str  # punctuation and clitics, which stay
    text: str
    after: str
    key: Key
    has_clitic: bool = False

    @property
    def span(self) -> range:
        return range(self.first, self.end)


def edges(text: str) -> tuple[str, str, str]:
    """The punctuation before a word, the word, and the punctuation after it."""
    if text.isalnum():
        return "", text, ""
    letters = [index for index, character in enumerate(text) if is_letter(character)]
    start, end = (letters[0], letters[-1] + 1) if letters else (0, 0)
    return text[:start], text[start:end], text[end:]


def phrases(words: Sequence[DecodedWord], most_words: int) -> Iterator[Phrase]:
    """Words in a row with no punctuation between them. A run that has clitics comes both with and without them."""
    keys, parts = [Key.of(word.text) for word in words], [edges(word.text) for word in words]
    for first in range(len(words)):
        key, whole, spaces = Key("", ()), "", 0
        for last in range(first, min(len(words), first + WORDS_PER_SPACE * most_words)):
            word, spaces = words[last], spaces + (words[last].spaced or last == first)
            if not keys[last].letters or spaces > most_words:
                break
            key = Key(key.letters + keys[last].letters, key.numbers + keys[last].numbers)
            whole += " " * (word.spaced and last > first) + word.text
            before, after = parts[first][0], parts[last][2]
            text = whole[len(before) : len(whole) - len(after)]
            yield Phrase(first, last + 1, before, text, after, key)
            if "'" in key.letters and (match := CLITICS.fullmatch(text)) and match[2] != text:
                elided, stem, possessive = match.groups("")
                yield Phrase(first, last + 1, before + elided, stem, possessive + after, Key.of(stem), True)
            if word.text[-1] in PAUSES or (word.text[-1] == "." and len(keys[last].letters) > LONGEST_INITIALS):
                break
