"""Encoded test files, and what reading them gives."""

import io
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from speech import RATE, babble, ffmpeg

from transcribe_ggml.audio.recording import Recording

SECONDS = 20


@cache
def sound(seed=0, seconds=SECONDS):
    return babble(seconds, seed)


@cache
def encoded(spec, *seeds, seconds=SECONDS):
    """`spec` is an extension and ffmpeg's options. Each seed is a track, or is (seed, start, seconds)."""
    extension, *options = spec.split()
    with tempfile.TemporaryDirectory() as folder:
        inputs, maps = [], []
        for index, seed in enumerate(seeds or [0]):
            seed, start, length = seed if isinstance(seed, tuple) else (seed, 0, seconds)
            sound(seed, length).tofile(raw := Path(folder, str(index)))
            inputs += ["-itsoffset", start, "-f", "f32le", "-ar", RATE, "-i", raw]
            maps += ["-map", f"{index}:a"]
        if "-c:v" in options:
            inputs += ["-f", "lavfi", "-i", f"testsrc=size=64x48:rate=5:duration={seconds + 3}"]
            maps += ["-map", f"{len(maps) // 2}:v"]
        ffmpeg(*inputs, *maps, "-compression_level", 0, *options, path := Path(folder, f"a.{extension}"))
        return path.read_bytes()


class Pipe:
    """It cannot seek, and gives fewer bytes than it is asked for."""

    def __init__(self, data):
        self.file = io.BytesIO(data)

    def read(self, size):
        return self.file.read(min(size, 4099))


def read(source, **choice):
    """[channels, samples], where rows that a part lacks are zeros; and the damage."""
    recording = Recording(source)
    blocks = [np.zeros((1, b), np.float32) if isinstance(b, int) else b for b in recording.read(**choice)]
    assert all(block.dtype == np.float32 and block.ndim == 2 and block.size for block in blocks)
    rows = max(map(len, blocks))
    return np.concatenate([np.pad(b, [(0, rows - len(b)), (0, 0)]) for b in blocks], 1), recording.damage


def time_of(piece, samples):
    """Where a piece of sound is found in the samples, in seconds."""
    size = 1 << len(samples).bit_length()
    match = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(piece, size).conj())
    found = samples[(at := match.argmax()) : at + len(piece)]
    assert np.corrcoef(found, piece[: len(found)])[0, 1] > 0.7
    return at / RATE


def delay(samples, seconds, seed=0, length=SECONDS):
    """How much later than in `sound` its second from `seconds` comes."""
    return time_of(sound(seed, length)[round(seconds * RATE) :][:RATE], samples) - seconds
