"""Where the cache is, and writing files that are whole or absent."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

CACHE_VARIABLE = "TRANSCRIBE_GGML_CACHE"
PARTIAL_SUFFIX = ".partial"


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("transcribe-ggml"))


def remove_partials(folder: Path) -> None:
    """Those that `atomic` left when its process was killed."""
    for path in folder.glob(f".{'[0-9a-f]' * 16}{PARTIAL_SUFFIX}"):
        path.unlink()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` once it is safely on disk."""
    partial = path.with_name(f".{os.urandom(8).hex()}{PARTIAL_SUFFIX}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
