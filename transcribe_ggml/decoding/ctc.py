"""Greedy CTC."""

from collections.abc import Sequence

import numpy as np

from ..ggml import Array
from . import DecodedToken, Rescorer, Substitution

SLACK = 4  # frames by which other tokens may lie outside those that they replace


def greedy(likeliest: Array, blank: int) -> list[DecodedToken]:
    """One token for each run of a label, from [frames, 2] of label and probability."""
    labels, probabilities = likeliest[:, 0].astype(int), likeliest[:, 1]
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    ends = np.flatnonzero(np.diff(labels, append=-1)) + 1
    runs = (labels[starts], starts, ends, np.maximum.reduceat(probabilities, starts))
    return [DecodedToken(*run) for run in zip(*(column.tolist() for column in runs), strict=True) if run[0] != blank]


def rescorer(logits: Array, tokens: Sequence[DecodedToken], blank: int) -> Rescorer:
    """Scores the best alignment of other tokens to the frames that some of `tokens` leave."""

    def score(substitution: Substitution) -> float:
        start = tokens[substitution.first - 1].end if substitution.first else 0
        end = tokens[substitution.end].start if substitution.end < len(tokens) else len(logits)
        start, end = (
            max(start, tokens[substitution.first].start - SLACK),
            min(end, tokens[substitution.end - 1].end + SLACK),
        )
        gains = logits[start:end, substitution.tokens].T - logits[start:end, blank]
        before = np.zeros(end - start + 1)  # the best score of the tokens so far within the first n frames
        for gain in gains:
            total = np.concatenate([[0], gain.cumsum()])  # a token may hold a run of frames
            before = np.maximum.accumulate(
                np.concatenate([[-np.inf], np.maximum.accumulate(before - total)[:-1] + total[1:]])
            )
        return float(before[-1])

    return lambda substitutions: np.array([score(substitution) for substitution in substitutions])
