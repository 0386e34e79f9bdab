"""Granite Speech's encoder: a conformer with block-local Shaw attention and self-conditioned CTC."""

from dataclasses import dataclass

import numpy as np

from .. import ggml
from ..ggml import Span, Tensor, Weights, tap
from .layers import depthwise_with_batch_norm, feed_forward, layer_norm, linear
from .lengths import Lengths


@dataclass(frozen=True)
class GraniteConfig:
    layers: int
    heads: int
    context: int
    halving_layers: tuple[int, ...]
    conditioned_after: int  # the number of blocks before the self-conditioning


@ggml.derived
def shaw_positions(w: Weights, context: int) -> Tensor:
    """The rows that one block can use, by key minus query. The table runs by query minus key from its middle."""
    table = w.weight.numpy()[::-1]
    return ggml.constant(table[len(table) // 2 - context + 1 : len(table) // 2 + context])


def attention(w: Weights, x: Tensor, lengths: Lengths, cfg: GraniteConfig) -> Tensor:
    q, kv = linear(w.q, x), linear(w.kv, x)
    k, v = kv[..., : q.shape[-1]], kv[..., q.shape[-1] :]
    positions = shaw_positions(w.rel_pos_emb, cfg.context)
    attended = ggml.attention(q, k, v, cfg.heads, span=Span(cfg.context), positions=positions, lengths=lengths.counts)
    return linear(w.out, attended)


def convolution(w: Weights, x: Tensor, lengths: Lengths, stride: int) -> Tensor:
    kernel, bias = depthwise_with_batch_norm(w)
    reach = kernel.shape[0] // 2
    x = lengths.masked(ggml.glu(linear(w.pointwise1, x)))
    x = ggml.depthwise_conv(x, kernel, bias, stride, (reach, reach + 1 - stride))  # drops an odd last frame
    return linear(w.pointwise2, ggml.silu(x))


def mean_of_pairs(x: Tensor) -> Tensor:
    return ggml.depthwise_conv(x, ggml.constant(np.full((2, x.shape[-1]), 0.5)), stride=2)


def block(w: Weights, x: Tensor, lengths: Lengths, cfg: GraniteConfig, halves: bool) -> Tensor:
    x = tap(f"{w}.ff1", x + 0.5 * feed_forward(w.ff1, layer_norm(w.norm_ff1, x)))
    x = tap(f"{w}.attn", x + attention(w.attn, layer_norm(w.norm_attn, x), lengths, cfg))
    convolved = convolution(w.conv, layer_norm(w.norm_conv, x), lengths, stride=2 if halves else 1)
    x = tap(f"{w}.conv", (mean_of_pairs(x) if halves else x) + convolved)
    x = tap(f"{w}.ff2", x + 0.5 * feed_forward(w.ff2, layer_norm(w.norm_ff2, x)))
    return tap(f"{w}.out", layer_norm(w.norm_out, x))


def encoder(w: Weights, features: Tensor, lengths: Lengths, cfg: GraniteConfig) -> Tensor:
    x = lengths.masked(tap(f"{w}.input", linear(w.input_linear, features)))
    for index in range(cfg.layers):
        halves = index in cfg.halving_layers
        x = block(w.blocks[index], x, lengths, cfg, halves)
        lengths = lengths.halved() if halves else lengths
        if index + 1 == cfg.conditioned_after:
            guess = ggml.softmax(linear(w.ctc_proj, x))
            x = x + tap(f"{w}.conditioning", linear(w.ctc_bypass, guess))
    return tap(f"{w}.out", x)
