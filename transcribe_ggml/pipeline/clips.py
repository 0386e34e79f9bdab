"""A chunk as the model gets it: trimmed of zeros, and at a level that the model is accurate at."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..audio.levels import (
    STEP,
    amplified,
    broadband_levels,
    dynamic_range,
    is_silent,
    levelled,
    levels,
    speaking_level,
)
from ..families.base import Traits
from .chunks import Chunk

MOST_ZEROS = 0.12  # a larger share of them at its ends upsets a model's normalisation, and is trimmed
CLEAN_RANGE = 30  # dB between speech and any noise, hum included


class Clip(NamedTuple):
    chunk: Chunk
    level: Array  # of each step, before the gain
    dbfs: float  # of the speech, after it


def is_clean(samples: Array) -> bool:
    return dynamic_range(broadband_levels(samples)) >= CLEAN_RANGE


def first_level(samples: Array, loudness: float, traits: Traits) -> float:
    """A level that the model does well at is left as it is."""
    clean = traits.clean_level
    if clean and samples.size and abs(loudness - clean) > traits.clean_tolerance and is_clean(samples):
        return clean
    return loudness if traits.good_levels[0] <= loudness <= traits.good_levels[1] else traits.best_level


def prepared(chunk: Chunk, traits: Traits, dbfs: float | None = None) -> Clip:
    level = levels(chunk.samples) if chunk.samples.size else np.empty(0)
    sounding = np.flatnonzero(~is_silent(level))
    first, end = (int(sounding[0]), int(sounding[-1]) + 1) if sounding.size else (0, 0)
    if end - first >= (1 - MOST_ZEROS) * level.size:
        first, end = 0, level.size
    samples, level, loudness = chunk.samples[first * STEP : end * STEP], level[first:end], speaking_level(level)
    dbfs = dbfs or first_level(samples, loudness, traits)
    samples = levelled(amplified(samples, loudness, dbfs), level) if samples.size else samples
    return Clip(chunk._replace(start=chunk.start + first * STEP, samples=samples), level, dbfs)
