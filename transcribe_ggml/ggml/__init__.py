"""ggml from Python: write a function of tensors, and run it on a backend."""

from .gguf.mapped import MappedFile
from .gguf.reader import GgufFile, GgufHeader
from .graph.attention import Span, attention, within
from .graph.cache import Cache, after, attend, round_slots
from .graph.convolution import depthwise_conv
from .graph.ops import (
    concat,
    floor,
    gelu,
    glu,
    is_positive,
    layer_norm,
    likeliest,
    linear,
    pad,
    pick,
    relu,
    rms_norm,
    rotary,
    sigmoid,
    silu,
    softmax,
    sqrt,
    tanh,
    windows,
)
from .graph.taps import recording, tap
from .graph.tensor import Constant, Precomputed, Tensor, Variable, constant
from .graph.weights import Weights, derived
from .hardware.device import Device, devices
from .hardware.forms import Forms
from .native import FOLDER as NATIVE_FOLDER
from .runtime.backend import KERNELS, Backend, Kernels, before_each_run
from .runtime.choice import choose_device

__all__ = [
    "KERNELS", "NATIVE_FOLDER", "Backend", "Cache", "Constant", "Device", "Forms", "GgufFile", "GgufHeader", "Kernels",
    "MappedFile", "Precomputed", "Span", "Tensor", "Variable", "Weights", "after", "attend", "attention",
    "before_each_run", "choose_device", "concat", "constant", "depthwise_conv", "derived", "devices", "floor", "gelu",
    "glu", "is_positive", "layer_norm", "likeliest", "linear", "pad", "pick", "recording", "relu", "rms_norm", "rotary",
    "round_slots", "sigmoid", "silu", "softmax", "sqrt", "tanh", "tap", "windows", "within",
]  # fmt: skip
