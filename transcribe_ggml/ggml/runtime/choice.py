"""From a device's name to a device that is known to work."""

import ctypes
import json
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from ...errors import DeviceError
from ...files import atomic, cache_folder
from ..hardware import cpus
from ..hardware.device import GPU_KINDS, Device, cpu, free_and_total_memory, gpus, module, module_path, native_device
from ..hardware.tuning import tuning_for
from . import selfcheck

WORKING_BYTES = 1 << 30  # beside the weights, for a minute of audio
DEVICE_FILES = ("dri/renderD*", "nvidia[0-9]*", "dxg", "mali*", "kgsl*")
CHECK_SECONDS = 600  # a driver may first have to compile every kernel

verdicts: dict[str, str] = {}  # for where the cache cannot be written


def choose_device(name: str, weight_bytes: int = 0) -> Device:
    if name == "cpu":
        return cpu()
    if name == "auto":
        usable = (x for x in candidates() if not (shortage(x, weight_bytes) or fault(x) or slowness(x)))
        return next(usable, None) or cpu()
    objections = []
    for device in gpus(name):
        if not (objection := fault(device) or shortage(device, weight_bytes)):
            return device
        objections.append(f"{device.name} ({device.description}) cannot be used: {objection}")
    raise DeviceError("; ".join(objections))


def candidates() -> Iterator[Device]:
    # Without a card, starting Vulkan would still load every driver that is installed.
    has_card = sys.platform != "linux" or any(any(Path("/dev").glob(pattern)) for pattern in DEVICE_FILES)
    for kind in GPU_KINDS:
        if kind != "vulkan" or has_card or "GGML_VK_VISIBLE_DEVICES" in os.environ:
            with suppress(DeviceError):
                yield from gpus(kind)


def shortage(device: Device, weight_bytes: int) -> str:
    copies = 3 if tuning_for(device).forms.products == "bf16" else 1  # a widened one counts twice
    free, needed = free_and_total_memory(native_device(device))[0], copies * weight_bytes + WORKING_BYTES
    return f"it has {free / 2**30:.1f} GiB free, and {needed / 2**30:.1f} are needed" if free < needed else ""


def fault(device: Device) -> str:
    return remembered("fault", device)


def slowness(device: Device) -> str:
    return remembered("slowness", device, cpu(), cpus.cores())


def remembered(check: str, device: Device, *conditions: object) -> str:
    """The verdict of a check, which runs once for each card, driver, build and set of ggml's variables."""
    built = module_path(device.kind).stat()
    variables = sorted(item for item in os.environ.items() if item[0].startswith(("GGML_", "VK_")))
    key = ascii((check, device, driver(device.kind), built.st_size, built.st_mtime_ns, variables, conditions))
    path = cache_folder() / "devices" / f"{xxh3_64_hexdigest(key.encode())}.json"
    with suppress(OSError, ValueError):  # in JSON, so that an emptied file does not pass for "no fault"
        return str(json.loads(path.read_bytes()))
    if key not in verdicts:
        verdicts[key], is_lasting = checked(check, device)
        with suppress(OSError):
            if is_lasting:
                path.parent.mkdir(parents=True, exist_ok=True)
                with atomic(path) as partial:
                    partial.write_text(json.dumps(verdicts[key]), "utf-8")
    return verdicts[key]


def checked(check: str, device: Device) -> tuple[str, bool]:
    """In another process, as ggml aborts where a driver fails. That may not last: the card may only have been full."""
    if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.lower().startswith("python"):
        return selfcheck.CHECKS[check](device), True
    import subprocess

    program = f"import sys; sys.path[:] = {[*map(str, sys.path)]!a}; from {selfcheck.__name__} import main; main()"
    try:
        done = subprocess.run(
            [sys.executable, "-c", program, check, device.name],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            env=os.environ | {"GGML_NO_BACKTRACE": "1"},
            timeout=CHECK_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return "it hung on a small graph", False
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().splitlines() or [f"status {done.returncode}"]
        return f"it failed on a small graph ({last_words[-1]})", False
    return json.loads(done.stdout.splitlines()[-1])["verdict"], True


def driver(kind: str) -> object:
    """Changes when the driver does. Metal's is part of the system."""
    if kind == "metal":
        return platform.version()
    library = {"cuda": "nvcuda", "vulkan": "vulkan-1"}[kind]
    api = ctypes.CDLL(library) if sys.platform == "win32" else module(kind)
    if kind == "cuda":
        version = ctypes.c_int()
        api.cuDriverGetVersion(ctypes.byref(version))
        return version.value
    settings, instance = (ctypes.c_uint64 * 8)(1), ctypes.c_void_p()  # an empty VkInstanceCreateInfo
    if api.vkCreateInstance(settings, None, ctypes.byref(instance)):
        return None
    count, cards, properties = ctypes.c_uint32(32), (ctypes.c_void_p * 32)(), (ctypes.c_uint32 * 256)()
    api.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), cards)
    versions = []
    for card in cards[: count.value]:
        api.vkGetPhysicalDeviceProperties(ctypes.c_void_p(card), properties)
        versions.append(properties[:4])  # of the interface and the driver, then the vendor and the model
    api.vkDestroyInstance(instance, None)
    return versions
