"""whisper-server's API."""

from dataclasses import replace
from typing import Any

from starlette.responses import JSONResponse, Response

from ..server.calls import Call, lost_spans, with_tracks
from ..server.errors import ApiError
from ..server.openai import FORMATS, SUBTITLE_TYPES
from ..text.languages import LANGUAGE_NAMES
from . import outputs
from .models import is_whisper
from .parameters import Parameters
from .run import transcribe
from .segments import WhisperSegment, WhisperToken

# whisper-server has no such field either, and a client's regular expression could run for ever.
NOT_FIELDS = ("file", "suppress_regex", "vocabulary", "vocabulary[]")
TIMED_LINE = 60  # characters to which whisper-server wraps segments that carry token times
LEAST_LISTED = 0.001  # probability of a language


def load(call: Call) -> Response:
    if not (name := call.fields.text("model")):
        raise ApiError(400, "no 'model' field in the request")
    try:
        call.service.pool.switch(name)
    except ApiError as failure:
        raise ApiError(400, str(failure)) from None
    return Response("Load was successful!", media_type="application/text")


def inference(defaults: Parameters, lists_languages: bool, call: Call) -> Response:
    fields, service, upload = call.fields, call.service, call.open_upload()
    given = {name: value for name in fields.values if name not in NOT_FIELDS and (value := fields.text(name))}
    parameters, format = defaults.updated(given), fields.choice("response_format", FORMATS, "json")
    verbose = format == "verbose_json"
    token_times = fields.flag("token_timestamps", verbose or parameters.split_on_word) and not parameters.no_timestamps
    if token_times and not parameters.max_len:
        parameters = replace(parameters, max_len=TIMED_LINE, split_on_word=True)
    name = fields.text("model")  # whisper-server pays it no heed, so its clients send anything
    model = service.pool.model(name if name in service.pool.names() else None)
    detects = verbose and not fields.flag("no_language_probabilities", not lists_languages)
    base = with_tracks(service.options, fields)
    base = replace(base, vocabulary=(*base.vocabulary, *fields.vocabulary()))
    if "translate" in given:  # a client means into English, whatever the server's --translate
        base = replace(base, translate=False)

    with call.ticket.turn():
        result = transcribe(model, upload, parameters, base=base)
        call.transcript = result.transcript
        probabilities = result.language_probabilities
        if detects and not probabilities and is_whisper(model):
            probabilities = model._detect_language(call.open_upload(), base)

    text = outputs.to_txt(result.segments)
    if format == "text":
        return Response(text, media_type="text/plain")  # whisper-server says text/html, which speech is not
    if format == "srt":
        return Response(outputs.to_srt(result.segments, parameters.offset_n), media_type=SUBTITLE_TYPES[format])
    if format == "vtt":
        return Response(outputs.to_vtt(result.segments), media_type=SUBTITLE_TYPES[format])
    if not verbose:
        return JSONResponse({"text": text, **lost_spans(result.transcript)})
    document = {
        "task": "translate" if parameters.translate else "transcribe",
        "language": LANGUAGE_NAMES.get(result.language, result.language),
        "duration": round(upload.length or upload.seconds, 3),
        "text": text,
        "segments": [described(index, part, parameters, token_times) for index, part in enumerate(result.segments)],
        **lost_spans(result.transcript, even_empty=True),
    }
    return JSONResponse(document | (detected(probabilities) if detects and probabilities else {}))


def detected(probabilities: dict[str, float]) -> dict[str, Any]:
    code, probability = next(iter(probabilities.items()))
    return {
        "detected_language": LANGUAGE_NAMES.get(code, code),
        "detected_language_probability": probability,
        "language_probabilities": {code: p for code, p in probabilities.items() if p > LEAST_LISTED},
    }


def described(index: int, segment: WhisperSegment, parameters: Parameters, token_times: bool) -> dict[str, Any]:
    def times(part: WhisperSegment | WhisperToken) -> dict[str, float]:
        return {"start": part.t0 / 100, "end": part.t1 / 100}

    def word(token: WhisperToken) -> dict[str, Any]:
        timing = times(token) | {"t_dtw": token.t0 if parameters.dtw else -1} if token_times and token.timed else {}
        return {"word": token.text, **timing, "probability": token.p}

    return {
        "id": index,
        "text": segment.text,
        **({} if parameters.no_timestamps else times(segment)),
        **({"speaker": segment.speaker} if segment.speaker else {}),
        "tokens": [token.id for token in segment.tokens],
        "words": list(map(word, segment.tokens)),
        "temperature": parameters.temperature,
        "avg_logprob": segment.mean_log_probability,
        "no_speech_prob": segment.no_speech,
        "channel": segment.channel,
        "language": segment.language,
    }
