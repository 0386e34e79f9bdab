"""Loudness over time, in steps of 20 ms."""

import numpy as np

from ..ggml import Array
from . import SAMPLE_RATE

STEP = SAMPLE_RATE // 50
SILENT = -150.0  # dBFS, below the smallest step of 24-bit audio
STEADY_RANGE = 2.0  # dB; speech moves a level further than this even from under louder noise
USUAL_LEVELS, TARGET_LEVEL = (-42.0, 0.0), -22.0


def levels(samples: Array) -> Array:
    """dBFS of each step, whatever its offset."""
    steps = (np.pad(samples, (0, -samples.size % STEP), "edge") if samples.size % STEP else samples).reshape(-1, STEP)
    moves = steps - steps[:, :1]  # several times as fast as numpy's own variance, and exact for a constant
    variance = np.einsum("st,st->s", moves, moves) / STEP - (np.einsum("st->s", moves) / STEP) ** 2
    return np.asarray(10 * np.log10(np.maximum(variance, 10 ** (SILENT / 10))))


def windows(values: Array, size: int) -> Array:
    return np.lib.stride_tricks.sliding_window_view(values, size)


def smoothed(level: Array, steps: int) -> Array:
    """The level of the power over `steps` steps around each."""
    power = np.pad(10 ** (level.astype(np.float64) / 10), (steps // 2, (steps - 1) // 2), "reflect")
    return np.asarray(10 * np.log10(windows(power, steps).mean(1)))


def is_steady(level: Array) -> bool:
    """Whether the level does not move, as in silence, hiss or hum."""
    return bool(np.ptp(smoothed(level, 5)) < STEADY_RANGE)


def dead_air(level: Array, steady_steps: int, silent_steps: int) -> Array:
    """Which steps lie in a stretch that is steady, or digitally silent, for so long."""
    dead = np.zeros(level.size, bool)
    if level.size >= steady_steps:
        around = smoothed(level, 5)
        if (np.ptp(windows(around, steady_steps // 2)[:: steady_steps // 2], axis=1) < STEADY_RANGE).any():  # rarely
            flat = np.ptp(windows(around, steady_steps), axis=1) < STEADY_RANGE
            dead |= windows(np.pad(flat, steady_steps - 1), steady_steps).any(1)
    if np.count_nonzero(level <= SILENT + 1) >= silent_steps:
        silent = windows(level <= SILENT + 1, silent_steps).all(1)
        dead |= windows(np.pad(silent, silent_steps - 1), silent_steps).any(1)
    return dead


def speaking_level(level: Array) -> float:
    """Near the loudest, but above no click."""
    sounding = level[level > SILENT + 1]
    return float(np.sort(sounding)[sounding.size * 9 // 10]) if sounding.size else SILENT


def conditioned(samples: Array, level: Array, target: float | None = None) -> Array:
    """Without an offset, and at a level that the models know. With no `target`, an ordinary one is left as it is."""
    loudness, offset = speaking_level(level), samples.mean()
    if abs(offset) > 0.5 * 10 ** (loudness / 20):
        samples = samples - offset
    if target is None and USUAL_LEVELS[0] <= loudness <= USUAL_LEVELS[1]:
        return samples
    return np.asarray(np.clip(samples * np.float32(10 ** (((target or TARGET_LEVEL) - loudness) / 20)), -1, 1))
