"""Which of a file's audio tracks are used, and their channels stacked on one timeline."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array
from . import SAMPLE_RATE
from .samples import Gap

if TYPE_CHECKING:
    import av

LONGEST_WAIT = 30 * SAMPLE_RATE  # for a track whose packets lag in the file
NO_LANGUAGE = {"", "und", "unk", "mis", "mul", "zxx"}
# ISO 639's codes for one language: all that have two of three letters, and other common ones.
SAME_LANGUAGES = (
    "sqi alb sq,hye arm hy,eus baq eu,mya bur my,zho chi zh,ces cze cs,nld dut nl,fra fre fr,kat geo ka,deu ger de,"
    "ell gre el,isl ice is,mkd mac mk,mri mao mi,msa may ms,fas per fa,ron rum ro,slk slo sk,bod tib bo,cym wel cy,"
    "eng en,spa es,por pt,ita it,rus ru,jpn ja,kor ko,ara ar,hin hi,pol pl,tur tr,ukr uk,swe sv,dan da,fin fi,nor no"
)
LANGUAGES = {code: codes[:3] for codes in SAME_LANGUAGES.split(",") for code in codes.split()}


def language(stream: av.AudioStream) -> str | None:
    code = (stream.language or "").lower().replace("_", "-").partition("-")[0].strip()
    return None if code in NO_LANGUAGE else LANGUAGES.get(code, code)


def choose(streams: Sequence[av.AudioStream], warn: Callable[[str], None]) -> list[int]:
    """The tracks that sound together. A player offers dubs, commentary and descriptions in place of these."""
    from av.stream import Disposition

    def role(index: int) -> str | None:
        flags = streams[index].disposition
        if flags & Disposition.comment:
            return "commentary"
        if flags & (Disposition.visual_impaired | Disposition.descriptions):
            return "audio description"
        return None

    def label(index: int) -> str:
        return f"track {index} ({', '.join(filter(None, [streams[index].language or 'und', role(index)]))})"

    usable = [index for index, stream in enumerate(streams) if stream.codec_context]
    used = [index for index in usable if not role(index)] or usable
    if len({language(streams[index]) for index in used} - {None}) > 1:
        default = next((index for index in used if streams[index].disposition & Disposition.default), used[0])
        used = [index for index in used if language(streams[index]) in (None, language(streams[default]))]
    if others := [label(index) for index in usable if index not in used]:
        warn(f"has alternative tracks; left out {', '.join(others)}; --track chooses one")
    if usable and (others := [label(index) for index in range(len(streams)) if index not in usable]):
        warn(f"has sound that FFmpeg cannot decode; left out {', '.join(others)}")
    return used


class Queue:
    """One track's blocks that wait for those of the others, each with its first sample's position."""

    def __init__(self, channels: int) -> None:
        self.channels, self.end, self.size = channels, 0, 0
        self.blocks: deque[tuple[int, Array]] = deque()

    def take(self, start: int, end: int) -> Array:
        """A range that lies within the first block, or before it."""
        if not self.blocks or self.blocks[0][0] > start:
            return np.zeros((self.channels, end - start), np.float32)
        _, block = self.blocks.popleft()
        if block.shape[1] > end - start:
            self.blocks.appendleft((end, block[:, end - start :]))
        self.channels, self.size = len(block), self.size - (end - start)
        return block[:, : end - start]


class Stacker:
    """Takes each track's blocks as the file interleaves them, and gives blocks of all their channels."""

    def __init__(self, channels: Sequence[int]) -> None:
        self.queues = [Queue(count) for count in channels]
        self.position = 0  # of what is given next
        self.fed = False

    def feed(self, track: int, position: int, block: Array) -> None:
        """Sound that comes after its time has been given out is late, not lost."""
        queue = self.queues[track]
        position = max(position, queue.end, self.position)
        if not queue.end:
            queue.channels = len(block)
        queue.blocks.append((position, block))
        queue.end, queue.size, self.fed = position + block.shape[1], queue.size + block.shape[1], True

    def blocks(self, last: bool = False) -> Iterator[Array | Gap]:
        self.fed = False
        while firsts := [queue.blocks[0] for queue in self.queues if queue.blocks]:
            if not last and len(firsts) < len(self.queues) and max(queue.size for queue in self.queues) <= LONGEST_WAIT:
                return
            start = self.position
            if (sound := min(position for position, _ in firsts)) > start:
                self.position = sound
                yield sound - start
                continue
            self.position = min(at if at > start else at + block.shape[1] for at, block in firsts)
            rows = [queue.take(start, self.position) for queue in self.queues]
            yield rows[0] if len(rows) == 1 else np.concatenate(rows)
