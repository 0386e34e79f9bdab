"""Attention as one operation, so that a backend can choose its form, and the plain form that runs anywhere."""

import numpy as np

from ..errors import GraphError
from .ops import is_positive, pad, require_shape, softmax
from .tensor import Tensor, constant

# Finite, because a row masked with -inf throughout gives NaN, and within what F16 holds.
MASK_FLOOR = -60_000.0


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    heads: int,
    *,
    block: int | None = None,
    positions: Tensor | None = None,
    lengths: Tensor | None = None,
) -> Tensor:
    """Scaled dot-product self-attention over [batch, time, heads * width].

    block:     frames attend only within their own run of this many frames.
    positions: [2 * block - 1, width], added to the keys; row `block - 1 + j - i` is for query i and key j.
    lengths:   [batch]; keys from there on are masked.
    """
    if q.ndim != 3 or heads < 1 or q.shape[-1] % heads or (block is not None and block < 1):
        raise GraphError(f"attention cannot take {q} with {heads} heads and blocks of {block}")
    batch, time, channels = q.shape
    block = block or time
    require_shape("attention", "keys", k, *q.shape)
    require_shape("attention", "values", v, *q.shape)
    require_shape("attention", "positions", positions, 2 * block - 1, channels // heads)
    require_shape("attention", "lengths", lengths, batch)
    return Tensor("attention", q.shape, (q, k, v, positions, lengths), heads, block)


def within(lengths: Tensor, frames: int) -> Tensor:
    """[batch, frames]: 1 before each length, then 0."""
    return is_positive(lengths[:, None] - constant(np.arange(frames)))


def skew(scores: Tensor) -> Tensor:
    """[..., n, 2n - 1] by offset to [..., n, n] by key: each row starts one column before the row above it."""
    *batch, n, offsets = scores.shape
    if n == 1:
        return scores
    flat = scores.reshape(*batch, n * offsets)[..., n - 1 : -1]
    return flat.reshape(*batch, n, offsets - 1)[..., :n]


def plain_attention(
    q: Tensor, k: Tensor, v: Tensor, positions: Tensor | None, lengths: Tensor | None, heads: int, block: int
) -> Tensor:
    batch, time, channels = q.shape
    size = min(block, time)
    padded = time + -time % size

    def by_block_and_head(x: Tensor) -> Tensor:
        return pad(x, 1, 0, padded - time).reshape(-1, size, heads, channels // heads).swapaxes(1, 2)

    q, k, v = by_block_and_head(q) * (channels // heads) ** -0.5, by_block_and_head(k), by_block_and_head(v)
    scores = q @ k.mT
    if positions is not None:
        scores = scores + skew(q @ positions[block - size : block + size - 1].mT)
    if lengths is not None or padded > time:
        visible = within(lengths or constant([time] * batch), padded)
        scores = scores + ((1 - visible) * MASK_FLOOR).reshape(-1, 1, 1, size)
    return (softmax(scores) @ v).swapaxes(1, 2).reshape(batch, padded, channels)[:, :time]
