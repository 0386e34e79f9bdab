"""An output folder's record of what was written there, from which recording, and with which settings."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

NAME = ".transcribe-ggml.jsonl"
WRITE_LOCK, JOB_LOCK = ".transcribe-ggml.jsonl.lock", ".transcribe-ggml.lock"
PENDING = "pending"  # in place of `made_from`, for a file that is about to take its name
LONGEST_LINE = 1 << 16  # bytes, enough for two of the longest paths


class Entry(NamedTuple):
    output: str
    source: str
    made_from: str  # a digest of the recording's size and time, and of the settings
    contents: str  # a digest of the output
    recording: str = ""  # its fingerprint, which the entries of 0.1.0 lack


def digest(data: bytes) -> str:
    """A short name for `data`."""
    return hashlib.sha256(data).hexdigest()[:16]


def parsed(line: bytes) -> Entry | None:
    """The entry on a `line`, unless that was cut off or damaged."""
    try:
        saved = {"recording": ""} | json.loads(line)
        entry = Entry(*(saved[name] for name in Entry._fields))
    except ValueError, TypeError, LookupError, RecursionError:
        return None
    return entry if all(isinstance(value, str) for value in entry) else None


class Manifest:
    """Entries are only ever added, by any number of processes, each while it holds the lock.

    In a shared folder such as /tmp it may be another user's. Our files then go unrecorded, and so are never replaced.
    """

    def __init__(self, folder: Path) -> None:
        from filelock import FileLock

        self.path, self.lock = folder / NAME, FileLock(folder / WRITE_LOCK)
        self.entries: dict[str, list[Entry]] = defaultdict(list)  # by output, the oldest first
        self.position, self.ends_a_line = 0, True

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other commands from writing to the folder, and reads what they have added."""
        with ExitStack() as stack:
            with suppress(PermissionError):
                stack.enter_context(self.lock.acquire(poll_interval=0.01))
            with suppress(FileNotFoundError, PermissionError), self.path.open("rb") as file:
                self.read(file)
            yield

    def read(self, file: BinaryIO) -> None:
        file.seek(self.position)
        while line := file.readline(LONGEST_LINE):
            if entry := parsed(line):
                self.entries[entry.output].append(entry)
            self.position, self.ends_a_line = self.position + len(line), line.endswith(b"\n")

    def add(self, entry: Entry) -> None:
        """Records `entry`. The caller holds the lock."""
        if self.entries.get(entry.output, [])[-1:] == [entry]:
            return
        with suppress(PermissionError), self.path.open("ab") as file:
            file.write(b"\n" * (not self.ends_a_line) + json.dumps(entry._asdict()).encode() + b"\n")
            file.flush()
            self.position, self.ends_a_line = file.tell(), True
        self.entries[entry.output].append(entry)
