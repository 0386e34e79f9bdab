"""What a family provides, and what it is given."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

import numpy as np

from ..arrays import Array
from ..audio import SAMPLE_RATE
from ..decoding import DecodedToken, Rescorer
from ..decoding.search import Decoding
from ..errors import ModelError
from ..ggml import Backend, GgufFile, Tensor
from ..nn.network import Network
from ..text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from ..decoding.vocabulary import Vocabulary

TOO_SHORT = SAMPLE_RATE // 10  # for a word, and for an encoder's first frame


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


class Family(Network):
    """A recognizer: a network, its tokenizer and its decoder."""

    model_types: ClassVar[tuple[str, ...]]  # as the publishers' configurations name it
    aliases: ClassVar[dict[str, Alias]]

    frame_seconds: float  # between two encoder frames
    traits = Traits()
    translates = False
    targets: tuple[str, ...] = ("en",)  # of translation, if it `translates`

    def __init__(self, file: GgufFile, backend: Backend) -> None:
        super().__init__(file, backend)
        self.tokenizer = Tokenizer(file.metadata)
        self.languages: tuple[str, ...] = tuple(file.metadata.get("general.languages", ()))

    def run_once(self) -> object:
        return self.recognize([np.zeros(TOO_SHORT, np.float32)], Options())

    @abstractmethod
    def network(self, features: Tensor, counts: Tensor | None = None) -> Tensor:
        """The encoder on a padded batch, up to a CTC head's logits or to what another decoder takes."""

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
