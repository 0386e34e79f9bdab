"""Tensors are nodes of an expression graph. Nothing native happens until a backend runs them."""

import itertools
import math
import operator
from collections.abc import Container, Iterable, Sequence
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Array
from ...errors import GraphError
from .. import quants

Shape = tuple[int, ...]
Index = int | slice | EllipsisType | None
MAX_AXES = 4

numbers = itertools.count()


class Tensor:
    """Float32 values in numpy's axis order: `op` applied to `inputs` with the plain Python values in `options`."""

    __slots__ = ("__weakref__", "inputs", "number", "op", "options", "shape")
    __array_ufunc__ = None  # so that `numpy_scalar * tensor` comes to us
    dtype = "f32"
    op: str

    def __init__(self, op: str, shape: Shape, inputs: tuple[Tensor | None, ...] = (), *options: Any) -> None:
        if not 1 <= len(shape) <= MAX_AXES or min(shape) < 1:
            raise GraphError(f"{op}: a tensor has 1 to {MAX_AXES} axes, none of them empty; this one would be {shape}")
        for index, x in enumerate(inputs):
            if x is None:
                continue
            if not isinstance(x, Tensor):
                raise GraphError(f"{op} takes tensors, not {type(x).__name__}; wrap arrays in constant()")
            if x.op in ("cache", "store") and op not in ("store", "attend", "after"):
                raise GraphError(f"{op} cannot read a cache; only attend() can")
            if x.dtype != "f32" and (op, index) != ("linear", 1):
                raise GraphError(f"{op} takes f32 values, not {x.dtype}, which only linear() takes, as its weight")
        self.op, self.shape, self.inputs, self.options = op, shape, inputs, options
        self.number = next(numbers)

    def __repr__(self) -> str:
        return f"Tensor({self.op}, {self.dtype}{list(self.shape)})"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def axis(self, axis: int) -> int:
        if not -self.ndim <= axis < self.ndim:
            raise GraphError(f"{self} has no axis {axis}")
        return axis % self.ndim

    def _affine(self, scale: float, shift: float) -> Tensor:
        return Tensor("affine", self.shape, (self,), float(scale), float(shift))

    def _broadcast(self, op: str, other: Tensor) -> Tensor:
        shape = self.shape if self.shape == other.shape else broadcast(op, self.shape, other.shape)
        return Tensor(op, shape, (self, other))

    def __add__(self, other: Tensor | float) -> Tensor:
        return self._broadcast("add", other) if isinstance(other, Tensor) else self._affine(1, other)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return self._broadcast("sub", other) if isinstance(other, Tensor) else self._affine(1, -other)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return self._broadcast("mul", other) if isinstance(other, Tensor) else self._affine(other, 0)

    def __truediv__(self, other: Tensor | float) -> Tensor:
        return self._broadcast("div", other) if isinstance(other, Tensor) else self._affine(1 / other, 0)

    def __rsub__(self, other: float) -> Tensor:
        return self._affine(-1, other)

    def __neg__(self) -> Tensor:
        return self._affine(-1, 0)

    __radd__, __rmul__ = __add__, __mul__

    def __matmul__(self, other: Tensor) -> Tensor:
        if not isinstance(other, Tensor) or min(self.ndim, other.ndim) < 2 or self.shape[-1] != other.shape[-2]:
            raise GraphError(f"cannot multiply the matrices {self} and {other!r}")
        batch = broadcast("matmul", self.shape[:-2], other.shape[:-2])
        return Tensor("matmul", (*batch, self.shape[-2], other.shape[-1]), (self, other))

    def reshape(self, *shape: int) -> Tensor:
        known = math.prod(n for n in shape if n != -1)
        full = tuple(self.size // max(known, 1) if n == -1 else operator.index(n) for n in shape)
        if math.prod(full) != self.size or shape.count(-1) > 1:
            raise GraphError(f"cannot reshape {self} to {list(shape)}")
        return self if full == self.shape else Tensor("reshape", full, (self,))

    def swapaxes(self, first: int, second: int) -> Tensor:
        first, second = self.axis(first), self.axis(second)
        shape = list(self.shape)
        shape[first], shape[second] = shape[second], shape[first]
        return Tensor("swapaxes", tuple(shape), (self,), first, second)

    @property
    def mT(self) -> Tensor:
        return self.swapaxes(-1, -2)

    def sum(self, axis: int = -1, keepdims: bool = False) -> Tensor:
        axis = self.axis(axis)
        rows = self.swapaxes(axis, -1)
        total = Tensor("sum", (*rows.shape[:-1], 1), (rows,)).swapaxes(axis, -1)
        return total if keepdims or self.ndim == 1 else total.reshape(*self.shape[:axis], *self.shape[axis + 1 :])

    def mean(self, axis: int = -1, keepdims: bool = False) -> Tensor:
        return self.sum(axis, keepdims) / self.shape[axis]

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Tensor:
        """numpy's basic indexing, with positive steps."""
        items = list(index if isinstance(index, tuple) else (index,))
        missing = self.ndim - sum(item is not None and item is not ... for item in items)
        gap = next((i for i, item in enumerate(items) if item is ...), len(items))
        items[gap : gap + 1] = [slice(None)] * missing
        ranges: list[range] = []
        shape = []
        for item in items:
            if item is None:
                shape.append(1)
                continue
            try:
                chosen = range(self.shape[len(ranges)])[item]  # type: ignore[index]
            except IndexError, TypeError, ValueError:
                raise GraphError(f"cannot index {self} with {index}") from None
            if isinstance(chosen, range):
                shape.append(len(chosen))
            ranges.append(chosen if isinstance(chosen, range) else range(chosen, chosen + 1))
        if any(r.step < 0 for r in ranges):
            raise GraphError(f"cannot index {self} with a negative step")
        kept = tuple(map(len, ranges))
        return (self if kept == self.shape else Tensor("slice", kept, (self,), *ranges)).reshape(*shape or [1])


class Resident(Tensor):
    """A tensor that stays on the device between runs."""

    __slots__ = ()


class Constant(Resident):
    """Fixed values, as the bytes of a ggml type. packing.py explains `packed` and `absorbed`."""

    __slots__ = ("absorbed", "dtype", "packed", "stored")

    def __init__(self, stored: Array, shape: Shape, dtype: str) -> None:
        super().__init__("constant", shape)
        self.stored, self.dtype = stored.reshape(*shape[:-1], quants.row_bytes(dtype, shape[-1])), dtype
        self.packed: Constant | None = None
        self.absorbed: dict[object, Constant] = {}

    @property
    def is_quantized(self) -> bool:
        return quants.block_size(self.dtype) > 1

    def use_packed(self, packed: Array) -> None:
        self.packed = Constant(packed, packed.shape, "i8")

    def numpy(self) -> Array:
        return quants.dequantize(self.stored, self.dtype)

    def rows(self, indices: Sequence[int] | Array) -> Array:
        return quants.dequantize(self.stored[np.asarray(indices)], self.dtype)


class Precomputed(Resident):
    """The value of an expression of constants, which a backend computes once."""

    __slots__ = ("expression",)

    def __init__(self, expression: Tensor) -> None:
        super().__init__("precomputed", expression.shape)
        self.expression = expression


class Variable(Resident):
    """State that starts as zeros and carries over from run to run, such as a cache."""

    __slots__ = ("assigned",)

    def __init__(self, *shape: int) -> None:
        super().__init__("variable", shape)
        self.assigned: Tensor | None = None

    def assign(self, value: Tensor) -> None:
        """In a function that reads the variable: each run ends by storing `value`, after all its reads."""
        if value.shape != self.shape:
            raise GraphError(f"cannot assign {value} to {self}")
        self.assigned = value


def constant(values: ArrayLike, dtype: str = "f32") -> Constant:
    """A copy of `values`, stored as "f32" or, for a weight of linear(), as "f16", "bf16", "q8_0" or a K-quant."""
    array = np.atleast_1d(np.asarray(values, np.float32))
    if dtype not in ("f32", "f16", "bf16", "q8_0", "q6_k", "q5_k", "q4_k"):
        raise GraphError(f"constants cannot be stored as {dtype!r}")
    if not array.size or array.shape[-1] % quants.block_size(dtype):
        raise GraphError(f"{dtype} needs rows of a multiple of {quants.block_size(dtype)}, not {list(array.shape)}")
    return Constant(quants.quantize(array, dtype), array.shape, dtype)


def broadcast(op: str, first: Shape, second: Shape) -> Shape:
    try:
        return np.broadcast_shapes(first, second)
    except ValueError:
        raise GraphError(f"{op}: the shapes {list(first)} and {list(second)} do not broadcast") from None


def in_order(outputs: Iterable[Tensor], known: Container[Tensor] = ()) -> list[Tensor]:
    """What `outputs` depend on, short of `known`, in the order in which they were made: inputs first."""
    found = {x for x in outputs if x not in known}
    reached = list(found)
    for x in reached:  # which grows
        for source in x.inputs:
            if source is not None and source not in found and source not in known:
                found.add(source)
                reached.append(source)
    return sorted(reached, key=operator.attrgetter("number"))
