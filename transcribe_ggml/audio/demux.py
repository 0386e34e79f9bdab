"""One part's packets to samples at their true times, and the spans that are lost between them."""

import re
from collections.abc import Callable, Iterator, Sequence

import av

from ..arrays import Array
from . import SAMPLE_RATE
from .elementary import HEADER, parse_frame
from .reader import Part
from .samples import Gap, Resampler
from .tracks import LONGEST_WAIT, Stacker

JITTER = 0.05  # seconds by which a container's times may wander
NEAR = 1.0  # seconds within which a hole or the end is put down to a fault before it
MOST_FAILURES = 1000  # with no byte read, after which nothing more is coming
LONGEST_PAGE = 256  # packets, in Ogg
FRAMES_TO_CHANGE = 8  # in a row with other channels; fewer are garbage that happens to decode
LONGEST_EMPTY_FILE = 1 << 14  # bytes
UNFRAMED = ("pcm", "adpcm", "gsm")
GUESSED_DURATIONS = {
    "mp3",
    "aac",
    "ac3",
    "eac3",
    "dts",
    "amr",
    "mpeg",
    "mpegts",
}  # from a bit rate or the last timestamp


class Demuxer:
    """`note` is given each damaged span, in seconds from the part's start, and the reason for it."""

    def __init__(
        self,
        part: Part,
        container: av.container.InputContainer,
        streams: Sequence[av.AudioStream],
        note: Callable[[float, float, str], None],
    ) -> None:
        self.part, self.container, self.note, self.format = part, container, note, container.format.name
        origin = 0 if part.headless else (container.start_time or 0) / 1e6
        self.origins = [origin]  # one more each time that the clock starts again
        self.stacker = Stacker([stream.codec_context.channels or 1 for stream in streams])
        self.tracks = [Track(self, row, stream) for row, stream in enumerate(streams)]
        self.error: av.FFmpegError | None = None  # the first
        self.last: dict[int, av.Packet[av.stream.Stream]] = {}  # of each stream, video too

    def blocks(self) -> Iterator[Array | Gap]:
        tracks = {track.stream.index: track for track in self.tracks}
        for packet in self._packets():
            if track := tracks.get(packet.stream_index):
                track.decode(packet)
                if self.stacker.fed:
                    for other in self.tracks:  # one that pauses or has ended must hand over what it holds in time
                        if (track.time - max(other.time, other.latest - other.origin)) * SAMPLE_RATE > LONGEST_WAIT / 2:
                            other.place(None)
                            other.flush()
                    yield from self.stacker.blocks()
        for track in self.tracks:
            track.decode(None)
            track.place(None)
            track.flush()
        yield from self.stacker.blocks(last=True)

    def _packets(self) -> Iterator[av.Packet[av.stream.Stream]]:
        """Reads on after errors. FFmpeg steps over most broken bytes in silence, but packets' positions show them."""
        failures, position = 0, -1
        accounted, usual = None, 0.0  # bytes, in packets and between them; the most that normally lie between two
        while failures < MOST_FAILURES:
            try:
                for packet in self.container.demux():
                    if not (size := packet.size):
                        continue
                    if (at := packet.pos) is not None and accounted is None:
                        accounted = at
                    if accounted is not None:
                        if at is not None and (between := at - accounted) > 0:
                            if between > (limit := 2 * usual + 256):
                                for track in self.tracks:
                                    track.skipping += between
                            accounted, usual = at, max(0.99 * usual, min(between, limit))
                        accounted += size
                    self.last[packet.stream_index] = packet
                    yield packet
                return
            except av.FFmpegError as error:
                failures, position = failures + 1 if position == self.part.file.position else 1, self.part.file.position
                self.error = self.error or error
                for track in self.tracks:
                    track.pending = f"the container is broken ({error.strerror})"

    def lost_ends(self) -> Iterator[tuple[float, float, str]]:
        """What each track lacks at its end. Ask once the part is finished, while the container is open."""
        part, declared = self.part, self._declared_end()
        ends = (((last.pts or last.dts or 0) + (last.duration or 0)) * last.time_base for last in self.last.values())
        short = max(ends, default=0) + NEAR < declared  # of every stream, since sound may end before the picture
        decoded_to = max(track.time for track in self.tracks)
        if lost := part.lost_seconds + part.lost_ratio * decoded_to:
            yield decoded_to, decoded_to + lost, "bytes are missing or hold no sound"
            return
        reached = max((last.pos or 0 for last in self.last.values()), default=0)
        empty = not self.last and (self.container.duration or part.file.position > LONGEST_EMPTY_FILE)
        if empty or (not declared and reached < part.last_data):
            yield decoded_to, decoded_to, "FFmpeg finds no more packets"
            return
        for track in [track for track in self.tracks if track.seconds] or self.tracks:
            own = stream_end(track.stream) if declared else 0
            start = track.time if own else decoded_to
            missing = (min(own, declared + self.origins[0]) if own else declared) - track.origin - start
            if declared and missing < 2 * JITTER:
                continue
            exact = own and self.format.startswith("mov")  # its index gives each track's own length
            if (fault := track.last_fault()) or part.cut or (missing > NEAR and (short or exact)):
                yield start, start + missing if declared else start, fault or "the file is cut off"

    def _declared_end(self) -> float:
        guessed = getattr(self.container, "duration_estimation_method", None) == "bitrate"
        if guessed or self.format in GUESSED_DURATIONS or not self.part.declares_length:
            return 0
        return max(0, self.container.duration or 0) / 1e6


