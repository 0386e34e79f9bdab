"""Transcribes what an output folder still lacks."""

import errno
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..audio.recording import Recording
from ..checkpoints.quantize import DEFAULT_QUANT
from ..checkpoints.resolve import is_gguf, locate
from ..decoding.search import Decoding
from ..errors import AudioError, FormatError
from ..formats import render
from ..model import load_model
from ..options import LoadOptions, TranscribeOptions
from ..transcript import Progress, Transcript
from .ledger import Ledger
from .tree import Task

Result = tuple[Task, Transcript | AudioError]
Engine = Callable[[Sequence[Task]], Iterator[Result]]


def settings(load_options: LoadOptions, options: TranscribeOptions) -> object:
    """What a transcript depends on, beside its recording and the rounding of a device."""
    source, quant = locate(load_options.model), load_options.quant
    model: object = source
    if isinstance(source, Path):
        parts = [part for part in sorted(source.iterdir()) if part.is_file()] if source.is_dir() else [source]
        model = [(part.name, part.stat().st_size, part.stat().st_mtime_ns) for part in parts]
    if not (isinstance(source, Path) and is_gguf(source)):
        quant = quant or DEFAULT_QUANT
    # Only what differs from a default counts, so that a new option does not make every transcript stale.
    decoding = {name: value for name, value in asdict(options.decoding).items() if value != getattr(Decoding, name)}
    chosen = vars(options) | {"itn": None if options.itn else "off", "decoding": decoding}
    given = [(name, value) for name, value in chosen.items() if value or type(value) is int]  # track 0 is a choice
    return [model, quant, sorted(given)]


def on_this_machine(
    load_options: LoadOptions, options: TranscribeOptions, heard: Callable[[float], None], tasks: Sequence[Task]
) -> Iterator[Result]:
    """`heard` gets about how many bytes of the present file are done."""

    def report(progress: Progress) -> None:
        heard(tasks[progress.index].size * min(1, progress.done / (progress.total or math.inf)))

    with load_model(load_options) as model:
        recordings = (Recording(task.source) for task in tasks)
        yield from zip(tasks, model._each(recordings, options, report), strict=True)


@dataclass
class Job:
    ledger: Ledger
    formats: Sequence[str]
    failures: list[str]
    waiting: list[Task] = field(default_factory=list)
    skipped: int = 0
    written: int = 0
    seconds: float = 0  # of audio

    def add(self, task: Task) -> None:
        try:
            missing = [format for format in self.formats if self.ledger.is_missing(task, format)]
        except FormatError as error:
            self.failures.append(str(error))
            return
        if missing:
            self.waiting.append(task)
        else:
            self.skipped += 1

    def run(self, engine: Engine) -> Iterator[Result]:
        """Gives each result once it is written. A full disk ends the job."""
        # So files of a length meet in a batch, and no machine is left alone with a long one at the end.
        self.waiting.sort(key=lambda task: -task.size)
        for task, result in engine(self.waiting) if self.waiting else ():
            if isinstance(result, Transcript):
                self.save(task, result)
            else:
                self.failures.append(str(result))
            yield task, result

    def save(self, task: Task, transcript: Transcript) -> None:
        try:
            self.ledger.write(task, {format: render(transcript, format) for format in self.formats})
        except FormatError as error:
            if getattr(error.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
                raise
            self.failures.append(str(error))
        else:
            self.written, self.seconds = self.written + 1, self.seconds + transcript.duration
