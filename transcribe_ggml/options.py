"""What a caller can choose. Each front end translates its own flags or fields into these records."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypedDict

from .checkpoints.quantize import QuantName
from .checkpoints.resolve import DEFAULT_MODEL
from .decoding.search import Decoding
from .errors import AudioError, VocabularyError
from .ggml import Forms, Kernels
from .ggml.runtime.backend import check_backend

# As flags and forms give them.
BOOLEANS = dict.fromkeys(("true", "1", "yes", "y", "on"), True) | dict.fromkeys(("false", "0", "no", "n", "off"), False)


@dataclass(frozen=True)
class LoadOptions:
    """The arguments of `load`."""

    model: str | os.PathLike[str] = DEFAULT_MODEL
    device: str = "auto"
    quant: QuantName | None = None
    threads: int | None = None
    kernels: Kernels = "tuned"
    forms: Forms | None = None

    def __post_init__(self) -> None:
        check_backend(self.threads, self.kernels)


@dataclass(frozen=True)
class TranscribeOptions:
    """The keywords that change a transcript, wherever one is made.

    Attributes:
        language: The spoken language, as a code such as "de" or its English name. By default it is detected.
        vocabulary: Names and jargon, which come out as they are given.
        itn: Digits and punctuation in place of spoken forms, where the model offers the choice.
        translate: True for English, or the code of another language to translate into.
        prompt: Text for Whisper to go on from. For other models, the lists in it become vocabulary.
        decoding: How a model that generates text chooses its tokens.
        track: Only this audio track, counted from 0. Not for a stream.
        channel: Only this channel, counted from 0 through all the tracks that are used. Not for a stream.
    """

    language: str | None = None
    vocabulary: tuple[str, ...] = ()
    itn: bool = True
    translate: bool | str = False
    prompt: str | None = None
    decoding: Decoding = field(default_factory=Decoding)
    track: int | None = None
    channel: int | None = None

    def __post_init__(self) -> None:
        """What depends on the model is checked by the model."""
        for name, index in (("track", self.track), ("channel", self.channel)):
            if index is not None and not (hasattr(index, "__index__") and index >= 0):
                raise AudioError(f"there is no {name} {index!r}; give a whole number, counted from 0")

    @classmethod
    def from_keywords(cls, keywords: Keywords) -> TranscribeOptions:
        """As public calls take them: terms in any iterable, and None for a default."""
        if isinstance(terms := keywords.get("vocabulary"), str):
            raise VocabularyError(f"vocabulary takes a list of terms, not one string; write [{terms[:40]!r}]")
        decoding = keywords.get("decoding") or Decoding()
        tidied = {"vocabulary": () if terms is None else tuple(terms), "decoding": decoding}
        return cls(**{**keywords, **tidied})  # type: ignore[arg-type]


class Keywords(TypedDict, total=False):
    """TranscribeOptions for editors and type checkers, which cannot take keywords from a dataclass."""

    language: str | None
    vocabulary: Iterable[str] | None
    itn: bool
    translate: bool | str
    prompt: str | None
    decoding: Decoding | None
    track: int | None
    channel: int | None
