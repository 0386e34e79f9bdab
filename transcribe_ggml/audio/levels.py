"""Loudness over time, in steps of 20 ms."""

import numpy as np

from ..ggml import Array
from . import SAMPLE_RATE

STEP = SAMPLE_RATE // 50
SILENT = -110.0  # dBFS, below the smallest step of 16-bit audio
STEADY_RANGE = 2.0  # dB; speech moves a level further than this even from under louder noise
USUAL_LEVELS, TARGET_LEVEL = (-42.0, 0.0), -22.0


def levels(samples: Array) -> Array:
    """dBFS of each step, whatever its offset."""
    steps = (
        np.pad(samples, (0, -samples.size % STEP), "edge").reshape(-1, STEP) if samples.size else np.empty((0, STEP))
    )
    return np.asarray(10 * np.log10(np.maximum(steps.var(1), 10 ** (SILENT / 10))))


def windows(values: Array, size: int) -> Array:
    return np.lib.stride_tricks.sliding_window_view(values, size)


def smoothed(level: Array, steps: int) -> Array:
    """The level of the power over `steps` steps around each."""
    power = np.pad(10 ** (level.astype(np.float64) / 10), (steps // 2, (steps - 1) // 2), "reflect")
    return np.asarray(10 * np.log10(windows(power, steps).mean(1)))


def steady(level: Array, steps: int) -> Array:
    """Which steps lie in a stretch of at least `steps` whose level does not move: silence, hiss or hum."""
    if level.size < steps:
        return np.zeros(level.size, bool)
    flat = np.ptp(windows(smoothed(level, 5), steps), axis=1) < STEADY_RANGE
    return np.asarray(windows(np.pad(flat, steps - 1), steps).any(1))


def speaking_level(level: Array) -> float:
    """Near the loudest, but above no click."""
    sounding = level[level > SILENT + 1]
    return float(np.sort(sounding)[sounding.size * 9 // 10]) if sounding.size else SILENT


def conditioned(samples: Array, level: Array, always: bool = False) -> Array:
    """Without an offset, and at a level that the models know. An ordinary recording is left exactly as it is."""
    loudness, offset = speaking_level(level), samples.mean()
    if abs(offset) > 0.1 * 10 ** (loudness / 20):
        samples = samples - offset
    if not always and USUAL_LEVELS[0] <= loudness <= USUAL_LEVELS[1]:
        return samples
    return np.asarray(np.clip(samples * np.float32(10 ** ((TARGET_LEVEL - loudness) / 20)), -1, 1))
