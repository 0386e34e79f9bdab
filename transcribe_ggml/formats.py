"""Transcripts as text, subtitles, tables and JSON; and lists of terms as people save them."""

import csv
import html
import io
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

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
    from .text.corrections import checksums_of  # late, so that a start without JSON is quicker

    def stored(part: Any) -> dict[str, Any]:
        return {field.name: getattr(part, field.name) for field in fields(part) if field.compare}

    segments = [{"id": id, **stored(segment)} for id, segment in enumerate(transcript.segments)]
    saved = {"version": JSON_VERSION, **stored(transcript), "segments": segments, "checksums": checksums_of(transcript)}
    return json.dumps(saved, ensure_ascii=False, default=stored) + "\n"


Format = Literal["txt", "srt", "vtt", "json", "tsv"]
FORMATS: dict[Format, Callable[[Transcript], str]] = {
    "txt": to_txt,
    "srt": to_srt,
    "vtt": to_vtt,
    "json": to_json,
    "tsv": to_tsv,
}


def render(transcript: Transcript, format: Format) -> str:
    """The text of a file in one format.

    Args:
        transcript: From a model, or from `from_json`.
        format: "txt", "srt", "vtt", "json" or "tsv".
    """
    if format not in FORMATS:
        raise FormatError(f"there is no format {format!r}; choose from {', '.join(FORMATS)}")
    return FORMATS[format](transcript)


@dataclass
class SegmentId:
    id: int | None = None  # its place in the checksums


def from_json(data: str | bytes) -> Transcript:
    """Reads a JSON transcript. A correction in its text, a segment or a word is carried to the other two.

    Args:
        data: As this or any earlier release wrote it, and as anyone may have edited it since.

    Raises:
        FormatError: It is not a whole transcript, or two corrections contradict each other.
    """
    from .text.corrections import Checksums, CorrectionError, reconciled
    from .text.typed_json import FieldError, reader, typed, within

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
