"""ggml from Python: write a function of tensors, and run it on a backend."""

from .attention import Span, attention, within
from .backend import KERNELS, Backend, Kernels, before_each_run
from .cache import Cache, after, attend, round_slots
from .choice import choose_device
from .convolution import depthwise_conv
from .device import Device, devices
from .forms import Forms
from .gguf_file import GgufFile, GgufHeader
from .mapped import MappedFile
from .native import Array
from .ops import (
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
from .taps import recording, tap
from .tensor import Constant, Precomputed, Tensor, Variable, constant
from .weights import Weights, derived

__all__ = [
    "KERNELS",
    "Array",
    "Backend",
    "Cache",
    "Constant",
    "Device",
    "Forms",
    "GgufFile",
    "GgufHeader",
    "Kernels",
    "MappedFile",
    "Precomputed",
    "Span",
    "Tensor",
    "Variable",
    "Weights",
    "after",
    "attend",
    "attention",
    "before_each_run",
    "choose_device",
    "concat",
    "constant",
    "depthwise_conv",
    "derived",
    "devices",
    "floor",
    "gelu",
    "glu",
    "is_positive",
    "layer_norm",
    "likeliest",
    "linear",
    "pad",
    "pick",
    "recording",
    "relu",
    "rms_norm",
    "rotary",
    "round_slots",
    "sigmoid",
    "silu",
    "softmax",
    "sqrt",
    "tanh",
    "tap",
    "windows",
    "within",
]  # fmt: skip
