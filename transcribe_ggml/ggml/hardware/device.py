"""The devices that this build can compute on."""

import ctypes
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...errors import DeviceError
from ..native import FOLDER, Pointer, ffi, lib, text

INSTRUCTION_SETS = ("avx512", "avxvnni", "avx2", "i8mm", "dotprod", "baseline")
MODULES = {"avxvnni": "avx2", "i8mm": "dotprod"}  # for ggml's own operations; its i8mm module needs SVE as well
ISA_VARIABLE = "TRANSCRIBE_GGML_ISA"
GPU_KINDS = ("cuda", "metal", "vulkan")  # the fastest first


@dataclass(frozen=True)
class Device:
    """The CPU or a GPU.

    Attributes:
        name: "cpu", or a kind of GPU and its number, as in "cuda:0".
        description: Its maker's name for it.
        memory: In bytes.
        instruction_set: Of a CPU: the one that the kernels use.
    """

    name: str
    description: str
    memory: int
    instruction_set: str = ""

    @property
    def kind(self) -> str:
        return self.name.partition(":")[0]

    @property
    def is_gpu(self) -> bool:
        return self.name != "cpu"


class Devices(list[Device]):
    """The CPU and then each GPU. `absent` has the reason for each kind of GPU that is not among them."""

    absent: dict[str, str]


def instruction_sets() -> list[str]:
    """Those that this CPU runs, the fastest first."""
    return [name for name in INSTRUCTION_SETS if lib.tg_cpu_supports(name.encode())]


def module_path(name: str) -> Path:
    return FOLDER / f"transcribe_ggml_{name}.so"


@cache
def module(name: str) -> ctypes.CDLL:
    """Opens a backend's module by its full path: ggml's own loader would search the working directory too."""
    return ctypes.CDLL(str(module_path(name)), ctypes.RTLD_LOCAL)


@cache
def native_devices(name: str) -> list[Pointer] | str:
    """Those of one module, or else why it has none."""
    if not module_path(name).exists():
        return f"it is not part of this build; install with -Ccmake.define.TRANSCRIBE_GGML_BACKENDS={name}"
    if name == "cuda":  # with kernels that overlap, a decoder's logits on an H100 were now and then wrong
        os.environ.setdefault("GGML_CUDA_PDL", "0")
    try:
        entry_point = ctypes.cast(module(name).ggml_backend_init, ctypes.c_void_p).value
    except OSError as error:
        return f"its driver or a library is missing ({error})"
    registry = lib.tg_register(ffi.cast("void *", entry_point))
    count = lib.ggml_backend_reg_dev_count(registry) if registry else 0
    handles = [lib.ggml_backend_reg_dev_get(registry, index) for index in range(count)]
    return handles or text(lib.tg_last_error()).strip() or "no driver offers a GPU"


def handles(name: str) -> list[Pointer]:
    if isinstance(found := native_devices(name), str):
        raise DeviceError(f"{name} cannot be used: {found}")
    return found


def native_cpu(instruction_set: str) -> Pointer:
    return handles(f"cpu_{MODULES.get(instruction_set, instruction_set)}")[0]


def native_device(device: Device) -> Pointer:
    if device.is_gpu:
        return handles(device.kind)[int(device.name.partition(":")[2])]
    return native_cpu(device.instruction_set)


def free_and_total_memory(handle: Pointer) -> tuple[int, int]:
    memory = ffi.new("size_t[2]")
    lib.ggml_backend_dev_memory(handle, memory, memory + 1)
    return memory[0], memory[1]


def described(name: str, handle: Pointer, instruction_set: str = "") -> Device:
    description = text(lib.ggml_backend_dev_description(handle)).strip()
    return Device(name, description, free_and_total_memory(handle)[1], instruction_set)


def cpu() -> Device:
    supported = instruction_sets()
    chosen = os.environ.get(ISA_VARIABLE) or supported[0]
    if chosen not in supported:
        raise DeviceError(f"{ISA_VARIABLE} asks for {chosen!r}, but this CPU runs {', '.join(supported)}")
    return described("cpu", native_cpu(chosen), chosen)


def gpus(name: str) -> Iterator[Device]:
    """Those that "cuda" or "cuda:1" can mean, discrete ones first. One at a time, as describing one wakes it."""
    kind = name.partition(":")[0]
    if kind not in GPU_KINDS:
        raise DeviceError(f"there is no device {name!r}; choose from auto, cpu, {', '.join(GPU_KINDS)}")
    named = {f"{kind}:{index}": handle for index, handle in enumerate(handles(kind))}
    if name not in (kind, *named):
        raise DeviceError(f"there is no device {name!r}; choose from {', '.join(named)}")
    for each in sorted(named, key=lambda each: lib.ggml_backend_dev_type(named[each])):
        if name in (kind, each):
            yield described(each, named[each])


def devices() -> Devices:
    """A list of the CPU and each GPU. Its `absent` has the reason for each kind of GPU that is not among them."""
    found = Devices([cpu()])
    found.absent = {kind: reason for kind in GPU_KINDS if isinstance(reason := native_devices(kind), str)}
    found.extend(device for kind in GPU_KINDS if kind not in found.absent for device in gpus(kind))
    return found
