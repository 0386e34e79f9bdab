"""Attention and convolutions in terms of operations that every ggml backend has."""

from collections.abc import Callable

import numpy as np

from ..graph.attention import MASK_FLOOR, Span, within
from ..graph.ops import linear, pad, softmax
from ..graph.tensor import Tensor, constant

ROUND_OFFSETS = 8  # a GPU's fastest matmuls write rows of a multiple of this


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


def stock_conv(
    out: Tensor, x: Tensor, kernel: Tensor, bias: Tensor | None, stride: int, padding: tuple[int, int], *, im2col: bool
) -> Tensor:
    """Built from ggml's 2-D operations in F32, since its 1-D convolutions round their input to F16."""
    batch, *extent, channels = out.shape
    both = min(padding)  # ggml's operations pad both ends alike
    rest, edges = (padding[0] - both, padding[1] - both), (both * (x.ndim == 4), both)
    if x.ndim == 3:
        x, kernel, extent = x[:, None], kernel[None], [1, *extent]
    _, height, width, planes = x.shape

    def filled(image: Tensor, rows: int) -> Tensor:
        return pad(pad(image, rows, *rest) if out.ndim == 4 else image, rows + 1, *rest)

    if not im2col and min(width, planes) > 1:  # with one column or channel, ggml cannot tell that channels come last
        result = Tensor("direct_conv", (batch, *extent, channels), (filled(x, 1), kernel), stride, *edges)
    else:
        by_plane = x.reshape(batch, height * width, planes).mT if planes > 1 else x
        image, taps = filled(by_plane.reshape(batch * planes, 1, height, width), 2), kernel.size // channels
        filters = kernel.reshape(taps, channels).mT.reshape(channels, 1, *kernel.shape[:2])
        patches = Tensor("im2col", (batch * planes, *extent, taps), (image, filters), stride, *edges)
        if planes == 1:
            return linear(patches, filters.reshape(channels, taps), bias).reshape(*out.shape)
        convolved = patches.reshape(batch, channels, -1, taps) @ filters.reshape(channels, taps, 1)
        result = convolved.reshape(batch, channels, -1).mT
    return result.reshape(*out.shape) if bias is None else result.reshape(*out.shape) + bias
