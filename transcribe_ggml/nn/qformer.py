"""BLIP-2's Q-Former over windows: a few learned queries sum up each window of frames."""

from dataclasses import dataclass

import numpy as np

from .. import ggml
from ..ggml import Tensor, Weights, tap
from .layers import layer_norm, linear


@dataclass(frozen=True)
class QFormerConfig:
    layers: int
    heads: int
    window: int
    epsilon: float


@ggml.derived
def queries(w: Weights) -> Tensor:
    """As floats, however the file stores them."""
    return ggml.constant(w.tensor("query").numpy())


def attention(w: Weights, x: Tensor, source: Tensor, cfg: QFormerConfig) -> Tensor:
    return linear(w.out, ggml.attention(linear(w.q, x), linear(w.k, source), linear(w.v, source), cfg.heads))


def block(w: Weights, x: Tensor, windows: Tensor, cfg: QFormerConfig) -> Tensor:
    x = layer_norm(w.norm_self_attn, x + attention(w.self_attn, x, x, cfg), cfg.epsilon)
    x = layer_norm(w.norm_cross_attn, x + attention(w.cross_attn, x, windows, cfg), cfg.epsilon)
    return layer_norm(w.norm_ffn, x + linear(w.ffn.down, ggml.gelu(linear(w.ffn.up, x))), cfg.epsilon)


def projector(w: Weights, frames: Tensor, cfg: QFormerConfig) -> Tensor:
    """[batch, time, channels] to [batch, windows * queries, outputs]. Zeros fill the last window."""
    batch, time, channels = frames.shape
    windows = ggml.pad(frames, 1, 0, -time % cfg.window).reshape(-1, cfg.window, channels)
    x = layer_norm(w.qformer.input_norm, queries(w), cfg.epsilon) + ggml.constant(np.zeros((windows.shape[0], 1, 1)))
    for index in range(cfg.layers):
        x = block(w.qformer.blocks[index], x, windows, cfg)
    return tap(f"{w}.out", linear(w.linear, x.reshape(batch, -1, x.shape[-1])))
