"""Which phrases a term may replace, and with what bonus.

A model gives a word that it hardly knows too little probability, and the bonus makes up for that. So it grows with
the rarity of the term and of the word that was written, and an ordinary word that the model is sure of allows none.

There is no dictionary. A word's rarity is its number of tokens over the mean of the chunk's words, which holds in any
language and for any size of tokenizer. The model's capitals tell names from other words.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..text.detokenize import DecodedWord, bare
from .phonetics import phonetic, skeleton, stem
from .phrases import Key, Phrase, edges, phrases, spoken

SENTENCE_END = re.compile(r"[.?!:…]\W*$")
NO_WORD = re.compile(r"[a-z][A-Z]|^[B-DF-HJ-NP-TV-XZ]{3,}$")  # PyTorch, SQL
ACRONYM = re.compile(r"[A-Za-z][A-Z]")
PLAIN_TEXT = "when she returned that evening the cottage was quiet and an envelope lay on the floor"
# German capitalizes every noun. These are frequent in it, and no words of English.
GERMAN = re.compile(r"der|das|dem|und|ist|sind|nicht|ein(e[mnrs]?)?|ich|sie|wir|sich|zu[mr]?|auf|für|mit|im|wird")


@dataclass(frozen=True)
class VocabularyPolicy:
    """Similarities are percentages, and bonuses are log-likelihoods. benchmarks/vocabulary.py measures any change."""

    # Confidence, which is the probability of a word's least likely token.
    confident: float = 0.9  # most misrecognized words are below it
    unsure: float = 0.6  # below it, a capitalized word at a sentence's start may be a misrecognized name

    # Rarity.
    ordinary: float = 1.0  # up to it, the model knows a term as well as any word
    uncommon: float = 1.5  # below it, a word is too frequent to be taken for a misspelled name
    rare: float = 2.0  # few of a language's commonest words reach it, and most names and jargon do
    prior_words: int = 15  # that PLAIN_TEXT counts as in the mean, so that it is steady in a short chunk

    # Which candidates are rescored.
    shortest_term: int = 3  # letters; a shorter one resembles too many words, and is only with_names
    least_similarity: float = 60  # below it, the bonus is about 0
    near_miss: float = 90  # about one letter in ten, which is closer than chance
    long_term: int = 6  # for a term of this many letters
    terms_per_phrase: int = 2  # the nearest in spelling is not always the nearest in sound
    candidates_per_word: float = 0.15  # bounds the time for any list; twice as many find no more terms
    least_candidates: int = 3  # so that a few words have some too

    # The bonus. These began as a logistic regression of whether a candidate was right.
    base: float = 1.5  # at the least similarity
    per_similarity: float = 0.34  # for each percent over that
    per_rarity: float = 5  # for each e-fold of the written word's: a model spells in small pieces what it does not know
    name: float = 4  # where the model wrote a name, whose spelling it can only guess
    homophone: float = 5  # between two spellings of a name, the model only shows which it has read more often
    per_extra_word: float = -4  # that the term would join to its neighbour
    per_list_growth: float = -1.5  # for each e-fold of the list's length, as each term is then less likely,
    short_list: int = 100  # over this length

    # Its limits, which keep ordinary words as they are.
    most: float = 26  # so that the sound can refuse any term
    limit_per_rarity: float = 13  # for the term's rarity over `ordinary`: a term that the model knows needs no help
    name_limit: float = 3  # more where the model wrote a name, and less where it wrote another kind of word
    limit_per_difference: float = 0.025  # the share that is lost for each percent of similarity under
    whole_limit: float = 85  # this, as short words resemble many by chance
    near_miss_limit: float = 15  # against a word that the model is sure of: "Johnson" stays beside the term "Johansson"
    other_word_limit: float = 4  # the same for one that is no near miss: "Austria" stays beside "Australia"
    ending_limit: float = 3  # where only the ending differs, as an inflection does; none for a common term
    word_limit_per_rarity: float = 10  # against a word that is no name, for rarity over
    word_limit_from: float = 1.7  # this. Models prefer an ordinary word in small letters by about 10.
    long_word: float = 0.9  # less rarity where a term only adds a capital: a long ordinary word takes many tokens too
    least_casing: float = 1.5  # for a rare term; a model that writes a name in small letters is mostly in two minds


POLICY = VocabularyPolicy()


class Candidate(NamedTuple):
    phrase: Phrase
    term: str
    bonus: float  # infinite where the term stands without rescoring
    is_exact: bool = False  # the phrase differs from the term only in case and punctuation


class TermIndex:
    """Terms by their spelling and by their sound."""

    def __init__(self, terms: Mapping[Key, str]) -> None:
        self.terms = terms
        self.keys = [key for key in terms if len(key.letters) >= POLICY.shortest_term]
        self.sounds = [phonetic(key.letters) for key in self.keys]
        self.skeletons = [skeleton(sounds) for sounds in self.sounds]
        self.most_words = 2 + max((len(spoken(term).split()) for term in terms.values()), default=0)

    def similarities(self, keys: Sequence[Key]) -> Array:
        """[key, term], in half percents."""
        from rapidfuzz import fuzz, process

        sounds = [phonetic(key.letters) for key in keys]
        scores: Array = process.cdist(sounds, self.sounds, scorer=fuzz.ratio, dtype=np.uint8)
        scores += process.cdist([*map(skeleton, sounds)], self.skeletons, scorer=fuzz.ratio, dtype=np.uint8)
        return scores


class Matcher:
    """Finds the candidates among one chunk's words. `count_tokens` gives 0 for text that the model cannot spell."""

    def __init__(self, index: TermIndex, words: Sequence[DecodedWord], count_tokens: Callable[[str], int]) -> None:
        self.index, self.words, self.count_tokens = index, words, count_tokens
        self.texts = [edges(word.text)[1] for word in words]
        self.confidences = [min(token.probability for token in word.sounding) for word in words]
        usual = float(np.mean([count_tokens(word) or 1 for word in PLAIN_TEXT.split()]))
        tokens = sum(len(word.sounding) for word in words) + usual * POLICY.prior_words
        self.mean_tokens = tokens / (len(words) + POLICY.prior_words)
        self.is_cased = any(text != text.lower() for text in self.texts)
        self.is_german = any(GERMAN.fullmatch(text) for text in self.texts)

    def candidates(self) -> list[Candidate]:
        every, exact, taken = list(phrases(self.words, self.index.most_words)), [], set[int]()
        for phrase in sorted(every, key=lambda phrase: -len(phrase.span)):
            term = self.index.terms.get(phrase.key)
            if term and taken.isdisjoint(phrase.span) and has_words_of(phrase, term):
                exact.append(Candidate(phrase, term, self.casing_bonus(phrase, term), is_exact=True))
                taken.update(phrase.span)
        # A longer term may still take in a word that is a term itself, as "Nuzhat al-Zaman" does "Zaman".
        spans = {candidate.phrase.span for candidate in exact}
        similar = [
            candidate
            for candidate in self.similar(every)
            if candidate.phrase.span not in spans
            and all(bare(self.texts[i]) in bare(candidate.term) for i in taken.intersection(candidate.phrase.span))
        ]
        budget = POLICY.least_candidates + int(POLICY.candidates_per_word * len(self.words))
        return [*(c for c in exact if c.bonus > 0), *sorted(similar, key=self.promise, reverse=True)[:budget]]

    def similar(self, every: Sequence[Phrase]) -> Iterator[Candidate]:
        if not (every and self.index.keys):
            return
        scores = self.index.similarities([phrase.key for phrase in every])
        rows = {phrase.span: row for phrase, row in zip(every, scores, strict=True)}
        for number in np.flatnonzero(scores.max(1) > 2 * POLICY.least_similarity).tolist():
            phrase, row = every[number], scores[number]
            near = np.flatnonzero(row > 2 * POLICY.least_similarity)
            trimmed = [rows[span] for span in (phrase.span[1:], phrase.span[:-1]) if span in rows]
            for column in near[np.argsort(row[near], kind="stable")[-POLICY.terms_per_phrase :]]:
                key, similarity = self.index.keys[column], int(row[column]) / 2
                # A term must not swallow a neighbouring word that makes the phrase less like it.
                swallows = any(other[column] > row[column] for other in trimmed)
                if not swallows and (bonus := self.bonus(phrase, key, similarity)) > 0:
                    yield Candidate(phrase, self.index.terms[key], bonus)

    def promise(self, candidate: Candidate) -> float:
        """About the best margin that it can get: a term has at most the probability that the model's words leave."""
        return candidate.bonus + math.log(1.001 - self.confidence(candidate.phrase))

    def casing_bonus(self, phrase: Phrase, term: str) -> float:
        """For a phrase that differs from the term only in case and punctuation."""
        if phrase.text == term or not any(map(str.isalpha, spoken(term))):
            return 0
        if spoken(term) != term or phrase.key.numbers:
            return math.inf
        several = len(phrase.span) > 1
        if not several and 1 in (self.tokens(phrase.first), self.count_tokens(term)):
            return 0
        if NO_WORD.search(term):
            return math.inf
        if self.is_name(phrase.first) and not term.islower() and self.rarity(phrase) >= POLICY.uncommon:
            return math.inf
        if self.is_cased and phrase.text.islower() and not term.islower():
            rarity = self.rarity_of(term)
            if several or term.isupper() or rarity < POLICY.rare:
                return word_limit(rarity)
            return max(POLICY.least_casing, word_limit(rarity - POLICY.long_word))
        return math.inf if several or self.rarity(phrase) >= POLICY.rare else 0

    def bonus(self, phrase: Phrase, key: Key, similarity: float) -> float:
        """For a phrase that is spelled otherwise than the term. 0 or less where it must stay."""
        named = any(map(self.is_name, phrase.span)) or self.may_be_name(phrase, key, similarity)
        extra_words = max(0, len(phrase.text.split()) - len(words_of(self.index.terms[key])))
        bonus = (
            POLICY.base
            + POLICY.per_similarity * (similarity - POLICY.least_similarity)
            + POLICY.per_rarity * math.log(self.rarity(phrase))
            + POLICY.name * named
            + POLICY.homophone * (named and similarity == 100)
            + POLICY.per_extra_word * extra_words
            + POLICY.per_list_growth * math.log(max(1, len(self.index.terms) / POLICY.short_list))
        )
        return min(bonus, POLICY.most, *self.limits(phrase, key, similarity, named))

    def limits(self, phrase: Phrase, key: Key, similarity: float, named: bool) -> Iterator[float]:
        """Each bound on the bonus that applies."""
        term, own, is_homophone = self.index.terms[key], phrase.key.letters, similarity == 100
        rarity = max(self.rarity_of(spoken(term)), POLICY.rare if NO_WORD.search(term) else 0)
        is_confident = self.confidence(phrase) >= POLICY.confident
        limit = POLICY.limit_per_rarity * max(0, rarity - POLICY.ordinary)
        limit += POLICY.name_limit * (-1 if self.is_other_case(phrase, term) else named)
        limit += POLICY.homophone * (named and is_homophone and rarity >= POLICY.rare)
        yield limit * (1 - POLICY.limit_per_difference * max(0, POLICY.whole_limit - similarity))

        if phrase.key.numbers != key.numbers or own.count("'") > key.letters.count("'"):
            yield 0  # a number or a contraction
        if "'" in key.letters and phrase.after.startswith(("'", "\u2019")):
            yield 0  # a plural's possessive
        if is_confident and not is_homophone:
            yield POLICY.near_miss_limit if similarity >= POLICY.near_miss else POLICY.other_word_limit
            if rarity < POLICY.word_limit_from:
                yield 0  # the model knows both words, and chose
        if phrase.has_clitic and rarity < POLICY.rare:
            yield 0  # "Labour's" for the term "Labor"
        if not is_homophone and (own.startswith(stem(key.letters)) or key.letters.startswith(own)):
            yield POLICY.ending_limit * min(1, (rarity - POLICY.uncommon) / (POLICY.rare - POLICY.uncommon))

        settled = [phonetic(bare(self.texts[index])) for index in phrase.span if self.is_settled(index, named)]
        if len(settled) == len(phrase.span):
            if not (len(settled) > 1 and is_homophone and rarity >= POLICY.rare):  # but "git hub" may be "GitHub"
                yield 0
        elif any(sounds not in phonetic(key.letters) for sounds in settled):
            yield 0
        elif is_confident and not named:
            yield word_limit(self.rarity(phrase))

    def confidence(self, phrase: Phrase) -> float:
        return min(self.confidences[phrase.first : phrase.end])

    def tokens(self, index: int) -> int:
        return self.count_tokens(self.texts[index]) or len(self.words[index].sounding)

    def rarity(self, phrase: Phrase) -> float:
        """That of its rarest word."""
        if phrase.has_clitic:
            return self.rarity_of(phrase.text)
        return max(map(self.tokens, phrase.span)) / self.mean_tokens

    def rarity_of(self, text: str) -> float:
        return self.count_tokens(text) / self.mean_tokens or POLICY.rare

    def is_name(self, index: int) -> bool:
        """The model wrote a capital that the grammar does not call for."""
        text = self.texts[index]
        starts = not index or SENTENCE_END.search(self.words[index - 1].text) or not self.words[index].text[0].isalnum()
        inner = text[1:] if starts or self.is_german or re.match(r"I\b", text) else text
        return inner != inner.lower()

    def may_be_name(self, phrase: Phrase, key: Key, similarity: float) -> bool:
        """Where the grammar calls for a capital anyway, the model's doubt or the likeness to a term must tell."""
        is_near_miss = (
            similarity >= POLICY.near_miss
            and len(key.letters) >= POLICY.long_term
            and min(self.rarity(phrase), self.rarity_of(self.index.terms[key])) >= POLICY.uncommon
        )
        is_likely = similarity == 100 or is_near_miss or self.confidence(phrase) < POLICY.unsure
        return phrase.text[0].isupper() and is_likely

    def is_other_case(self, phrase: Phrase, term: str) -> bool:
        """The term is a name, and the model wrote a plain word or an acronym."""
        is_acronym = bool(ACRONYM.search(phrase.text)) and not ACRONYM.search(term)
        return is_acronym or (self.is_cased and phrase.text.islower() and term[0].isupper())

    def is_settled(self, index: int, in_name: bool) -> bool:
        """An ordinary word that the model is sure of. A name is ordinary only if it has a token of its own."""
        if self.confidences[index] < POLICY.confident:
            return False
        if in_name and not self.texts[index].islower():
            return self.tokens(index) == 1
        return self.tokens(index) < POLICY.rare * self.mean_tokens


def word_limit(rarity: float) -> float:
    return POLICY.word_limit_per_rarity * (rarity - POLICY.word_limit_from)


def has_words_of(phrase: Phrase, term: str) -> bool:
    """The same letters split another way, as in "a part" for "apart", are for the sound to decide."""
    own = phrase.text.split()
    return len(own) == 1 or [*map(bare, own)] == [*map(bare, words_of(term))]


def words_of(term: str) -> list[str]:
    return re.split(r"[\s-]+", spoken(term))
