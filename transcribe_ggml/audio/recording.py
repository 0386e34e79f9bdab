"""Any source as a stream of samples on its own timeline."""

import io
import logging
import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import numpy as np

from ..arrays import Array
from ..errors import AudioError
from . import SAMPLE_RATE
from .samples import MAX_CHANNELS, ArrayReader, Gap, check_finite

if TYPE_CHECKING:
    import av

    from .reader import ByteStream, Part, Reader

__all__ = ["Gap", "Recording", "Source"]

type Source = str | os.PathLike[str] | bytes | BinaryIO | Array | Recording
ADJOINING = 0.5  # seconds between damaged spans that count as one
ROUNDING = SAMPLE_RATE // 1000  # spans are in whole milliseconds

logger = logging.getLogger("transcribe_ggml")


class NoSound(Exception):
    """A part has no audio track."""


class Recording:
    """Read it once. `sample_rate` is that of an array; files carry their own."""

    def __init__(self, source: Source, sample_rate: int = SAMPLE_RATE) -> None:
        self.source, self.sample_rate = source, sample_rate
        self.name = (
            os.fspath(source) if isinstance(source, str | os.PathLike) else str(getattr(source, "name", "the audio"))
        )
        self.expected: float | None = None  # seconds, known once the first block is out; it may be an estimate
        self.damage: list[tuple[float, float]] = []  # a span of no length marks a loss of unknown length
        self.is_watched = False  # someone waits for its first words, so its first chunks are not batched
        self._samples = 0  # given so far
        self._warned: set[str] = set()

    def read(self, track: int | None = None, channel: int | None = None) -> Iterator[Array | Gap]:
        """Blocks of [channels, samples], with the channels of all tracks that sound together, and gaps between them.

        `track` and `channel` choose one, counted from 0. Where a stream restarts without it, the rest is a gap.
        """
        checked = False
        for block in self._array(track) if isinstance(self.source, np.ndarray) else self._file(track):
            if not isinstance(block, Gap):
                self._check_channels(len(block))
                if channel is not None:
                    if not checked:
                        self._check_choice("channel", channel, len(block))
                    block, checked = block[channel : channel + 1] if channel < len(block) else block.shape[1], True
            yield block

    def _array(self, track: int | None) -> Iterator[Array]:
        samples = cast(Array, self.source)
        self._check_choice("track", track or 0, 1)
        reader = ArrayReader(self.sample_rate)
        self.expected = max(samples.shape, default=0) / self.sample_rate
        yield from reader.feed(samples, last=True)

    def _file(self, track: int | None) -> Iterator[Array | Gap]:
        import av  # slow to import, and callers with arrays never need it

        from .containers import parts

        try:
            with ExitStack() as stack:
                reader, failure = self._reader(stack), None
                for part in parts(reader, self._probe):
                    if self.damage and (lost := round(self.damage[-1][1] * SAMPLE_RATE) - self._samples) > ROUNDING:
                        self._samples += lost
                        yield lost
                    try:
                        yield from self._part(part, reader, track)
                    except (av.FFmpegError, NoSound) as error:  # it costs only this part
                        failure, end = failure or error, self._samples / SAMPLE_RATE
                        if part.is_last and not self._samples:
                            part.file.check()
                            break
                        part.finish()
                        if not isinstance(error, NoSound):
                            self._note(end, end + part.lost_seconds, f"a part cannot be decoded ({error.strerror})")
                if failure and not self._samples:
                    raise failure
        except NoSound:
            raise AudioError(f"{self.name} has no sound track; give a file that has one") from None
        except av.FFmpegError as error:
            raise AudioError(
                f"{self.name} is not audio that FFmpeg can decode ({error.strerror}); check that it plays"
            ) from error
        except OSError as error:
            raise AudioError(f"cannot read {self.name}: {error.strerror or error}; check the path") from error

    def _reader(self, stack: ExitStack) -> Reader:
        from .reader import Reader

        file: Any = self.source
        if isinstance(file, str | os.PathLike):
            file = stack.enter_context(Path(file).open("rb"))  # noqa: SIM115
        elif isinstance(file, bytes | bytearray | memoryview):
            file = io.BytesIO(file)
        if not hasattr(file, "read") or isinstance(file, io.TextIOBase):
            raise AudioError(f"cannot take {type(file).__name__} as audio; give a path, bytes, binary file or array")
        reader = Reader(file, stack)
        if not reader.peek(1):
            raise AudioError(f"{self.name} is empty; record or copy it again")
        return reader

    def _open(self, file: ByteStream, format: str | None = None) -> av.container.InputContainer:
        import av

        # With no protocol allowed, a playlist cannot make FFmpeg open anything but the file that we hand it.
        options: dict[str, Any] = {"container_options": {"protocol_whitelist": "none"}}
        if int(av.__version__.partition(".")[0]) < 19:  # these raise on a tag that is not UTF-8
            options["metadata_errors"] = "ignore"
        if hasattr(file, "seek"):  # fewer calls; a pipe's reader would wait for it to fill
            options["buffer_size"] = 1 << 17
        file.name = self.name
        return cast("av.container.InputContainer", av.open(cast(BinaryIO, file), "r", format, **options))

    def _probe(self, head: bytes) -> str:
        import av

        from .reader import ByteStream

        try:
            with self._open(ByteStream([head])) as container:
                return container.format.name
        except av.FFmpegError:
            return ""

    def _part(self, part: Part, reader: Reader, track: int | None) -> Iterator[Array | Gap]:
        import av

        from .demux import Demuxer
        from .tracks import choose

        offset = self._samples / SAMPLE_RATE
        with self._open(part.file, part.format) as container:
            if not (streams := container.streams.audio):
                raise NoSound
            if not self._samples:
                self._check_choice("track", track or 0, len(streams))
            absent = track is not None and track >= len(streams)
            used = choose(streams, self._warn) if track is None else [0 if absent else track]
            if not used or not streams[used[0]].codec_context:
                raise av.error.DecoderNotFoundError(0, "it has no decoder for this codec")
            self._check_channels(sum(streams[index].codec_context.channels for index in used))
            self._expect(part, container, reader)

            def note(start: float, end: float, reason: str) -> None:
                self._note(offset + start, offset + end, reason)

            demuxer = Demuxer(part, container, [streams[index] for index in used], note)
            for block in demuxer.blocks():
                size = block if isinstance(block, Gap) else check_finite(block, self.name).shape[1]
                self._samples += size
                yield size if absent else block
            if demuxer.error and not demuxer.stacker.position:
                raise demuxer.error
            for index, decoded in zip(used, demuxer.tracks, strict=True):
                if decoded.fault and not decoded.seconds:
                    self._warn(f"has sound that FFmpeg cannot decode; track {index} is silent")
            part.finish()
            for span in demuxer.lost_ends():
                note(*span)

    def _expect(self, part: Part, container: av.container.InputContainer, reader: Reader) -> None:
        import av

        from .reader import FileRange

        seconds = (container.duration or 0) / 1e6
        if part.sound_bytes is not None:
            bit_rate = container.streams.audio[0].codec_context.bit_rate
            seconds = 8 * part.sound_bytes / bit_rate if bit_rate else 0
        elif not seconds and not self._samples and reader.seekable:  # FFmpeg finds it by seeking to the end
            file = FileRange(reader, reader.start, reader.size())
            with suppress(av.FFmpegError), self._open(file) as whole:
                seconds = (whole.duration or 0) / 1e6
            file.check()
        if seconds > 0:
            self.expected = max(self.expected or 0, self._samples / SAMPLE_RATE + seconds)

    def _note(self, start: float, end: float, reason: str) -> None:
        start, end = round(start, 3), round(end, 3)
        span = f"from {start:.2f} to {end:.2f} s" if end > start else f"at {start:.2f} s, for an unknown length"
        logger.info("%s is damaged %s: %s", self.name, span, reason)
        first = last = bisect_left(self.damage, start - ADJOINING, key=lambda span: span[1])
        while last < len(self.damage) and self.damage[last][0] <= end + ADJOINING:
            start, end, last = min(start, self.damage[last][0]), max(end, self.damage[last][1]), last + 1
        self.damage[first:last] = [(start, end)]

    def _warn(self, message: str) -> None:
        if message not in self._warned:  # each part would repeat it
            self._warned.add(message)
            logger.warning("%s %s", self.name, message)

    def _check_choice(self, kind: str, index: int, count: int) -> None:
        if not 0 <= index < count:
            raise AudioError(
                f"{self.name} has {count} {'audio ' * (kind == 'track')}{kind}{'s' * (count != 1)}, "
                f"so there is no {kind} {index}; they are counted from 0"
            )

    def _check_channels(self, count: int) -> None:
        if count > MAX_CHANNELS:
            raise AudioError(f"{self.name} has {count} channels, over the limit of {MAX_CHANNELS}; choose a --track")


def recording_of(source: Source, sample_rate: int = SAMPLE_RATE) -> Recording:
    return source if isinstance(source, Recording) else Recording(source, sample_rate)
