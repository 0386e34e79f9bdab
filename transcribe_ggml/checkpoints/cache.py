"""Files that can be made again: converted models and packed weights."""

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path

import platformdirs

from ..errors import ModelError
from ..files import PARTIAL_SUFFIX, atomic

CACHE_VARIABLE = "TRANSCRIBE_GGML_CACHE"


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("transcribe-ggml"))


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def fingerprint(stat: os.stat_result) -> tuple[int, ...]:
    """Changes whenever a file does: its times can be set back, but not the time of its last change."""
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def cache_path(source: str, filename: str, version: object) -> Path:
    """Where `filename`, made from `source`, lies. `version` is everything else that its bytes depend on."""
    label = re.sub(r"[^A-Za-z0-9.-]+", "_", Path(source).name)[:64]
    return cache_folder() / "models" / f"{label}-{digest(source)}" / f"{digest(version)}.{filename}"


def cached(path: Path, write: Callable[[Path], None]) -> Path:
    """Makes the file at a `cache_path` if it is absent, in place of its other versions."""
    if path.exists():
        return path
    from filelock import FileLock

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.parent / "lock"):
            if not path.exists():
                for leftover in path.parent.iterdir():
                    if leftover.suffix == PARTIAL_SUFFIX or leftover.suffixes == path.suffixes:
                        leftover.unlink()
                with atomic(path) as partial:
                    write(partial)
    except OSError as error:
        cause = error.strerror or error
        raise ModelError(f"cannot write to {path.parent}: {cause}; free some space, or set {CACHE_VARIABLE}") from error
    return path
