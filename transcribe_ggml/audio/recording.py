"""Any source as a stream of mono samples on its own timeline."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias, cast

import numpy as np

from ..errors import AudioError
from ..ggml import Array
from . import SAMPLE_RATE
from .samples import ArrayReader, Resampler, mono

if TYPE_CHECKING:
    import av

Source: TypeAlias = "str | os.PathLike[str] | bytes | BinaryIO | Array | Recording"
Gap = int  # this many samples have no sound
JITTER = 0.05  # seconds by which a container's times may wander
MOST_FAILURES = 1000  # in a row, after which nothing more is coming
UNKNOWN_RIFF_SIZES = 0x7FFF_0000  # and up, which programs write to a pipe
WITHOUT_GAPS = {"flac"}  # so that a gap is lost data
GUESSED_DURATIONS = {"mp3", "aac", "ac3", "eac3", "dts", "amr"}  # FFmpeg works these out from a bit rate


class Recording:
    """Iterate over it once. `sample_rate` is that of an array; files carry their own."""

    def __init__(self, source: Source, sample_rate: int = SAMPLE_RATE) -> None:
        self.source, self.sample_rate = source, sample_rate
        self.name = (
            os.fspath(source) if isinstance(source, str | os.PathLike) else str(getattr(source, "name", "the audio"))
        )
        self.expected: float | None = None  # seconds, known once the first block is out
        self.damage: list[tuple[float, float]] = []
        self.watch: Callable[[Array | Gap], None] | None = None  # sees a file's channels before they are mixed
        self._time = 0.0  # at the end of what is decoded
        self._riff_size = 0

    def __iter__(self) -> Iterator[Array | Gap]:
        if isinstance(inner := self.source, Recording):  # of a subclass, which watches or trims what it reads
            self.name, self.damage, inner.watch = inner.name, inner.damage, inner.watch or self.watch
            for block in inner:
                self.expected = inner.expected
                yield block
            return
        if isinstance(self.source, np.ndarray):
            reader = ArrayReader(self.sample_rate)
            self.expected = max(self.source.shape, default=0) / self.sample_rate
            yield from reader.feed(self.source, last=True)
            return
        import av  # slow to import, and callers with arrays never need it

        try:
            with ExitStack() as stack:
                for block in self._blocks(stack.enter_context(self._container(stack))):
                    if self.watch:
                        self.watch(block)
                    yield block if isinstance(block, Gap) else mono(block, self.name)
        except av.FFmpegError as error:
            raise AudioError(
                f"{self.name} is not audio that FFmpeg can decode ({error.strerror}); check that it plays"
            ) from error
        except OSError as error:
            raise AudioError(f"cannot read {self.name}: {error.strerror or error}; check the path") from error

    def _container(self, stack: ExitStack) -> av.container.InputContainer:
        import av

        file: Any = self.source
        if isinstance(file, str | os.PathLike):
            file = stack.enter_context(Path(file).open("rb"))  # noqa: SIM115
        elif isinstance(file, bytes | bytearray | memoryview):
            file = io.BytesIO(file)
        if not hasattr(file, "read") or isinstance(file, io.TextIOBase):
            raise AudioError(f"cannot take {type(file).__name__} as audio; give a path, bytes, binary file or array")
        start = file.tell() if getattr(file, "seekable", bool)() else None
        head = file.read(12)
        if not head:
            raise AudioError(f"{self.name} is empty; record or copy it again")
        if head.startswith(b"RIFF") and (size := int.from_bytes(head[4:8], "little")) < UNKNOWN_RIFF_SIZES:
            self._riff_size = size  # FFmpeg does not mind when a WAV is shorter than its header says
        if start == 0:
            file.seek(0)
        else:
            file = stack.enter_context(Rejoined(head, file))
            if head[4:8] == b"ftyp":  # MP4 may keep its index at the end, which cannot be reached in a pipe
                file = file.spooled(stack)
        # With no protocol allowed, a playlist cannot make FFmpeg open anything but the file that we hand it.
        options: dict[str, Any] = {"container_options": {"protocol_whitelist": "none"}}
        if int(av.__version__.partition(".")[0]) < 19:  # these raise on a tag that is not UTF-8
            options["metadata_errors"] = "ignore"
        return cast("av.container.InputContainer", av.open(file, "r", **options))

    def _blocks(self, container: av.container.InputContainer) -> Iterator[Array | Gap]:
        if not container.streams.audio:
            raise AudioError(f"{self.name} has no sound track; give a file that has one")
        stream = cast("av.AudioStream", container.streams.best("audio") or container.streams.audio[0])
        self.expected = container.duration / 1e6 if container.duration else None
        origin, resampler = (container.start_time or 0) / 1e6, Resampler()
        frames = ((frame, frame.time) for frame in self._frames(container, stream))
        for (frame, time), (_, following) in pairwise(chain(frames, [(None, None)])):
            assert frame
            ahead = 0 if time is None else time - origin - self._time
            if abs(ahead) > JITTER and following is not None and time is not None and 0 <= following - time < 1:
                if ahead < 0:  # joined files start their clocks again
                    origin += ahead
                else:
                    yield from resampler.flush()
                    yield round(ahead * SAMPLE_RATE)
                    if self._time and container.format.name in WITHOUT_GAPS:
                        self._note_damage()
                    self._extend_damage(self._time + ahead)
                    self._time += ahead
            self._time += frame.samples / frame.sample_rate
            yield from resampler.feed(frame)
        yield from resampler.flush()

        declared = declared_end(container, stream) - origin
        if (container.size or 0) > 0 and (self._time + 1 < declared or (container.size or 0) + 8 < self._riff_size):
            self._note_damage()
            self._extend_damage(max(declared, self._time))

    def _frames(self, container: av.container.InputContainer, stream: av.AudioStream) -> Iterator[av.AudioFrame]:
        """Steps over damaged packets, so that they cost only their own sound."""
        import av

        failures, decoded, first_error = 0, False, None
        while failures < MOST_FAILURES:
            try:
                for packet in container.demux(stream):
                    if packet.is_corrupt and container.format.name != "wav":  # a WAV's last packet is just short
                        self._note_damage()
                    try:
                        for frame in packet.decode():
                            failures, decoded = 0, True
                            yield frame
                    except av.FFmpegError as error:
                        first_error = first_error or error
                        self._note_damage()
                break
            except av.FFmpegError as error:
                failures, first_error = failures + 1, first_error or error
                self._note_damage()
        if first_error and not decoded:
            raise first_error

    def _note_damage(self) -> None:
        if not self._extend_damage(self._time):
            self.damage.append((round(self._time, 3), round(self._time, 3)))

    def _extend_damage(self, end: float) -> bool:
        """If the last damage reaches to about here."""
        if adjoins := bool(self.damage) and self._time - self.damage[-1][1] < 1:
            self.damage[-1] = (self.damage[-1][0], round(end, 3))
        return adjoins


def declared_end(container: av.container.InputContainer, stream: av.AudioStream) -> float:
    """Where the file says that its sound ends, or 0."""
    if container.format.name in GUESSED_DURATIONS:
        return 0
    if stream.duration and stream.time_base:
        return float((stream.duration + (stream.start_time or 0)) * stream.time_base)
    if tag := re.fullmatch(r"(\d+):(\d+):(\d+)[.\d]*", stream.metadata.get("DURATION", "")):  # Matroska's
        return 3600 * int(tag[1]) + 60 * int(tag[2]) + int(tag[3])
    return 0


class Rejoined(io.RawIOBase):
    """A stream that cannot seek, with the bytes that were already taken from it put back."""

    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self.head, self.rest = head, rest
        self.failure: BaseException | None = None

    def read(self, size: int = -1) -> bytes:
        head, self.head = self.head[:size], self.head[size:]
        try:
            return b"" if self.failure else head or self.rest.read(size)
        except BaseException as error:  # FFmpeg would swallow Ctrl-C and read on, so it gets an end of file for now
            self.failure = error
            return b""

    def __exit__(self, *error: object) -> None:
        if self.failure:
            raise self.failure

    def readable(self) -> bool:
        return True

    def spooled(self, stack: ExitStack) -> BinaryIO:
        import shutil
        import tempfile

        file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(self, file)
        file.seek(0)
        return cast(BinaryIO, file)
