"""Splits a file where another begins or its stream restarts, and mends the sizes at which FFmpeg would stop early."""

import re
import zlib
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from .elementary import TAG, elementary_parts, has_frames, in_sync, skip_id3
from .reader import BLOCK, ByteStream, FileRange, Part, Reader, patched, skip

LONGEST_HEADER = 1 << 24
LONGEST_TRAILER = 1 << 27  # a chunk that is not sound
UNKNOWN_SIZES = 0x7F00_0000  # and up, which programs write to a pipe
PROBE_BYTES = 1 << 16

STARTS = {
    "wav": rb"RIFF....WAVE|RF64....WAVE|BW64....WAVE",
    "w64": rb"riff\x2e\x91\xcf\x11\xa5\xd6",
    "aiff": rb"FORM....AIF[FC]",
    "caf": rb"caff\x00\x01\x00\x00desc",
    "ogg": rb"OggS\x00\x02\x00{8}",
    "flac": rb"fLaC[\x00\x80]\x00\x00\x22",
    "matroska": rb"\x1a\x45\xdf\xa3.{1,8}\x42[\x82\x86\xf7]",
    "flv": rb"FLV\x01.\x00\x00\x00\x09",
    "asf": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11\xa6\xd9",
    "mp4": rb"\x00\x00..(?:ftyp|styp)",
}
START = {name: re.compile(pattern, re.DOTALL) for name, pattern in STARTS.items()}
ANY_START = re.compile(b"|".join(STARTS.values()), re.DOTALL)

Walker = Callable[[Reader, Part], Iterator[bytes]]  # gives a part's bytes, and notes in it how they ended


def parts(reader: Reader, probe: Callable[[bytes], str]) -> Iterator[Part]:
    """Finish each before asking for the next. `probe` gives FFmpeg's name for the format that begins so."""
    skip_id3(reader)
    while True:
        head = reader.peek(32)
        name = next((name for name, start in START.items() if start.match(head)), None)
        name = name or ("mp3" if in_sync(reader) else probe(reader.peek(PROBE_BYTES)))
        if name in ("mp3", "aac", "ac3", "eac3") and has_frames(reader, PROBE_BYTES):
            yield from elementary_parts(reader)
            return
        if name == "mpegts":
            while reader.peek(1):
                yield streamed(reader, transport_stream, name)
            return
        if name not in START or not START[name].match(head):
            yield rest(reader)
            return
        if name in CHUNKS:
            yield chunked(reader, name)
        elif name == "mp4":
            yield mp4(reader)
        elif name == "matroska" and (window := whole_matroska(reader)):
            yield Part(window)
        else:
            yield streamed(reader, WALKERS[name])
        skip(reader.until(ANY_START))
        if not reader.peek(1):
            return


def rest(reader: Reader) -> Part:
    if not reader.seekable:
        return Part(ByteStream(reader.take()), is_last=True)
    window = FileRange(reader, reader.position, reader.size())
    reader.seek(reader.size())
    return Part(window, is_last=True)


def streamed(reader: Reader, walk: Walker, format: str | None = None) -> Part:
    """A part whose end is found on the way there."""
    part = Part(ByteStream(), format)
    part.file.blocks = walk(reader, part)
    return part


def to_next(reader: Reader, start: re.Pattern[bytes]) -> Iterator[bytes]:
    yield reader.read(1)
    yield from reader.until(start)


class Chunks(NamedTuple):
    """How a format that is made of chunks lays them out."""

    first: int
    sound: bytes  # the name of the chunk that holds it
    order: Literal["little", "big"]
    endless: int  # a size with which FFmpeg reads to the end of the file
    name_bytes: int = 4
    size_bytes: int = 4
    alignment: int = 2
    counted: int = 0  # bytes of its own header that a chunk's size includes


CHUNKS = {
    "wav": Chunks(12, b"data", "little", 2**32 - 1),
    "aiff": Chunks(12, b"SSND", "big", 2**32 - 2),
    "caf": Chunks(8, b"data", "big", 2**64 - 1, size_bytes=8, alignment=1),
    "w64": Chunks(40, b"data", "little", 2**48, name_bytes=16, size_bytes=8, alignment=8, counted=24),
}
TRAILER = re.compile(rb"LIST....(?:INFO|adtl)|id3 ....ID3|ID3 ....ID3", re.DOTALL)


