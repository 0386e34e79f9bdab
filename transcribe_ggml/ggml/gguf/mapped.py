"""Files of weights, mapped into memory."""

import mmap
import os
import weakref
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...errors import ModelError
from ..native import aligned_bytes


class MappedFile:
    """Only for files of our own, which are removed or replaced but never rewritten: a mapping shows every change."""

    def __init__(self, path: Path, copy: bool = False) -> None:
        """`copy` reads it into memory instead, and lets go of the file."""
        self.path, self._mapping = path, None
        if copy:
            self.data = aligned_bytes(path.stat().st_size)
            with path.open("rb") as file:
                file.readinto(self.data.data)
            self.data.flags.writeable = False
            return
        self.file = path.open("rb", buffering=0)
        weakref.finalize(self, self.file.close)
        self._state = self._size_and_time()
        if self._state[0]:  # an empty file cannot be mapped
            self._mapping = mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ)
        self.data = np.frombuffer(self._mapping or b"", np.uint8)

    def _size_and_time(self) -> tuple[int, int]:
        stat = os.fstat(self.file.fileno())
        return stat.st_size, stat.st_mtime_ns

    def advise(self, advice: str) -> None:
        """Gives the system a hint such as MADV_HUGEPAGE, where it has that one."""
        with suppress(AttributeError, OSError):
            if self._mapping:
                self._mapping.madvise(getattr(mmap, advice))

    def check(self) -> None:
        """Raises if another program wrote into it, since reading it would then give wrong values, or SIGBUS."""
        with suppress(OSError):  # a network file system may have dropped it
            if not self._mapping or self._size_and_time() == self._state:
                return
        raise ModelError("this model's file in the cache was overwritten while in use; load the model again")
