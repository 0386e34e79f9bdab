"""Loudness over time, in steps of 20 ms. It is measured in the speech band, so that hum and tones do not count."""

from functools import cache

import numpy as np

from ..arrays import Array
from ..ggml.mel import mel_energies
from . import SAMPLE_RATE
from .features import htk_filters, periodic_hann

STEP = SAMPLE_RATE // 50
STEP_SECONDS = STEP / SAMPLE_RATE
FFT_SIZE, BANDS, SPEECH_BAND = 256, 16, (150, 7800)  # the last in hertz

# In dBFS.
SILENT = -150.0  # below the smallest step of 24-bit audio
HIGHEST_LEVEL = -6.0  # to which a gain may bring speech and noise together

# In dB.
TONE_HEIGHT = 10  # of a band's noise floor above the median band's, from which it counts as a tone
TONE_DEPTH = 30  # below the speech, to which a tone is turned down
ACTIVE_RANGE = 25  # below the loudest syllable, within which sound counts for the speaking level
QUIETER_VOICE = 14  # below the speaking level, and above the noise, from which a voice gets a gain of its own
VOICE_PEAKS = 4  # by which its loudest steps exceed its own speaking level

# In steps.
SYLLABLE = 10  # a click is shorter
PHRASE = 75


def decibels(power: Array) -> Array:
    return np.asarray(10 * np.log10(np.maximum(power, 10 ** (SILENT / 10))))


def steps(samples: Array) -> Array:
    """[steps, STEP]"""
    return (np.pad(samples, (0, -samples.size % STEP), "edge") if samples.size % STEP else samples).reshape(-1, STEP)


def broadband_levels(samples: Array) -> Array:
    """dBFS of each step, whatever its offset."""
    moves = (rows := steps(samples)) - rows[:, :1]  # faster than numpy's own variance, and exact for a constant
    return decibels(np.einsum("st,st->s", moves, moves) / STEP - (np.einsum("st->s", moves) / STEP) ** 2)


def is_silent(level: Array) -> Array:
    """Which steps are digital silence."""
    return level <= SILENT + 1


@cache
def filterbank() -> tuple[Array, Array]:
    """A window and mel filters, scaled so that the bands add up to the mean square."""
    window = periodic_hann(FFT_SIZE)
    filters = htk_filters(BANDS, FFT_SIZE, *SPEECH_BAND) * 2 / FFT_SIZE / (window**2).sum()
    return window.astype(np.float32), filters.astype(np.float32)


def band_powers(samples: Array) -> Array:
    """[steps, BANDS], with the bands that a steady tone fills turned down."""
    rows, (window, filters) = steps(samples), filterbank()
    power = mel_energies(rows.reshape(-1), window, STEP, filters)
    sounding = (rows != rows[:, :1]).any(1)
    power[~sounding] = 0  # or the transform's rounding would make noise of an offset
    if np.count_nonzero(sounding) < SYLLABLE:
        return power
    ordered = np.sort(power[sounding].T)
    floor, loud = ordered[:, ordered.shape[1] // 10], ordered[:, -1 - ordered.shape[1] // 10]
    most = max(np.sort(floor)[BANDS // 2] * 10 ** (TONE_HEIGHT / 10), (loud - floor).sum() / 10 ** (TONE_DEPTH / 10))
    return np.asarray(power * np.minimum(1, (most + 1e-30) / (floor + 1e-30)))


def levels(samples: Array) -> Array:
    """dBFS of each step."""
    return decibels(band_powers(samples).sum(1))


def windows(values: Array, size: int) -> Array:
    """Along the first axis, with each window on a new last one."""
    return np.lib.stride_tricks.sliding_window_view(values, size, 0)


def moving_average(values: Array, size: int) -> Array:
    """Along the first axis, centred."""
    padded = np.pad(values, [(size // 2, (size - 1) // 2)] + [(0, 0)] * (values.ndim - 1), "reflect")
    return np.asarray(np.einsum("...w->...", windows(padded, size)) / size)


def smoothed(level: Array, size: int) -> Array:
    """The level of the power over `size` steps around each."""
    return decibels(moving_average(10 ** (level.astype(np.float64) / 10), size))


def runs(mask: Array) -> list[list[int]]:
    """The start and the end of each run of true values."""
    return list(np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist())


def speaking_level(level: Array) -> float:
    """The 90th percentile of the active steps, so that neither a click nor a long pause counts."""
    ordered = np.sort(level[~is_silent(level)])
    if not ordered.size:
        return SILENT
    syllable = ordered[-min(SYLLABLE, 1 + ordered.size // 10)]
    active = ordered[ordered > syllable - ACTIVE_RANGE]
    return float(min(syllable, active[active.size * 9 // 10]))


def noise_floor(level: Array) -> float:
    """The 5th percentile, over a syllable's half."""
    return float(np.sort(smoothed(level, SYLLABLE // 2))[level.size // 20])


def dynamic_range(level: Array) -> float:
    """dB from the noise floor up to the speaking level."""
    return speaking_level(level) - noise_floor(level)


def amplified(samples: Array, loudness: float, target: float) -> Array:
    """From a speaking level of `loudness` to `target` dBFS, as far as other sound leaves room, without an offset."""
    if abs(offset := samples.mean()) > 0.5 * 10 ** (loudness / 20):
        samples = samples - offset
    if target == loudness:
        return samples
    gain = min(target - loudness, HIGHEST_LEVEL - speaking_level(broadband_levels(samples)))
    return np.asarray(np.clip(samples * np.float32(10 ** (gain / 20)), -1, 1))


def voice_gains(level: Array) -> Array:
    """dB for each step, which bring a voice that is much quieter than the loudest up to it. They change in pauses."""
    loudness, gains = speaking_level(level), np.zeros(level.size)
    for first, end in runs(level < loudness - QUIETER_VOICE + VOICE_PEAKS):
        if end - first < PHRASE + 2 * SYLLABLE:
            continue
        first, end = first + SYLLABLE * (first > 0), end - SYLLABLE * (end < level.size)
        own, sounding = speaking_level(level[first:end]), level[first:end][~is_silent(level[first:end])]
        is_long = np.count_nonzero(sounding > own - QUIETER_VOICE) >= PHRASE / 2
        if is_long and noise_floor(sounding) + QUIETER_VOICE < own < loudness - QUIETER_VOICE:
            gains[first:end] = loudness - own
    return gains


def pause_levels(samples: Array) -> Array:
    """Levels to choose a cut by: a quiet voice beside a loud one is no pause."""
    return np.asarray((level := levels(samples)) + voice_gains(level))


def levelled(samples: Array, level: Array) -> Array:
    """With every voice about as loud as the loudest."""
    if not (gains := voice_gains(level)).any():
        return samples
    factors = moving_average(10 ** (gains / 20), SYLLABLE)
    curve = np.interp(np.arange(samples.size) / STEP - 0.5, np.arange(gains.size), factors)
    return np.asarray(np.clip((samples - samples.mean()) * curve.astype(np.float32), -1, 1))
