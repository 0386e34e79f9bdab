"""Transcripts as text, subtitles, tables and JSON; and lists of terms as people save them."""

import csv
import html
import io
import json
import os
import re
from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache, partial
from pathlib import Path
from types import UnionType
from typing import Any, cast, get_args, get_origin, get_type_hints

from .errors import FormatError, VocabularyError
from .text.corrections import Checksums, CorrectionError, checksums_of, reconciled
from .text.subtitles import cues
from .text.terms import parse_terms
from .transcript import Transcript

JSON_VERSION = 1
LARGEST_VOCABULARY = 20 << 20  # bytes
WORD_JOINER = "\u2060"
SRT_MARKUP = re.compile(r"[{\\]|--(?=>)")
SURROGATE = re.compile("[\ud800-\udfff]")
JSON_KINDS = {
    str: "text",
    float: "a number",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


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

    segments = [{"id": id, **stored(segment)} for id, segment in enumerate(transcript.segments)]
    saved = {"version": JSON_VERSION, **stored(transcript), "segments": segments, "checksums": checksums_of(transcript)}
    return json.dumps(saved, ensure_ascii=False, default=stored) + "\n"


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


@dataclass
class SegmentId:
    id: int | None = None  # its place in the checksums


class FieldError(ValueError):
    """A value in JSON is not what its field holds. `place` grows outwards, as in `.segments[3].start`."""

    place = ""


def typed(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise FieldError(f"is {json.dumps(value, ensure_ascii=False):.40}, not {JSON_KINDS[kinds[0]]}")
    return value


def within(place: str | int, read: Callable[[Any], Any], parent: Any) -> Any:
    """Reads the part of `parent` that has this key or index."""
    try:
        return read(parent[place])
    except FieldError as error:
        error.place = (f"[{place}]" if isinstance(place, int) else f".{place}") + error.place
        raise
    except KeyError:
        raise FieldError(f"lacks {place!r}") from None


def number_of(value: Any, least: float = -1e12) -> float:
    if not least <= typed(value, float, int) < 1e12:
        raise FieldError(f"is {value!s:.40}, which is out of range")
    return float(value)


def integer_of(value: Any) -> int:
    """Some programs save every number with a point."""
    return int(value) if type(value) is float and value.is_integer() else cast(int, typed(value, int))


def text_of(value: Any) -> str:
    if SURROGATE.search(typed(value, str)):
        raise FieldError("has half of a character")
    return cast(str, value)


@cache
def reader(kind: Any, name: str = "") -> Callable[[Any], Any]:
    """Checks JSON's value for the field `name`, and gives it the field's type. An absent field keeps its default."""
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        stored = [(x.name, reader(hints[x.name], x.name), x.default is MISSING) for x in fields(kind) if x.compare]

        def record(saved: Any) -> Any:
            typed(saved, dict)
            return kind(**{key: within(key, read, saved) for key, read, needed in stored if needed or key in saved})

        return record
    is_named_tuple = hasattr(kind, "_make")
    arguments = tuple(get_type_hints(kind).values()) if is_named_tuple else get_args(kind)
    parts = [reader(part, name) for part in arguments if part not in (..., type(None))]
    if get_origin(kind) is UnionType:  # with None
        return lambda value: None if value is None else parts[0](value)
    if ... in arguments:
        return lambda values: tuple(within(i, parts[0], values) for i in range(len(typed(values, list))))
    if parts:

        def row(values: Any) -> Any:
            if len(typed(values, list)) != len(parts):
                raise FieldError(f"has {len(values)} values, not {len(parts)}")
            return (kind._make if is_named_tuple else tuple)(within(i, read, values) for i, read in enumerate(parts))

        return row
    if kind is float:
        return number_of if name == "confidence" else partial(number_of, least=0)
    return {str: text_of, int: integer_of}.get(kind) or (lambda value: typed(value, kind))


def from_json(data: str | bytes) -> Transcript:
    """The transcript in `data`, which `to_json` of this or any earlier release wrote, and anyone may have edited.

    A correction in its text, a segment or a word is carried to the other two.
    """
    try:
        saved = typed(json.loads(data.removeprefix("\ufeff") if isinstance(data, str) else data), dict)
        if within("version", reader(int), saved) > JSON_VERSION:
            raise FormatError(
                f"this transcript has format version {saved['version']}; upgrade transcribe-ggml to read it"
            )
        segments = within("segments", lambda found: typed(found, list), saved)
        for segment in filter(lambda segment: isinstance(segment, dict), segments):
            segment.setdefault("words", [])  # of one that was typed in
        transcript = reader(Transcript)(saved)
        ids = within("segments", reader(tuple[SegmentId, ...]), saved)
        stored = within("checksums", reader(Checksums), saved) if "checksums" in saved else None
    except UnicodeDecodeError as error:
        raise FormatError("this JSON transcript is not UTF-8 text; save it with the UTF-8 encoding") from error
    except (ValueError, RecursionError) as error:
        cause = f"{error.place[1:] or 'it'} {error}" if isinstance(error, FieldError) else error
        advice = "correct that, or give a file written with -f json"
        raise FormatError(f"this is not a whole JSON transcript ({cause}); {advice}") from error
    try:
        return reconciled(transcript, [segment.id for segment in ids], stored)
    except CorrectionError as error:
        raise FormatError(f"this transcript's corrections contradict each other: {error}") from error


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
