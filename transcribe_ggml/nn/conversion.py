"""From a publisher's checkpoint to the contents of a GGUF file."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ..arrays import Array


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

    @property
    def tensors(self) -> dict[str, Stored]: ...

    def read(self, *patterns: str) -> bytes:
        """The first file whose name matches."""


@dataclass(frozen=True)
class Contents:
    """A GGUF file to be."""

    metadata: dict[str, Any]
    tensors: dict[str, Stored]


def prefixed(prefix: str, **values: Any) -> dict[str, Any]:
    return {f"{prefix}.{key}": value for key, value in values.items()}


def section(metadata: Mapping[str, Any], prefix: str) -> Callable[..., Any]:
    """Looks up a key under `prefix`. It must be there unless a default follows it."""
    return lambda key, *default: metadata.get(f"{prefix}.{key}", *default) if default else metadata[f"{prefix}.{key}"]


def processor_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """The settings of a transformers processor, with those of its feature extractor among them."""
    settings: dict[str, Any] = {}
    for name in "preprocessor_config.json", "processor_config.json":
        with suppress(KeyError):
            settings |= json.loads(checkpoint.read(name))
    if not settings:
        raise KeyError("processor_config.json")
    return {**settings, **settings.get("feature_extractor", {}), **settings.get("audio_processor", {})}


def with_names[Named](tensors: Mapping[str, Named], parts: Mapping[str, str]) -> dict[str, Named]:
    names = list(tensors)
    for old, new in parts.items():
        names = [name.replace(old, new) for name in names]
    return dict(zip(names, tensors.values(), strict=True))


def renamed(tensors: Mapping[str, Stored], rules: Mapping[str, str]) -> dict[str, Stored]:
    """The tensors after each pattern in turn is replaced in their names. BatchNorm's counters are dropped."""
    result = {}
    for name, tensor in tensors.items():
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        if not name.endswith("num_batches_tracked"):
            result[name] = tensor
    return result
