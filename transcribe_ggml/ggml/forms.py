"""Which of ggml's own operations do a job that it can do in several ways."""

import re
from dataclasses import dataclass, fields, replace
from typing import Literal, get_args

from ..errors import DeviceError
from .device import Device

FLASH_WIDTHS = (64, 128)  # of a head. Every GPU backend has kernels for these, and our CUDA build has no others.
Convolution = Literal["direct", "im2col"]


@dataclass(frozen=True, kw_only=True)
class Forms:
    """Overrides for an experiment. None leaves the choice to the device."""

    attention: Literal["flash", "plain"] | None = None
    kv_type: Literal["f16", "f32"] | None = None  # of keys and values, in flash attention and in caches
    pointwise: Convolution | None = None
    depthwise: Convolution | None = None  # in the blocks, over time
    subsampling: Convolution | None = None  # depthwise over time and frequency
    products: Literal["stored", "bf16"] | None = None  # "bf16" widens quantised weights for products of many rows

    def __post_init__(self) -> None:
        for name, choices in self.choices().items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise DeviceError(f"{name} cannot be {value!r}; choose from {', '.join(choices)}")

    @classmethod
    def choices(cls) -> dict[str, tuple[str, ...]]:
        return {field.name: get_args(get_args(field.type)[0]) for field in fields(cls)}

    def on(self, device: Device) -> "Forms":
        """With the device's own choice wherever this has none."""
        own = Forms(
            attention="flash" if device.is_gpu else "plain",
            kv_type="f16" if device.is_gpu else "f32",
            pointwise="direct",
            depthwise="direct",
            subsampling="im2col" if device.kind == "metal" else "direct",
            products="bf16" if is_data_centre_card(device) else "stored",
        )
        return replace(own, **{name: value for name, value in vars(self).items() if value})


def is_data_centre_card(device: Device) -> bool:
    """These multiply bf16 through cuBLAS faster than int8 through ggml's kernels, and have the memory for it."""
    return device.kind == "cuda" and bool(re.search(r"\bG?[ABH][1238]00\b", device.description))
