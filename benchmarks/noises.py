"""Sounds that real recordings have under their speech. Each takes a length in samples and a random generator."""

import numpy as np

from transcribe_ggml.audio import SAMPLE_RATE

BABBLE_VOICES = 6


def at_level(samples, dbfs):
    return (samples * 10 ** (dbfs / 20) / np.sqrt(np.mean(samples**2))).astype(np.float32)


def level(samples):
    return 10 * np.log10(np.mean(samples**2))


def sine(hertz, size, rng):
    return np.sin(2 * np.pi * (hertz * np.arange(size) / SAMPLE_RATE + rng.random()))


def hum(size, rng):
    mains = rng.choice([50, 60])
    return sum(sine(mains * n, size, rng) / n for n in range(1, rng.choice([2, 8, 30])))


def tone(size, rng):
    return sine(np.exp(rng.uniform(np.log(300), np.log(7500))), size, rng)


def rumble(size, rng):
    hertz = np.fft.rfftfreq(size, 1 / SAMPLE_RATE)
    return np.fft.irfft(np.fft.rfft(rng.standard_normal(size)) / (1 + (hertz / 100) ** 2), size)


def music(size, rng):
    beat = round(SAMPLE_RATE * rng.uniform(0.3, 0.8))
    roots = 165 * 2 ** (rng.integers(0, 15, size // beat + 1) / 12)
    chords = (sum(sine(root * n * h, beat, rng) / h for n in (1, 1.26, 1.5) for h in (1, 2, 3)) for root in roots)
    return np.concatenate([chord * np.exp(-3 * np.arange(beat) / beat) for chord in chords])[:size]


def babble(voices, size, rng):
    chosen = (voices[index] for index in rng.choice(len(voices), BABBLE_VOICES, replace=False))
    return sum(np.resize(np.roll(at_level(voice, -20), rng.integers(voice.size)), size) for voice in chosen)
