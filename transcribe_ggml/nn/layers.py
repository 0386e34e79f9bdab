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
def as_matrix(w: Weights, quantized: bool) -> Tensor:
    """A convolution's weight as [outputs, taps * inputs]."""
    matrix = w.weight.numpy().swapaxes(1, 2).reshape(w.weight.shape[0], -1)
    return ggml.constant(matrix, "q8_0" if quantized else "f32")


def convolution(w: Weights, x: Tensor, stride: int, quantized: bool = False) -> Tensor:
    """Over time, centred, from all channels to all."""
    taps = w.weight.shape[2]
    return ggml.linear(
        ggml.windows(ggml.pad(x, 1, taps // 2, taps // 2), taps, stride), as_matrix(w, quantized), w.bias
    )


@ggml.derived
def depthwise(w: Weights) -> tuple[Tensor, Tensor | None]:
    """A convolution's kernel with its channels last, and its bias."""
    return ggml.constant(np.moveaxis(w.weight.numpy()[:, 0], 0, -1)), w.bias


@ggml.derived
def depthwise_with_batch_norm(w: Weights) -> tuple[Tensor, Tensor]:
    """The kernel and the bias of `w.depthwise`, with `w.bn` folded in."""
    gain, shift, mean, variance = (w.bn.tensor(n).numpy() for n in ("weight", "bias", "running_mean", "running_var"))
    scale = gain / np.sqrt(variance + BATCH_NORM_EPSILON)
    bias = w.depthwise.bias.numpy() if w.depthwise.bias else 0
    return ggml.constant(w.depthwise.weight.numpy()[:, 0].T * scale), ggml.constant((bias - mean) * scale + shift)


def lstm(w: Weights, x: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    gates = ggml.linear(x, w.tensor("Wx"), w.bias) + ggml.linear(hidden, w.tensor("Wh"))
    input_gate, forget_gate, candidate, output_gate = (
        gates[:, i * cell.shape[1] : (i + 1) * cell.shape[1]] for i in range(4)
    )
    cell = ggml.sigmoid(forget_gate) * cell + ggml.sigmoid(input_gate) * ggml.tanh(candidate)
    return ggml.sigmoid(output_gate) * ggml.tanh(cell), cell
