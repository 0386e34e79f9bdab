"""Greedy CTC."""

import numpy as np

from ..ggml import Array
from . import Token


def greedy(likeliest: Array, blank: int) -> list[Token]:
    """One token for each run of a label, from [frames, 2] of label and probability."""
    labels, probabilities = likeliest[:, 0].astype(int), likeliest[:, 1]
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    ends = np.flatnonzero(np.diff(labels, append=-1)) + 1
    runs = (labels[starts], starts, ends, np.maximum.reduceat(probabilities, starts))
    return [Token(*run) for run in zip(*(column.tolist() for column in runs), strict=True) if run[0] != blank]
