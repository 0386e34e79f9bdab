"""Chooses an autoregressive decoder's tokens: greedily, by beam search or by sampling, and again if that goes wrong."""

import math
import random
import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import ModelError
from .autoregressive import Session, round_rows

MOST_BEAMS = 16
BANNED = -1e4  # added to a logit
LOOP_WINDOW, LONG_LOOP = 32, 24  # tokens: those whose entropy is judged, and a run that may not occur three times


@dataclass(frozen=True)
class Decoding:
    """How a model that generates text chooses it. CTC and transducer models are always greedy.

    Attributes:
        beam_size: Hypotheses at temperature 0, up to 16.
        best_of: Samples at a higher temperature. They are seeded, and drawn from the nine likeliest tokens.
        temperature: Of the first attempt.
        temperature_step: Added, up to 1, for another attempt at a loop or an unlikely text; 0 for none. If no attempt
            is likely, the first stands.
        least_log_probability: A token's mean, below which a text is unlikely.
        least_entropy: Of the last 32 tokens, below which they are a loop.
        no_speech_probability: Whisper's, above which an unlikely text is dropped.
        suppress_non_speech: Bans Whisper's captions, such as [Music].
        suppress: A regular expression for the whole text of tokens to ban.
    """

    beam_size: int = 1
    best_of: int = 1
    temperature: float = 0.0
    temperature_step: float = 0.2
    least_log_probability: float = -1.0
    least_entropy: float = 2.4
    no_speech_probability: float = 0.6
    suppress_non_speech: bool = True
    suppress: str | None = None

    def __post_init__(self) -> None:
        if not (1 <= self.beam_size <= MOST_BEAMS and 1 <= self.best_of <= MOST_BEAMS):
            raise ModelError(f"the beam size and best_of run from 1 to {MOST_BEAMS}; choose within that")
        if not (0 <= self.temperature <= 2 and (self.temperature_step == 0 or self.temperature_step >= 0.05)):
            raise ModelError("a temperature runs from 0 to 2, and its step is 0 or at least 0.05; choose within that")
        try:
            re.compile(self.suppress or "")
        except (re.error, OverflowError, RecursionError, ValueError) as error:
            raise ModelError(f"cannot suppress {self.suppress!r}: {error}; give a regular expression") from None

    @property
    def temperatures(self) -> list[float]:
        more = int(max(0, 1 - self.temperature) / self.temperature_step + 1e-6) if self.temperature_step else 0
        return [self.temperature, *(self.temperature + self.temperature_step * (i + 1) for i in range(more))]

    def rows(self, temperature: float) -> int:
        return self.best_of if temperature else self.beam_size


class Filters(NamedTuple):
    ends: Container[int]
    bias: Array  # [classes], added to the logits
    first_bias: Array  # in its place for the first token


class Task(NamedTuple):
    prompt: Array  # embedded
    most_tokens: int
    can_cut: bool  # whether the clip is long enough to be tried again in halves
    no_speech: float = 0.0


class Hypothesis(NamedTuple):
    tokens: tuple[int, ...] = ()  # the last is an end token if it has `ended`
    probabilities: tuple[float, ...] = ()
    queries: tuple[Array, ...] = ()  # that cross-attention asked for each token
    total: float = 0.0  # log-probability
    ended: bool = False

    @property
    def score(self) -> float:
        return self.total / max(1, len(self.tokens))

    @property
    def text(self) -> tuple[int, ...]:
        return self.tokens[: len(self.tokens) - self.ended]


def slots_for(prompt: int, most_tokens: int, decoding: Decoding) -> int:
    return round_rows(prompt) + most_tokens * max(map(decoding.rows, decoding.temperatures))


def is_looping(tokens: Sequence[int], least_entropy: float) -> bool:
    if len(tokens) < LOOP_WINDOW:
        return False
    shares = [count / LOOP_WINDOW for count in Counter(tokens[-LOOP_WINDOW:]).values()]
    spelled = "".join(map(chr, tokens))
    return -sum(p * math.log(p) for p in shares) < least_entropy or spelled.count(spelled[-LONG_LOOP:]) >= 3


def before_repeating(h: Hypothesis) -> Hypothesis:
    """Up to where a few tokens in a row come for the second time."""
    runs = [h.tokens[i : i + 4] for i in range(len(h.tokens))]
    end = next((i for i, run in enumerate(runs) if run in runs[:i]), len(runs))
    return Hypothesis(h.tokens[:end], h.probabilities[:end], h.queries[:end], h.score * end)


