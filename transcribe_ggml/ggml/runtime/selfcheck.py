"""Tries a GPU against the CPU, because a driver can be silently wrong, or slow."""

import json
import sys
import time
from collections.abc import Callable

import numpy as np

from ..graph import ops
from ..graph.attention import Span, attention, within
from ..graph.cache import ROUND_SLOTS, Cache, attend
from ..graph.convolution import depthwise_conv
from ..graph.tensor import Tensor, constant
from ..hardware.device import Device, gpus
from .backend import Backend

TOLERANCE = 0.03  # relative; rounding to int8 or bf16 costs under a third of it
FRAMES, WIDTH, OUTPUTS, HEADS = 100, 256, 96, 4  # a driver may be right on whole tiles, and wrong at their edges
REPLAYS = 20  # a race shows only now and then, and a GPU may run a graph in another way once it recurs
TIMED_SECONDS = 0.3  # a card takes a moment to raise its clock


def sample(*shape: int, dtype: str = "f32") -> Tensor:
    return constant(np.random.default_rng(shape).standard_normal(shape) / shape[-1] ** 0.5, dtype)


def matmul(dtype: str, rows: int) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda x, _: ops.linear(x[0, :rows], sample(OUTPUTS, WIDTH, dtype=dtype))


def decoder_step(x: Tensor, _: Tensor) -> Tensor:
    """Small kernels in a row, each of which reads what the one before it wrote."""
    x, mask = x[:1, :1], constant(np.arange(ROUND_SLOTS)[None, None] == 0)
    for _layer in range(4):
        q, k, v = (ops.linear(x, sample(WIDTH, WIDTH), sample(WIDTH) * scale) for scale in (1, 2, 3))
        x = ops.layer_norm(x + attend(q, Cache(1, FRAMES, WIDTH, HEADS).storing(k, v), mask), constant(np.ones(WIDTH)))
    return x


# Each kind of kernel that the models lean on, as a function of a batch and its lengths.
TRIALS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **{
        f"{dtype} matmul of {rows} rows": matmul(dtype, rows)
        for dtype in ("q8_0", "f16", "f32")
        for rows in (FRAMES, 20, 1)
    },
    "attention": lambda x, lengths: attention(
        x * 0.3, x, x, HEADS, span=Span(FRAMES), positions=sample(2 * FRAMES - 1, WIDTH), lengths=lengths
    ),
    "attention over a cache": lambda x, lengths: attend(
        x[:, :1] * 0.3, Cache(2, FRAMES, WIDTH, HEADS).storing(x, x), within(lengths, ROUND_SLOTS)[:, None]
    ),
    "decoder step": decoder_step,
    "gate": lambda x, _: ops.glu(x) + x[..., : WIDTH // 2] + x[..., WIDTH // 2 :],
    "subsampling": lambda x, _: depthwise_conv(x.reshape(2, FRAMES, 8, -1), sample(3, 3, WIDTH // 8), None, 2, (1, 1)),
    "convolution": lambda x, _: depthwise_conv(x, sample(9, WIDTH), padding=(4, 4)),
    "normalisation": lambda x, _: ops.softmax(ops.silu(ops.layer_norm(x, sample(WIDTH) * 16, sample(WIDTH)))),
    "argmax": lambda x, _: ops.likeliest(x),
}


def fault(device: Device) -> str:
    """What the device gets wrong, if anything."""
    random, lengths = np.random.default_rng(0), np.array([FRAMES, FRAMES // 2])
    backends = Backend(device), Backend(threads=1, kernels="stock")
    for name in [*TRIALS, *["decoder step"] * REPLAYS]:
        x = random.standard_normal((2, FRAMES, WIDTH))
        actual, right = (backend.run(TRIALS[name], x, lengths) for backend in backends)
        if not (error := np.sqrt(np.square(actual - right).sum() / np.square(right).sum())) < TOLERANCE:
            advice = ", or set GGML_VK_DISABLE_COOPMAT=1" if device.kind == "vulkan" else ""
            return f"its {name} is {error:.0%} off the CPU's; update its driver{advice}"
    return ""


def slowness(device: Device) -> str:
    """Says so if the CPU runs a few of an encoder's matmuls sooner."""
    weight, x = sample(1024, 1024, dtype="q8_0"), np.random.default_rng(0).standard_normal((512, 1024), np.float32)

    def layers(x: Tensor) -> Tensor:
        for _ in range(12):
            x = x + ops.silu(ops.linear(x, weight))
        return x[0]

    def seconds(backend: Backend) -> float:
        return best_time(lambda: backend.run(layers, x))

    ratio = seconds(Backend(device)) / seconds(Backend())
    return f"it is {ratio:.1f} times as slow as the CPU" if ratio > 1 else ""


def best_time(run: Callable[[], object]) -> float:
    run()
    times: list[float] = []
    while sum(times) < TIMED_SECONDS:
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return min(times)


CHECKS = {"fault": fault, "slowness": slowness}


def main() -> None:
    """What a process of its own does: `CHECK DEVICE` in, the verdict out."""
    print(json.dumps({"verdict": CHECKS[sys.argv[1]](next(gpus(sys.argv[2])))}))
