"""When each generated token was spoken, from where cross-attention looked."""

import numpy as np

from ..arrays import Array

LEAD = 5  # frames by which a token may start before the middle of its attention; earlier ones are the pause before it


def boundaries(scores: Array) -> Array:
    """The first frame of each row on the best path through [tokens, frames] that never goes back, then the end."""
    tokens, frames = scores.shape
    least = int(tokens <= frames)  # frames for each token
    totals = np.pad(scores.cumsum(1, np.float64), ((0, 0), (1, 0)))
    entering = np.empty_like(totals)  # the best score before a row that starts at each frame, less the row's own total
    best = np.full(frames + 1, -np.inf)
    best[0] = 0
    for row, total in zip(entering, totals, strict=True):
        row[:] = best - total
        best[least:] = np.maximum.accumulate(row)[: frames + 1 - least] + total[least:]
        best[:least] = -np.inf
    edges = [frames]
    for row in entering[::-1]:
        edges.append(int(row[: edges[-1] + 1 - least].argmax()))
    return np.array(edges[::-1])


def align(attention: Array) -> list[tuple[int, int]]:
    """The first frame of each token and the frame after its last."""
    edges, spans = boundaries(np.nan_to_num(attention)).tolist(), []
    for weights, start, end in zip(attention, edges, edges[1:], strict=False):
        mass = weights[start:end].cumsum()
        spans.append((start + max(0, int((mass < mass[-1:] / 2).sum()) - LEAD), end))
    return spans
