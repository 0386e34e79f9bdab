"""Where the cache is, and writing files that are whole or absent."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

CACHE_VARIABLE = "TRANSCRIBE_GGML_CACHE"
PARTIAL_SUFFIX = ".partial"


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("transcribe-ggml"))


def remove_partials(folder: Path, tag: str = "") -> None:
    """Removes the files that `atomic`, given this `tag`, left in `folder` when its process was killed."""
    for path in folder.glob(f".{tag}{'[0-9a-f]' * 16}{PARTIAL_SUFFIX}"):
        path.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path, tag: str = "", like: Path | None = None) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` once it is safely on disk.

    A symbolic link stays, and its target is replaced. The new file gets the mode of `like`, or else of the old one.
    `tag` goes into the temporary name, so that writers who share a folder can each remove their own leftovers.
    """
    if os.path.exists(path) and not path.is_file():  # noqa: PTH110  (Path.exists raises on a name that is too long)
        yield path  # a device or a pipe must not be replaced
        return
    path = Path(os.path.realpath(path))
    partial, like = path.with_name(f".{tag}{os.urandom(8).hex()}{PARTIAL_SUFFIX}"), like or path
    try:
        if like.is_file():
            partial.touch(0o600)  # a private file's successor is private from its first byte
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(FileNotFoundError, PermissionError):  # there is no old file, or its file system has no modes
            shutil.copymode(like, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
