"""ggml from Python: write a function of tensors, and run it on a backend."""

from .attention import Span, attention, within
from .backend import KERNELS, Backend
from .device import Device, devices
from .gguf_file import GgufFile
from .native import Array
from .ops import (
    concat,
    depthwise_conv,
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
)
from .taps import recording, tap
from .tensor import Constant, Tensor, constant
from .weights import Weights, derived

__all__ = [
    "KERNELS", "Array", "Backend", "Constant", "Device", "GgufFile", "Span", "Tensor", "Weights", "attention", "concat",
    "constant", "depthwise_conv", "derived", "devices", "floor", "glu", "is_positive", "layer_norm", "likeliest",
    "linear", "pad", "recording", "relu", "sigmoid", "silu", "softmax", "tap", "within",
]  # fmt: skip