def stream_end(stream: av.AudioStream) -> float:
    """Where the file says that a track ends, or 0."""
    if stream.duration and stream.time_base:
        return float((stream.duration + (stream.start_time or 0)) * stream.time_base)
    if tag := re.fullmatch(r"(\d{1,9}):(\d\d):(\d\d(?:\.\d+)?)", stream.metadata.get("DURATION", "")):  # Matroska's
        return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
    return 0


class Track:
    """Decodes one stream. A hole in its timestamps is silence, and damage too where a fault came before it."""

    def __init__(self, demuxer: Demuxer, row: int, stream: av.AudioStream) -> None:
        self.demuxer, self.row, self.stream, self.resampler = demuxer, row, stream, Resampler()
        self.codec, self.tick = stream.codec_context, float(stream.time_base or 0)
        self.origin, self.restarts = demuxer.origins[0], 0
        self.time, self.position = 0.0, 0  # the end of what is placed, and the sample after the last hole
        self.latest = 0.0  # the last packet's timestamp
        self.size, self.seconds = 0, 0.0  # of what is decoded
        self.held: list[av.AudioFrame] = []  # in doubt, until the next timestamp bears theirs out
        self.channels = 0
        self.odd: list[av.AudioFrame] = []  # with another number of them
        self.page: int | None = None
        self.pending: str | None = None  # a fault after the held frames
        self.skipping = 0  # bytes after the held frames
        self.fault = "the first packets are lost" if demuxer.part.headless else None
        self.skipped = 0
        self.fault_time, self.damage_end = 0.0, -NEAR

    def decode(self, packet: av.Packet[av.stream.Stream] | None) -> None:
        if packet is not None:
            if (pts := packet.pts) is not None:
                self.latest = pts * self.tick
            if self.held or self.skipping or self.pending or packet.is_corrupt:
                self._meet(packet)
        try:
            frames = self.codec.decode(packet)
        except av.FFmpegError as error:
            self.demuxer.error = self.demuxer.error or error
            self.fault, self.fault_time = f"a packet cannot be decoded ({error.strerror})", self.time
            return
        self.size += packet.size if packet is not None else 0
        for frame in frames:
            on_time = (pts := frame.pts) is None or abs(pts * self.tick - self.origin - self.time) <= JITTER
            if on_time and not (self.held or self.fault or self.skipped):
                self._append(frame)
            else:
                self.held.append(frame)

    def _meet(self, packet: av.Packet[av.stream.Stream]) -> None:
        time = None if (pts := packet.pts) is None else pts * self.tick
        if self.page is not None:
            # Ogg has one timestamp for each page, at its end, so a hole shows only on the second page after it.
            if packet.pos in (self.page, None) and len(self.held) < LONGEST_PAGE:
                return
            self.page = None
            self.place(time, backwards=True)
        elif self.held:
            self.place(time)
        if self.skipping or self.pending or packet.is_corrupt:
            if self.skipping and self.demuxer.format == "ogg":
                self.page = packet.pos
            # Where packets are cut to a fixed size, the last one is just short.
            corrupt = packet.is_corrupt and self.demuxer.format != "wav" and not self.codec.name.startswith(UNFRAMED)
            self.fault = self.pending or ("a packet is incomplete" if corrupt else self.fault)
            self.skipped, self.skipping, self.pending = self.skipped + self.skipping, 0, None
            self.fault_time = self.time

    def place(self, following: float | None, backwards: bool = False) -> None:
        """Puts the held frames on the timeline, given the timestamp that follows them."""
        frames, self.held = self.held, []
        if not frames:
            return
        seconds = sum(frame.samples / frame.sample_rate for frame in frames)
        time = None if (pts := frames[0].pts) is None else pts * self.tick
        if backwards and following is not None:
            time = following - seconds
        if time is not None and following is not None and 0 <= following - time < seconds + 1:  # else one is wrong
            ahead = time - self.origin - self.time
            if ahead < -JITTER:
                ahead = self._go_back(time, ahead)
            if ahead > (JITTER / 10 if self.fault else JITTER):
                self._hole(ahead)
        if self.time > self.fault_time + NEAR:
            self.fault, self.skipped = None, 0
        for frame in frames:
            self._append(frame)

    def _append(self, frame: av.AudioFrame) -> None:
        channels = frame.layout.nb_channels
        if self.odd and channels != self.odd[0].layout.nb_channels:
            self.flush()
        seconds, frames = frame.samples / frame.sample_rate, [frame]
        self.time += seconds
        self.seconds += seconds
        if self.channels and channels != self.channels:
            self.odd.append(frame)
            if len(self.odd) < FRAMES_TO_CHANGE:
                return
            frames, self.odd = self.odd, []
        self.channels = channels
        for frame in frames:
            for block in self.resampler.feed(frame):
                self.demuxer.stacker.feed(self.row, self.position, block)

    def _go_back(self, time: float, ahead: float) -> float:
        """Joined streams start their clocks again: all tracks then go on together, after the longest."""
        origins = self.demuxer.origins
        if ahead > -NEAR:
            self.origin += ahead
            return 0
        if self.restarts == len(origins) - 1:
            origins.append(time - max(track.time for track in self.demuxer.tracks))
        self.restarts, self.origin = len(origins) - 1, min(origins[-1], time - self.time)
        self.fault, self.skipped = None, 0
        return time - self.origin - self.time

    def _hole(self, seconds: float) -> None:
        reason = self.fault
        if self.seconds and not reason:
            if self.skipped > seconds * self.size / self.seconds / 4:
                reason = f"{self.skipped} bytes hold no sound"
            elif self.demuxer.format == "flac" or self.time < self.damage_end + NEAR:  # FLAC has no holes of its own
                reason = "frames are missing"
        if reason:
            self.damage_end = self.time + seconds
            self.demuxer.note(self.time, self.damage_end, reason)
        self.flush()
        self.time += seconds
        self.position, self.fault, self.skipped = round(self.time * SAMPLE_RATE), None, 0

    def flush(self) -> None:
        for block in self.resampler.flush():
            self.demuxer.stacker.feed(self.row, self.position, block)
        if self.odd:
            seconds = sum(frame.samples / frame.sample_rate for frame in self.odd)
            self.demuxer.note(self.time - seconds, self.time, "a few frames have another number of channels")
            self.odd, self.position = [], round(self.time * SAMPLE_RATE)

    def last_fault(self) -> str | None:
        """One just before the end, which no later timestamp could measure."""
        if not self.seconds:
            return None
        if self.demuxer.format == "ogg" and self.skipped > self.size / self.seconds / 4:
            return f"{self.skipped} bytes hold no sound"
        if self.demuxer.format.startswith("mpeg"):  # these do not say how long they are, but their frames do
            packet = self.demuxer.last[self.stream.index]
            if (frame := parse_frame(bytes(packet)[:HEADER])) and frame.size > packet.size:
                return "the last frame is incomplete"
        return self.fault or self.pending
