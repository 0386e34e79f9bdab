"""A corpus is a folder with `manifest.jsonl`, a line a clip.

Each has `audio` (its path), `text`, `language` and `duration`, and may have `chapter`, `rare_words` and `vocabulary`.
"""

import json
import wave
from itertools import groupby
from pathlib import Path

import numpy as np

from transcribe_ggml.audio import SAMPLE_RATE
from transcribe_ggml.audio.recording import Recording
from transcribe_ggml.audio.samples import mono


def clips(corpus, languages=("en",)):
    lines = (Path(corpus) / "manifest.jsonl").read_text("utf-8").splitlines()
    return [clip for clip in map(json.loads, lines) if not languages or clip["language"] in languages]


def samples(corpus, clip):
    return np.concatenate([mono(block) for block in Recording(Path(corpus) / clip["audio"]).read()])


def reading(corpus, seconds, seed=0):
    """One speaker's clips in order, from a seeded chapter, cut to an exact length."""
    chapters = [list(run) for name, run in groupby(clips(corpus), lambda clip: clip.get("chapter")) if name]
    long_enough = [chapter for chapter in chapters if sum(clip["duration"] for clip in chapter) > seconds]
    chapter = long_enough[np.random.default_rng(seed).integers(len(long_enough))]
    return np.concatenate([samples(corpus, clip) for clip in chapter])[: round(seconds * SAMPLE_RATE)]


def lasting(corpus, seconds):
    """Any length: one speaker's reading, or else all the clips in order, again and again."""
    if seconds <= 60:
        return reading(corpus, seconds)
    parts, size = [], round(seconds * SAMPLE_RATE)
    for clip in clips(corpus):
        parts.append(samples(corpus, clip))
        if sum(map(len, parts)) >= size:
            break
    return np.resize(np.concatenate(parts), size)


def save(file, values):
    """As a WAV, to a path or a binary file."""
    with wave.open(str(file) if isinstance(file, Path) else file, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes((np.clip(values, -1, 1) * 32767).astype("<i2"))
    return file
