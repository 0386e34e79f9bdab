"""The bytes of a file or pipe, and the pieces of it that FFmpeg is handed as files."""

import io
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import BinaryIO

BLOCK = 1 << 15
LONGEST_MATCH = 256


class Reader:
    """Reads forward and can look ahead, in a pipe too."""

    def __init__(self, file: BinaryIO, stack: ExitStack) -> None:
        self.file, self.stack = file, stack
        self.seekable: bool = getattr(file, "seekable", bool)()
        self.start = self.position = file.tell() if self.seekable else 0
        self._buffer, self._at, self._ended = b"", 0, False

    def peek(self, size: int, offset: int = 0) -> bytes:
        while (held := len(self._buffer) - self._at) < offset + size and not self._ended:
            if self.seekable:
                self.file.seek(self.position + held)
            more = self.file.read(max(BLOCK, held, offset + size - held)) or b""
            self._buffer, self._at, self._ended = self._buffer[self._at :] + more, 0, not more
        return self._buffer[self._at + offset : self._at + offset + size]

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self._at += len(data)
        self.position += len(data)
        return data

    def take(self, size: int = 1 << 62) -> Iterator[bytes]:
        while data := self.read(min(size, BLOCK)):
            size -= len(data)
            yield data

    def until(self, pattern: re.Pattern[bytes], accept: Callable[[int], object] | None = None) -> Iterator[bytes]:
        """Stops before the first match that `accept`, which is given its offset from here, agrees to."""
        while data := self.peek(BLOCK + LONGEST_MATCH):
            at = -1
            while (match := pattern.search(data, at + 1)) and (at := match.start()) < BLOCK:
                if not accept or accept(at):
                    yield self.read(at)
                    return
            yield self.read(BLOCK)

    def spool(self) -> None:
        """Makes a pipe seekable, by copying the rest of it to a temporary file. Positions then count from here."""
        import tempfile

        if not self.seekable:
            file = self.stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            file.writelines(self.take())
            self.file, self.seekable, self.start = file, True, 0
            self.seek(0)

    # The rest need a seekable file.

    def seek(self, position: int) -> None:
        self.position, self._buffer, self._at, self._ended = position, b"", 0, False

    def fork(self, position: int) -> Reader:
        reader = Reader(self.file, self.stack)
        reader.seek(position)
        return reader

    def read_at(self, position: int, size: int) -> bytes:
        self.file.seek(position)
        return self.file.read(size)

    def size(self) -> int:
        self.file.seek(0, io.SEEK_END)
        return self.file.tell()


def skip(blocks: Iterable[bytes]) -> int:
    return sum(map(len, blocks))


class ByteStream:
    """Blocks of bytes as a file that cannot seek."""

    def __init__(self, blocks: Iterable[bytes] = ()) -> None:
        self.blocks, self.rest = iter(blocks), b""
        self.name = ""  # FFmpeg tells formats without a header by their extension
        self.position = 0
        self.failure: BaseException | None = None

    def read(self, size: int) -> bytes:
        try:
            data = b"" if self.failure else self._read(size)
        except BaseException as error:  # FFmpeg would swallow Ctrl-C and read on, so it gets an end of file for now
            self.failure, data = error, b""
        self.position += len(data)
        return data

    def check(self) -> None:
        if self.failure:
            raise self.failure

    def _read(self, size: int) -> bytes:
        self.rest = self.rest or next(filter(None, self.blocks), b"")
        data, self.rest = self.rest[:size], self.rest[size:]
        return data


class FileRange(ByteStream):
    """A range of a seekable file. Each patch, in order of position, stands in for the bytes there."""

    def __init__(self, reader: Reader, start: int, end: int, patches: Sequence[tuple[int, bytes]] = ()) -> None:
        super().__init__()
        self.reader, self.start, self.size, self.patches = reader, start, end - start, patches

    def _read(self, size: int) -> bytes:
        if not 0 <= self.position < self.size:
            return b""
        start = self.start + self.position
        data = self.reader.read_at(start, min(size, self.size - self.position))
        first, last = bisect_left(self.patches, (start,)), bisect_left(self.patches, (start + len(data),))
        for position, patch in self.patches[max(0, first - 1) : last]:
            data = patched(data, position - start, patch)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def tell(self) -> int:
        return self.position


def patched(data: bytes, offset: int, patch: bytes) -> bytes:
    patch, offset = patch[max(0, -offset) :], max(0, offset)
    return (data[:offset] + patch + data[offset + len(patch) :])[: len(data)]


@dataclass
class Part:
    """What FFmpeg can read as one file: a recording has several where it was joined or its stream restarts."""

    file: ByteStream
    format: str | None = None  # FFmpeg's name for it
    declares_length: bool = True  # whether the duration that FFmpeg finds is a promise
    sound_bytes: int | None = None  # where they tell the length better than FFmpeg does; 0 if they are unknown
    last_data: int = 0  # an offset that its packets should reach
    headless: bool = False  # its first packets are lost, so its clock starts at 0 and not with them
    is_last: bool = False  # known to be, so that nothing need be read after it fails
    # These are known once it is finished:
    cut: bool = False
    lost_seconds: float = 0  # after its end
    lost_ratio: float = 0  # the same, as a multiple of its own length

    def finish(self) -> None:
        """Reads what FFmpeg left of it."""
        self.file.check()
        skip(self.file.blocks)