class Search:
    """One clip's hypotheses at one temperature. Greedy is a beam of one."""

    def __init__(self, task: Task, ends: Container[int], decoding: Decoding, temperature: float) -> None:
        self.task, self.ends, self.decoding, self.temperature = task, ends, decoding, temperature
        self.width, self.random = decoding.rows(temperature), random.Random(temperature)
        self.live, self.done = [Hypothesis()], list[Hypothesis]()

    def candidates(self, choices: list[list[list[float]]]) -> Iterator[tuple[int, float, float]]:
        """A row, a token and its probability, in the order in which they are taken."""
        options = [[(row, token, p) for token, p in choices[row] if p > 0] for row in range(len(self.live))]
        if not self.temperature:
            yield from sorted(sum(options, []), key=lambda o: -self.live[o[0]].total - math.log(o[2]))  # noqa: RUF017
            return
        for own in filter(None, options):
            top = max(p for _, _, p in own)
            weights = [(p / top) ** (1 / self.temperature) for _, _, p in own]
            yield from self.random.choices(own, weights, k=1 if self.live[0].tokens else self.width)

    def advance(self, choices: list[list[list[float]]], queries: Sequence[Array]) -> list[int]:
        """Takes one more token for each hypothesis, and returns the row that each of the live ones grew from."""
        live, parents = [], []
        for row, token, p in self.candidates(choices):
            old, ended = self.live[row], int(token) in self.ends
            asked = (*old.queries, *queries[row : row + 1])
            h = Hypothesis((*old.tokens, int(token)), (*old.probabilities, p), asked, old.total + math.log(p), ended)
            if ended or len(h.tokens) >= self.task.most_tokens or self.is_stuck(h):
                self.done.append(h)
            else:
                live.append(h)
                parents.append(row)
            if self.width in (len(live), len(self.done)):
                break
        self.live = live if len(self.done) < self.width else []
        return parents[: len(self.live)]

    def is_stuck(self, h: Hypothesis) -> bool:
        return len(h.tokens) % 4 == 0 and is_looping(h.tokens, self.decoding.least_entropy)

    def best(self) -> Hypothesis:
        return max(self.done, key=lambda h: (h.ended, h.score), default=Hypothesis())


def run(session: Session, searches: dict[int, Search], filters: Filters) -> None:
    """Takes the searches, each under its clip's index, to their ends."""
    cache, width = session.cache, next(iter(searches.values())).width
    prompts = [searches[clip].task.prompt if clip in searches else None for clip in range(cache.batch)]
    inputs, taken = session.prompted(prompts)
    used, positions = len(inputs[0]), taken.sum(1, keepdims=True).repeat(width, 1)
    mask, tokens = taken[:, None].repeat(width, 1), np.zeros((cache.batch, width), int)
    is_greedy = width == 1 and not any(search.temperature for search in searches.values())
    choices, *queries = session.backend.run(cache.prefill, filters.first_bias, *inputs)
    while True:
        following = np.zeros_like(mask)
        for clip, search in searches.items():
            if search.live:
                own = choices[clip].reshape(choices.shape[1], -1, 2).tolist()
                parents = search.advance(own, queries[0][clip] if queries else ())
                for row, (parent, h) in enumerate(zip(parents, search.live, strict=True)):
                    following[clip, row], tokens[clip, row] = mask[clip, parent], h.tokens[-1]
                    following[clip, row, used + row] = True
        if not any(search.live for search in searches.values()):
            return
        inputs = session.inputs(session.network.embed(tokens), positions, used, following)
        choices, *queries = session.backend.run(cache.greedy_step if is_greedy else cache.step, filters.bias, *inputs)
        mask, used, positions = following, used + width, positions + 1


def generate(session: Session, tasks: Sequence[Task], filters: Filters, decoding: Decoding) -> list[Hypothesis | None]:
    """Each clip's text, or None where it did not end and the clip should be cut."""
    attempts: list[list[Hypothesis]] = [[] for _ in tasks]
    results: dict[int, Hypothesis | None] = {}
    for temperature in decoding.temperatures:
        searches = {i: Search(t, filters.ends, decoding, temperature) for i, t in enumerate(tasks) if i not in results}
        if searches:
            run(session, searches, filters)
        for i, search in searches.items():
            attempts[i].append(h := search.best())
            is_likely = h.score >= decoding.least_log_probability
            if not h.tokens or (h.ended and is_likely):
                results[i] = h
            elif not h.ended and tasks[i].can_cut and len(attempts[i]) == 1:
                results[i] = None  # sampling would lose words that really are repeated
            elif tasks[i].no_speech > decoding.no_speech_probability:
                results[i] = Hypothesis()
    for i in set(range(len(tasks))) - set(results):
        results[i] = next((h for h in attempts[i] if h.ended), None) or before_repeating(attempts[i][0])
    return [results[i] for i in range(len(tasks))]
