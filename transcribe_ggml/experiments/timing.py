"""Where a transcription's time goes."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from ..ggml import before_each_run
from ..model import Model
from .intercept import intercepted, name_of

STAGES = ("features", "encoder", "decoder", "other", "total")


@dataclass(frozen=True)
class Spread:
    median: float
    least: float
    most: float

    @staticmethod
    def of(values: Iterable[float]) -> Spread:
        ordered = sorted(values)
        return Spread(float(np.median(ordered)), ordered[0], ordered[-1])


class Stopwatch(threading.local):
    """The first graph that a batch runs is the encoder. What leads up to it is features, and the rest is decoding."""

    def __init__(self, seconds: dict[str, float]) -> None:
        self.seconds = seconds
        self.since: float | None = None  # None outside a batch, where the VAD runs
        self.encoder: str | None = None

    def lap(self, stage: str) -> None:
        assert self.since is not None
        began, self.since = self.since, perf_counter()
        self.seconds[stage] += self.since - began

    def recognize(self, recognize: Callable[..., Any], *arguments: Any) -> Any:
        self.since, self.encoder = perf_counter(), None
        results = recognize(*arguments)
        self.lap("decoder")
        self.since = None
        return results

    def run(self, run: Callable[..., Any], function: Callable[..., Any], *arrays: Any) -> Any:
        if self.since is None or self.encoder not in (None, name_of(function)):
            return run(function, *arrays)
        self.lap("decoder" if self.encoder else "features")
        self.encoder = name_of(function)
        results = run(function, *arrays)
        self.lap("encoder")
        return results


def time_stages(model: Model, transcribe: Callable[[Model], object]) -> dict[str, float]:
    """The seconds that each stage takes in one transcription."""
    family, seconds = model._family, dict.fromkeys(STAGES, 0.0)
    watch = Stopwatch(seconds)
    with (
        intercepted(family, "recognize", watch.recognize),
        intercepted(family.backend, "run", watch.run),
        before_each_run(lambda: None),  # which keeps a CPU's stages from overlapping
    ):
        began = perf_counter()
        transcribe(model)
        total = perf_counter() - began
    return {**seconds, "other": max(0.0, total - sum(seconds.values())), "total": total}


def spreads(runs: Sequence[Mapping[str, float]]) -> dict[str, Spread]:
    return {stage: Spread.of(run[stage] for run in runs) for stage in STAGES}
