"""Puts the user's terms where the model wrote something like them, and leaves every other word alone.

A phrase that is spelled like a term is a candidate. The decoder rescores it: the term stands if its log-likelihood,
plus the candidate's bonus, beats that of the model's own words.
"""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ..errors import VocabularyError
from ..text.detokenize import DecodedToken, DecodedWord
from ..text.terms import LONGEST_TERM, terms_in
from ..text.tokenizer import Tokenizer
from . import Rescorer, Substitution
from .candidates import Candidate, Matcher, TermIndex
from .phrases import APOSTROPHE, Key, edges, spoken

MOST_TERMS = 100_000


class Vocabulary:
    def __init__(self, terms: Iterable[str], tokenizer: Tokenizer, prompt: str = "") -> None:
        if isinstance(terms, str):
            raise VocabularyError(f"vocabulary takes a list of terms, not one string; write [{terms[:40]!r}]")
        tidy = (" ".join(unicodedata.normalize("NFC", term).split()) for term in [*terms_in(prompt), *terms])
        self.terms = {key: term for term in tidy if (key := Key.of(spoken(term))).letters}
        if len(self.terms) > MOST_TERMS or any(len(term) > LONGEST_TERM for term in self.terms.values()):
            raise VocabularyError(
                f"a vocabulary holds up to {MOST_TERMS} terms of {LONGEST_TERM} characters; shorten it"
            )
        self.tokenizer, self.index = tokenizer, TermIndex(self.terms)

    def __bool__(self) -> bool:
        return bool(self.terms)

    def apply(self, words: list[DecodedWord], tokens: Sequence[DecodedToken], rescorer: Rescorer) -> list[DecodedWord]:
        candidates = Matcher(self.index, words, cache(self.count_tokens)).candidates()
        margins = self.margins(candidates, words, tokens, rescorer)
        winners = [(margin, candidate) for margin, candidate in zip(margins, candidates, strict=True) if margin > 0]
        # Where they overlap, a term of more words goes first, since it has more of the sound on its side.
        winners.sort(key=lambda winner: (len(winner[1].term.split()), winner[0]), reverse=True)
        chosen, taken = [], set[int]()
        for _, candidate in winners:
            if taken.isdisjoint(candidate.phrase.span):
                chosen.append(candidate)
                taken.update(candidate.phrase.span)

        words = list(words)
        for phrase, term, _, _ in sorted(chosen, key=lambda candidate: -candidate.phrase.first):
            run, before, after = words[phrase.first : phrase.end], phrase.before, phrase.after
            text = before * (not term.startswith(before)) + term + after * (not term.endswith(after))
            sounding = [token for word in run for token in word.sounding]
            words[phrase.first : phrase.end] = [replace(run[0], text=text, end=run[-1].end, letters=sounding)]
        return words

    def count_tokens(self, text: str) -> int:
        """In small letters, since a capital costs tokens of its own, and without the other side of an apostrophe."""
        return max(len(self.tokenizer.encode(" " + part)) for part in APOSTROPHE.split(text.lower()))

    def margins(
        self,
        candidates: Sequence[Candidate],
        words: Sequence[DecodedWord],
        tokens: Sequence[DecodedToken],
        rescorer: Rescorer,
    ) -> list[float]:
        """By how much each term, with its bonus, beats the model's own words."""
        substitutions: dict[Substitution, int] = {}
        asked = []
        for candidate in candidates:
            head, tail = words[candidate.phrase.first], words[candidate.phrase.end - 1]
            span = head.first, tail.end - (len(tail.tokens) - 1 - tail.tokens.index(tail.sounding[-1]))
            own = tuple(token.id for token in tokens[slice(*span)])
            forms = [own, *self.tokenizations(candidate, head.spaced, own)] if candidate.bonus < math.inf else []
            asked.append([substitutions.setdefault(Substitution(*span, ids), len(substitutions)) for ids in forms])
        scores = rescorer(list(substitutions)) if substitutions else np.empty(0)
        return [
            candidate.bonus + (max(scores[rows[1:]], default=-np.inf) - scores[rows[0]] if rows else 0)
            for candidate, rows in zip(candidates, asked, strict=True)
        ]

    def tokenizations(self, candidate: Candidate, spaced: bool, own: tuple[int, ...]) -> list[tuple[int, ...]]:
        """Tokens for the term as the model might write it. One spelling has many, and the model favours its own."""
        phrase, term = candidate.phrase, spoken(candidate.term)
        if "-" not in phrase.text:
            term = term.replace("-", " ")
        before, after = " " * spaced + phrase.before, edges("x" + phrase.after)[1][1:]
        capitalized = " ".join(word.capitalize() for word in term.split())
        if candidate.is_exact:  # only the case is in substitution
            forms = [self.tokenizer.encode(before + text + after) for text in (term, capitalized)]
            return [form for form in forms if form]
        cased = before + (term.lower() if phrase.text[0].islower() else capitalized) + after
        given = before + (capitalized if term.islower() else term) + after
        forms = [self.tokenizer.encode(cased), self.tokenizer.encode(given)]
        forms += [self.keeping(own, cased, keeps_end) for keeps_end in (False, True)]
        return [form for form in forms if form]

    def keeping(self, own: tuple[int, ...], text: str, keeps_end: bool) -> tuple[int, ...]:
        """Tokens for the text that start, and perhaps end, with as many of the model's own as fit."""
        pieces = [self.tokenizer.token_bytes(token).decode(errors="replace").lower() for token in own]
        start, end = 0, len(own)
        while start < end and text.lower().startswith(pieces[start]):
            start, text = start + 1, text[len(pieces[start]) :]
        while keeps_end and start < end and pieces[end - 1] and text.lower().endswith(pieces[end - 1]):
            end, text = end - 1, text[: -len(pieces[end - 1])]
        middle = self.tokenizer.encode(text)
        return (*own[:start], *middle, *own[end:]) if middle or not text else ()
