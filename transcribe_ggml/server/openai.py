"""OpenAI's audio API."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from starlette.responses import JSONResponse, Response

from ..formats import Format, render
from ..options import TranscribeOptions
from ..text.languages import LANGUAGE_NAMES
from ..transcript import Progress, Segment, Transcript, Word, joined
from .calls import Call, lost_spans, request_options
from .errors import ApiError
from .pool import ModelPool

FORMATS = ("json", "text", "srt", "vtt", "verbose_json")
SUBTITLE_TYPES = {"srt": "application/x-subrip; charset=utf-8", "vtt": "text/vtt"}
LEAST_CONFIDENCE = 1e-4  # the step in which it is rounded


def transcriptions(call: Call) -> Response | None:
    return answer(call, request_options(call.service, call.fields))


def translations(call: Call) -> Response | None:
    """A request cannot name the spoken language, but the server's --language does."""
    spoken = call.service.options.language
    options = request_options(call.service, call.fields)
    return answer(call, replace(options, translate=True, language=None if spoken == "en" else spoken))


def answer(call: Call, options: TranscribeOptions) -> Response | None:
    fields = call.fields
    if fields.text("response_format") == "diarized_json":
        message = "no model here tells speakers apart; ask for verbose_json"
        raise ApiError(400, message, "unsupported_value", "response_format")
    format = fields.choice("response_format", FORMATS, "json")
    granularities = fields.choices("timestamp_granularities", ("word", "segment"))
    with_logprobs = bool(fields.choices("include", ("logprobs",)))
    sent = 0  # words

    def extras(words: Sequence[Word], continuing: bool = False) -> dict[str, Any]:
        return {"logprobs": logprobs(words, continuing)} if with_logprobs else {}

    def send_delta(progress: Progress) -> None:
        nonlocal sent
        if words := [word for segment in progress.segments for word in segment.words]:
            call.emit({"type": "transcript.text.delta", "delta": joined(words, sent > 0), **extras(words, sent > 0)})
            sent += len(words)

    streams = fields.flag("stream")
    if streams and format not in ("json", "text"):
        raise ApiError(400, f"{format} cannot be streamed; ask for json", "unsupported_value", "response_format")
    transcript = call.transcribe(options, send_delta if streams else None)
    summary = {"text": transcript.text, **extras(transcript.words), **lost_spans(transcript, even_empty=streams)}
    if transcript.language:
        summary["languages"] = [{"code": transcript.language}]
    if streams:
        call.emit({"type": "transcript.text.done", **summary})
        return None
    if format == "text":
        return Response(transcript.text + "\n", media_type="text/plain")
    if format in SUBTITLE_TYPES:
        return Response(render(transcript, cast(Format, format)), media_type=SUBTITLE_TYPES[format])
    if format == "verbose_json":
        summary = verbose(transcript, options, "word" in granularities)
    return JSONResponse(summary | {"usage": {"type": "duration", "seconds": math.ceil(transcript.duration)}})


def log_confidence(word: Word) -> float:
    return math.log(max(word.confidence, LEAST_CONFIDENCE))


def logprobs(words: Sequence[Word], continuing: bool) -> list[dict[str, Any]]:
    texts = (joined([word], continuing or index > 0) for index, word in enumerate(words))
    return [
        {"token": text, "bytes": list(text.encode()), "logprob": log_confidence(word)}
        for text, word in zip(texts, words, strict=True)
    ]


def verbose(transcript: Transcript, options: TranscribeOptions, with_words: bool) -> dict[str, Any]:
    def described(index: int, segment: Segment) -> dict[str, Any]:
        text = joined(segment.words, continuing=True)
        return {
            "id": index,
            "seek": 0,
            "start": segment.start,
            "end": segment.end,
            "text": text,
            "tokens": [token.id for word in segment.words for token in word.tokens],
            "temperature": options.decoding.temperature,
            "avg_logprob": sum(map(log_confidence, segment.words)) / len(segment.words),
            "compression_ratio": len(text.encode()) / len(zlib.compress(text.encode())),
            "no_speech_prob": segment.no_speech,
            "channel": segment.channel,
            "language": segment.language,
        }

    translated = options.translate
    code = "en" if translated is True else translated or transcript.language or "unknown"
    result = {
        "task": "translate" if translated else "transcribe",
        "language": LANGUAGE_NAMES.get(code, code),
        "duration": transcript.duration,
        "text": transcript.text,
        "segments": [described(index, segment) for index, segment in enumerate(transcript.segments)],
        **lost_spans(transcript, even_empty=True),
    }
    if with_words:
        timed = (word for word in transcript.words if word.timed)
        result["words"] = [{"word": word.text, "start": word.start, "end": word.end} for word in timed]
    if not transcript.has_word_times:
        result["has_word_times"] = False
    return result


def model_entry(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "transcribe-ggml"}


def models(pool: ModelPool, name: str | None) -> Response:
    if not name:
        names = [*pool.names(), "whisper-1"]  # apps look for it before they ask for it
        return JSONResponse({"object": "list", "data": list(map(model_entry, names))})
    pool.source_for(name)  # refuses what a transcription would
    return JSONResponse(model_entry(name))
