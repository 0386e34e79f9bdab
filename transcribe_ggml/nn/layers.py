"""Layers that every encoder shares."""

import numpy as np

from .. import ggml
from ..ggml import Tensor, Weights

BATCH_NORM_EPSILON = 1e-5


def linear(w: Weights, x: Tensor) -> Tensor:
    return ggml.linear(x, w.weight, w.bias)


def layer_norm(w: Weights, x: Tensor, epsilon: float = 1e-5) -> Tensor:
    return ggml.layer_norm(x, w.weight, w.bias, epsilon)


def feed_forward(w: Weights, x: Tensor) -> Tensor:
    return linear(w.linear2, ggml.silu(linear(w.linear1, x)))


@ggml.derived
def depthwise_with_batch_norm(w: Weights) -> tuple[Tensor, Tensor]:
    """The kernel and the bias of `w.depthwise`, with `w.bn` folded in."""
    gain, shift, mean, variance = (w.bn.tensor(n).numpy() for n in ("weight", "bias", "running_mean", "running_var"))
    scale = gain / np.sqrt(variance + BATCH_NORM_EPSILON)
    bias = w.depthwise.bias.numpy() if w.depthwise.bias else 0
    return ggml.constant(w.depthwise.weight.numpy()[:, 0].T * scale), ggml.constant((bias - mean) * scale + shift)
