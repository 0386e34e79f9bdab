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

    def plus(self, other: Stored) -> Stored:
        return Stored(self.shape, lambda: self.read().astype(np.float32) + other.read())

    def above(self, other: Stored) -> Stored:
        shape = (self.shape[0] + other.shape[0], *self.shape[1:])
        return Stored(shape, lambda: np.concatenate([self.read(), other.read()]))


class Checkpoint(Protocol):
    """A model as its publisher ships it."""

    config: dict[str, Any]
    tensors: dict[str, Stored]

    def read(self, *patterns: str) -> bytes:
        """The first file whose name matches."""


@dataclass(frozen=True)
class Contents:
    """A GGUF file to be."""

    metadata: dict[str, Any]
    tensors: dict[str, Stored]


@dataclass(frozen=True)
class Alias:
    repository: str
    languages: tuple[str, ...]
    parameters: float
    licence: str


@dataclass(frozen=True)
class Options:
    language: str | None = None
    itn: bool = True  # inverse text normalisation, where a model offers the choice


@dataclass(frozen=True)
class Recognition:
    tokens: list[Token]
    language: str | None = None
    emotion: str | None = None
    event: str | None = None


class Listener(Protocol):
    """Takes a recording piece by piece, and gives each token once."""

    def feed(self, samples: Array, last: bool) -> list[Token]: ...


class Family(ABC):
    architecture: ClassVar[str]  # as GGUF names it
    model_types: ClassVar[tuple[str, ...]]  # as the publishers' configurations name it
    aliases: ClassVar[dict[str, Alias]]

    frame_seconds: float  # between two encoder frames
    longest_seconds: ClassVar[float] = 30  # that one pass transcribes well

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
    def recognize(self, clips: Sequence[Array], options: Options) -> list[Recognition]:
        """What is said in each clip of mono samples, run as one batch."""

    def listen(self, options: Options, latency: float | None) -> Listener | None:
        """None unless the model was trained to stream."""
        return None


def prefixed(prefix: str, **values: Any) -> dict[str, Any]:
    return {f"{prefix}.{key}": value for key, value in values.items()}


def section(metadata: Mapping[str, Any], prefix: str) -> Callable[..., Any]:
    """Looks up a key under `prefix`. It must be there unless a default follows it."""
    return lambda key, *default: metadata.get(f"{prefix}.{key}", *default) if default else metadata[f"{prefix}.{key}"]


def renamed(tensors: Mapping[str, Stored], rules: Mapping[str, str]) -> dict[str, Stored]:
    """The tensors after each pattern in turn is replaced in their names. BatchNorm's counters are dropped."""
    result = {}
    for name, tensor in tensors.items():
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        if not name.endswith("num_batches_tracked"):
            result[name] = tensor
    return result
