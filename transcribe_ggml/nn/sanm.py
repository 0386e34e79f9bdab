"""FunASR's SAN-M encoder: self-attention with an FSMN memory branch on the values."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from .. import ggml
from ..ggml import Tensor, Weights, tap
from .layers import layer_norm, linear
from .lengths import Lengths


@dataclass(frozen=True)
class SanmConfig:
    width: int
    blocks: int
    top_blocks: int
    heads: int
    shift: int = 0  # moves the memory's window this many frames into the past
    epsilon: float = 1e-5


def with_positions(x: Tensor, model_width: int) -> Tensor:
    """Scales the input and adds sinusoids: positions count from 1, and all the sines come before the cosines."""
    _, frames, width = x.shape
    angles = np.arange(1, frames + 1)[:, None] * np.geomspace(1, 1e-4, width // 2)
    return x * math.sqrt(model_width) + ggml.constant(np.hstack([np.sin(angles), np.cos(angles)]))


@ggml.derived
def memory_kernel(w: Weights, shift: int) -> tuple[Tensor, tuple[int, int]]:
    """The kernel and its padding, with the branch's residual folded into the tap for the present frame."""
    kernel = w.weight.numpy()[:, 0].T.copy()
    present = (len(kernel) - 1) // 2 + shift
    kernel[present] += 1
    return ggml.constant(kernel), (present, len(kernel) - 1 - present)


def attention(w: Weights, x: Tensor, lengths: Lengths, cfg: SanmConfig) -> Tensor:
    qkv = linear(w.qkv, x)
    width = qkv.shape[-1] // 3
    q, k, v = (qkv[..., i * width : (i + 1) * width] for i in range(3))
    kernel, padding = memory_kernel(w.fsmn, cfg.shift)
    memory = ggml.depthwise_conv(lengths.masked(v), kernel, padding=padding)
    return memory + linear(w.out, ggml.attention(q, k, v, cfg.heads, lengths=lengths.counts))


def block(w: Weights, x: Tensor, lengths: Lengths, cfg: SanmConfig) -> Tensor:
    """A block that changes the width has no residual around its attention."""
    attended = attention(w.attn, layer_norm(w.norm_attn, x, cfg.epsilon), lengths, cfg)
    x = tap(f"{w}.attn", x + attended if x.shape == attended.shape else attended)
    hidden = ggml.relu(linear(w.ffn.fc1, layer_norm(w.norm_ffn, x, cfg.epsilon)))
    return tap(f"{w}.out", x + linear(w.ffn.fc2, hidden))


def stack(blocks: Iterable[Weights], norm: Weights, x: Tensor, lengths: Lengths, cfg: SanmConfig) -> Tensor:
    for w in blocks:
        x = block(w, x, lengths, cfg)
    return layer_norm(norm, x, cfg.epsilon)


def encoder(w: Weights, features: Tensor, lengths: Lengths, cfg: SanmConfig) -> Tensor:
    x = block(w.encoders0[0], tap(f"{w}.input", with_positions(features, cfg.width)), lengths, cfg)
    x = stack((w.encoders[i] for i in range(cfg.blocks - 1)), w.after_norm, x, lengths, cfg)
    x = stack((w.tp_encoders[i] for i in range(cfg.top_blocks)), w.tp_norm, x, lengths, cfg)
    return tap(f"{w}.out", x)
