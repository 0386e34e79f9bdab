"""A rough phonetic key, which is the same for the usual spellings of one name."""

import re
import unicodedata
from functools import lru_cache

ACCENT = re.compile("[\u0300-\u036f]")  # not the vowel signs of Indic scripts, nor the voicing marks of kana
SAME_SOUNDS = [
    (re.compile(spellings), sound)
    for spellings, sound in {
        "'": "",
        "ph": "f",
        "^kn": "n",
        "c(?=[eiy])|z": "s",
        "ck|c(?!h)|q": "k",
        "y|ie$|ee": "i",
        "oo|ou": "u",
        r"([b-df-hj-np-tv-z])\1": r"\1",
    }.items()
]
VOWELS = "aeiouаеиоуыэюяαεηιουω"  # noqa: RUF001
VOWEL_RUN = re.compile(f"[{VOWELS}]+")


@lru_cache(1 << 17)
def phonetic(key: str) -> str:
    key = ACCENT.sub("", unicodedata.normalize("NFD", key))
    for spellings, sound in SAME_SOUNDS:
        key = spellings.sub(sound, key)
    return key


@lru_cache(1 << 17)
def skeleton(sounds: str) -> str:
    """With all vowels alike, since they are what spellings and accents most differ in."""
    return VOWEL_RUN.sub("a", sounds)


def stem(key: str) -> str:
    """Without a last vowel, which an inflection may replace."""
    return key[:-1] if key[-1] in VOWELS else key
