"""When each generated token was spoken, from where cross-attention looked."""

import numpy as np

from ..ggml import Array

LEADING_SHARE = 0.1  # of a token's attention that may lie in the pause before it


def boundaries(scores: Array) -> Array:
    """The first frame of each row on the best path through [tokens, frames] that never goes back, then the end."""
    totals = np.pad(scores.cumsum(1), ((0, 0), (1, 0)))
    entering = np.empty_like(totals)  # the best score before a row that starts at each frame, less the row's own total
    best = np.full(totals.shape[1], -np.inf)
    best[0] = 0
    for row, total in zip(entering, totals, strict=True):
        row[:] = best - total
        best = np.maximum.accumulate(row) + total
    edges = [scores.shape[1]]
    for row in entering[::-1]:
        edges.append(int(row[: edges[-1] + 1].argmax()))
    return np.array(edges[::-1])


def align(attention: Array) -> list[tuple[int, int]]:
    """The first frame of each token and the frame after its last."""
    edges = boundaries(attention / np.sqrt(np.square(attention).sum(0) + 1e-20))
    spans = []
    for weights, start, end in zip(attention, edges.tolist(), edges[1:].tolist(), strict=False):
        mass = weights[start:end].cumsum()
        spans.append((start + int(mass.searchsorted(LEADING_SHARE * mass[-1])) if mass.size else start, end))
    return spans
