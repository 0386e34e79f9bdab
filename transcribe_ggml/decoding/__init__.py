"""From a network's outputs to timed tokens."""

from typing import NamedTuple


class Token(NamedTuple):
    id: int
    start: int  # the first encoder frame that emits it
    end: int  # the frame after the last
    probability: float
