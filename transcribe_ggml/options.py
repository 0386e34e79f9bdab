"""What a caller can choose. Each front end translates its own flags or fields into these records."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from .checkpoints.resolve import DEFAULT_MODEL
from .decoding.search import Decoding
from .errors import AudioError, VocabularyError
from .ggml import Forms


@dataclass(frozen=True)
class LoadOptions:
    """The arguments of `load`."""

    model: str | os.PathLike[str] = DEFAULT_MODEL
    device: str = "auto"
    quant: str | None = None
    threads: int | None = None
    kernels: str = "tuned"
    forms: Forms | None = None


@dataclass(frozen=True)
class TranscribeOptions:
    """The keywords of `Model.transcribe` that change its result. What depends on the model is checked by the model."""

    language: str | None = None
    vocabulary: tuple[str, ...] = ()
    itn: bool = True
    translate: bool | str = False
    prompt: str | None = None
    decoding: Decoding = field(default_factory=Decoding)
    track: int | None = None
    channel: int | None = None

    def __post_init__(self) -> None:
        for name, index in (("track", self.track), ("channel", self.channel)):
            if index is not None and not (hasattr(index, "__index__") and index >= 0):
                raise AudioError(f"there is no {name} {index!r}; give a whole number, counted from 0")

    @classmethod
    def from_keywords(
        cls, *, vocabulary: Iterable[str] | None = None, decoding: Decoding | None = None, **others: Any
    ) -> TranscribeOptions:
        """As public calls take them: terms in any iterable, and None for a default."""
        if isinstance(vocabulary, str):
            raise VocabularyError(f"vocabulary takes a list of terms, not one string; write [{vocabulary[:40]!r}]")
        return cls(
            vocabulary=() if vocabulary is None else tuple(vocabulary), decoding=decoding or Decoding(), **others
        )
