"""What a family provides, and what it is given."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from ..decoding import Token
from ..ggml import Array, Backend, GgufFile, Weights
from ..text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Stored:
    """A tensor that is read only when it is written, so that converting holds one at a time."""

    shape: tuple[int, ...]
    read: Callable[[], Array]

    @staticmethod
    def of(values: Array) -> Stored:
        return Stored(values.shape, lambda: values)

    def above(self, other: Stored) -> Stored:
        shape = (self.shape[0] + other.shape[0], *self.shape[1:])
        return Stored(shape, lambda: np.concatenate([self.read(), other.read()]))


class Checkpoint(Protocol):
    """A model as its publisher ships it."""

    tensors: dict[str, Stored]

    def json(self, name: str) -> Any: ...


@dataclass(frozen=True)
class Contents:
    """A GGUF file to be."""

    metadata: dict[str, Any]
    tensors: dict[str, Stored]


class Family(ABC):
    architecture: ClassVar[str]  # as GGUF names it
    model_types: ClassVar[tuple[str, ...]]  # as config.json names it
    aliases: ClassVar[dict[str, str]]  # to Hub repositories

    frame_seconds: float  # between two encoder frames

    def __init__(self, file: GgufFile, backend: Backend) -> None:
        self.backend = backend
        self.weights = Weights(file.tensors)
        self.tokenizer = Tokenizer(file.metadata)
        self.languages: tuple[str, ...] = tuple(file.metadata.get("general.languages", ()))

    @staticmethod
    @abstractmethod
    def convert(checkpoint: Checkpoint) -> Contents:
        """The checkpoint under transcribe.cpp's keys and tensor names."""

    @abstractmethod
    def recognize(self, clips: Sequence[Array]) -> list[list[Token]]:
        """The tokens of each clip of mono samples, run as one batch."""


def prefixed(prefix: str, **values: Any) -> dict[str, Any]:
    return {f"{prefix}.{key}": value for key, value in values.items()}


def section(metadata: Mapping[str, Any], prefix: str) -> Callable[[str], Any]:
    return lambda key: metadata[f"{prefix}.{key}"]


def renamed(tensors: Mapping[str, Stored], rules: Mapping[str, str]) -> dict[str, Stored]:
    """The tensors after each pattern in turn is replaced in their names. BatchNorm's counters are dropped."""
    result = {}
    for name, tensor in tensors.items():
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        if not name.endswith("num_batches_tracked"):
            result[name] = tensor
    return result
