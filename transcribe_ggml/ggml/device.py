"""The devices that this build can compute on."""

import ctypes
import os
from dataclasses import dataclass
from functools import cache

from ..errors import DeviceError
from .native import FOLDER, Pointer, ffi, lib, text

INSTRUCTION_SETS = ("avx512", "avx2", "i8mm", "dotprod", "baseline")
MODULES = {"i8mm": "dotprod"}  # ggml's own i8mm module needs SVE as well
ISA_VARIABLE = "TRANSCRIBE_GGML_ISA"


@dataclass(frozen=True)
class Device:
    name: str
    description: str
    memory: int  # bytes
    instruction_set: str


def instruction_sets() -> list[str]:
    """Those that this CPU runs, the fastest first."""
    return [name for name in INSTRUCTION_SETS if lib.tg_cpu_supports(name.encode())]


@cache
def native_device(instruction_set: str) -> Pointer:
    """Opens the backend's module by its full path: ggml's own loader would search the working directory too."""
    name = MODULES.get(instruction_set, instruction_set)
    module = ctypes.CDLL(str(FOLDER / f"transcribe_ggml_cpu_{name}.so"), ctypes.RTLD_LOCAL)
    entry_point = ctypes.cast(module.ggml_backend_init, ctypes.c_void_p).value
    return lib.ggml_backend_reg_dev_get(lib.tg_register(ffi.cast("void *", entry_point)), 0)


def devices() -> list[Device]:
    supported = instruction_sets()
    chosen = os.environ.get(ISA_VARIABLE) or supported[0]
    if chosen not in supported:
        raise DeviceError(f"{ISA_VARIABLE} asks for {chosen!r}, but this CPU runs {', '.join(supported)}")
    handle, memory = native_device(chosen), ffi.new("size_t[2]")
    lib.ggml_backend_dev_memory(handle, memory, memory + 1)
    return [Device("cpu", text(lib.ggml_backend_dev_description(handle)).strip(), memory[1], chosen)]


def find_device(name: str) -> Device:
    available = devices()
    for device in available:
        if name in ("auto", device.name):
            return device
    names = ", ".join(device.name for device in available)
    raise DeviceError(f"this build has no device {name!r}; choose from auto, {names}")
