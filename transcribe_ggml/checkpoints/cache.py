"""Files that can be made again: converted models and packed weights.

Each model has a folder. A file in it is named VERSION-DIGEST.KIND, where VERSION stands for everything that its bytes
depend on, and DIGEST for the bytes. No name depends on a path or a time, so a cache can be copied anywhere.
"""

import ctypes
import json
import logging
import platform
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from io import FileIO
from pathlib import Path

from ..errors import ModelError
from ..files import CACHE_VARIABLE, atomic, cache_folder, remove_partials
from ..ggml import GgufFile, MappedFile
from .digests import content_digest, digest, file_digest

HEX = "[0-9a-f]" * 16
MFD_CLOEXEC = 1
HUGE_PAGE = 2 << 20  # a file that is written and read in whole ones is mapped in 1 ms, and not 50

log = logging.getLogger(__name__)


class ModelCache:
    """One model's folder. `source` is the path or Hub repository that it was last loaded from, if that is known."""

    def __init__(self, folder: Path, source: Path | str | None, host: str = "") -> None:
        self.folder, self.source, self.host = folder, source, host or platform.node()
        self.is_in_memory = False  # a file could not be written here

    @staticmethod
    def of(source: Path | str, label: str, key: object) -> ModelCache:
        label = re.sub(r"[^A-Za-z0-9.-]+", "_", label)[:64]
        return ModelCache(cache_folder() / "models" / f"{label}-{digest(key)}", source)

    @staticmethod
    def at(folder: Path) -> ModelCache:
        try:
            record = json.loads((folder / "source").read_bytes())
            return ModelCache(folder, (Path if record["is_local"] else str)(record["source"]), record["host"])
        except OSError, ValueError, LookupError, TypeError:
            return ModelCache(folder, None)

    @staticmethod
    def all() -> list[ModelCache]:
        return [*map(ModelCache.at, sorted((cache_folder() / "models").glob(f"*-{HEX}")))]

    def files(self, kind: str = "*", version: object = None) -> list[Path]:
        return sorted(self.folder.glob(f"{HEX if version is None else digest(version)}*.{kind}"))

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(path.stat().st_size for path in self.folder.glob("*"))

    def open[Opened](
        self, kind: str, version: object, write: Callable[[Path], None], read: Callable[[MappedFile, str], Opened]
    ) -> Opened:
        """Gives `read` the file and its digest. One that is absent or damaged is first made by `write`.

        `version` is everything but the source that its bytes depend on. Other versions are removed.
        """
        with suppress(OSError, ModelError):  # it may be removed at any moment
            if found := self._verified(kind, version):
                self._record_source()
                return read(*found)
        try:
            with self._lock():
                # Whoever held the lock may have written it.
                return read(*self._verified(kind, version) or self._make(kind, version, write))
        except OSError as error:
            cause = error.strerror or str(error)
        try:
            with memory_file() as path:
                write(path)
                with FileIO(path) as file:  # Windows cannot remove a file that is mapped
                    opened = read(MappedFile(path, copy=sys.platform == "win32"), content_digest(file))
        except OSError as error:
            advice = f"free some space, or set {CACHE_VARIABLE}"
            raise ModelError(f"cannot write to the cache ({cause}) or to memory; {advice}") from error
        if not self.is_in_memory:
            message = "cannot write to %s (%s), so the model is prepared in memory at every start; set %s to a folder"
            log.warning(message, cache_folder(), cause, CACHE_VARIABLE)
        self.is_in_memory = True
        return opened

    def remove(self, wait: bool = True) -> None:
        """Leaves files that are not ours. Unless it may `wait` for a process that writes here, raises TimeoutError."""
        with self._lock(wait):
            self._clear()

    def _clear(self) -> None:
        remove_partials(self.folder)
        for path in [*self.files(), self.folder / "source", self.folder / "lock"]:
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()

    def _lock(self, wait: bool = True) -> AbstractContextManager[object]:
        from filelock import FileLock

        (folder := cache_folder() / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(folder / self.folder.name[-16:], timeout=-1 if wait else 0)

    def _record_source(self) -> None:
        if ModelCache.at(self.folder).source != self.source:
            record = {"source": str(self.source), "is_local": isinstance(self.source, Path), "host": self.host}
            with suppress(OSError), atomic(self.folder / "source") as partial:
                partial.write_text(json.dumps(record), "ascii")

    def _verified(self, kind: str, version: object) -> tuple[MappedFile, str] | None:
        for path in self.files(kind, version):
            with suppress(OSError):
                mapped = MappedFile(path)
                if path.name == f"{digest(version)}-{(found := file_digest(mapped.file))}.{kind}":
                    return mapped, found
        return None

    def _make(self, kind: str, version: object, write: Callable[[Path], None]) -> tuple[MappedFile, str]:
        remove_partials(self.folder)
        if self.files(kind, version):
            log.warning("a file of %s in the cache is damaged, and is made again", self.source)
        for path in self.files(kind):
            path.unlink()
        unnamed = self.folder / f"{'0' * 16}.{kind}"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._record_source()
            with atomic(unnamed) as partial:
                partial.touch()  # fail before the work, not after
                write(partial)
        finally:
            if not self.files():  # a wrong name or a broken model leaves nothing
                self._clear()
        with FileIO(unnamed) as file:
            name = f"{digest(version)}-{content_digest(file)}.{kind}"
        unnamed.replace(self.folder / name)
        if not (found := self._verified(kind, version)):
            raise OSError("it does not keep what is written")
        return found


class CachedGguf(GgufFile):
    """A model's GGUF file in the cache. `variant` is its quant, or "copy" for a user's file as it is."""

    def __init__(self, cache: ModelCache, variant: str, mapped: MappedFile, digest: str) -> None:
        super().__init__(mapped, str(cache.source))
        self.cache, self.variant, self.digest = cache, variant, digest


@contextmanager
def memory_file() -> Iterator[Path]:
    """A path to write and to map; the mapping outlives it. Only Linux has files without a folder."""
    if sys.platform == "linux":
        # Through libc, since the portable builds of Python, such as uv's, lack os.memfd_create.
        if (descriptor := ctypes.CDLL(None).memfd_create(b"transcribe-ggml", MFD_CLOEXEC)) < 0:
            raise OSError("no file can be made in memory")
        with FileIO(descriptor) as file:
            yield Path(f"/proc/self/fd/{file.fileno()}")
    else:
        from tempfile import TemporaryDirectory

        with TemporaryDirectory() as folder:
            yield Path(folder, "weights")
