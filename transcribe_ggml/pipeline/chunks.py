"""Cuts a stream of samples into pieces that bound the memory of one pass."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..audio import SAMPLE_RATE
from ..ggml import Array

LONGEST = 64 * SAMPLE_RATE
SHORTEST = 15 * SAMPLE_RATE
STEP = SAMPLE_RATE // 50
PAUSE_STEPS = 20


class Chunk(NamedTuple):
    start: int  # in samples
    samples: Array


def quietest(samples: Array) -> int:
    energy = np.square(samples[: samples.size // STEP * STEP]).reshape(-1, STEP).sum(1)
    return int(np.convolve(energy, np.hanning(PAUSE_STEPS), "valid").argmin() + PAUSE_STEPS // 2) * STEP


def cut(blocks: Iterable[Array]) -> Iterator[Chunk]:
    """Every sample, once and in order; the last chunk may be empty."""
    start, held = 0, np.empty(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while held.size > LONGEST:
            end = SHORTEST + quietest(held[SHORTEST : LONGEST - SAMPLE_RATE])
            yield Chunk(start, held[:end])
            start, held = start + end, held[end:]
    yield Chunk(start, held)
