"""ggml from Python: write a function of tensors, and run it on a backend."""

from .attention import Span, attention, within
from .backend import KERNELS, Backend
from .convolution import depthwise_conv
from .device import Device, devices
from .gguf_file import GgufFile
from .native import Array
from .ops import (
    concat,
    floor,
    glu,
    is_positive,
    layer_norm,
    likeliest,
    linear,
    pad,
    relu,
    sigmoid,
    silu,
    softmax,
    sqrt,
    tanh,
)
from .stock import Forms
from .taps import recording, tap
from .tensor import Constant, Precomputed, Tensor, Variable, constant
from .weights import Weights, derived

__all__ = [
    "KERNELS", "Array", "Backend", "Constant", "Device", "Forms", "GgufFile", "Precomputed", "Span", "Tensor",
    "Variable", "Weights", "attention", "concat", "constant", "depthwise_conv", "derived", "devices", "floor", "glu",
    "is_positive", "layer_norm", "likeliest", "linear", "pad", "recording", "relu", "sigmoid", "silu", "softmax",
    "sqrt", "tanh", "tap", "within",
]  # fmt: skip
