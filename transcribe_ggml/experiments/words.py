"""How two texts differ, whatever their case and punctuation."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from ..text.detokenize import UNSPACED, bare, has_letters
from ..transcript import Word, joined

# A Han or kana character counts as a word. Hyphens, dashes and slashes part words; other marks are dropped.
WORD = re.compile(rf"{UNSPACED.pattern}|(?:(?!{UNSPACED.pattern})[^\s/\-\u2010-\u2015])+")


@dataclass(frozen=True)
class Difference:
    start: float
    a: str  # empty where only the other variant has words
    b: str


def units(text: str) -> list[str]:
    return [bare(word) for word in WORD.findall(unicodedata.normalize("NFKC", text)) if has_letters(word)]


def word_error_rate(reference: str, text: str) -> float:
    from rapidfuzz.distance import Levenshtein

    expected = units(reference)
    return Levenshtein.distance(expected, units(text)) / len(expected)


def differences(a: Sequence[Word], b: Sequence[Word]) -> list[Difference]:
    """Each stretch where the variants have other words."""
    from rapidfuzz.distance import Levenshtein

    variants = [[(unit, word) for word in words for unit in units(word.text)] for words in (a, b)]
    steps = Levenshtein.opcodes(*([unit for unit, _ in variant] for variant in variants))
    found = []
    for equal, group in groupby(steps, lambda step: step.tag == "equal"):
        if not equal:
            run = list(group)
            parts = variants[0][run[0].src_start : run[-1].src_end], variants[1][run[0].dest_start : run[-1].dest_end]
            left, right = (dict.fromkeys(word for _, word in part) for part in parts)
            found.append(Difference(min(word.start for word in (*left, *right)), joined(left), joined(right)))
    return found
