"""Floats to and from ggml's storage types."""

import numpy as np

from ..arrays import Array
from .native import TYPES, ffi, lib


def block_size(dtype: str) -> int:
    return int(lib.ggml_blck_size(TYPES[dtype]))


def row_bytes(dtype: str, columns: int) -> int:
    return int(lib.ggml_row_size(TYPES[dtype], columns))


def holds_floats(dtype: str) -> bool:
    return dtype == "f32" or bool(lib.ggml_get_type_traits(TYPES[dtype]).to_float)


def quantize(values: Array, dtype: str) -> Array:
    """The bytes of each row of `values`, whose length is a multiple of the type's block."""
    values = np.ascontiguousarray(values, np.float32)
    columns = values.shape[-1]
    stored = np.empty((*values.shape[:-1], row_bytes(dtype, columns)), np.uint8)
    source, target = ffi.from_buffer("float[]", values), ffi.from_buffer(stored)
    lib.ggml_quantize_chunk(TYPES[dtype], source, target, 0, values.size // columns, columns, ffi.NULL)
    return stored


def dequantize(stored: Array, dtype: str) -> Array:
    if dtype == "f32":
        return stored.view(np.float32)
    block = block_size(dtype)
    values = np.empty((*stored.shape[:-1], stored.shape[-1] // row_bytes(dtype, block) * block), np.float32)
    to_float = lib.ggml_get_type_traits(TYPES[dtype]).to_float
    to_float(ffi.from_buffer(stored), ffi.from_buffer("float[]", values), values.size)
    return values
