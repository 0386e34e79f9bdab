"""How likely an autoregressive decoder finds other tokens in place of some of its own."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ..arrays import Array
from . import Substitution
from .autoregressive import ROUND_ROWS, Session
from .search import Hypothesis

RESCORED_ROWS = 48  # in one pass
SPARE_SLOTS = RESCORED_ROWS + ROUND_ROWS  # that a session needs for them


def rescore(session: Session, clip: int, prompt: Array, h: Hypothesis, substitutions: Sequence[Substitution]) -> Array:
    """The log-likelihood of each substitution's tokens, and then of the token after them."""
    cache, embed = session.cache, session.network.embed
    context = np.concatenate([prompt, embed(h.tokens)])
    inputs, taken = session.prompted([context if index == clip else None for index in range(cache.batch)])
    session.backend.run(cache.distribution, *inputs)
    free, start = len(inputs[0]), int(taken[clip].argmax())

    scores = np.full(len(substitutions), -1e9)
    waiting = [i for i, substitution in enumerate(substitutions) if len(substitution.tokens) < RESCORED_ROWS]
    while waiting:
        ends = [n for n in accumulate(len(substitutions[i].tokens) + 1 for i in waiting) if n <= RESCORED_ROWS]
        spans = dict(zip(waiting, map(range, [0, *ends], ends, strict=False), strict=False))
        x = np.zeros((cache.batch, RESCORED_ROWS, context.shape[1]), np.float32)
        positions, targets = np.zeros((2, cache.batch, RESCORED_ROWS), int)
        mask = np.zeros((cache.batch, RESCORED_ROWS, cache.slots), bool)
        for i, rows in spans.items():
            first, end, ids = substitutions[i]
            before = len(prompt) + first - 1  # its first row is the token before it
            x[clip, rows], positions[clip, rows] = [context[before], *embed(ids)], before + np.arange(len(rows))
            targets[clip, rows] = [*ids, *h.tokens[end : end + 1], 0][: len(rows)]
            mask[clip, rows, start : start + before] = True
            mask[clip, rows, free + rows.start : free + rows.stop] = np.tri(len(rows))
        found = session.backend.run(cache.probabilities, targets, *session.inputs(x, positions, free, mask))[clip]
        for i, rows in spans.items():
            scores[i] = np.log(found[rows][: len(rows) - (substitutions[i].end >= len(h.tokens))] + 1e-30).sum()
        waiting = waiting[len(ends) :]
    return scores
