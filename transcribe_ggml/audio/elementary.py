"""Elementary streams of MP3, AAC and AC-3. They have no timestamps, so only their bytes can tell what is lost."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from .reader import BLOCK, ByteStream, Part, Reader, patched, skip

HEADER = 7  # bytes, enough for each kind of frame
LONGEST_FRAME = 8192
FRAMES_TO_SYNC = 4  # in a row, which random bytes do not give
MOST_PADDING = 4096  # bytes after the last frame that mean nothing
LOWEST_BYTE_RATE = 1000
SYNC = re.compile(rb"\xff[\xe2-\xe7\xf0-\xff][\x00-\xef]|\x0b\x77|ID3[\x02-\x04]\x00")
TAG = re.compile(rb"ID3[\x02-\x04]\x00|TAG|APETAGEX|LYRICSBEGIN")

MPEG2_KBPS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
MPEG_KBPS = {  # by whether it is MPEG-1, and by layer
    (True, 1): tuple(range(32, 449, 32)),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): MPEG2_KBPS,
    (False, 3): MPEG2_KBPS,
}
AAC_RATES = (96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000, 7350)
AC3_RATES = (48000, 44100, 32000)
AC3_KBPS = (*MPEG_KBPS[True, 3], 384, 448, 512, 576, 640)


class Frame(NamedTuple):
    format: str
    kind: tuple[int, ...]  # such as its rate and channels, which stay the same throughout a stream
    size: int
    seconds: float


def parse_frame(header: bytes) -> Frame | None:
    if len(header) < HEADER:
        return None
    if header[0] == 0xFF:
        return adts_frame(header) if header[1] & 0xF6 == 0xF0 else mpeg_frame(header[1:4])
    return ac3_frame(header) if header.startswith(b"\x0b\x77") else None


@lru_cache(256)
def mpeg_frame(header: bytes) -> Frame | None:
    second, third, fourth = header
    version, layer, bit_rate, rate = second >> 3 & 3, 4 - (second >> 1 & 3), third >> 4, third >> 2 & 3
    if second < 0xE0 or version == 1 or layer == 4 or bit_rate in (0, 15) or rate == 3:
        return None
    rate = (44100, 48000, 32000)[rate] // {3: 1, 2: 2, 0: 4}[version]
    samples, slot = (384, 4) if layer == 1 else (576 if layer == 3 and version != 3 else 1152, 1)
    slots = samples * MPEG_KBPS[version == 3, layer][bit_rate - 1] * 125 // (rate * slot) + (third >> 1 & 1)
    return Frame("mp3", (rate, layer, fourth >> 6 == 3), slots * slot, samples / rate)


def adts_frame(header: bytes) -> Frame | None:
    rate, size = header[2] >> 2 & 15, int.from_bytes(header[3:6], "big") >> 5 & 0x1FFF
    if rate >= len(AAC_RATES) or size <= HEADER:
        return None
    channels = (header[2] & 1) << 2 | header[3] >> 6
    return Frame("aac", (AAC_RATES[rate], channels), size, 1024 * (1 + (header[6] & 3)) / AAC_RATES[rate])


def ac3_frame(header: bytes) -> Frame | None:
    version, code = header[5] >> 3, header[4] & 63
    if header[4] >> 6 == 3 or version > 16:
        return None
    rate = AC3_RATES[header[4] >> 6]
    if version > 10:  # E-AC-3, whose further substreams take no time of their own
        size, blocks = 2 + 2 * (int.from_bytes(header[2:4], "big") & 0x7FF), (1, 2, 3, 6)[code >> 4]
        seconds = 0 if header[2] & 0x78 else 256 * blocks / rate
        return Frame("eac3", (rate,), size, seconds) if size > HEADER else None
    if code >= 2 * len(AC3_KBPS):
        return None
    words = AC3_KBPS[code // 2] * 96_000 // rate + (code & 1 if rate == 44100 else 0)
    return Frame("ac3", (rate,), 2 * words, 1536 / rate)


class Totals(NamedTuple):
    """What the Xing or VBRI header in an MP3's first frame says of the file. 0 where it does not say."""

    seconds: float
    size: int
    size_offset: int = 0  # in the frame


def parse_totals(data: bytes, frame: Frame) -> Totals | None:
    def number(at: int) -> int:
        return int.from_bytes(data[at : at + 4], "big")

    if frame.format != "mp3":
        return None
    if data[36:40] == b"VBRI":
        return Totals(number(50) * frame.seconds, number(46))
    for at in 13, 21, 36:  # after side information of each size
        if data[at : at + 4] in (b"Xing", b"Info") and (flags := number(at + 4)) < 256:
            seconds = number(at + 8) * frame.seconds * (flags & 1)
            return Totals(seconds, number(at + 12), at + 12) if flags & 3 == 3 else Totals(seconds, 0)
    return None


def in_sync(reader: Reader, offset: int = 0) -> Frame | None:
    """The frame there, if more of its kind follow it or the file ends with them."""
    first = parse_frame(reader.peek(HEADER, offset))
    for count in range(FRAMES_TO_SYNC):
        header = reader.peek(HEADER + 1, offset)
        if count > 1 and (TAG.match(header) or (not header and reader.peek(1, offset - 1))):
            break
        if not first or not (frame := parse_frame(header)) or frame.kind != first.kind:
            return None
        offset += frame.size
    return first


