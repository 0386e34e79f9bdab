"""Puts the user's terms where the model heard something like them.

Spelling proposes: a run of words that looks like a term is a candidate. Sound decides: the term stands if the model
finds it nearly as likely there as its own guess. This leaves every other word alone, however long the list.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..errors import VocabularyError
from ..text.spelling import Spelled, Token, bare
from ..text.tokenizer import Tokenizer
from . import Evidence, Question

MOST_TERMS, LONGEST_TERM = 100_000, 200
PROMPT_TERM_WORDS = 3
SHORTEST_FUZZY = 4  # letters; shorter terms resemble too many words, and are only spelled as given
LEAST_LIKENESS = 55  # percent
CANDIDATES_PER_WORD = 0.15  # that the model is asked about
LIKENESS_PER_DOUBT = 3.0  # what an e-fold rise in the model's doubt is worth in choosing them
BONUS, BONUS_PER_LIKENESS = 4.5, 0.1  # in log-likelihood
HOMOPHONE_BONUS = 11.0  # between two spellings of one sound, the model only shows which it has read more often
SAME_SOUNDS = {"ph": "f", "c(?=[eiy])|z": "s", "ck|c(?!h)|q": "k", "y|ie$": "i", r"([b-df-hj-np-tv-z])\1": r"\1"}
SPOKEN_SYMBOLS = str.maketrans({"#": " sharp ", "+": " plus ", "&": " and ", "@": " at "})
EDGES = re.compile(r"(\W*)(.*?)(\W*)", re.DOTALL)


def spoken(term: str) -> str:
    """So that "C#" replaces "C sharp", and not every "C"."""
    return term.translate(SPOKEN_SYMBOLS)


def terms_in(prompt: str) -> list[str]:
    """Apps put their users' word lists in prompts. A sentence gives no terms."""
    lines = (line.rpartition(": ")[2].strip() for line in re.split(r"\n|(?<=[.?!])\s", prompt))
    lists = ([part.strip().removeprefix("and ") for part in re.split("[,;、，]", line.rstrip(".?!"))] for line in lines)  # noqa: RUF001
    return [
        term
        for parts in lists
        if all(len(part.split()) <= PROMPT_TERM_WORDS and len(part) <= LONGEST_TERM for part in parts)
        for term in parts
    ]


@lru_cache(1 << 17)
def sound_of(key: str) -> str:
    """Without the differences that the spellings of one name usually have."""
    for spelling, sound in SAME_SOUNDS.items():
        key = re.sub(spelling, sound, key)
    return key


class Candidate(NamedTuple):
    likeness: float
    first: int  # indices of words
    end: int
    term: str

    @property
    def bonus(self) -> float:
        homophone = self.likeness == 100 and self.end - self.first == 1
        return BONUS + BONUS_PER_LIKENESS * (self.likeness - LEAST_LIKENESS) + HOMOPHONE_BONUS * homophone


