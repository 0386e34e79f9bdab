"""NeMo's FastConformer encoder, whole or chunk by chunk."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from .. import ggml
from ..ggml import Span, Tensor, Variable, Weights, tap
from .layers import depthwise, depthwise_with_batch_norm, feed_forward, layer_norm, linear
from .lengths import Lengths

SUBSAMPLING = 8


@dataclass(frozen=True)
class ConformerConfig:
    layers: int
    heads: int
    input_scale: float = 1
    causal_subsampling: bool = False
    span: Span | None = None  # None attends over everything
    conv_context: tuple[int, int] | None = None  # frames to the left and right; None is centred
    conv_layer_norm: bool = False  # in place of BatchNorm

    @property
    def subsampling_padding(self) -> tuple[int, int]:
        return (2, 1) if self.causal_subsampling else (1, 1)

    def subsampled(self, lengths: Lengths) -> Lengths:
        """After one of the three strided convolutions."""
        return lengths.halved(sum(self.subsampling_padding) - 1)

    def output_frames(self, frames: int) -> int:
        return self.subsampled(self.subsampled(self.subsampled(Lengths(frames)))).frames


@dataclass
class StreamCache:
    """What a stream keeps on the device from one chunk to the next."""

    caches: dict[str, Variable] = field(default_factory=dict)
    unfilled: Tensor | None = None  # [1]: how many of the oldest cached keys lie before the stream's start

    def extended(self, name: str, x: Tensor, frames: int) -> Tensor:
        """`x` after the `frames` frames that came before it."""
        if not frames:
            return x
        cache = self.caches.setdefault(name, Variable(x.shape[0], frames, x.shape[2]))
        joined = ggml.concat(cache, x, axis=1)
        cache.assign(joined[:, -frames:])
        return joined


def subsample(w: Weights, features: Tensor, lengths: Lengths, cfg: ConformerConfig) -> tuple[Tensor, Lengths]:
    x = features[..., None]
    for strided, pointwise in (0, None), (2, 3), (5, 6):
        x = ggml.depthwise_conv(x, *depthwise(w.conv[strided]), 2, cfg.subsampling_padding)
        lengths = cfg.subsampled(lengths)
        x = lengths.masked(ggml.relu(linear(w.conv[pointwise], x) if pointwise else x))
    return tap(str(w), linear(w.out, x.mT.reshape(*x.shape[:2], -1))) * cfg.input_scale, lengths


@lru_cache(1)
def sinusoids(offsets: range, width: int) -> Tensor:
    angles = -np.array(offsets)[:, None] * 10_000.0 ** (-np.arange(0, width, 2) / width)
    return ggml.constant(np.stack([np.sin(angles), np.cos(angles)], -1).reshape(len(offsets), width))


@ggml.derived
def position_table(w: Weights) -> dict[range, Tensor]:
    """Holds the widest table of offsets that a layer has needed so far."""
    return {}


def position_keys(w: Weights, wanted: range) -> Tensor:
    """The projected positions, which depend on no audio: computed once, and again only for a longer clip."""
    table = position_table(w)
    held = next(iter(table), range(0))
    if wanted.start < held.start or wanted.stop > held.stop:
        held = range(min(wanted.start, held.start * 3 // 2), max(wanted.stop, held.stop * 3 // 2))
        table.clear()
        table[held] = ggml.Precomputed(linear(w, sinusoids(held, w.weight.shape[1])))
    return table[held][wanted.start - held.start : wanted.stop - held.start]


def relative_attention(
    w: Weights, x: Tensor, lengths: Lengths, cfg: ConformerConfig, stream: StreamCache | None
) -> Tensor:
    span = cfg.span or Span(x.shape[1])
    q, k, v = linear(w.linear_q, x), linear(w.linear_k, x), linear(w.linear_v, x)
    if stream:
        k, v = stream.extended(f"{w}.k", k, span.left), stream.extended(f"{w}.v", v, span.left)
    attended = ggml.attention(
        *(q + w.tensor("pos_bias_u").reshape(-1), k, v, cfg.heads),
        span=span,
        positions=position_keys(w.linear_pos, span.offsets),
        position_queries=q + w.tensor("pos_bias_v").reshape(-1),
        lengths=lengths.counts,
        starts=stream.unfilled if stream else None,
    )
    return linear(w.linear_out, attended)


def convolution(w: Weights, x: Tensor, lengths: Lengths, cfg: ConformerConfig, stream: StreamCache | None) -> Tensor:
    kernel, bias = depthwise(w.depthwise) if cfg.conv_layer_norm else depthwise_with_batch_norm(w)
    left, right = cfg.conv_context or (kernel.shape[0] // 2,) * 2
    x = lengths.masked(ggml.glu(linear(w.pointwise1, x)))
    if stream:
        x, left = stream.extended(str(w), x, left), 0
    x = ggml.depthwise_conv(x, kernel, bias, padding=(left, right))
    return linear(w.pointwise2, ggml.silu(layer_norm(w.bn, x) if cfg.conv_layer_norm else x))


def block(w: Weights, x: Tensor, lengths: Lengths, cfg: ConformerConfig, stream: StreamCache | None) -> Tensor:
    x = tap(f"{w}.ff1", x + 0.5 * feed_forward(w.ff1, layer_norm(w.norm_ff1, x)))
    x = tap(f"{w}.attn", x + relative_attention(w.attn, layer_norm(w.norm_attn, x), lengths, cfg, stream))
    x = tap(f"{w}.conv", x + convolution(w.conv, layer_norm(w.norm_conv, x), lengths, cfg, stream))
    x = tap(f"{w}.ff2", x + 0.5 * feed_forward(w.ff2, layer_norm(w.norm_ff2, x)))
    return tap(f"{w}.out", layer_norm(w.norm_out, x))


def blocks(w: Weights, x: Tensor, lengths: Lengths, cfg: ConformerConfig, stream: StreamCache | None = None) -> Tensor:
    for index in range(cfg.layers):
        x = block(w.blocks[index], x, lengths, cfg, stream)
    return tap(f"{w}.out", x)


def encoder(w: Weights, features: Tensor, lengths: Lengths, cfg: ConformerConfig) -> Tensor:
    return blocks(w, *subsample(w.pre_encode, features, lengths, cfg), cfg)
