"""Speech to text as it is spoken."""

import os
import queue
import shutil
import sys
import textwrap
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import click
import numpy as np

from ..audio import SAMPLE_RATE
from ..console.log import warn_of_lost_speech, with_log
from ..console.process import interruptible, show
from ..errors import AudioError
from ..model import load_model
from ..options import LoadOptions, TranscribeOptions
from ..text.subtitles import width
from ..transcript import Update
from .common import with_model

Blocks = queue.Queue[bytes]  # of 16-bit samples; an empty one ends them
MOST_WAITING_BLOCKS = 16


@contextmanager
def standard_input(sample_rate: int) -> Iterator[Blocks]:
    blocks: Blocks = queue.Queue(MOST_WAITING_BLOCKS)
    failures: list[OSError] = []

    def read() -> None:
        try:
            while block := os.read(sys.stdin.fileno(), 1 << 16):
                blocks.put(block)
        except OSError as error:
            failures.append(error)
        blocks.put(b"")

    threading.Thread(target=read, daemon=True).start()
    yield blocks
    if failures:
        raise AudioError(f"cannot read standard input: {failures[0].strerror}; pipe 16-bit samples in")


@contextmanager
def microphone(sample_rate: int) -> Iterator[Blocks]:
    try:
        import sounddevice
    except (ImportError, OSError) as error:
        advice = "install the `live` extra and PortAudio, or pipe 16-bit samples in"
        raise AudioError(f"cannot use the microphone ({error}); {advice}") from error
    blocks: Blocks = queue.Queue()
    try:
        with sounddevice.RawInputStream(
            sample_rate, channels=1, dtype="int16", callback=lambda data, *_: blocks.put(bytes(data))
        ):
            yield blocks
    except sounddevice.PortAudioError as error:
        raise AudioError(f"cannot use the microphone ({error}); check the system's input device") from error


class Screen:
    """Settled text, and on a terminal the draft after it, dimmed and redrawn in place."""

    def __init__(self) -> None:
        self.line, self.shown = "", 0

    def show(self, update: Update) -> None:
        self.shown += len(update.final)
        if not sys.stdout.isatty():
            show(update.final)
            return
        columns = shutil.get_terminal_size().columns - 1
        self.line += update.final
        *full, self.line = textwrap.wrap(
            self.line, max(1, columns * 2 // 3 * len(self.line) // max(1, width(self.line)))
        ) or [""]
        draft = update.draft
        while draft and width(self.line + draft) > columns:
            draft = "…" + draft[2:] if len(draft) > 1 else ""
        show("\r\x1b[K" + "\n".join([*full, self.line]) + click.style(draft, dim=True))


@click.command()
@click.option("--sample-rate", type=int, default=SAMPLE_RATE, help="Of the samples that come in.")
@click.option("--latency", type=float, help="Seconds of audio between two updates.  [default: the model's]")
@with_model
@with_log()
def live(load_options: LoadOptions, options: TranscribeOptions, sample_rate: int, latency: float | None) -> None:
    """Transcribe the microphone, or mono 16-bit little-endian samples piped in. Ctrl-C ends it."""
    screen, stopped, data = Screen(), threading.Event(), b""
    source = microphone if sys.stdin.isatty() else standard_input
    with (
        load_model(load_options)._stream(options, sample_rate, latency) as stream,
        source(sample_rate) as blocks,
        interruptible(stopped.set),
    ):
        while not stopped.is_set():
            try:
                waiting = [blocks.get(timeout=0.1)]
            except queue.Empty:
                continue
            waiting += [blocks.get() for _ in range(blocks.qsize())]  # all at once, to catch up when behind
            data += b"".join(waiting)
            samples = np.frombuffer(data, "<i2", len(data) // 2)
            screen.show(stream.feed(samples, more=len(waiting) > MOST_WAITING_BLOCKS))
            data = data[len(data) // 2 * 2 :]
            if not waiting[-1]:
                break
        transcript = stream.finish()
        screen.show(Update(transcript.text[screen.shown :], ""))
    show("\n")
    warn_of_lost_speech("the audio", transcript)
