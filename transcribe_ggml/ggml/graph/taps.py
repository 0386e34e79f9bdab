"""Named points in a graph, whose values can be asked for from outside."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from ...arrays import Array
from .tensor import Tensor


@dataclass
class Recorder:
    patterns: tuple[str, ...] = ()
    values: dict[str, Array] = field(default_factory=dict)
    traced: dict[str, Tensor] = field(default_factory=dict)  # the taps of the function being traced


current: ContextVar[Recorder | None] = ContextVar("recording", default=None)


def tap(name: str, x: Tensor) -> Tensor:
    """Returns `x`, and makes it an output of the graph if someone is recording `name`."""
    wanted = current.get()
    if wanted and any(fnmatchcase(name, pattern) for pattern in wanted.patterns):
        wanted.traced[name] = x
    return x


@contextmanager
def recording(*patterns: str) -> Iterator[dict[str, Array]]:
    """Yields a dict that each run inside the block fills with its taps that match a shell-style pattern."""
    wanted = Recorder(patterns or ("*",))
    token = current.set(wanted)
    try:
        yield wanted.values
    finally:
        current.reset(token)