class Vocabulary:
    def __init__(self, terms: Iterable[str], tokenizer: Tokenizer, prompt: str = "") -> None:
        if isinstance(terms, str):
            raise VocabularyError(f"vocabulary takes a list of terms, not one string; write [{terms[:40]!r}]")
        tidy = (" ".join(unicodedata.normalize("NFC", term).split()) for term in [*terms_in(prompt), *terms])
        self.terms = {key: term for term in tidy if (key := bare(spoken(term)))}
        if len(self.terms) > MOST_TERMS or any(len(term) > LONGEST_TERM for term in self.terms.values()):
            raise VocabularyError(
                f"a vocabulary holds up to {MOST_TERMS} terms of {LONGEST_TERM} characters; shorten it"
            )
        self.tokenizer = tokenizer
        self.fuzzy = [(sound_of(key), term) for key, term in self.terms.items() if len(key) >= SHORTEST_FUZZY]
        self.most_words = 2 + max((len(spoken(term).split()) for term in self.terms.values()), default=0)

    def __bool__(self) -> bool:
        return bool(self.terms)

    def apply(self, words: list[Spelled], tokens: Sequence[Token], evidence: Evidence) -> list[Spelled]:
        runs = list(self.runs(words))
        chosen: list[Candidate] = []

        def is_free(first: int, end: int) -> bool:
            return all(other.end <= first or end <= other.first for other in chosen)

        for key, first, end in sorted(runs, key=lambda run: run[1] - run[2]):
            if key in self.terms and is_free(first, end) and self.is_respelling(words[first:end], self.terms[key]):
                chosen.append(Candidate(100, first, end, self.terms[key]))
        candidates = self.candidates([run for run in runs if is_free(*run[1:])], words)
        margins = self.margins(candidates, words, tokens, evidence)
        for margin, candidate in sorted(zip(margins, candidates, strict=True), reverse=True):
            if margin > 0 and is_free(candidate.first, candidate.end):
                chosen.append(candidate)

        words = list(words)
        for _, first, end, term in sorted(chosen, key=lambda candidate: -candidate.first):
            run = words[first:end]
            before, after = edges(run[0].text)[0], edges(run[-1].text)[2]
            text = before * (not term.startswith(before)) + term + after * (not term.endswith(after))
            sounding = [token for word in run for token in word.sounding]
            words[first:end] = [replace(run[0], text=text, end=run[-1].end, letters=sounding)]
        return words

    def runs(self, words: Sequence[Spelled]) -> Iterator[tuple[str, int, int]]:
        """Words in a row with no punctuation between them."""
        keys = [bare(word.text) for word in words]
        for first in range(len(words)):
            key, spaces = "", 0
            for last in range(first, len(words)):
                key, spaces = key + keys[last], spaces + (words[last].spaced or last == first)
                if not keys[last] or spaces > self.most_words or last - first > 4 * self.most_words:
                    break
                yield key, first, last + 1
                if words[last].text[-1] in ",;:?!。、，" or (words[last].text[-1] == "." and len(keys[last]) > 2):  # noqa: RUF001
                    break

    @staticmethod
    def is_respelling(run: Sequence[Spelled], term: str) -> bool:
        """The same letters split another way, as in "a part" for "apart", are for the sound to decide."""
        parts = [bare(part) for part in re.split(r"[\s-]+", spoken(term).strip())]
        return len(run) == 1 or not any(word.spaced for word in run[1:]) or [bare(word.text) for word in run] == parts

    def candidates(self, runs: Sequence[tuple[str, int, int]], words: Sequence[Spelled]) -> list[Candidate]:
        from rapidfuzz import fuzz, process

        certainty = [min(token.probability for token in word.sounding) for word in words]
        if not (runs and self.fuzzy):
            return []
        likeness = process.cdist(
            [sound_of(key) for key, _, _ in runs], [sound for sound, _ in self.fuzzy], scorer=fuzz.ratio, dtype=np.uint8
        )
        ranked, rows = [], {run[1:]: row for run, row in zip(runs, likeness, strict=True)}
        for (first, end), row in rows.items():
            doubt, best = 1 - min(certainty[first:end]), row.argmax()
            # A term must not swallow a neighbouring word that makes the run less like it.
            trimmed = (rows[run][best] for run in ((first + 1, end), (first, end - 1)) if run in rows)
            if row[best] >= max([LEAST_LIKENESS, *trimmed]):
                candidate = Candidate(float(row[best]), first, end, self.fuzzy[best][1])
                ranked.append((candidate.likeness + LIKENESS_PER_DOUBT * np.log(doubt + 1e-3), candidate))
        return [candidate for _, candidate in sorted(ranked, reverse=True)[: 3 + int(CANDIDATES_PER_WORD * len(words))]]

    def spellings(self, term: str, own: tuple[int, ...]) -> list[tuple[int, ...]]:
        """Tokens for the term: afresh in the case of the model's own, and with as many of those kept as fit."""
        pieces = [self.tokenizer.spelling(token).decode(errors="replace") for token in own]
        cased = term.lower() if "".join(pieces).lstrip()[:1].islower() else term.title()
        start, end, rest = 0, len(own), cased
        while start < end and rest.lower().startswith(pieces[start].lower()):
            start, rest = start + 1, rest[len(pieces[start]) :]
        while start < end and pieces[end - 1] and rest.lower().endswith(pieces[end - 1].lower()):
            end, rest = end - 1, rest[: -len(pieces[end - 1])]
        middle = self.tokenizer.encode(rest)
        forms = [self.tokenizer.encode(cased), self.tokenizer.encode(term if not term.islower() else term.title())]
        return [*filter(None, [*forms, (*own[:start], *middle, *own[end:]) if middle or not rest else ()])]

    def margins(
        self, candidates: Sequence[Candidate], words: Sequence[Spelled], tokens: Sequence[Token], evidence: Evidence
    ) -> list[float]:
        """By how much each term, with its bonus, beats the model's own words."""
        questions: dict[Question, int] = {}
        asked = []
        for _, first, end, term in candidates:
            head, tail = words[first], words[end - 1]
            span = head.first, tail.end - (len(tail.tokens) - 1 - tail.tokens.index(tail.sounding[-1]))
            own = tuple(token.id for token in tokens[slice(*span)])
            spellings = [own, *self.spellings(" " * head.spaced + " ".join(spoken(term).split()), own)]
            asked.append([questions.setdefault(Question(*span, ids), len(questions)) for ids in spellings])
        scores = evidence(list(questions)) if questions else np.empty(0)
        return [
            max(scores[others], default=-np.inf) - scores[own] + candidate.bonus
            for candidate, (own, *others) in zip(candidates, asked, strict=True)
        ]


def edges(text: str) -> tuple[str, ...]:
    """The punctuation before a word, the word, and the punctuation after it."""
    match = EDGES.fullmatch(text)
    assert match
    return match.groups()