def has_frames(reader: Reader, within: int) -> bool:
    return any(in_sync(reader, match.start()) for match in SYNC.finditer(reader.peek(within)))


def id3_size(header: bytes) -> int:
    if not re.match(rb"(?s)ID3[\x02-\x04]\x00.[\x00-\x7f]{4}", header):
        return 0
    return sum(byte << 7 * place for place, byte in enumerate(header[9:5:-1])) + (20 if header[5] & 16 else 10)


def skip_id3(reader: Reader) -> None:
    while size := id3_size(reader.peek(10)):
        skip(reader.take(size))


def find_frames(reader: Reader) -> tuple[Frame | None, int]:
    """Goes to the next frames. Also gives the bytes on the way there, up to the first tag."""
    tagged, junk = bool(TAG.match(reader.peek(16))), 0
    while True:
        size = skip(reader.until(SYNC, lambda at: id3_size(reader.peek(10, at)) or in_sync(reader, at)))
        junk += 0 if tagged else size
        if not id3_size(reader.peek(10)):
            return in_sync(reader), junk
        skip_id3(reader)
        tagged = True


@dataclass
class FrameRun:
    """Frames that follow each other."""

    reader: Reader
    first: Frame
    size: int = 0
    seconds: float = 0
    junk: int = 0  # bytes after it
    cut: bool = False
    following: Frame | None = None
    resumes: bool = False  # whether what follows is of the same file

    def blocks(self) -> Iterator[bytes]:
        while True:
            yield from self._frames()
            self.following, self.junk = find_frames(self.reader)
            self.resumes = bool(
                self.following
                and self.following.kind == self.first.kind
                and not parse_totals(self.reader.peek(64), self.following)
            )
            if not self.resumes or self.junk > self.first.size / 2:
                return

    def _frames(self) -> Iterator[bytes]:
        at, kind = BLOCK, self.first.kind
        while at >= BLOCK:
            data, at = self.reader.peek(BLOCK + LONGEST_FRAME), 0
            while at < BLOCK and (frame := parse_frame(data[at : at + HEADER])) and frame.kind == kind:
                if (end := at + frame.size) > len(data):
                    self.cut = True
                    break
                # Another file begins with its totals, in a frame whose side information is zeros.
                if not data[at + HEADER] and self.size + at and parse_totals(data[at : at + 64], frame):
                    break
                at = end
                self.seconds += frame.seconds
            self.size += at
            yield self.reader.read(at)


class File:
    """The runs of one file, between which sound is lost."""

    def __init__(self, reader: Reader, first: Frame) -> None:
        self.reader, self.totals = reader, parse_totals(reader.peek(64), first) or Totals(0, 0)
        self.size, self.seconds, self.lost = 0, 0.0, 0.0  # so far
        self.seconds_per_byte: float | None = None

    def blocks(self, run: FrameRun, part: Part) -> Iterator[bytes]:
        blocks = run.blocks()
        if not self.size and self.totals.size_offset:
            # FFmpeg keeps the encoder's padding unless it can match this size to the file's, or the size is 0.
            yield patched(next(blocks), self.totals.size_offset, bytes(4))
        yield from blocks
        self.size, self.seconds = self.size + run.size, self.seconds + run.seconds
        if not run.resumes:
            missing = self.totals.seconds - self.seconds - self.lost
            part.lost_seconds = missing if missing > 2 * run.first.seconds else 0
            part.cut = run.cut or (run.junk > MOST_PADDING and not self.totals.seconds)
            return
        if self.totals.seconds:
            self.reader.spool()  # the file has an end, and its frames must be counted
        if self.seconds_per_byte is None or not self.reader.seekable:
            self.seconds_per_byte = self._seconds_per_lost_byte(run)
        part.lost_seconds = run.junk * self.seconds_per_byte
        self.lost += part.lost_seconds

    def _seconds_per_lost_byte(self, run: FrameRun) -> float:
        """By how much sound the file lacks of its header's count, or else by its mean bit rate."""
        size, seconds, junk, totals = self.size, self.seconds, run.junk, self.totals
        reader = self.reader.fork(self.reader.position) if self.reader.seekable else None
        while reader and run.following and run.resumes:
            skip((run := FrameRun(reader, run.following)).blocks())
            size, seconds, junk = size + run.size, seconds + run.seconds, junk + run.junk * run.resumes
        if totals.seconds and totals.seconds > seconds - 1:
            return min(max(0, totals.seconds - seconds) / max(junk, totals.size - size), 1 / LOWEST_BYTE_RATE)
        return seconds / max(size, 1)


def elementary_parts(reader: Reader) -> Iterator[Part]:
    """A part for each run of frames, so that a decoder never sees what lies between them."""
    untagged = reader.position == reader.start  # tags may be longer than they say
    (frame, junk), file = find_frames(reader), None
    if untagged and junk > MOST_PADDING:
        yield Part(ByteStream(), cut=True)
    while frame:
        file, run = file or File(reader, frame), FrameRun(reader, frame)
        part = Part(ByteStream(), frame.format, declares_length=False)
        part.file.blocks = file.blocks(run, part)
        yield part
        frame, file = run.following, file if run.resumes else None
