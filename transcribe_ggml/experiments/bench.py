"""What one way of transcribing costs."""

import sys
from dataclasses import dataclass

from ..audio.recording import Source
from ..ggml.runtime.profile import Cost, Profile
from ..options import LoadOptions, TranscribeOptions
from .variants import Runner, Variant, check_repeats, repeatable


@dataclass(frozen=True)
class Bench:
    duration: float  # of the recording
    variant: Variant
    peak_memory: int | None  # bytes, of the whole process
    device_memory: int  # bytes of weights, caches and working memory
    operations: dict[str, Cost]  # the slowest first


def peak_memory() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def bench(source: Source, load_options: LoadOptions, options: TranscribeOptions, repeats: int) -> Bench:
    check_repeats(repeats)
    source = repeatable(source)
    runner = Runner(load_options, lambda model: model._transcribe(source, options))
    runner.warm_up()
    for _ in range(repeats):
        runner.time()
    memory, backend = peak_memory(), runner.model._family.backend
    backend.profile = runner.model._open_parts()[1].backend.profile = costs = Profile()
    runner.transcribe(runner.model)
    operations = dict(sorted(costs.items(), key=lambda item: -item[1].seconds))
    return Bench(runner.transcript.duration, runner.variant(), memory, backend.bytes_held, operations)
