"""From a network's outputs to timed tokens."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ..ggml import Array
from ..text.spelling import Token

__all__ = ["Evidence", "Question", "Token"]


class Question(NamedTuple):
    """What if these tokens stood in place of those from index `first` to `end`?"""

    first: int
    end: int
    tokens: tuple[int, ...]


class Evidence(Protocol):
    def __call__(self, questions: Sequence[Question]) -> Array:
        """The log-likelihood of each answer, up to a term that is the same wherever `first` and `end` are."""
