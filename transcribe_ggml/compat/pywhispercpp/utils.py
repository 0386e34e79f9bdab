"""pywhispercpp's helpers. Its files are not quite whisper-cli's, and take anything with `t0`, `t1` and `text`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from ...files import atomic
from ...formats import srt_text
from ..models import find
from ..outputs import csv_text, span, timestamp, vtt_text
from .constants import MODELS_DIR

PathName = str | os.PathLike[str]


class Timed(Protocol):
    t0: int
    t1: int
    text: str


def resolve_model_path(model_name: PathName, models_dir: PathName | None = None) -> str:
    """The user's own file, or else a name that `Model` fetches."""
    found = find(model_name, models_dir or MODELS_DIR)
    return str(Path(found).resolve() if os.path.isfile(found) else found)  # noqa: PTH113


def to_timestamp(t: int, separator: str = ",") -> str:
    return timestamp(t, separator)


def _save(lines: Iterable[str], name: PathName, extension: str) -> Path:
    path = Path(os.fspath(name).removesuffix(extension) + extension).absolute()
    with atomic(path.resolve()) as partial:
        partial.write_text("".join(lines), "utf-8")
    return path


def output_txt(segments: Iterable[Timed], output_file_path: PathName) -> Path:
    return _save((f"{segment.text}\n" for segment in segments), output_file_path, ".txt")


def output_vtt(segments: Iterable[Timed], output_file_path: PathName) -> Path:
    cues = (f"{span(s.t0, s.t1)}\n{vtt_text(s.text)}\n\n" for s in segments)
    return _save(["WEBVTT\n\n", *cues], output_file_path, ".vtt")


def output_srt(segments: Iterable[Timed], output_file_path: PathName) -> Path:
    cues = (f"{number}\n{span(s.t0, s.t1, ',')}\n{srt_text(s.text)}\n\n" for number, s in enumerate(segments, 1))
    return _save(cues, output_file_path, ".srt")


def output_csv(segments: Iterable[Timed], output_file_path: PathName) -> Path:
    return _save((f"{10 * s.t0}, {10 * s.t1}, {csv_text(s.text)}\n" for s in segments), output_file_path, ".csv")
