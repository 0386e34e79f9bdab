"""Transcripts as text, subtitles, tables and JSON; and lists of terms as people save them."""

import csv
import html
import io
import json
import os
import re
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, cast, get_args, get_origin, get_type_hints

from .errors import FormatError, VocabularyError
from .text.subtitles import cues
from .text.terms import parse_terms
from .transcript import Transcript

JSON_VERSION = 1
LARGEST_VOCABULARY = 20 << 20  # bytes
WORD_JOINER = "\u2060"
SRT_MARKUP = re.compile(r"[{\\]|--(?=>)")


def clock(seconds: float, decimal: str) -> str:
    milliseconds = round(seconds * 1000)
    minutes, rest = divmod(milliseconds, 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest // 1000:02}{decimal}{rest % 1000:03}"


def to_txt(transcript: Transcript) -> str:
    return "".join(f"{segment.text}\n" for segment in transcript.segments)


def srt_text(text: str) -> str:
    """SRT has no escapes, so an invisible character breaks up whatever a player would take for markup."""
    return SRT_MARKUP.sub(lambda match: match[0] + WORD_JOINER, text).replace("<", "<" + WORD_JOINER)


def to_srt(transcript: Transcript) -> str:
    return "".join(
        f"{number}\n{clock(cue.start, ',')} --> {clock(cue.end, ',')}\n" + srt_text("\n".join(cue.lines)) + "\n\n"
        for number, cue in enumerate(cues(transcript.segments), 1)
    )


def to_vtt(transcript: Transcript) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{clock(cue.start, '.')} --> {clock(cue.end, '.')}\n" + html.escape("\n".join(cue.lines), quote=False) + "\n\n"
        for cue in cues(transcript.segments)
    )


def to_tsv(transcript: Transcript) -> str:
    out = io.StringIO()
    table = csv.writer(out, delimiter="\t", lineterminator="\n")
    table.writerow(["start", "end", "text"])
    for segment in transcript.segments:
        text = " ".join(segment.text.split())
        # The apostrophe keeps a spreadsheet from running the text as a formula.
        table.writerow(
            [f"{segment.start:.3f}", f"{segment.end:.3f}", "'" * text.startswith(("=", "+", "-", "@")) + text]
        )
    return out.getvalue()


def to_json(transcript: Transcript) -> str:
    def stored(part: Any) -> dict[str, Any]:
        return {field.name: getattr(part, field.name) for field in fields(part) if field.compare}

    return json.dumps({"version": JSON_VERSION, **stored(transcript)}, ensure_ascii=False, default=stored) + "\n"


FORMATS: dict[str, Callable[[Transcript], str]] = {
    "txt": to_txt,
    "srt": to_srt,
    "vtt": to_vtt,
    "json": to_json,
    "tsv": to_tsv,
}


def render(transcript: Transcript, format: str) -> str:
    if format not in FORMATS:
        raise FormatError(f"there is no format {format!r}; choose from {', '.join(FORMATS)}")
    return FORMATS[format](transcript)


def typed(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise TypeError(f"{value!r:.40} is not a {kinds[0].__name__}")
    return value


def time_of(value: Any) -> float:
    if not 0 <= typed(value, float, int) < 1e12:
        raise ValueError(f"{value} is not a time")
    return float(value)


@cache
def reader(kind: Any, name: str = "") -> Callable[[Any], Any]:
    """Checks JSON's value for the field `name`, and gives it the field's type. An absent field keeps its default."""
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        stored = [(x.name, reader(hints[x.name], x.name), x.default is MISSING) for x in fields(kind) if x.compare]
        return lambda saved: kind(**{key: read(saved[key]) for key, read, needed in stored if needed or key in saved})
    parts = [reader(part, name) for part in get_args(kind) if part not in (..., type(None))]
    if get_origin(kind) is UnionType:  # with None
        return lambda value: None if value is None else parts[0](value)
    if ... in get_args(kind):
        return lambda values: tuple(map(parts[0], typed(values, list)))
    if get_origin(kind) is tuple:
        return lambda values: tuple(read(value) for read, value in zip(parts, typed(values, list), strict=True))
    if kind is float:
        return (lambda value: typed(value, float, int)) if name == "confidence" else time_of
    return lambda value: typed(value, kind)


def from_json(data: str | bytes) -> Transcript:
    """Reads what `to_json` of this or any earlier release wrote."""
    try:
        saved = json.loads(data)
        if typed(saved["version"], int) > JSON_VERSION:
            raise FormatError(
                f"this transcript has format version {saved['version']}; upgrade transcribe-ggml to read it"
            )
        return cast(Transcript, reader(Transcript)(saved))
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FormatError(f"this is not a whole JSON transcript ({cause}); give a file written with -f json") from error


def read_vocabulary(path: str | os.PathLike[str]) -> list[str]:
    """Terms separated by lines, commas, semicolons or tabs. Quotes keep a term whole; `#` starts a comment line."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST_VOCABULARY + 1)
    except OSError as error:
        raise VocabularyError(f"cannot read {path}: {error.strerror}; check the path") from error
    except UnicodeDecodeError:
        text = "\0"
    return parse_vocabulary(text, os.fspath(path))


def parse_vocabulary(text: str, path: str) -> list[str]:
    """The terms in a vocabulary file's `text`. Errors call it `path`."""
    if "\0" in text or text.startswith("{\\rtf"):
        raise VocabularyError(f"{path} is not UTF-8 text; save it as plain text or CSV with the UTF-8 encoding")
    if len(text) > LARGEST_VOCABULARY:
        raise VocabularyError(f"{path} is larger than {LARGEST_VOCABULARY >> 20} MB; shorten it")
    return parse_terms(text)
