"""From a network's outputs to timed tokens."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ..arrays import Array
from ..text.detokenize import DecodedToken

__all__ = ["DecodedToken", "Rescorer", "Substitution"]


class Substitution(NamedTuple):
    """What if these tokens stood in place of those from index `first` to `end`?"""

    first: int
    end: int
    tokens: tuple[int, ...]


class Rescorer(Protocol):
    def __call__(self, substitutions: Sequence[Substitution]) -> Array:
        """The log-likelihood of each answer, up to a term that is the same wherever `first` and `end` are."""
