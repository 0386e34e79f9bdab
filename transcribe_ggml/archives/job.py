"""Transcribes the files, named or found in folders, whose transcripts an output folder still lacks."""

import errno
import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..audio.recording import Recording
from ..checkpoints.quantize import DEFAULT_QUANT
from ..checkpoints.resolve import is_gguf, locate
from ..decoding.search import Decoding
from ..errors import AudioError, FormatError, TranscribeError
from ..model import load_model
from ..options import LoadOptions, TranscribeOptions
from ..pipeline.run import Outcome
from ..transcript import Progress, Transcript
from .outputs import Note, OutputFolder
from .tree import STDIN, InputFile

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)  # which every later file would meet too

Deliver = Callable[[InputFile, Transcript | AudioError], None]
Engine = Callable[[Sequence[InputFile], Deliver], None]

logger = logging.getLogger("transcribe_ggml")


class JobInterrupted(KeyboardInterrupt):
    """Ctrl-C, with the text so far of the files that were under way."""

    def __init__(self, unfinished: Sequence[tuple[InputFile, Transcript]]) -> None:
        super().__init__()
        self.unfinished = unfinished


def settings(load_options: LoadOptions, options: TranscribeOptions) -> object:
    """What a transcript depends on, of `load_options` and `options`. A device's rounding does not count."""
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


def attributed(outcome: Outcome, name: str) -> Transcript | AudioError:
    """`outcome`, but any error names the recording, which is called `name`."""
    if isinstance(outcome, Transcript | AudioError):
        return outcome
    cause = str(outcome) if isinstance(outcome, TranscribeError | MemoryError) else repr(outcome)
    return AudioError(f"cannot transcribe {name}: {cause or 'out of memory'}")


def on_this_machine(
    load_options: LoadOptions,
    options: TranscribeOptions,
    progress: Callable[[InputFile, Progress], None],
    files: Sequence[InputFile],
    deliver: Deliver,
) -> None:
    """Transcribes `files` in batches. `progress` gets their segments, and `deliver` each result, in order."""
    with load_model(load_options) as model:
        recordings = (Recording(sys.stdin.buffer if file.source == STDIN else file.source) for file in files)
        run = model._run(recordings, options, lambda update: progress(files[update.index], update))
        try:
            for file, outcome in zip(files, run, strict=True):
                deliver(file, attributed(outcome, file.source))
        except KeyboardInterrupt:
            raise JobInterrupted([(files[index], text) for index, text in run.so_far().items()]) from None


@dataclass
class BatchJob:
    folder: OutputFolder
    tell: Callable[[Note], None]  # of each failure, and of each text that is not under its usual name
    rescue: Callable[[InputFile, Transcript], None]  # gets a named file's transcript if that cannot be written
    waiting: list[InputFile] = field(default_factory=list)
    skipped: int = 0
    written: int = 0
    seconds: float = 0  # of audio

    def plan(self, files: Sequence[InputFile]) -> None:
        """Chooses which of `files` to transcribe, and in what order."""
        for file in files:
            try:
                places = self.folder.finished(file)
            except OSError as error:
                self.tell(Note(f"cannot write {error.filename}: {error.strerror}", is_failure=True))
                continue
            if places:
                logger.info("%s is skipped, as it is already in %s", file.source, " and ".join(map(str, places)))
                self.skipped += 1
            else:
                self.waiting.append(file)
        # So files of a length meet in a batch, and no machine is left alone with a long one at the end.
        self.waiting.sort(key=lambda file: -file.size)

    def run(self, engine: Engine, done: Deliver) -> None:
        """Has `engine` transcribe what waits. `done` gets each result once it is written. A full disk ends the job."""

        def deliver(file: InputFile, result: Transcript | AudioError) -> None:
            if isinstance(result, AudioError):
                self.tell(Note(str(result), is_failure=True))
            elif self.save(file, result):
                self.written, self.seconds = self.written + 1, self.seconds + result.duration
            done(file, result)

        try:
            if self.waiting:
                engine(self.waiting, deliver)
        except JobInterrupted as interruption:
            named = [(file, text) for file, text in interruption.unfinished if file.is_named and text.duration]
            raise JobInterrupted([item for item in named if self.save(*item, is_whole=False)]) from None

    def save(self, file: InputFile, transcript: Transcript, is_whole: bool = True) -> bool:
        """Whether `file`'s `transcript` could be written. If it is not whole, its name says so."""
        try:
            try:
                self.folder.write(file, transcript, is_whole, self.tell)
            except KeyboardInterrupt:  # it may have taken hours, and writing it twice does no harm
                self.folder.write(file, transcript, is_whole, self.tell)
                raise
        except OSError as error:
            message = f"cannot write {error.filename}: {error.strerror}"
            if file.is_named:
                self.rescue(file, transcript)
                message += "; its text is on standard output"
            if error.errno in NO_ROOM:
                raise FormatError(
                    message + "; make room, and the job goes on from here" * (not file.is_named)
                ) from error
            self.tell(Note(message, is_failure=True))
            return False
        return True
