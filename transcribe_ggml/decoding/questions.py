"""How likely an autoregressive decoder finds other tokens in place of some of its own."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ..ggml import Array
from . import Question
from .autoregressive import ROUND_ROWS, Session
from .search import Hypothesis

QUESTION_ROWS = 48  # in one pass
SPARE_SLOTS = QUESTION_ROWS + ROUND_ROWS  # that a session needs for them


def weigh(session: Session, clip: int, prompt: Array, h: Hypothesis, questions: Sequence[Question]) -> Array:
    """The log-likelihood of each question's tokens, and then of the token after them."""
    memory, embed = session.memory, session.network.embed
    context = np.concatenate([prompt, embed(h.tokens)])
    inputs, taken = session.prompted([context if index == clip else None for index in range(memory.batch)])
    session.backend.run(memory.distribution, *inputs)
    free, start = len(inputs[0]), int(taken[clip].argmax())

    scores = np.full(len(questions), -1e9)
    waiting = [i for i, question in enumerate(questions) if len(question.tokens) < QUESTION_ROWS]
    while waiting:
        ends = [n for n in accumulate(len(questions[i].tokens) + 1 for i in waiting) if n <= QUESTION_ROWS]
        spans = dict(zip(waiting, map(range, [0, *ends], ends), strict=False))
        x = np.zeros((memory.batch, QUESTION_ROWS, context.shape[1]), np.float32)
        positions, targets = np.zeros((2, memory.batch, QUESTION_ROWS), int)
        seen = np.zeros((memory.batch, QUESTION_ROWS, memory.slots), bool)
        for i, rows in spans.items():
            first, end, asked = questions[i]
            before = len(prompt) + first - 1  # its first row is the token before it
            x[clip, rows], positions[clip, rows] = [context[before], *embed(asked)], before + np.arange(len(rows))
            targets[clip, rows] = [*asked, *h.tokens[end : end + 1], 0][: len(rows)]
            seen[clip, rows, start : start + before] = True
            seen[clip, rows, free + rows.start : free + rows.stop] = np.tri(len(rows))
        found = session.backend.run(memory.probabilities, targets, *session.inputs(x, positions, free, seen))[clip]
        for i, rows in spans.items():
            scores[i] = np.log(found[rows][: len(rows) - (questions[i].end >= len(h.tokens))] + 1e-30).sum()
        waiting = waiting[len(ends) :]
    return scores
