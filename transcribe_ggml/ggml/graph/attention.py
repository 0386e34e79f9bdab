"""Attention as one operation, so that a backend can choose its form."""

from typing import NamedTuple

import numpy as np

from ...errors import GraphError
from .ops import is_positive, require_shape
from .tensor import Tensor, constant

# Finite, because a row masked with -inf throughout gives NaN, and small enough that two of it fit F16.
MASK_FLOOR = -30_000.0
LONGEST_SPAN = 1 << 28


class Span(NamedTuple):
    """A query sees the keys of its own chunk of frames, `left` more before the chunk and `right` more after it."""

    chunk: int
    left: int = 0
    right: int = 0

    @property
    def offsets(self) -> range:
        """Every value that a visible key's frame minus its query's can take."""
        return range(1 - self.chunk - self.left, self.chunk + self.right)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    heads: int,
    *,
    span: Span | None = None,
    positions: Tensor | None = None,
    position_queries: Tensor | None = None,
    lengths: Tensor | None = None,
    starts: Tensor | None = None,
) -> Tensor:
    """Scaled dot-product attention over [batch, time, heads * width]. The queries are the keys' last frames.

    span:             by default every key.
    positions:        [len(span.offsets), width or heads * width]; their product with the queries joins the scores.
    position_queries: other queries for that product.
    lengths:          [batch]; keys from there on are masked.
    starts:           [batch]; keys before there are masked.
    """
    if q.ndim != 3 or k.ndim != 3 or heads < 1 or q.shape[-1] % heads or k.shape[1] < q.shape[1]:
        raise GraphError(f"attention cannot take the queries {q} and the keys {k} with {heads} heads")
    (batch, queries, channels), keys = q.shape, k.shape[1]
    span = span or Span(queries, keys - queries)
    if span.chunk < 1 or min(span) < 0 or max(span) > LONGEST_SPAN:
        raise GraphError(f"attention cannot take {span}")
    require_shape("attention", "keys", k, batch, keys, channels)
    require_shape("attention", "values", v, batch, keys, channels)
    require_shape("attention", "position queries", position_queries, *q.shape)
    require_shape("attention", "lengths", lengths, batch)
    require_shape("attention", "starts", starts, batch)
    if positions is not None and positions.shape != (len(span.offsets), channels):
        require_shape("attention", "positions", positions, len(span.offsets), channels // heads)
    return Tensor("attention", q.shape, (q, k, v, position_queries, positions, lengths, starts), heads, span)


def within(lengths: Tensor, frames: int) -> Tensor:
    """[batch, frames]: 1 before each length, then 0."""
    return is_positive(lengths[:, None] - constant(np.arange(frames)))
