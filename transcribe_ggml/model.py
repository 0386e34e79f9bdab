"""Loading a model, and transcribing with it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from types import MappingProxyType
from typing import Any

import numpy as np

from .audio import SAMPLE_RATE
from .audio.recording import Recording, Source
from .checkpoints.packed import map_packed_weights
from .checkpoints.resolve import DEFAULT_MODEL, ModelName, aliases, open_gguf
from .decoding.search import Decoding
from .decoding.vocabulary import Vocabulary
from .errors import AudioError, BatchError, ModelError
from .families import family_for
from .families.base import Family, Options, require_english
from .ggml import Backend, Device, Forms, GgufFile, choose_device
from .ggml.backend import DryRun
from .nn.silero import SpeechDetector
from .pipeline import run
from .pipeline.batching import TOO_SHORT
from .pipeline.chunks import Cutter
from .pipeline.hearing import Ear, prepared
from .pipeline.stream import Stream
from .transcript import Progress, Transcript

LONGEST_LATENCY = 10.0
MOST_SUGGESTIONS = 5
KEPT_VOCABULARIES = 2


class Model:
    """Made by `load`. Several threads may share one."""

    def __init__(self, family: Family) -> None:
        self.device: Device = family.backend.device
        self.languages: tuple[str, ...] = family.languages  # empty where the checkpoint does not say
        self.translates: bool = family.translates
        self.metadata: Mapping[str, Any] = MappingProxyType(family.metadata)
        self._parts: tuple[Family, SpeechDetector] | None = family, SpeechDetector()
        # A server or a command gives the same long list with every recording.
        self._vocabulary = lru_cache(KEPT_VOCABULARIES)(partial(Vocabulary, tokenizer=family.tokenizer))

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the weights and the working memory, once calls and streams that are under way have ended."""
        self._parts = None

    def transcribe(
        self,
        source: Source,
        *,
        sample_rate: int = SAMPLE_RATE,
        language: str | None = None,
        vocabulary: Iterable[str] | None = None,
        itn: bool = True,
        translate: bool | str = False,
        prompt: str | None = None,
        decoding: Decoding | None = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> Transcript:
        """`source` is a path, bytes, a binary file, or an array of samples at `sample_rate`.

        `translate` is a language's code, or True for English.
        """
        ear = self._ear(language, vocabulary, itn, translate, prompt, decoding)
        (result,) = run.transcribe(ear, [Recording(source, sample_rate)], progress)
        if isinstance(result, AudioError):
            raise result
        return result

    def transcribe_batch(
        self,
        sources: Iterable[Source],
        *,
        sample_rate: int = SAMPLE_RATE,
        language: str | None = None,
        vocabulary: Iterable[str] | None = None,
        itn: bool = True,
        translate: bool | str = False,
        prompt: str | None = None,
        decoding: Decoding | None = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> list[Transcript]:
        """A transcript for each source, in order. If some cannot be read, a BatchError brings the rest."""
        if isinstance(sources, str | bytes):
            raise AudioError("transcribe_batch takes a list of sources; call transcribe for one")
        ear = self._ear(language, vocabulary, itn, translate, prompt, decoding)
        results = run.transcribe(ear, (Recording(source, sample_rate) for source in sources), progress)
        if errors := [result for result in results if isinstance(result, AudioError)]:
            raise BatchError(f"{len(errors)} of {len(results)} sources failed, the first: {errors[0]}", results)
        return [result for result in results if isinstance(result, Transcript)]

    def stream(
        self,
        *,
        sample_rate: int = SAMPLE_RATE,
        language: str | None = None,
        vocabulary: Iterable[str] | None = None,
        itn: bool = True,
        translate: bool | str = False,
        prompt: str | None = None,
        decoding: Decoding | None = None,
        latency: float | None = None,
    ) -> Stream:
        """For live speech. `latency` is the seconds of audio between two updates."""
        if latency is not None and not 0 < latency <= LONGEST_LATENCY:
            raise ModelError(f"a latency of {latency} s is out of range; give up to {LONGEST_LATENCY:g} s")
        return Stream(self._ear(language, vocabulary, itn, translate, prompt, decoding), sample_rate, latency)

    def detect_language(self, source: Source, *, sample_rate: int = SAMPLE_RATE) -> dict[str, float]:
        """The probability of each language in the first stretch of sound, the likeliest first."""
        family = self._family
        if len(self.languages) == 1:
            return {self.languages[0]: 1.0}
        chunks = Cutter(family.longest_seconds, family.chunk_seconds, pads=True).cut(Recording(source, sample_rate))
        clips = (prepared(chunk, None)[0].samples for chunk in chunks)
        clip = next((clip for clip in clips if clip.size >= TOO_SHORT), np.zeros(TOO_SHORT, np.float32))
        return dict(sorted(family.detect_language(clip).items(), key=lambda item: -item[1]))

    def _each(
        self, recordings: Iterable[Recording], progress: Callable[[Progress], None] | None = None, **listening: Any
    ) -> Iterator[Transcript | AudioError]:
        """Like `transcribe_batch`, but gives each result as soon as it is whole."""
        return iter(run.Run(self._ear(**listening), recordings, progress))

    def _open_parts(self) -> tuple[Family, SpeechDetector]:
        if not (parts := self._parts):
            raise ModelError("this model is closed; load it again")
        return parts

    @property
    def _family(self) -> Family:
        return self._open_parts()[0]

    def _ear(
        self,
        language: str | None = None,
        vocabulary: Iterable[str] | None = None,
        itn: bool = True,
        translate: bool | str = False,
        prompt: str | None = None,
        decoding: Decoding | None = None,
    ) -> Ear:
        family, detector = self._open_parts()
        spoken = self._language(language)
        target = self._target(translate, spoken) if translate else None
        hinted = "" if family.takes_prompts else prompt or ""
        listed = vocabulary if isinstance(vocabulary, str) else () if vocabulary is None else tuple(vocabulary)
        terms = self._vocabulary(listed, prompt=hinted) or None
        options = Options(spoken, itn, terms, target, prompt or "", decoding or Decoding())
        return Ear(family, detector, options)

    def _target(self, translate: bool | str, spoken: str | None) -> str:
        if not self.translates:
            raise ModelError("this model cannot translate; use one that can, such as whisper-small or canary")
        target, targets = language_code(translate) if isinstance(translate, str) else "en", self._family.targets
        if target not in targets:
            raise ModelError(f"this model cannot translate into {translate!r}; choose from {', '.join(targets)}")
        require_english(spoken or "en", target)
        return target

    def _language(self, language: str | None) -> str | None:
        if not language or language == "auto":
            return self.languages[0] if len(self.languages) == 1 else None
        code = language_code(language)
        if self.languages and code not in self.languages:
            others = [name for name, alias in aliases().items() if code in alias.languages]
            advice = (
                f"use {' or '.join(others[:MOST_SUGGESTIONS])}"
                if others
                else f"choose from {', '.join(self.languages)}"
            )
            raise ModelError(f"this model does not know the language {language!r}; {advice}")
        return code


def language_code(language: str) -> str:
    """Takes "de", "DE" or "de-AT"."""
    return language.lower().replace("_", "-").partition("-")[0]


def load(
    model: ModelName = DEFAULT_MODEL,
    *,
    device: str = "auto",
    quant: str | None = None,
    threads: int | None = None,
    kernels: str = "tuned",
    forms: Forms | None = None,
) -> Model:
    """`model` is an alias, a Hub repository, a checkpoint folder, or a .gguf, .nemo or whisper.cpp .bin file."""
    backend = Backend(choose_device(device), threads, kernels, forms)  # refuses before anything is downloaded
    file = open_gguf(model, quant)
    if backend.device.is_gpu:
        backend = Backend(choose_device(device, file.stat.st_size), threads, kernels, forms)
    if not any(x.is_quantized for x in file.tensors.values()):  # whoever asks for floats gets no integer arithmetic
        backend.kernels = "stock"
    dry_run = DryRun()
    family = checked_family(file, dry_run)
    family.backend = backend
    if backend.kernels == "tuned":
        map_packed_weights(file, dry_run.traced, backend.device.instruction_set)
    return Model(family)


def checked_family(file: GgufFile, dry_run: DryRun) -> Family:
    """Goes through the motions of a transcription, so that whatever a file lacks shows now."""
    kind = family_for(file)
    try:
        family = kind(file, dry_run)
        family.recognize([np.zeros(TOO_SHORT, np.float32)], Options())
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"{file.path} is not a whole {kind.architecture} model: {cause}; convert it again") from error
    return family
