"""Reads GGUF files with ggml's own parser, and maps their tensors without copying."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import ModelError
from .. import quants
from ..graph.convolution import Pointwise
from ..graph.tensor import Constant
from ..native import Pointer, ffi, lib, text
from .mapped import MappedFile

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


class TensorInfo(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    start: int  # in the file
    size: int  # in bytes


class GgufHeader:
    """The metadata, and where each tensor lies. `name` is what errors call the file."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path, self.name = path, name or str(path)
        try:
            with path.open("rb") as file:
                if file.read(len(MAGIC)) != MAGIC:
                    raise ModelError(f"{self.name} is not a GGUF file; give a model's name, its folder or a .gguf file")
                self.size = os.fstat(file.fileno()).st_size
        except OSError as error:
            raise ModelError(f"cannot read {self.name}: {error.strerror}") from error
        descriptions = ffi.new("struct ggml_context **")
        header = lib.gguf_init_from_file(os.fsencode(path), {"no_alloc": True, "ctx": descriptions})
        if not header:
            raise self._damaged()
        try:
            self.metadata = {
                text(lib.gguf_get_key(header, i)): value(header, i) for i in range(lib.gguf_get_n_kv(header))
            }
            self.infos = self._infos(header, descriptions[0])
        finally:
            lib.gguf_free(header)
            lib.ggml_free(descriptions[0])

    def _damaged(self) -> ModelError:
        return ModelError(f"{self.name} is cut off or damaged; download or convert it again")

    def _infos(self, header: Pointer, descriptions: Pointer) -> dict[str, TensorInfo]:
        infos: dict[str, TensorInfo] = {}
        node = lib.ggml_get_first_tensor(descriptions)
        while node:
            name, dtype = text(lib.ggml_get_name(node)), text(lib.ggml_type_name(node.type)).lower()
            start = lib.gguf_get_data_offset(header) + lib.gguf_get_tensor_offset(header, len(infos))
            size = lib.ggml_nbytes(node)
            if not 0 < size <= self.size - start or name in infos:
                raise self._damaged()
            if not quants.holds_floats(dtype):
                raise ModelError(f"{self.name} stores {name!r} as {dtype}, which no speech model uses")
            infos[name] = TensorInfo(tuple(node.ne)[: lib.ggml_n_dims(node)][::-1], dtype, start, size)
            node = lib.ggml_get_next_tensor(descriptions, node)
        return infos


class GgufFile(GgufHeader):
    """With its tensors, which are views of the mapped file."""

    def __init__(self, file: Path | MappedFile, name: str | None = None) -> None:
        super().__init__(file if isinstance(file, Path) else file.path, name)
        self.mapped = MappedFile(file) if isinstance(file, Path) else file
        self.tensors = {name: self._tensor(*info) for name, info in self.infos.items()}

    @property
    def is_quantized(self) -> bool:
        return any(x.is_quantized for x in self.tensors.values())

    def _tensor(self, shape: tuple[int, ...], dtype: str, start: int, size: int) -> Constant:
        stored = self.mapped.data[start : start + size]
        # A pointwise convolution is a matrix, whatever axes of one follow.
        is_matrix = len(shape) > 2 and max(shape[2:]) == 1 < shape[1]
        return Pointwise(stored, shape[:2], dtype) if is_matrix else Constant(stored, shape, dtype)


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
