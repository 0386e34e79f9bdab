"""A corpus is a folder with `manifest.jsonl`: a line a clip, with `audio` (its path), `text` and `language`."""

import json
from pathlib import Path

import numpy as np

from transcribe_ggml.audio import SAMPLE_RATE
from transcribe_ggml.audio.recording import Recording


def clips(corpus, languages=("en",)):
    lines = (Path(corpus) / "manifest.jsonl").read_text("utf-8").splitlines()
    return [clip for clip in map(json.loads, lines) if clip["language"] in languages]


def samples(corpus, clip):
    return np.concatenate(list(Recording(Path(corpus) / clip["audio"])))


def speech(corpus, seconds, seed=0):
    """Clips in a seeded order, joined and cut to an exact length."""
    available, rng = clips(corpus), np.random.default_rng(seed)
    parts, wanted = [], round(seconds * SAMPLE_RATE)
    while sum(map(len, parts)) < wanted:
        parts.append(samples(corpus, available[rng.integers(len(available))]))
    return np.concatenate(parts)[:wanted]
