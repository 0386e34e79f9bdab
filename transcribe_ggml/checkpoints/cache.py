"""Files that can be made again: converted models and packed weights."""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ..errors import ModelError
from ..files import CACHE_VARIABLE, atomic, cache_folder, remove_partials

Contents = TypeVar("Contents")


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def fingerprint(stat: os.stat_result) -> tuple[int, ...]:
    """Changes whenever a file does: its times can be set back, but not the time of its last change."""
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def cache_path(source: str, kind: str, version: object) -> Path:
    label = re.sub(r"[^A-Za-z0-9.-]+", "_", Path(source).name)[:64]
    return cache_folder() / "models" / f"{label}-{digest(source)}" / f"{digest(version)}.{kind}"


def cached(
    source: str, kind: str, version: object, write: Callable[[Path], None], read: Callable[[Path], Contents]
) -> Contents:
    """Reads the `kind` of file that is made from `source`, first writing it, in place of other versions, if need be.

    `version` is everything else that its bytes depend on. `read` raises ModelError if the file is absent or damaged.
    """
    path = cache_path(source, kind, version)
    folder = path.parent
    with suppress(ModelError):
        return read(path)
    from filelock import FileLock

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            with suppress(ModelError):  # whoever held the lock may have written it
                return read(path)
            remove_partials(folder)
            for other_version in folder.glob(f"*.{kind}"):
                other_version.unlink()
            with atomic(path) as partial:
                write(partial)
            return read(path)
    except OSError as error:
        cause = error.strerror or error
        raise ModelError(f"cannot write to {folder}: {cause}; free some space, or set {CACHE_VARIABLE}") from error
