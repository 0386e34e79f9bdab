"""One call of whisper.cpp's `whisper_full`, made on a Model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..audio.recording import Source
from ..model import Model
from ..transcript import Progress, Transcript
from .excerpt import Channels, Excerpt
from .models import is_whisper
from .parameters import Parameters
from .segments import Segment, wrapped


@dataclass(frozen=True)
class Result:
    segments: Sequence[Segment]
    language: str  # the one that was asked for, where the model does not tell
    transcript: Transcript  # with the duration and any damage
    language_probabilities: dict[str, float] = field(default_factory=dict)  # only with `detect_language`


def keywords(model: Model, parameters: Parameters) -> dict[str, Any]:
    """For `Model.transcribe`. As in whisper.cpp, an English-only Whisper takes any language for English."""
    english_only, language = model.languages == ("en",), parameters.language
    return {
        "language": "en" if is_whisper(model) and (english_only or not language) else language,
        "translate": parameters.translate and not english_only,
        "prompt": parameters.prompt or None,
        "decoding": parameters.decoding(),
    }


def transcribe(
    model: Model,
    source: Source,
    parameters: Parameters,
    progress: Callable[[int, Sequence[Segment]], None] | None = None,
    **listening: Any,
) -> Result:
    """After each chunk `progress` gets the percentage done and the new segments. An exception from it ends the call."""
    excerpt = Excerpt(source, parameters)
    if parameters.detect_language:
        probabilities = model.detect_language(excerpt)
        language = next(iter(probabilities))
        return Result([], language, Transcript("", language, excerpt.expected or 0, ()), probabilities)
    segments: list[Segment] = []
    channels = Channels()
    excerpt.watch = channels.note if parameters.diarize else None

    def report(update: Progress) -> None:
        new = list(wrapped(update.segments, parameters))
        if parameters.diarize:
            new = [replace(segment, speaker=channels.speaker(segment.t0, segment.t1)) for segment in new]
        segments.extend(new)
        if progress:
            progress(excerpt.percent(update.done), new)

    transcript = model.transcribe(excerpt, progress=report, **keywords(model, parameters), **listening)
    return Result(segments, transcript.language or parameters.language or "en", transcript)