def chunked(reader: Reader, name: str) -> Part:
    """WAV and its kin, whose sound may be shorter or longer than their header says."""
    layout, origin = CHUNKS[name], reader.position
    header = layout.name_bytes + layout.size_bytes

    def size_in(chunk: bytes) -> int:
        return max(0, int.from_bytes(chunk[layout.name_bytes : header], layout.order) - layout.counted)

    def ends_sound(following: bytes) -> bool:
        return len(following) < header or any(
            TAG.match(data)
            or ANY_START.match(data)
            or (re.match(rb"[\w ]{4}", data) and size_in(data) < LONGEST_TRAILER)
            for data in (following, following[-size % layout.alignment :])  # not every program pads
        )

    start = layout.first
    while start < LONGEST_HEADER and (chunk := reader.peek(header, start)) and not chunk.startswith(layout.sound):
        start += header + size_in(chunk) + -size_in(chunk) % layout.alignment
    if start >= LONGEST_HEADER or len(chunk) < header:  # not for us to judge
        return rest(reader)
    start, size = start + header, size_in(chunk)
    head = patched(
        reader.peek(start), start - layout.size_bytes, layout.endless.to_bytes(layout.size_bytes, layout.order)
    )
    promised = size < (UNKNOWN_SIZES if layout.size_bytes == 4 else 2**48)
    if head[12:16] == b"ds64":  # RF64 keeps its sizes there
        size, head = int.from_bytes(head[28:36], "little"), patched(head, 28, (2**48).to_bytes(8, "little"))
        promised = size < 2**48
    elif name == "aiff":
        head = patched(head, 4, head[-4:])

    def note_length(part: Part, present: int) -> None:
        if promised and present < size - layout.alignment:
            part.cut, part.lost_ratio = True, size / max(present, 1) - 1

    def walk(reader: Reader, part: Part) -> Iterator[bytes]:
        part.declares_length, part.sound_bytes = False, present or size * promised
        reader.read(start)
        yield head
        if promised:
            yield from reader.take(size)
            note_length(part, reader.position - origin - start)
        if not (promised and ends_sound(reader.peek(48))):
            yield from reader.until(re.compile(STARTS[name] + b"|" + TRAILER.pattern, re.DOTALL))

    present = max(0, reader.size() - origin - start) if reader.seekable else 0
    if reader.seekable and (promised if size > present else ends_sound(reader.read_at(origin + start + size, 48))):
        reader.seek(origin + start + min(size, present))
        skip(reader.until(START[name]))
        part = Part(FileRange(reader, origin, reader.position), declares_length=False)
        note_length(part, present)
        return part
    return streamed(reader, walk)


MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def crc(data: bytes, initial: int) -> bytes:
    """The CRC-32 of Ogg and MPEG, most significant byte first. It is zlib's with the bits of each byte mirrored."""
    value = zlib.crc32(data.translate(MIRRORED), initial ^ 0xFFFF_FFFF) ^ 0xFFFF_FFFF
    return value.to_bytes(4, "little").translate(MIRRORED)


OGG_PAGE = re.compile(rb"OggS\x00")


def ogg(reader: Reader, part: Part) -> Iterator[bytes]:
    """One link of a chain. It is cut if its last page is; not every recorder marks that page as the last."""
    begun, page = False, b""
    while head := reader.peek(27 + 255):
        if not OGG_PAGE.match(head) or len(head) < 27:
            part.cut = not (page and page[5] & 4) and not TAG.match(head)
            yield from to_next(reader, OGG_PAGE)
            continue
        if head[5] & 2 and begun:
            break
        size = 27 + head[26] + sum(head[27 : 27 + head[26]])
        inside = START["ogg"].search(reader.peek(size + 13), 6)
        begun, part.cut, page = not head[5] & 2, False, reader.read(inside.start() if inside else size)
        yield page
    part.cut |= crc(patched(page, 22, bytes(4)), 0) != page[22:26][::-1]


