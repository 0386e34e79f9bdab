"""Warnings and the package's log, on standard error."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

import click

from ..formats import clock
from ..transcript import Transcript
from .process import discard

Command = Callable[..., None]
MOST_SPANS_SHOWN = 5


def say(message: str) -> None:
    """Writes `message` above any progress bar. Work goes on if it cannot be shown."""
    from tqdm import tqdm  # slow to import, and most runs have nothing to say

    try:
        tqdm.write(click.format_filename(message), sys.stderr)
    except OSError:
        discard(sys.stderr)


class ConsoleHandler(logging.Handler):
    def __init__(self, once: bool) -> None:
        super().__init__()
        self.shown: set[str] | None = set() if once else None

    def emit(self, record: logging.LogRecord) -> None:
        line = "Warning: " * (record.levelno >= logging.WARNING) + record.getMessage()
        if self.shown is not None:
            if line in self.shown:
                return
            self.shown.add(line)
        say(line)


@contextmanager
def showing_log(level: int = logging.WARNING, once: bool = False) -> Iterator[None]:
    """`once` drops repeated lines, for a command that transcribes the same file many times."""
    logger, handler = logging.getLogger("transcribe_ggml"), ConsoleHandler(once)
    before = logger.level
    logger.setLevel(level)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before)


def with_log(level: int = logging.WARNING, once: bool = False) -> Callable[[Command], Command]:
    """Adds -v to a command, which shows records from `level` up without it."""

    def decorate(command: Command) -> Command:
        @click.option("-v", "--verbose", is_flag=True, help="Say why each span is retried, dropped or skipped.")
        @wraps(command)
        def run(*arguments: Any, verbose: bool, **flags: Any) -> None:
            with showing_log(logging.INFO if verbose else level, once):
                command(*arguments, **flags)

        return run

    return decorate


def places(spans: Sequence[tuple[float, float]]) -> str:
    def place(start: float, end: float) -> str:
        times = " to ".join(dict.fromkeys(clock(time, ".")[:-4] for time in (start, end)))
        return times + " for an unknown length" * (start == end)

    listed = ", ".join(place(*span) for span in spans[:MOST_SPANS_SHOWN])
    return listed + " and elsewhere" * (len(spans) > MOST_SPANS_SHOWN)


def warn_of_lost_speech(name: str, transcript: Transcript) -> None:
    if transcript.damage:
        say(f"Warning: {name} is damaged or cut off at {places(transcript.damage)}; the rest is transcribed")
    if transcript.unrecognized:
        advice = "listen there, or try another model"
        say(f"Warning: {name} has speech that was not recognized at {places(transcript.unrecognized)}; {advice}")


def report_interruption(name: str, transcript: Transcript) -> None:
    """Says how far the `transcript` of the recording `name` has come."""
    warn_of_lost_speech(name, transcript)
    say(f"Interrupted; {name} is transcribed up to {clock(transcript.duration, '.')[:-4]}")
