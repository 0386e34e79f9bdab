"""Loading a model, and transcribing with it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from types import MappingProxyType
from typing import Any

import numpy as np

from .audio import SAMPLE_RATE
from .audio.recording import Recording, Source, recording_of
from .checkpoints.cache import ModelCache
from .checkpoints.packed import map_packed_weights
from .checkpoints.resolve import DEFAULT_MODEL, ModelName, aliases, open_gguf
from .decoding.search import Decoding
from .decoding.vocabulary import Vocabulary
from .errors import AudioError, BatchError, ModelError
from .families import family_for
from .families.base import Family, Options, require_english
from .ggml import Backend, Device, Forms, GgufFile, choose_device
from .ggml.backend import DryRun
from .nn.silero import Vad
from .options import LoadOptions, TranscribeOptions
from .pipeline.batching import TOO_SHORT
from .pipeline.recognizer import Recognizer
from .pipeline.run import Outcome, Run
from .pipeline.stream import Stream
from .transcript import Progress, Transcript

LONGEST_LATENCY = 10.0
MOST_SUGGESTIONS = 5
KEPT_VOCABULARIES = 2
MULTILINGUAL_MODELS = ("parakeet-v3", "whisper-large-v3-turbo", "whisper-small")  # the best first


class Model:
    """Made by `load`. Several threads may share one."""

    def __init__(self, family: Family) -> None:
        self.device: Device = family.backend.device
        self.languages: tuple[str, ...] = family.languages  # empty where the checkpoint does not say
        self.translates: bool = family.translates
        self.metadata: Mapping[str, Any] = MappingProxyType(family.metadata)
        self._parts: tuple[Family, Vad] | None = family, Vad()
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
        track: int | None = None,
        channel: int | None = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> Transcript:
        """`source` is a path, bytes, a binary file, or an array of samples at `sample_rate`.

        `translate` is a language's code, or True for English. `track` and `channel`, counted from 0, choose one
        of the source's. Without `track`, channels are counted through all the tracks that are used.
        """
        options = TranscribeOptions.from_keywords(
            language=language,
            vocabulary=vocabulary,
            itn=itn,
            translate=translate,
            prompt=prompt,
            decoding=decoding,
            track=track,
            channel=channel,
        )
        return self._transcribe(source, options, progress, sample_rate)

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
        track: int | None = None,
        channel: int | None = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> list[Transcript]:
        """A transcript for each source, in order. If some fail, a BatchError brings the rest."""
        if isinstance(sources, str | bytes):
            raise AudioError("transcribe_batch takes a list of sources; call transcribe for one")
        options = TranscribeOptions.from_keywords(
            language=language,
            vocabulary=vocabulary,
            itn=itn,
            translate=translate,
            prompt=prompt,
            decoding=decoding,
            track=track,
            channel=channel,
        )
        results = self._all((recording_of(source, sample_rate) for source in sources), options, progress)
        if errors := [result for result in results if isinstance(result, Exception)]:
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
        options = TranscribeOptions.from_keywords(
            language=language, vocabulary=vocabulary, itn=itn, translate=translate, prompt=prompt, decoding=decoding
        )
        return self._stream(options, sample_rate, latency)

    def detect_language(self, source: Source, *, sample_rate: int = SAMPLE_RATE) -> dict[str, float]:
        """The probability of each language in the first stretch of speech, the likeliest first."""
        return self._detect_language(source, TranscribeOptions(), sample_rate)

    # Front ends call the methods below, with the record that they have built.

    def _transcribe(
        self,
        source: Source,
        options: TranscribeOptions,
        progress: Callable[[Progress], None] | None = None,
        sample_rate: int = SAMPLE_RATE,
    ) -> Transcript:
        (result,) = self._all([recording_of(source, sample_rate)], options, progress)
        if isinstance(result, Exception):
            raise result
        return result

    def _all(
        self, recordings: Iterable[Recording], options: TranscribeOptions, progress: Callable[[Progress], None] | None
    ) -> list[Outcome]:
        """Ctrl-C raises Interrupted, with the transcripts so far."""
        return self._run(recordings, options, progress).all()

    def _each(
        self, recordings: Iterable[Recording], options: TranscribeOptions, progress: Callable[[Progress], None] | None
    ) -> Iterator[Outcome]:
        """Gives each result as soon as it is whole, and keeps none."""
        return iter(self._run(recordings, options, progress))

    def _run(
        self, recordings: Iterable[Recording], options: TranscribeOptions, progress: Callable[[Progress], None] | None
    ) -> Run:
        return Run(self._recognizer(options), recordings, options, progress, self._unsupported_language_message)

    def _stream(
        self, options: TranscribeOptions, sample_rate: int = SAMPLE_RATE, latency: float | None = None
    ) -> Stream:
        if latency is not None and not 0 < latency <= LONGEST_LATENCY:
            raise ModelError(f"a latency of {latency} s is out of range; give up to {LONGEST_LATENCY:g} s")
        return Stream(self._recognizer(options), sample_rate, latency)

    def _detect_language(
        self, source: Source, options: TranscribeOptions, sample_rate: int = SAMPLE_RATE
    ) -> dict[str, float]:
        family = self._family
        if len(self.languages) == 1:
            return {self.languages[0]: 1.0}
        blocks = recording_of(source, sample_rate).read(options.track, options.channel)
        clip = self._recognizer(TranscribeOptions()).first_speech(blocks)
        return dict(sorted(family.detect_language(clip).items(), key=lambda item: -item[1]))

    def _open_parts(self) -> tuple[Family, Vad]:
        if not (parts := self._parts):
            raise ModelError("this model is closed; load it again")
        parts[0].backend.check_files()
        return parts

    @property
    def _family(self) -> Family:
        return self._open_parts()[0]

    def _recognizer(self, options: TranscribeOptions) -> Recognizer:
        is_given = options.language not in (None, "", "auto")
        rejects_foreign = self._family.traits.rejects_foreign and bool(self.languages) and not is_given
        return Recognizer(*self._open_parts(), self._family_options(options), rejects_foreign)

    def _family_options(self, options: TranscribeOptions) -> Options:
        """Refuses what this model cannot do."""
        spoken, prompt = self._language(options.language), options.prompt or ""
        target = self._target(options.translate, spoken) if options.translate else None
        terms = self._vocabulary(options.vocabulary, prompt="" if self._family.traits.takes_prompts else prompt) or None
        return Options(spoken, options.itn, terms, target, prompt, options.decoding)

    def _unsupported_language_message(self, name: str) -> str:
        """For the LanguageError of the recording with this name."""
        others = [alias for alias in MULTILINGUAL_MODELS if len(aliases()[alias].languages) > len(self.languages)]
        advice = f"use one that has more ({', '.join(others)}), or " if others else ""
        return (
            f"{name} seems to be in a language that this model lacks (it has {', '.join(self.languages)}); "
            f"{advice}give `language` to keep the text as it was decoded"
        )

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
    return load_model(LoadOptions(model, device, quant, threads, kernels, forms))


def load_model(options: LoadOptions) -> Model:
    return Model(load_family(options)[0])


def prepare(model: ModelName, quant: str | None = None) -> ModelCache:
    """Fills the cache with all that `load` needs on this CPU or on any GPU, and returns the model's part of it."""
    _, cache = load_family(LoadOptions(model, "cpu", quant))
    if cache.is_in_memory:
        raise ModelError(f"{model} was not kept, as the cache cannot be written")
    return cache


def load_family(options: LoadOptions) -> tuple[Family, ModelCache]:
    backend_on = partial(Backend, threads=options.threads, kernels=options.kernels, forms=options.forms)
    backend = backend_on(choose_device(options.device))  # refuses before anything is downloaded
    file = open_gguf(options.model, options.quant)
    if backend.device.is_gpu:
        backend = backend_on(choose_device(options.device, file.size))
    if not file.is_quantized:  # whoever asks for floats gets no integer arithmetic
        backend.kernels = "stock"
    dry_run = DryRun()
    family = checked_family(file, dry_run)
    family.backend = backend
    backend.files.append(file.mapped)
    if backend.kernels == "tuned":
        backend.files.append(map_packed_weights(file, dry_run.traced, backend.device.instruction_set))
    return family, file.cache


def checked_family(file: GgufFile, dry_run: DryRun) -> Family:
    """Goes through the motions of a transcription, so that whatever a file lacks shows now."""
    kind = family_for(file)
    try:
        family = kind(file, dry_run)
        family.recognize([np.zeros(TOO_SHORT, np.float32)], Options())
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"{file.name} is not a whole {kind.architecture} model: {cause}; convert it again") from error
    return family
