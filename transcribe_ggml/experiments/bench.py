"""What one way of transcribing costs."""

import sys
from dataclasses import dataclass
from typing import Any

from ..audio.recording import Source
from ..ggml.profile import Cost, Profile
from .sides import Runner, Settings, Side, check_repeats, parse_settings, repeatable


@dataclass(frozen=True)
class Bench:
    duration: float  # of the recording
    side: Side
    peak_memory: int | None  # bytes, of the whole process
    device_memory: int  # bytes of weights, caches and working memory
    operations: dict[str, Cost]  # the slowest first


def peak_memory() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def bench(source: Source, side: Settings, repeats: int, **options: Any) -> Bench:
    check_repeats(repeats)
    runner = Runner(parse_settings(side), repeatable(source), options)
    runner.warm_up()
    for _ in range(repeats):
        runner.time()
    memory, backend = peak_memory(), runner.model._family.backend
    backend.profile = runner.model._open_parts()[1].backend.profile = costs = Profile()
    runner.model.transcribe(runner.source, **options)
    operations = dict(sorted(costs.items(), key=lambda item: -item[1].seconds))
    return Bench(runner.transcript.duration, runner.side(), memory, backend.bytes_held, operations)
