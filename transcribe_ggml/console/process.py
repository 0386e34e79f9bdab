"""What every command asks of its process: signals that end it cleanly, and standard streams that fail in one line."""

import io
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

INTERRUPTED = 130
STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
REPEAT_SECONDS = 1.0  # `timeout` and other launchers send a signal twice, and the second would cut the cleanup short


def raise_interrupt() -> None:
    raise KeyboardInterrupt


@contextmanager
def interruptible(stop: Callable[[], None] = raise_interrupt) -> Iterator[None]:
    """Within it, Ctrl-C, SIGTERM and a closed terminal all call `stop`. What `nohup` has us ignore stays ignored."""
    last = -math.inf

    def handle(*_: object) -> None:
        nonlocal last
        if time.monotonic() - last >= REPEAT_SECONDS:
            last = time.monotonic()
            stop()

    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, handle) for number in numbers if signal.getsignal(number) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def standard_streams(has_results: bool = True) -> Iterator[None]:
    """Makes the output UTF-8, whatever the locale, and raises OSError on leaving if it could not all be written.

    A stream that was closed gets a stand-in, or the next file to be opened would take its number. Reading from that
    fails, and so does printing if the command `has_results` to print.
    """
    for name, mode, access in (
        ("stdin", "r", os.O_WRONLY),
        ("stdout", "w", os.O_RDONLY if has_results else os.O_WRONLY),
        ("stderr", "w", os.O_WRONLY),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode))
            getattr(sys, name).buffer.raw.name = f"<{name}>"
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        yield
    finally:
        show("")


def discard(stream: TextIO) -> None:
    """Drops what `stream` could not write, on which Python's last flush would fail again."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


def show(text: str) -> None:
    """Writes `text` to standard output at once."""
    try:
        if text:
            sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as error:
        discard(sys.stdout)
        raise OSError(error.errno, f"cannot write to standard output: {error.strerror}") from error


def cause_of(error: Exception) -> str:
    """One line about `error`."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or "out of memory"
