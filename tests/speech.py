"""Test audio, made here: espeak-ng speaks it and ffmpeg encodes it."""

import re
import subprocess
from functools import cache

import numpy as np

RATE = 16_000
SENTENCES = [
    "The meeting will start in the morning and we will talk about the new project",
    "Please remember to call your mother when you get home",
    "She opened the window because the room was very warm",
    "There is a small river behind the old house",
    "We should finish the report before the end of the week",
]


def ffmpeg(*arguments, data=None):
    command = ["ffmpeg", "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout


@cache
def speak(text, voice="en-us"):
    wav = subprocess.check_output(["espeak-ng", "-v", voice, "-s", "145", "--stdout", text])
    return np.frombuffer(ffmpeg("-i", "-", "-ar", RATE, "-f", "f32le", "-", data=wav), np.float32)


def save(samples, path, options=""):
    ffmpeg(
        "-f",
        "f32le",
        "-ar",
        RATE,
        "-i",
        "-",
        *options.split(),
        f"file:{path}",
        data=samples.astype(np.float32).tobytes(),
    )
    return path


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def babble(seconds, seed=0):
    """Noise whose level and colour keep changing, for models with random weights."""
    rng, count = np.random.default_rng(seed), round(seconds * RATE)
    knots = np.arange(0, count + 1600, 1600)
    level, pitch = (np.interp(np.arange(count), knots, rng.random(len(knots))) for _ in range(2))
    return (level**2 * (0.3 * np.sin(np.cumsum(pitch)) + 0.02 * rng.standard_normal(count))).astype(np.float32)


def words(text):
    return re.findall(r"[\w']+", text.lower())


def at_level(samples, dbfs):
    return (samples * 10 ** (dbfs / 20) / np.sqrt(np.mean(samples**2))).astype(np.float32)


def hiss(seconds, dbfs=-35):
    return at_level(np.random.default_rng(0).standard_normal(round(seconds * RATE)), dbfs)


def music(seconds):
    """A plucked melody over a held bass."""
    rng, time = np.random.default_rng(0), np.arange(RATE // 2) / RATE
    notes = 262 * 2 ** (rng.choice([0, 2, 4, 7, 9, 12], 2 * seconds) / 12)
    bars = [
        sum(np.sin(2 * np.pi * n * h * time) / h for h in (1, 2, 3)) * np.exp(-5 * time)
        + 0.3 * np.sin(2 * np.pi * 130 * time)
        for n in notes
    ]
    return at_level(np.concatenate(bars), -24)


def tone(seconds, hertz, dbfs):
    return at_level(np.sin(2 * np.pi * hertz * np.arange(round(seconds * RATE)) / RATE), dbfs)


def in_a_room(samples, seed=0):
    """As a microphone some metres away has it, at the same level."""
    time = np.arange(RATE // 2) / RATE
    response = np.random.default_rng(seed).standard_normal(time.size) * 10 ** (-6 * time)
    response[0] = np.linalg.norm(response)
    size = samples.size + time.size
    wet = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size), size)[: samples.size]
    return (np.roll(wet, 80) / np.linalg.norm(response)).astype(np.float32)


def channels(*signals):
    """[channels, samples], filled up with silence."""
    size = max(map(len, signals))
    return np.stack([np.pad(signal, (0, size - len(signal))) for signal in signals]).astype(np.float32)
