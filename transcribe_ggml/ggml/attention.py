"""Attention as one operation, so that a backend can choose its form, and the two forms that run on any ggml backend."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..errors import GraphError
from .ops import is_positive, pad, require_shape, softmax
from .tensor import Tensor, constant

# Finite, because a row masked with -inf throughout gives NaN, and small enough that two of it fit F16.
MASK_FLOOR = -30_000.0
LONGEST_SPAN = 1 << 28
ROUND_OFFSETS = 8  # a GPU's fastest products write rows of a multiple of this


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


def skew(scores: Tensor, keys: int) -> Tensor:
    """[..., queries, offsets] to [..., queries, keys]: each row starts one column before the row above it."""
    *batch, queries, offsets = scores.shape
    if queries == 1:
        return scores[..., :keys]
    flat = scores.reshape(*batch, queries * offsets)[..., queries - 1 : -1]
    return flat.reshape(*batch, queries, offsets - 1)[..., :keys]


def blocks(time: int, keys: int, span: Span) -> tuple[int, int, int]:
    """The queries and keys of one block, and the frames that fill the last. Chunks that see only themselves batch."""
    if span == Span(span.chunk) and span.chunk < time == keys:
        return span.chunk, span.chunk, -time % span.chunk
    return time, keys, 0


def key_mask(
    shape: tuple[int, int], frames: int, span: Span, lengths: Tensor | None, starts: Tensor | None
) -> Tensor | None:
    """What joins the scores of queries of [batch, time] with so many frames of keys, to hide some."""
    batch, time = shape
    terms: list[Tensor] = []
    queries, keys, filler = blocks(time, frames, span)
    first_keys = keys - queries + np.arange(queries)[:, None] // span.chunk * span.chunk - span.left
    last_keys = first_keys + span.left + span.chunk + span.right - 1
    if first_keys.max() > 0 or last_keys.min() < keys - 1:
        terms.append(constant(((np.arange(keys) < first_keys) | (np.arange(keys) > last_keys)) * MASK_FLOOR))
    if lengths or starts or filler:
        real = within(lengths or constant([frames] * batch), frames)
        real = real * (1 - within(starts, frames)) if starts else real
        terms.append(((1 - pad(real, 1, 0, filler)) * MASK_FLOOR).reshape(-1, 1, 1, keys))
    return sum(terms[1:], terms[0]) if terms else None


def flash_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, mask: Tensor | None) -> Tensor:
    batch, heads, queries, width = q.shape
    return Tensor("flash_attention", (batch, queries, heads, width), (q, k, v, bias, mask))


def plain_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, mask: Tensor | None) -> Tensor:
    scores = sum(filter(None, (bias, mask)), (q * q.shape[-1] ** -0.5) @ k.mT)
    return (softmax(scores) @ v).swapaxes(1, 2)


def stock_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    position_queries: Tensor | None,
    positions: Tensor | None,
    mask: Tensor | None,
    heads: int,
    span: Span,
    form: Callable[..., Tensor],
) -> Tensor:
    batch, time, channels = q.shape
    width, (queries, keys, filler) = channels // heads, blocks(time, k.shape[1], span)

    def by_head(x: Tensor, frames: int) -> Tensor:
        return pad(x, 1, 0, filler).reshape(-1, frames, heads, width).swapaxes(1, 2)

    q, bias = by_head(q, queries), None
    if positions is not None:
        offsets = queries + keys - 1
        offsets += -offsets % ROUND_OFFSETS
        before = keys - 1 + span.offsets.start
        table = pad(positions, 0, max(0, before), max(0, offsets - before - len(span.offsets)))[max(0, -before) :]
        table = (table[:offsets] * width**-0.5).reshape(offsets, -1, width).swapaxes(0, 1)
        bias = skew((by_head(position_queries, queries) if position_queries else q) @ table.mT, keys)
    return form(q, by_head(k, keys), by_head(v, keys), bias, mask).reshape(batch, -1, channels)[:, :time]
