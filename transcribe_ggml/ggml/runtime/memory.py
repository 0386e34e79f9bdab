"""Where tensors lie that outlive a run: weights, constants and caches."""

import os
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...arrays import Array
from .. import quants
from ..graph.tensor import Constant, Shape
from ..native import TENSOR_BYTES, TYPES, Pointer, aligned_bytes, ffi, ggml_shape, lib, new_context

# Our GPU builds have kernels for these. Weights of any other type are widened to F16.
GPU_TYPES = ("f32", "f16", "bf16", "q8_0", "q6_k", "q5_k", "q4_k", "q5_1", "q5_0", "q4_1", "q4_0")
HOST_ALIGNMENT = 32
SLAB_BYTES = 64 << 20
BYTES_PER_TASK = 1 << 19


class Placed(NamedTuple):
    node: Pointer
    owners: tuple[object, ...]


def converted(x: Constant, dtype: str, threads: int) -> Array:
    if dtype == x.dtype:
        return x.stored
    from concurrent.futures import ThreadPoolExecutor

    parts = np.array_split(x.stored, min(len(x.stored), 1 + x.stored.size // BYTES_PER_TASK))
    with ThreadPoolExecutor(threads) as pool:
        return np.concatenate([*pool.map(lambda rows: quants.quantize(quants.dequantize(rows, x.dtype), dtype), parts)])


def described(shape: Shape, dtype: str) -> tuple[Pointer, Pointer]:
    context = new_context(TENSOR_BYTES)
    return lib.ggml_new_tensor_4d(context, TYPES[dtype], *ggml_shape(shape)), context


class HostMemory:
    """The CPU reads a constant where it lies."""

    def type_for(self, dtype: str) -> str:
        return dtype

    def owning(self, pointer: Pointer, free: Callable[[Pointer], None]) -> Pointer:
        return ffi.gc(pointer, free)

    def place(self, shape: Shape, dtype: str, first: Array | None) -> Placed:
        node, context = described(shape, dtype)
        stored = first = np.zeros(lib.ggml_nbytes(node), np.uint8) if first is None else first
        if first.ctypes.data % HOST_ALIGNMENT:
            stored = aligned_bytes(first.size)
            stored[:] = first.reshape(-1)
        memory = ffi.from_buffer(stored)
        buffer = ffi.gc(lib.ggml_backend_cpu_buffer_from_ptr(memory, stored.size), lib.ggml_backend_buffer_free)
        lib.ggml_backend_tensor_alloc(buffer, node, memory)
        return Placed(node, (context, buffer, memory))


class DeviceMemory:
    """Small constants share slabs, because drivers limit the number of allocations. A slab goes with its last user."""

    def __init__(self, backend: Pointer, name: str) -> None:
        self.kind, self.name = lib.ggml_backend_get_default_buffer_type(backend), name
        self.slab, self.used = ffi.NULL, SLAB_BYTES

    def type_for(self, dtype: str) -> str:
        return dtype if dtype in GPU_TYPES else "f16"

    def owning(self, pointer: Pointer, free: Callable[[Pointer], None]) -> Pointer:
        """Frees it with its last reference, but not at exit or in a forked child: the driver is gone by then."""
        owner, process = ffi.gc(pointer, lambda _: None), os.getpid()
        weakref.finalize(owner, lambda: free(pointer) if process == os.getpid() else None).atexit = False
        return owner

    def buffer(self, size: int) -> Pointer:
        if not (buffer := lib.ggml_backend_buft_alloc_buffer(self.kind, size)):
            raise MemoryError(f"{self.name} lacks the memory for this model")
        return self.owning(buffer, lib.ggml_backend_buffer_free)

    def place(self, shape: Shape, dtype: str, first: Array | None) -> Placed:
        node, context = described(shape, dtype)
        size = lib.ggml_backend_buft_get_alloc_size(self.kind, node)
        if first is None or size > SLAB_BYTES // 4:
            buffer, offset = self.buffer(size), 0
        else:
            if self.used + size > SLAB_BYTES:
                self.slab, self.used = self.buffer(SLAB_BYTES), 0
            buffer, offset = self.slab, self.used
            self.used += size + -size % lib.ggml_backend_buft_get_alignment(self.kind)
        lib.ggml_backend_tensor_alloc(
            buffer, node, ffi.cast("char *", lib.ggml_backend_buffer_get_base(buffer)) + offset
        )
        if first is None:
            lib.ggml_backend_tensor_memset(node, 0, 0, lib.ggml_nbytes(node))
        else:
            lib.ggml_backend_tensor_set(node, ffi.from_buffer(first), 0, first.size)
        return Placed(node, (context, buffer))