def flac(reader: Reader, part: Part) -> Iterator[bytes]:
    """Leaves out long stretches without a frame, which FFmpeg would hold in memory or give up on."""
    info = reader.peek(22)
    longest_frame = int.from_bytes(info[10:12], "big") * (1 + (info[20:21] or b"\0")[0] // 2 % 8) * 5  # 33 bits each
    yield reader.read(4)
    while header := reader.read(4):
        yield header
        yield from reader.take(int.from_bytes(header[1:], "big"))
        if header[0] & 0x80:  # the last block of metadata
            break
    frame, tail, since = flac_frames_like(reader.peek(4)), b"", 0
    for block in reader.until(START["flac"]):
        if found := frame.search(tail + block):
            yield block if since <= longest_frame else (tail + block)[found.start() :]
        elif since <= longest_frame:
            yield block
        tail, since = block[-3:], 0 if found else since + len(block)


def flac_frames_like(first: bytes) -> re.Pattern[bytes]:
    """Their headers have the rate and the sample size of the first, with any block size and stereo coding."""
    if not re.match(rb"(?s)\xff[\xf8\xf9]..", first):
        return re.compile(rb"\xff[\xf8\xf9]")
    rates, sizes = (re.escape(bytes(range(byte & 15, 256, 16))) for byte in first[2:])
    return re.compile(b"%b[%b][%b]" % (first[:2], rates, sizes))


SEGMENT, CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
# The elements of a file, a segment and a cluster
ELEMENT = re.compile(
    rb"[\xa0\xa3\xa7\xab\xbf\xe7\xec]|\x1a\x45\xdf\xa3|\x18\x53\x80\x67|\x1f\x43\xb6\x75|\x11\x4d\x9b\x74"
    rb"|\x15\x49\xa9\x66|\x16\x54\xae\x6b|\x1c\x53\xbb\x6b|\x19\x41\xa4\x69|\x10\x43\xa7\x70|\x12\x54\xc3\x67"
)
CLUSTER_OR_START = re.compile(CLUSTER + b"|" + STARTS["matroska"], re.DOTALL)


def element(head: bytes) -> tuple[bytes, int, int] | None:
    """A Matroska element's ID, and the sizes of its header and its body."""
    if not (name := ELEMENT.match(head)) or not (size := head[name.end() :]) or not size[0]:
        return None
    width = 9 - size[0].bit_length()
    return name[0], name.end() + width, int.from_bytes(size[:width], "big") & (1 << 7 * width) - 1


def whole_matroska(reader: Reader) -> FileRange | None:
    """One that says how long it is. FFmpeg may need to seek in it, for tracks that are listed at its end."""
    start, header = reader.position, element(reader.peek(12))
    if not reader.seekable or not header or header[2] > BLOCK:
        return None
    segment = element(reader.peek(12, header[1] + header[2]))
    if not segment or (end := start + sum(header[1:]) + sum(segment[1:])) > reader.size():
        return None
    if (following := reader.read_at(end, 32)) and not ANY_START.match(following):
        return None
    reader.seek(end)
    return FileRange(reader, start, end)


def matroska(reader: Reader, part: Part) -> Iterator[bytes]:
    start = reader.position
    while head := reader.peek(16):
        if reader.position > start and START["matroska"].match(head):
            return
        if not (found := element(head)):
            part.cut = not TAG.match(head)
            yield from to_next(reader, CLUSTER_OR_START)
            continue
        name, size, body = found
        size += 0 if name in (SEGMENT, CLUSTER) else body
        end = reader.position + size
        if len(name) == 1 and size < BLOCK and (inside := START["matroska"].search(reader.peek(size + 13))):
            size = inside.start()
        yield from reader.take(size)
        part.cut = reader.position < end


FLV_TAG = re.compile(rb"[\x08\x09\x12].{7}\x00{3}", re.DOTALL)
FLV_TAG_OR_START = re.compile(FLV_TAG.pattern + b"|" + STARTS["flv"], re.DOTALL)


def flv(reader: Reader, part: Part) -> Iterator[bytes]:
    """Wraps broken bytes in tags of no known type, or FFmpeg would take them for new tracks or one vast tag."""

    def size_at(offset: int) -> int:
        return 11 + int.from_bytes(reader.peek(3, offset + 1), "big")

    def resumes(offset: int) -> bool:  # each tag is followed by its size
        size = size_at(offset)
        return reader.peek(1, offset) == b"F" or reader.peek(4, offset + size) == size.to_bytes(4, "big")

    yield reader.read(13)
    while (head := reader.peek(11)) and not START["flv"].match(head):
        if FLV_TAG.match(head):
            size = size_at(0)
            inside = START["flv"].search(reader.peek(size + 12), 1)
            tag = reader.read(inside.start() if inside else size + 4)
            part.cut = len(tag) < size
            yield patched(tag, size, size.to_bytes(4, "big"))
        else:
            part.cut = not TAG.match(head)
            reader.read(1)
            for junk in reader.until(FLV_TAG_OR_START, resumes):
                yield b"\x1f" + len(junk).to_bytes(3, "big") + bytes(7) + junk + (11 + len(junk)).to_bytes(4, "big")


WALKERS: dict[str, Walker] = {
    "ogg": ogg,
    "flac": flac,
    "matroska": matroska,
    "flv": flv,
    "asf": lambda reader, _: to_next(reader, START["asf"]),
}

# A transport packet that begins a program association table or a program map table
TABLE = re.compile(rb"\x47[\x40-\x5f].(?:[\x10-\x1f]|[\x30-\x3f].{1,170}?)\x00[\x00\x02][\xb0-\xb3]", re.DOTALL)
TS_PACKET = 188


def transport_stream(reader: Reader, part: Part) -> Iterator[bytes]:
    """Up to where its tables list a new stream, since PyAV shows only those that were there at the start."""
    listed: dict[bytes, set[bytes]] = {}
    known: dict[bytes, bytes] = {}

    def adds_stream(offset: int) -> bool:
        packet = reader.peek(TS_PACKET, offset)
        if known.get(pid := packet[1:3]) == packet[4:]:  # tables come many times a second
            return False
        known[pid], table = packet[4:], program_table(reader, offset)
        return table is not None and not table[1] <= listed.setdefault(*table)

    tail = b""
    for block in reader.until(TABLE, adds_stream):
        tail = (tail + block[-204:])[-204:]
        yield block
    part.cut = not reader.peek(1) and 0x47 not in tail[-204::16][:2]  # some packets have 16 more bytes


def program_table(reader: Reader, offset: int) -> tuple[bytes, set[bytes]] | None:
    """The program that a table is about (none for the list of programs), and its entries."""

    def payload(packet: bytes) -> bytes:
        return packet[5 + packet[4] if packet[3] & 0x20 else 4 :]

    first = reader.peek(TS_PACKET, offset)
    section = payload(first)[1:]
    size = 3 + (int.from_bytes(section[1:3], "big") & 0x3FF)
    if len(section) < size:  # it goes on in the next packets of its PID
        following, at = reader.peek(BLOCK // 4, offset + TS_PACKET), 0
        while len(section) < size and (at := following.find(bytes([0x47, first[1] & 0x3F, first[2]]), at)) >= 0:
            section += payload(following[at : (at := at + TS_PACKET)].ljust(5))
    section = section[:size]
    if len(section) < 16 or crc(section[:-4], 0xFFFF_FFFF) != section[-4:]:
        return None
    if section[0] == 0:
        return section[6:7], {section[at : at + 4] for at in range(8, len(section) - 4, 4)}
    at, streams = 12 + (int.from_bytes(section[10:12], "big") & 0xFFF), set()
    while at + 5 <= len(section) - 4:
        streams.add(section[at : at + 3])  # its type and PID
        at += 5 + (int.from_bytes(section[at + 3 : at + 5], "big") & 0xFFF)
    return section[3:5], streams


BOX = re.compile(rb"....[\w ]{4}", re.DOTALL)
FRAGMENT = re.compile(rb"moof\x00\x00\x00\x10mfhd")


def mp4(reader: Reader) -> Part:
    """FFmpeg stops at the first broken box, so what lies between there and the next fragment becomes a free box."""
    reader.spool()  # the index may be at the end
    start = at = previous = reader.position
    end, patches, last, last_data = reader.size(), [], b"", 0
    seen: set[bytes] = set()
    cut = fragmented = indexed = headless = False
    while at < end:
        head = reader.read_at(at, 16)
        name, size = head[4:8], int.from_bytes(head[:4], "big")
        size = int.from_bytes(head[8:], "big") if size == 1 else size or end - at
        if b"moov" in seen and name == b"ftyp":
            break
        if BOX.match(head) and size >= 8 and (at + size <= end or name == b"mdat" or not fragmented):
            if name == b"moov" and b"moov" not in seen:
                fragmented = b"mvex" in reader.read_at(at, min(size, BLOCK))
            elif name == b"sidx":
                indexed = b"moof" not in seen  # a later index has only its own fragment
            elif name == b"mdat" and size > 16:
                last_data = at - start
            seen.add(last := name)
            previous, at, fragmented = at, at + size, fragmented or name == b"moof"
            cut = at > end
        elif fragmented:
            broken = previous if last == b"moof" else at
            reader.seek(at + 20)
            skip(reader.until(FRAGMENT))
            if not reader.peek(1):
                cut, end = not TAG.match(head) and b"mfra" not in seen, broken
                break
            at, last, headless = reader.position - 4, b"", headless or not last_data
            patches.append((broken, b"\0\0\0\1free" + (at - broken).to_bytes(8, "big")))
        else:
            at = end
    reader.seek(max(reader.position, min(at, end)))
    window = FileRange(reader, start, min(at, end), patches)
    return Part(window, declares_length=indexed or not fragmented, last_data=last_data, headless=headless, cut=cut)
