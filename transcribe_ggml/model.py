"""Loading a model, and transcribing with it."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Unpack

from .audio import SAMPLE_RATE
from .audio.recording import Recording, Source, recording_of
from .checkpoints.quantize import QuantName
from .checkpoints.resolve import DEFAULT_MODEL, ModelName, aliases
from .errors import AudioError, BatchError, ModelError
from .families.base import Family, Options, require_english
from .ggml import Device, Forms, Kernels
from .loading import load_family
from .nn.silero import Vad
from .options import Keywords, LoadOptions, TranscribeOptions
from .pipeline.recognizer import Recognizer
from .pipeline.run import Run
from .pipeline.stream import Stream
from .text.languages import language_code
from .text.tokenizer import Tokenizer
from .transcript import Progress, Transcript

if TYPE_CHECKING:
    from .decoding.vocabulary import Vocabulary

LONGEST_LATENCY = 10.0
MOST_SUGGESTIONS = 5
KEPT_VOCABULARIES = 2
MULTILINGUAL_MODELS = ("parakeet-v3", "whisper-large-v3-turbo", "whisper-small")  # the best first


class Model:
    """Made by `load`. Several threads may share one, and leaving its `with` block closes it.

    Attributes:
        device: The one that it runs on.
        languages: Their codes; empty where the checkpoint does not say.
        translates: Whether it takes `translate`.
        metadata: Its GGUF file's.
    """

    def __init__(self, family: Family) -> None:
        self.device: Device = family.backend.device
        self.languages: tuple[str, ...] = family.languages
        self.translates: bool = family.translates
        self.metadata: Mapping[str, Any] = MappingProxyType(family.metadata)
        self._parts: tuple[Family, Vad] | None = family, Vad.bundled()
        # A server or a command gives the same long list with every recording.
        self._vocabulary = lru_cache(KEPT_VOCABULARIES)(partial(vocabulary_of, family.tokenizer))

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
        progress: Callable[[Progress], None] | None = None,
        **options: Unpack[Keywords],
    ) -> Transcript:
        """Transcribes a recording of any length.

        Args:
            source: A path, a file's bytes, a binary file, or an array of samples.
            sample_rate: Of an array.
            progress: Called after each chunk, with the new segments.
            **options: The fields of `TranscribeOptions`.

        Raises:
            AudioError: The source cannot be read, or is in a language that the model lacks.
            Interrupted: Ctrl-C, with the transcript so far.
        """
        return self._transcribe(source, TranscribeOptions.from_keywords(options), progress, sample_rate)

    def transcribe_batch(
        self,
        sources: Iterable[Source],
        *,
        sample_rate: int = SAMPLE_RATE,
        progress: Callable[[Progress], None] | None = None,
        **options: Unpack[Keywords],
    ) -> list[Transcript]:
        """A transcript for each source, in order. Short recordings run in batches.

        Args:
            sources: Each as for `transcribe`.
            sample_rate: Of arrays.
            progress: Called after each chunk, with its source's index and the new segments.
            **options: The fields of `TranscribeOptions`.

        Raises:
            BatchError: Some sources failed. It brings the others' transcripts.
        """
        if isinstance(sources, str | bytes):
            raise AudioError("transcribe_batch takes a list of sources; call transcribe for one")
        recordings = (recording_of(source, sample_rate) for source in sources)
        results = self._run(recordings, TranscribeOptions.from_keywords(options), progress).all()
        if errors := [result for result in results if isinstance(result, Exception)]:
            raise BatchError(f"{len(errors)} of {len(results)} sources failed, the first: {errors[0]}", results)
        return [result for result in results if isinstance(result, Transcript)]

    def stream(
        self, *, sample_rate: int = SAMPLE_RATE, latency: float | None = None, **options: Unpack[Keywords]
    ) -> Stream:
        """Opens a stream for live speech.

        Args:
            sample_rate: Of the samples that will be fed.
            latency: The seconds of audio between two updates, up to 10.
            **options: The fields of `TranscribeOptions`.
        """
        if options.keys() & {"track", "channel"}:
            raise TypeError("a stream takes no track or channel; feed it the samples of one")
        return self._stream(TranscribeOptions.from_keywords(options), sample_rate, latency)

    def detect_language(self, source: Source, *, sample_rate: int = SAMPLE_RATE) -> dict[str, float]:
        """The probability of each language in the first stretch of speech, the likeliest first.

        Args:
            source: A path, a file's bytes, a binary file, or an array of samples.
            sample_rate: Of an array.
        """
        return self._detect_language(source, TranscribeOptions(), sample_rate)

    # Front ends call the methods below, with the record that they have built.

    def _transcribe(
        self,
        source: Source,
        options: TranscribeOptions,
        progress: Callable[[Progress], None] | None = None,
        sample_rate: int = SAMPLE_RATE,
    ) -> Transcript:
        (result,) = self._run([recording_of(source, sample_rate)], options, progress).all()
        if isinstance(result, Exception):
            raise result
        return result

    def _run(
        self, recordings: Iterable[Recording], options: TranscribeOptions, progress: Callable[[Progress], None] | None
    ) -> Run:
        """Iterating over it gives each result as soon as it is whole, and keeps none."""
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
        terms = self._vocabulary(options.vocabulary, "" if self._family.traits.takes_prompts else prompt)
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


def vocabulary_of(tokenizer: Tokenizer, terms: tuple[str, ...], prompt: str) -> Vocabulary | None:
    if not (terms or prompt):
        return None
    from .decoding.vocabulary import Vocabulary  # late, so that a start without terms is quicker

    return Vocabulary(terms, tokenizer, prompt) or None


def load(
    model: ModelName = DEFAULT_MODEL,
    *,
    device: str = "auto",
    quant: QuantName | None = None,
    threads: int | None = None,
    kernels: Kernels = "tuned",
    forms: Forms | None = None,
) -> Model:
    """Loads a model. The first time, it is downloaded if need be, converted and kept in the cache.

    Args:
        model: An alias, a Hub repository, a checkpoint folder, or a .gguf, .nemo or whisper.cpp .bin file.
        device: "auto", "cpu", "cuda", "vulkan" or "metal", or one card, as in "cuda:1".
        quant: How the weights are stored. By default "q8_0", or a GGUF file's own.
        threads: By default one for each usable physical core, and never more than the process may use.
        kernels: Ours, or ggml's own. Float weights and GPUs always get ggml's.
        forms: Overrides for an experiment with ggml's operations.
    """
    return load_model(LoadOptions(model, device, quant, threads, kernels, forms))


def load_model(options: LoadOptions) -> Model:
    return Model(load_family(options)[0])
