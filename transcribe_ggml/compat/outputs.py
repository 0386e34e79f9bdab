"""whisper.cpp's output formats."""

import json
from collections.abc import Sequence
from typing import Any

from ..formats import clock, srt_text
from ..model import Model
from .models import describe, system_info
from .parameters import Parameters
from .run import Result
from .segments import WhisperSegment, WhisperToken

FORMULA_STARTS = ("=", "+", "-", "@")


def timestamp(centiseconds: int, decimal: str = ".") -> str:
    return clock(centiseconds / 100, decimal)


def span(t0: int, t1: int, decimal: str = ".") -> str:
    return f"{timestamp(t0, decimal)} --> {timestamp(t1, decimal)}"


def speaker_label(segment: WhisperSegment) -> str:
    return f"(speaker {segment.speaker})" if segment.speaker else ""


def vtt_text(text: str) -> str:
    """Only what would be markup is escaped, since whisper.cpp's clients read the rest as it stands."""
    return text.replace("<", "&lt;").replace("-->", "--&gt;")


def csv_text(text: str) -> str:
    """A space, which most segments start with anyway, keeps a spreadsheet from running the text as a formula."""
    return '"' + " " * text.startswith(FORMULA_STARTS) + text.replace('"', '""') + '"'


def by_start(segments: Sequence[WhisperSegment]) -> list[WhisperSegment]:
    """As players need them. The lines of a wrapped segment may start after another channel's next segment."""
    return sorted(segments, key=lambda segment: segment.t0)


def to_txt(segments: Sequence[WhisperSegment]) -> str:
    return "".join(f"{speaker_label(segment)}{segment.text}\n" for segment in segments)


def to_vtt(segments: Sequence[WhisperSegment]) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{span(s.t0, s.t1)}\n{f'<v Speaker{s.speaker}>' if s.speaker else ''}{vtt_text(s.text)}\n\n"
        for s in by_start(segments)
    )


def to_srt(segments: Sequence[WhisperSegment], offset_n: int = 0) -> str:
    return "".join(
        f"{number}\n{span(s.t0, s.t1, ',')}\n{speaker_label(s)}{srt_text(s.text)}\n\n"
        for number, s in enumerate(by_start(segments), 1 + offset_n)
    )


def to_csv(segments: Sequence[WhisperSegment], diarize: bool = False) -> str:
    return f"start,end,{'speaker,' * diarize}text\n" + "".join(
        f"{10 * s.t0},{10 * s.t1},{f'{s.speaker},' * diarize}{csv_text(s.text)}\n" for s in segments
    )


def to_lrc(segments: Sequence[WhisperSegment]) -> str:
    return "[by:whisper.cpp]\n" + "".join(
        f"[{s.t0 // 6000:02}:{s.t0 % 6000 / 100:05.2f}]{speaker_label(s)}{s.text}\n" for s in by_start(segments)
    )


def to_scores(segments: Sequence[WhisperSegment]) -> str:
    return "".join(f"{token.text}\t{token.p:g}\n" for segment in segments for token in segment.tokens)


def to_json(result: Result, parameters: Parameters, model: Model, model_name: str, full: bool) -> str:
    def times(part: WhisperSegment | WhisperToken) -> dict[str, Any]:
        return {
            "timestamps": {"from": timestamp(part.t0, ","), "to": timestamp(part.t1, ",")},
            "offsets": {"from": 10 * part.t0, "to": 10 * part.t1},
        }

    def token_entry(token: WhisperToken) -> dict[str, Any]:
        t_dtw, own_times = token.t0 if parameters.dtw and token.timed else -1, times(token) if token.timed else {}
        return {"text": token.text, **own_times, "id": token.id, "p": round(token.p, 6), "t_dtw": t_dtw}

    def entry(segment: WhisperSegment) -> dict[str, Any]:
        tokens = {"tokens": [token_entry(token) for token in segment.tokens]} if full else {}
        speaker = {"speaker": segment.speaker} if segment.speaker else {}
        return {**times(segment), "text": segment.text, **tokens, **speaker}

    language = "auto" if parameters.detect_language else parameters.language or "en"
    document = {
        "systeminfo": system_info(),
        "model": describe(model),
        "params": {"model": model_name, "language": language, "translate": parameters.translate},
        "result": {"language": result.language},
        "transcription": [entry(segment) for segment in result.segments],
    }
    return json.dumps(document, ensure_ascii=False, indent="\t") + "\n"
