"""A recording's chunks, from all its signals."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..audio.samples import Gap
from ..families.base import Traits
from .chunks import Chunk, Chunker
from .signals import Splitter


class Cut(NamedTuple):
    chunk: Chunk
    horizon: int  # no later chunk, of any signal, starts before this sample


def cuts(blocks: Iterable[Array | Gap], traits: Traits, vad: Callable[[Chunk], Array]) -> Iterator[Cut]:
    """The chunks, in order within each signal, and then an empty one at the recording's end."""
    chunkers: dict[int, Chunker] = {}
    position = 0
    for signals in Splitter(vad).split(blocks):
        for channel in signals.samples.keys() - chunkers.keys():
            chunkers[channel] = Chunker(traits, position, channel)
        for channel, chunker in chunkers.items():
            for chunk in chunker.feed(signals.samples.get(channel, signals.size), signals.ends_chunks):
                yield Cut(chunk, min(other.start for other in chunkers.values()))
        position += signals.size
    yield Cut(Chunk(position, np.empty(0, np.float32)), position)
