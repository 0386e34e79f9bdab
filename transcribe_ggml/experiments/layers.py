"""The error of one model's taps against another's."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from .. import ggml
from ..arrays import Array
from ..families.base import Family, Options
from .intercept import intercepted, name_of

JUMP = 3  # rounding errors add up from layer to layer, but not this fast
MOST_DRIFT = 0.25  # nor this far


class GraphRun(NamedTuple):
    graph: object  # its name and its shapes
    results: Any
    taps: dict[str, Array]


class Lockstep:
    """A runs a chunk, and then B does.

    B's graphs hand on A's results. So B's decoder makes A's choices, and each of its steps can be compared even where
    its own choice would have led elsewhere.
    """

    def __init__(self, taps: dict[str, Array]) -> None:
        self.taps = taps  # which each run fills
        self.runs: deque[GraphRun] = deque()
        self.squares: defaultdict[str, Array] = defaultdict(lambda: np.zeros(2))  # of the difference, and of A

    def record(self, run: Callable[..., Any], function: Callable[..., Any], *arrays: Any) -> GraphRun:
        self.taps.clear()
        results = run(function, *arrays)
        outputs = (*(results if isinstance(results, tuple) else [results]), *self.taps.values())
        return GraphRun((name_of(function), [*self.taps], [x.shape for x in outputs]), results, {**self.taps})

    def lead(self, *call: Any) -> Any:
        self.runs.append(self.record(*call))
        return deepcopy(self.runs[-1].results)

    def follow(self, *call: Any) -> Any:
        own = self.record(*call)
        if not self.runs or self.runs[0].graph != own.graph:
            self.runs.clear()
            return own.results
        leader = self.runs.popleft()
        for name, a in leader.taps.items():
            with np.errstate(all="ignore"):
                self.squares[name] += [np.square(x, dtype=np.float64).sum() for x in (own.taps[name] - a, a)]
        return leader.results

    def errors(self) -> dict[str, float]:
        ratios = {name: math.sqrt(float(off) / max(float(size), 1e-30)) for name, (off, size) in self.squares.items()}
        return {name: ratio if math.isfinite(ratio) else math.inf for name, ratio in ratios.items()}


def matrices(family: Family) -> dict[str, tuple[int, ...]]:
    return {name: x.shape for name, x in family.weights._tensors.items() if name.endswith(".weight")}


def tap_errors(a: Family, b: Family, clips: Iterable[Array], options: Options) -> dict[str, float]:
    """Each tap's relative error over the whole recording, holding one chunk's taps at a time.

    Empty for different networks, whose taps have nothing in common even where their names do.
    """
    if type(a) is not type(b) or matrices(a) != matrices(b):
        return {}
    with ggml.recording() as taps:
        lockstep = Lockstep(taps)
        for samples in clips:
            for family, role in ((a, lockstep.lead), (b, lockstep.follow)):
                with intercepted(family.backend, "run", role):
                    family.recognize([samples], options)
            lockstep.runs.clear()
    return lockstep.errors()


def first_to_diverge(errors: Mapping[str, float], tolerance: float) -> str | None:
    """The first tap whose error is more than `tolerance` beyond what the taps before it explain."""
    worst = 0.0
    for name, error in errors.items():
        if error > tolerance + min(JUMP * worst, MOST_DRIFT):
            return name
        worst = max(worst, error)
    return None
