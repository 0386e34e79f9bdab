"""Reads GGUF files with ggml's own parser, and maps their tensors without copying."""

import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import ModelError
from . import quants
from .convolution import Pointwise
from .native import Pointer, ffi, lib, text
from .tensor import Constant

MAGIC = b"GGUF"
C_TYPES = {
    **{
        getattr(lib, f"GGUF_TYPE_{kind.upper()}{bits}"): f"{kind}{bits}_t"
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
    lib.GGUF_TYPE_FLOAT32: "float",
    lib.GGUF_TYPE_FLOAT64: "double",
    lib.GGUF_TYPE_BOOL: "uint8_t",
}


class GgufFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.stored_shapes: dict[str, tuple[int, ...]] = {}
        try:
            with path.open("rb") as file:
                if file.read(len(MAGIC)) != MAGIC:
                    raise ModelError(f"{path} is not a GGUF file; give a model's name, its folder or a .gguf file")
                self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                self._bytes = np.frombuffer(self._map, np.uint8)
                self.stat = os.fstat(file.fileno())
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from error
        descriptions = ffi.new("struct ggml_context **")
        header = lib.gguf_init_from_file(os.fsencode(path), {"no_alloc": True, "ctx": descriptions})
        if not header:
            raise self._damaged()
        try:
            self.metadata = {
                text(lib.gguf_get_key(header, i)): value(header, i) for i in range(lib.gguf_get_n_kv(header))
            }
            self.tensors = self._tensors(header, descriptions[0])
        finally:
            lib.gguf_free(header)
            lib.ggml_free(descriptions[0])

    def release_pages(self) -> None:
        """Stops counting what was read so far as this process's memory. It is mapped again when next used."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)

    @property
    def is_quantized(self) -> bool:
        return any(x.is_quantized for x in self.tensors.values())

    def _damaged(self) -> ModelError:
        return ModelError(f"{self.path} is cut off or damaged; download or convert it again")

    def _tensors(self, header: Pointer, descriptions: Pointer) -> dict[str, Constant]:
        tensors: dict[str, Constant] = {}
        node = lib.ggml_get_first_tensor(descriptions)
        while node:
            name, dtype = text(lib.ggml_get_name(node)), text(lib.ggml_type_name(node.type)).lower()
            start = lib.gguf_get_data_offset(header) + lib.gguf_get_tensor_offset(header, len(tensors))
            end = start + lib.ggml_nbytes(node)
            if not start < end <= self._bytes.size or name in tensors:
                raise self._damaged()
            if not quants.holds_floats(dtype):
                raise ModelError(f"{self.path} stores {name} as {dtype}, which no speech model uses; convert it again")
            shape = self.stored_shapes[name] = tuple(node.ne)[: lib.ggml_n_dims(node)][::-1]
            # A pointwise convolution is a matrix, whatever axes of one follow.
            is_matrix = len(shape) > 2 and max(shape[2:]) == 1 < shape[1]
            stored = self._bytes[start:end]
            tensors[name] = Pointwise(stored, shape[:2], dtype) if is_matrix else Constant(stored, shape, dtype)
            node = lib.ggml_get_next_tensor(descriptions, node)
        return tensors


def value(header: Pointer, key: int) -> Any:
    kind = lib.gguf_get_kv_type(header, key)
    if kind == lib.GGUF_TYPE_STRING:
        return text(lib.gguf_get_val_str(header, key))
    if kind != lib.GGUF_TYPE_ARRAY:
        number = ffi.cast(f"{C_TYPES[kind]} *", lib.gguf_get_val_data(header, key))[0]
        return bool(number) if kind == lib.GGUF_TYPE_BOOL else number
    kind, count = lib.gguf_get_arr_type(header, key), lib.gguf_get_arr_n(header, key)
    if kind == lib.GGUF_TYPE_STRING:
        joined = bytearray(lib.tg_join_strings(header, key, ffi.NULL))
        lib.tg_join_strings(header, key, ffi.from_buffer(joined))
        return joined.decode(errors="replace").split("\0")[:-1]
    return ffi.unpack(ffi.cast(f"{C_TYPES[kind]} *", lib.gguf_get_arr_data(header, key)), count) if count else []
