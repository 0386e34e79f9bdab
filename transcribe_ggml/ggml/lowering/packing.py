"""What the tuned matmul needs made in advance: weights in its layout, and biases that absorb a LayerNorm's."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from ..graph.tensor import Constant, Precomputed, Tensor, in_order
from ..native import Pointer, ffi, lib

VERSION = 2  # raise it whenever the same weights would pack to other bytes


def kernels_for(instruction_set: str) -> Pointer:
    """False where the instruction set has none."""
    return lib.tg_kernels_for(instruction_set.encode())


def packed_bytes(weight: Constant, instruction_set: str) -> int:
    return int(kernels_for(instruction_set).packed_bytes(*weight.shape))


def pack(weight: Constant, instruction_set: str) -> Array:
    packed = np.empty(packed_bytes(weight, instruction_set), np.uint8)
    values = ffi.from_buffer("float[]", weight.numpy())
    kernels_for(instruction_set).pack(values, *weight.shape, ffi.from_buffer(packed))
    return packed


class Shift(NamedTuple):
    """The biases on both sides of a matmul.

    A LayerNorm's bias can be many times larger than what it is added to, and would use up the int8 range. So the
    matmul gets its input without it, and a bias of its own that makes up for it exactly.
    """

    norm_bias: Constant
    bias: Constant | None

    def absorbed(self, weight: Constant) -> Array:
        total: Array = np.einsum("oi,i->o", weight.numpy(), self.norm_bias.numpy())
        return total + self.bias.numpy() if self.bias else total


def shift_of(matmul: Tensor) -> Shift | None:
    x, _, bias = matmul.inputs
    if x and x.op == "layer_norm" and isinstance(x.inputs[2], Constant) and isinstance(bias, Constant | None):
        return Shift(x.inputs[2], bias)
    return None


def matmuls(outputs: Sequence[Tensor]) -> Iterator[tuple[Constant, Shift | None]]:
    """The constant weight of each linear() that `outputs` depend on."""
    for x in in_order(outputs):
        if isinstance(x, Precomputed):
            yield from matmuls([x.expression])
        elif x.op == "linear" and isinstance(x.inputs[1], Constant):
            yield x.inputs[1], shift_of(x)
