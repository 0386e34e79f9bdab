"""Recordings in, transcripts out."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from ..audio import SAMPLE_RATE
from ..decoding import Token
from ..families.base import Family, Options
from ..ggml import Array
from ..transcript import Segment, Transcript
from .chunks import LONGEST, cut
from .words import segments

TOO_SHORT = SAMPLE_RATE // 10  # for a word, and for an encoder's first frame
MOST_PADDING = 0.1
CHUNKS_SORTED_TOGETHER = 16


def batches(sizes: Sequence[int]) -> Iterator[list[int]]:
    """Indices of clips that are alike in length, and together no longer than one chunk."""
    batch: list[int] = []
    for index in sorted(range(len(sizes)), key=lambda i: -sizes[i]):
        longest = sizes[batch[0]] if batch else 0
        if longest * (len(batch) + 1) > LONGEST or sizes[index] < longest * (1 - MOST_PADDING):
            yield batch
            batch = []
        if sizes[index] >= TOO_SHORT:
            batch.append(index)
    if batch:
        yield batch


def recognize(family: Family, clips: Sequence[Array]) -> list[list[Token]]:
    tokens: dict[int, list[Token]] = {}
    for batch in batches([clip.size for clip in clips]):
        tokens.update(
            zip(batch, [r.tokens for r in family.recognize([clips[index] for index in batch], Options())], strict=True)
        )
    return [tokens.get(index, []) for index in range(len(clips))]


def transcribe(family: Family, recordings: Iterable[Iterable[Array]], language: str | None) -> list[Transcript]:
    found: dict[int, list[Segment]] = {}
    durations: dict[int, float] = {}
    chunks = ((index, chunk) for index, blocks in enumerate(recordings) for chunk in cut(blocks))
    while group := list(islice(chunks, CHUNKS_SORTED_TOGETHER)):
        for (index, chunk), tokens in zip(group, recognize(family, [c.samples for _, c in group]), strict=True):
            offset = chunk.start / SAMPLE_RATE
            found.setdefault(index, []).extend(segments(tokens, family.tokenizer, offset, family.frame_seconds))
            durations[index] = offset + chunk.samples.size / SAMPLE_RATE
    return [
        Transcript(" ".join(segment.text for segment in parts), language, durations[index], tuple(parts))
        for index, parts in found.items()
    ]
