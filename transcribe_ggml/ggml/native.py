"""The cffi module, and the few helpers that every user of it needs."""

from pathlib import Path
from typing import Any

import numpy as np
from _transcribe_ggml import native

from ..arrays import Array

Pointer = Any

ffi: Any = native.ffi
lib: Any = native.lib
FOLDER = Path(native.__file__).parent
ALIGNMENT = 64
TENSOR_BYTES: int = lib.ggml_tensor_overhead()

lib.tg_silence_log()


def text(pointer: Pointer) -> str:
    return str(ffi.string(pointer), "utf-8", "replace")


TYPES = {text(lib.ggml_type_name(code)).lower(): code for code in range(lib.GGML_TYPE_COUNT)}


def ggml_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """ggml lists four axes, the innermost first."""
    return shape[::-1] + (1,) * (4 - len(shape))


def aligned_bytes(size: int) -> Array:
    block = np.empty(size + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size]


def new_context(size: int) -> Pointer:
    """A context for tensor descriptions. numpy owns its memory, because ggml aborts where it cannot allocate."""
    memory = ffi.from_buffer(aligned_bytes(size))
    context = lib.ggml_init({"mem_size": size, "mem_buffer": memory, "no_alloc": True})
    return ffi.gc(context, lambda context, memory=memory: lib.ggml_free(context))
