"""What a family provides, and what it is given."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np

from ..decoding import DecodedToken, Rescorer, ctc
from ..decoding.search import Decoding
from ..decoding.vocabulary import Vocabulary
from ..errors import ModelError
from ..ggml import Array, Backend, GgufFile, Tensor, Weights, likeliest, tap
from ..nn.lengths import padded
from ..text.tokenizer import Tokenizer

Named = TypeVar("Named")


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
    vocabulary: Vocabulary | None = None
    translate: str | None = None  # the language to translate into
    prompt: str = ""
    decoding: Decoding = field(default_factory=Decoding)
    expected: tuple[str | None, ...] = ()  # for each clip, the language of its recording so far


@dataclass(frozen=True)
class Traits:
    """What the pipeline needs to know of a family. Levels are the speech's, in dBFS."""

    chunk_seconds: float = 20  # the length that it is most accurate at; every longer recording is cut
    good_levels: tuple[float, float] = (-44, 0)  # which are left as they are
    best_level: float = -20  # to which the others are brought
    clean_level: float | None = None  # to which speech without noise is brought,
    clean_tolerance: float = 0  # if it is further than this from it
    retry_levels: tuple[float, ...] = (-20, -34)  # at which missed speech is tried again, in turn
    confidence_power: float = (
        3  # a word accounts for speech as its confidence to this power, so that garbled speech is retried
    )
    word_times: bool = True  # False where its tokens' frames mean nothing
    autoregressive: bool = False  # so that a batch saves time, and costs much memory
    pads_clips: bool = False  # so that a short one costs as much as the longest
    skips_speech: bool = False  # it may end early, or leap over a sentence, however clear
    takes_prompts: bool = False
    rejects_foreign: bool = False  # its confidence is known to tell a language that it lacks from hard speech


GENERATING = Traits(chunk_seconds=15, retry_levels=(-20,), word_times=False, autoregressive=True)


class Split(NamedTuple):
    """A clip must be recognized in two parts. The cut belongs between these shares of its length."""

    reason: str
    earliest: float = 1 / 3
    latest: float = 2 / 3


@dataclass(frozen=True)
class Recognition:
    tokens: list[DecodedToken]
    rescorer: Rescorer | None = None  # given where there is a vocabulary
    language: str | None = None
    tags: Mapping[str, str | None] = field(default_factory=dict)  # by the field of a Transcript that takes each
    split: Split | None = None
    no_speech: float = 0.0  # the probability that the clip has none, where the model gives one
    suspects_silence: bool = False  # however sure the model is of its words


class StreamingDecoder(Protocol):
    """Takes a recording piece by piece, and gives each token once."""

    def feed(self, samples: Array, last: bool) -> list[DecodedToken]: ...


class Family(ABC):
    architecture: ClassVar[str]  # as GGUF names it
    model_types: ClassVar[tuple[str, ...]]  # as the publishers' configurations name it
    aliases: ClassVar[dict[str, Alias]]
    gguf_names: ClassVar[dict[str, str]] = {}  # parts of the names that `nn` reads, and the GGUF layout's for them

    frame_seconds: float  # between two encoder frames
    subsampling = 1  # frames of features in one of the encoder's
    traits = Traits()
    translates = False
    targets: tuple[str, ...] = ("en",)  # of translation, if it `translates`

    def __init__(self, file: GgufFile, backend: Backend) -> None:
        self.backend, self.metadata = backend, file.metadata
        self.weights = Weights(with_names(file.tensors, {part: ours for ours, part in self.gguf_names.items()}))
        self.tokenizer = Tokenizer(file.metadata)
        self.languages: tuple[str, ...] = tuple(file.metadata.get("general.languages", ()))

    @staticmethod
    @abstractmethod
    def convert(checkpoint: Checkpoint) -> Contents:
        """The checkpoint under transcribe.cpp's keys and tensor names."""

    @abstractmethod
    def network(self, features: Tensor, counts: Tensor | None = None) -> Tensor:
        """The encoder on a padded batch, up to a CTC head's logits or to what another decoder takes."""

    def _likeliest(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self._likeliest_and_logits(*inputs)[:1]

    def _likeliest_and_logits(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        logits = tap("logits", self.network(*inputs))
        return likeliest(logits), logits

    def recognize_by_ctc(
        self, features: Sequence[Array], frames: Iterable[slice], blank: int, options: Options
    ) -> Iterator[tuple[Recognition, Array]]:
        """For each clip, what its `frames` say, and the likeliest label of every frame."""
        best, *logits = self.backend.run(
            self._likeliest_and_logits if options.vocabulary else self._likeliest,
            *padded(features, self.backend, self.subsampling),
        )
        for index, kept in enumerate(frames):
            tokens = ctc.greedy(best[index, kept], blank)
            rescorer = ctc.rescorer(logits[0][index, kept], tokens, blank) if logits else None
            yield Recognition(tokens, rescorer), best[index, :, 0]

    @abstractmethod
    def recognize(self, clips: Sequence[Array], options: Options) -> list[Recognition]:
        """What is said in each clip of mono samples, run as one batch."""

    def detect_language(self, clip: Array) -> dict[str, float]:
        raise ModelError("this model gives no probabilities for languages; use a multilingual Whisper")

    def streaming_decoder(self, options: Options, latency: float | None) -> StreamingDecoder | None:
        """None unless the model was trained to stream."""
        return None


def require_english(spoken: str, target: str) -> None:
    """No model was trained on other pairs, and they give gibberish."""
    if spoken != target and "en" not in (spoken, target):
        raise ModelError(f"this model translates only from English and into it, not from {spoken} into {target}")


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


def with_names(tensors: Mapping[str, Named], parts: Mapping[str, str]) -> dict[str, Named]:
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
