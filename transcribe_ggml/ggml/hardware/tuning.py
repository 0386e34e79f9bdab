"""What suits each kind of device. Nothing here changes a result beyond rounding."""

import re
from dataclasses import dataclass, replace

from .device import Device
from .forms import Forms


@dataclass(frozen=True)
class Tuning:
    """The defaults are the CPU's."""

    forms: Forms
    plan_cache_bytes: int = 32 << 20
    batch_seconds: int = 30  # of audio, at most
    padded_batch_seconds: int | None = 120  # Whisper's decoder waits for memory, and reads its weights once for a batch
    workers: int = 2  # while one has the device, the others make features and words
    idle_caches: int = 2  # that a decoder keeps for its next batches
    skipping_window: int = 2  # frames that a transducer with durations tries at once, as they mostly lead to a token


DIRECT = Forms(pointwise="direct", depthwise="direct", subsampling="direct", products="stored")
CPU = Tuning(replace(DIRECT, attention="plain", kv_type="f32"))
GPU = Tuning(
    replace(DIRECT, attention="flash", kv_type="f16"),
    plan_cache_bytes=256 << 20,  # tracing costs as much as dozens of runs
    batch_seconds=120,  # it may be small, however much memory it shares
    padded_batch_seconds=None,
    workers=4,
    idle_caches=7,
    skipping_window=6,
)
TUNINGS = {
    "cpu": CPU,
    "vulkan": GPU,
    "metal": replace(GPU, forms=replace(GPU.forms, subsampling="im2col")),
    "cuda": replace(GPU, batch_seconds=480),
}
# These multiply bf16 through cuBLAS faster than int8 through ggml's kernels, and have the memory for it.
DATA_CENTRE_CARD = re.compile(r"\bG?[ABH][1238]00\b")


def tuning_for(device: Device) -> Tuning:
    tuning = TUNINGS[device.kind]
    if device.kind == "cuda" and DATA_CENTRE_CARD.search(device.description):
        return replace(tuning, forms=replace(tuning.forms, products="bf16"))
    return tuning
