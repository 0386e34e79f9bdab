"""Which of ggml's own operations do a job that it can do in several ways."""

from dataclasses import dataclass, fields, replace
from typing import Literal, get_args

from ...errors import DeviceError

FLASH_WIDTHS = (64, 128)  # of a head. Every GPU backend has kernels for these, and our CUDA build has no others.
Convolution = Literal["direct", "im2col"]


@dataclass(frozen=True, kw_only=True)
class Forms:
    """Which of ggml's operations do a job, for an experiment. None leaves the choice to the device.

    Attributes:
        attention: "flash" or "plain".
        kv_type: "f16" or "f32", for keys and values in flash attention and in caches.
        pointwise: "direct" or "im2col", for convolutions with one tap.
        depthwise: The same, for the blocks' convolutions over time.
        subsampling: The same, for depthwise convolutions over time and frequency.
        products: "stored", or "bf16" to widen quantized weights for matmuls of many rows.
    """

    attention: Literal["flash", "plain"] | None = None
    kv_type: Literal["f16", "f32"] | None = None
    pointwise: Convolution | None = None
    depthwise: Convolution | None = None
    subsampling: Convolution | None = None
    products: Literal["stored", "bf16"] | None = None

    def __post_init__(self) -> None:
        for name, choices in self.choices().items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise DeviceError(f"{name} cannot be {value!r}; choose from {', '.join(choices)}")

    @classmethod
    def choices(cls) -> dict[str, tuple[str, ...]]:
        return {field.name: get_args(get_args(field.type)[0]) for field in fields(cls)}

    def over(self, defaults: Forms) -> Forms:
        return replace(defaults, **{name: value for name, value in vars(self).items() if value})
