"""An output folder's record of what was written there, from which recording, and with which settings."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..errors import FormatError
from ..files import atomic, remove_partials
from .tree import Task

NAME = ".transcribe-ggml.jsonl"


class Entry(NamedTuple):
    output: str
    source: str
    made_from: str  # a digest of the recording's size and time, and of the settings
    contents: str  # a digest of the output


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


class Ledger:
    """An entry is on disk before its file, so that whenever a job is killed, no file of ours lacks one."""

    def __init__(self, folder: Path, settings: object, file: BinaryIO) -> None:
        self.folder, self.settings, self.file = folder, digest(json.dumps(settings).encode()), file
        self.entries: dict[str, list[Entry]] = defaultdict(list)
        file.seek(0)
        line, entry = b"\n", None
        for line in file:
            with suppress(ValueError, TypeError, LookupError, RecursionError):  # a killed job's last may be cut off
                saved = json.loads(line)
                entry = Entry(*(str(saved[name]) for name in Entry._fields))
                self.entries[entry.output].append(entry)
        if not line.endswith(b"\n"):
            file.write(b"\n")
        if entry:
            remove_partials((folder / entry.output).parent)

    def made_from(self, task: Task) -> str:
        return digest(f"{task.size} {task.modified} {self.settings}".encode())

    def is_missing(self, task: Task, format: str) -> bool:
        """Whether the output is still to be written. Raises if that would replace what this job cannot make again."""
        name = f"{task.stem.as_posix()}.{format}"
        try:
            contents = digest((self.folder / name).read_bytes())
        except FileNotFoundError:
            return True
        except OSError as error:
            raise FormatError(f"cannot write {self.folder / name}: {error.strerror}") from error
        entries = self.entries.get(name, [])
        unedited = [entry for entry in entries if entry.contents == contents]
        if self.made_from(task) in (entry.made_from for entry in unedited or entries[-1:]):
            return False
        if not unedited:
            cause = "was edited" if entries else "was not written by a folder job"
        elif (source := unedited[-1].source) != str(task.source) and is_another_file(source, task.source):
            cause = f"is the transcript of {source}"
        else:
            return True
        raise FormatError(f"{self.folder / name} {cause}; move it away to transcribe {task.source}")

    def write(self, task: Task, texts: Mapping[str, str]) -> None:
        """`texts` has one for each format."""
        files = {
            f"{task.stem.as_posix()}.{format}": text.encode()
            for format, text in texts.items()
            if self.is_missing(task, format)
        }
        try:
            for name, data in files.items():
                entry = Entry(name, str(task.source), self.made_from(task), digest(data))
                self.file.write(json.dumps(entry._asdict()).encode() + b"\n")
            self.file.flush()
            os.fsync(self.file.fileno())
            (self.folder / task.stem).parent.mkdir(parents=True, exist_ok=True)
            for name, data in files.items():
                with atomic(self.folder / name) as partial:
                    partial.write_bytes(data)
        except OSError as error:
            raise FormatError(f"cannot write {self.folder / task.stem}: {error.strerror}") from error


def is_another_file(first: str, second: Path) -> bool:
    try:
        return not second.samefile(first)
    except (OSError, ValueError):
        return False


@contextmanager
def opened(folder: Path, settings: object) -> Iterator[Ledger]:
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock((folder / NAME).with_suffix(".lock"), timeout=0))
            ledger = Ledger(folder, settings, stack.enter_context((folder / NAME).open("a+b")))
        except Timeout:
            raise FormatError(f"another job is writing to {folder}; let it end, or choose another folder") from None
        except OSError as error:
            raise FormatError(f"cannot write to {folder}: {error.strerror}; choose another folder") from error
        yield ledger
