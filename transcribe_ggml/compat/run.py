"""One call of whisper.cpp's `whisper_full`, made on a Model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ..audio.recording import Source
from ..model import Model
from ..options import TranscribeOptions
from ..transcript import Progress, Transcript
from .excerpt import Channels, Excerpt
from .models import is_whisper
from .parameters import Parameters
from .segments import WhisperSegment, wrapped


@dataclass(frozen=True)
class Result:
    segments: Sequence[WhisperSegment]
    language: str  # the one that was asked for, where the model does not tell
    transcript: Transcript  # with the duration, and any damaged or unrecognized spans
    language_probabilities: dict[str, float] = field(default_factory=dict)  # only with `detect_language`


def options_for(model: Model, parameters: Parameters, base: TranscribeOptions) -> TranscribeOptions:
    """`base` has what whisper.cpp has no parameter for, such as a vocabulary or the language to translate into.

    As in whisper.cpp, an English-only Whisper takes any language for English.
    """
    english_only, language = model.languages == ("en",), parameters.language
    return replace(
        base,
        language="en" if is_whisper(model) and (english_only or not language) else language,
        translate=(base.translate or True) if parameters.translate and not english_only else False,
        prompt=parameters.prompt or None,
        decoding=parameters.decoding(),
    )


def transcribe(
    model: Model,
    source: Source,
    parameters: Parameters,
    progress: Callable[[int, Sequence[WhisperSegment]], None] | None = None,
    base: TranscribeOptions | None = None,
) -> Result:
    """After each chunk `progress` gets the percentage done and the new segments. An exception from it ends the call."""
    excerpt, options = Excerpt(source, parameters), options_for(model, parameters, base or TranscribeOptions())
    if parameters.detect_language:
        probabilities = model._detect_language(excerpt, options)
        language = next(iter(probabilities))
        return Result([], language, Transcript("", language, excerpt.expected or 0, ()), probabilities)
    segments: list[WhisperSegment] = []
    channels = Channels()
    excerpt.watch = channels.note if parameters.diarize else None

    def speaker(segment: WhisperSegment) -> str:
        return channels.speaker(segment.t0, segment.t1, segment.channel)

    def report(update: Progress) -> None:
        new = list(wrapped(update.segments, parameters))
        if parameters.diarize:
            new = [replace(segment, speaker=speaker(segment)) for segment in new]
        segments.extend(new)
        if progress:
            progress(excerpt.percent(update.done), new)

    transcript = model._transcribe(excerpt, options, report)
    return Result(segments, transcript.language or parameters.language or "en", transcript)
