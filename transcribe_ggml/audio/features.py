"""The pieces that families make their features from."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..arrays import Array
from ..ggml.mel import mel_energies
from . import SAMPLE_RATE

KALDI_EMPHASIS = 0.97


@dataclass(frozen=True)
class MelSpectrogram:
    window: Array
    filters: Array  # [mels, fft size // 2 + 1]
    hop: int

    def __call__(self, samples: Array, edges: Literal["reflect", "constant"]) -> Array:
        """[frames, mels] of power, with frame i centred on sample i * hop."""
        size = 2 * (self.filters.shape[1] - 1)
        spare = size - self.window.size
        window = np.pad(self.window, (spare // 2, spare - spare // 2))
        return mel_energies(np.pad(samples, size // 2, edges), window, self.hop, self.filters)


def periodic_hann(size: int) -> Array:
    return np.hanning(size + 1)[:-1]


def triangles(points: Array, corners: Array) -> Array:
    """One row for each three corners in a row, rising from the first to 1 at the second and back to 0."""
    return np.stack([np.interp(points, corners[i : i + 3], [0, 1, 0]) for i in range(len(corners) - 2)])


def htk_filters(mels: int, fft_size: int, lowest: float = 0, highest: float = SAMPLE_RATE / 2) -> Array:
    corners = 700 * np.expm1(np.linspace(np.log1p(lowest / 700), np.log1p(highest / 700), mels + 2))
    return triangles(np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE), corners)


def compressed(power: Array, decades: float) -> Array:
    """Granite's logarithm, which keeps so many `decades` below the peak."""
    level = np.log10(np.maximum(power, 1e-10))
    return np.asarray(np.maximum(level, level.max() - decades) / 4 + 1)


def deltas(features: Array) -> Array:
    """The slope of each column over three frames."""
    edged = np.pad(features, ((1, 1), (0, 0)), "edge")
    return np.asarray((edged[2:] - edged[:-2]) / 2)


def slaney_filters(mels: int, fft_size: int) -> Array:
    """Linear up to 1 kHz, which is 15 mels, and logarithmic above. Every filter has the same area."""
    growth = np.log(6.4) / 27
    steps = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2 / 1000) / growth, mels + 2)
    corners = np.where(steps < 15, steps * 1000 / 15, 1000 * np.exp((steps - 15) * growth))
    filters: Array = (
        triangles(np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE), corners) * 2 / (corners[2:] - corners[:-2])[:, None]
    )
    return filters


@dataclass(frozen=True)
class NemoFeatures:
    mel: MelSpectrogram
    emphasis: float
    normalized: bool

    def __call__(self, samples: Array) -> Array:
        emphasized = samples.astype(np.float32)
        emphasized[1:] -= self.emphasis * samples[:-1]
        level: Array = np.log(self.mel(emphasized, "constant")[: samples.size // self.mel.hop] + 2**-24)
        if self.normalized:
            level -= level.mean(0)
            level /= np.sqrt(np.einsum("tm,tm->m", level, level) / (len(level) - 1)) + 1e-5
        return level


class KaldiFilterbank:
    """Kaldi's log-mel energies with a Hamming window, for samples of 16-bit size. Only whole frames count."""

    def __init__(self, mels: int, frame: int, hop: int) -> None:
        self.frame, self.hop, self.size = frame, hop, 1 << (frame - 1).bit_length()
        scale = np.log1p(np.fft.rfftfreq(self.size, 1 / SAMPLE_RATE) / 700)
        self.filters = triangles(scale, np.linspace(np.log1p(20 / 700), scale[-1], mels + 2))
        self.window = np.pad(np.hamming(frame) * 2**15, (0, self.size - frame))

    def __call__(self, samples: Array) -> Array:
        def framed(values: Array, size: int) -> Array:
            return np.lib.stride_tricks.sliding_window_view(values, size)[:: self.hop]

        # Pre-emphasis within each frame, after its mean is taken out. A frame's first sample precedes itself.
        raw = framed(samples, self.frame)
        emphasized = np.zeros(samples.size + self.size - self.frame, np.float32)
        emphasized[1 : samples.size] = samples[1:] - KALDI_EMPHASIS * samples[:-1]
        mean = raw.mean(1, keepdims=True)
        frames = framed(emphasized, self.size) - (1 - KALDI_EMPHASIS) * mean
        frames[:, :1] = (1 - KALDI_EMPHASIS) * (raw[:, :1] - mean)
        energies = mel_energies(frames.reshape(-1), self.window, self.size, self.filters)
        return np.asarray(np.log(np.maximum(energies, np.finfo(np.float32).eps)))


def low_frame_rate(features: Array, stacked: int, step: int) -> Array:
    """`stacked` frames side by side, centred on every `step`th; the edges repeat."""
    around = np.arange(0, len(features), step)[:, None] + np.arange(stacked) - (stacked - 1) // 2
    return np.asarray(features[around.clip(0, len(features) - 1)].reshape(len(around), -1))
