"""Digests of files' contents, remembered so that a warm start does not read every weight."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path

import xxhash

from ..files import cache_folder

BLOCK_BYTES = 1 << 18
MOST_SAMPLES, SAMPLE_BYTES, SHORTEST_STRIDE = 1024, 64, 1 << 16
REMEMBERED_SECONDS = 30 * 24 * 3600  # a disk can lose a sector between two samples, and change no time


def digest(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(value).encode())


def content_digest(file: FileIO) -> str:
    state = xxhash.xxh3_64()
    file.seek(0)
    while block := file.read(BLOCK_BYTES):
        state.update(block)
    return state.hexdigest()


def fingerprint(file: FileIO) -> object:
    """Any write changes a file's ctime, which cannot be set back. The samples show damage that came another way."""
    stat, samples = os.fstat(file.fileno()), xxhash.xxh3_64()
    for offset in range(0, stat.st_size, max(SHORTEST_STRIDE, stat.st_size // MOST_SAMPLES)):
        file.seek(offset)
        samples.update(file.read(SAMPLE_BYTES))
    period = time.time() // REMEMBERED_SECONDS
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, samples.hexdigest(), period


def record_folders() -> Iterator[Path]:
    """In the cache, and then, since that may be read-only, among the temporary files."""
    yield cache_folder() / "digests"
    import tempfile

    user = os.getuid() if hasattr(os, "getuid") else 0
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"transcribe-ggml-digests-{user}")
        if not os.path.lexists(folder) or folder.lstat().st_uid == user:  # another's could vouch for anything
            yield folder


def file_digest(file: FileIO, before_reading: Callable[[], object] = lambda: None) -> str:
    """Reads the whole file only if its fingerprint is new. `before_reading` may refuse the file first."""
    state, name = fingerprint(file), digest(str(file.name))
    for folder in record_folders():
        with suppress(OSError, ValueError):
            found, seal = (folder / name).read_text("ascii").split()
            if seal == digest((found, state)):
                return found
    before_reading()
    found = content_digest(file)
    for folder in record_folders():
        with suppress(OSError):
            folder.mkdir(0o777 if folder.parent == cache_folder() else 0o700, parents=True, exist_ok=True)
            (folder / name).write_text(f"{found} {digest((found, state))}", "ascii")
            break
    return found


def forget_expired() -> None:
    for record in (cache_folder() / "digests").glob("[0-9a-f]" * 16):
        with suppress(OSError):
            if time.time() - record.stat().st_mtime > REMEMBERED_SECONDS:
                record.unlink()
