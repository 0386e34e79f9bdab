"""The pieces that families make their features from."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..ggml import Array
from ..ggml.mel import mel_energies
from . import SAMPLE_RATE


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


def htk_filters(mels: int, fft_size: int) -> Array:
    corners = 700 * np.expm1(np.linspace(0, np.log1p(SAMPLE_RATE / 2 / 700), mels + 2))
    return triangles(np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE), corners)


def deltas(features: Array) -> Array:
    """The slope of each column over three frames."""
    edged = np.pad(features, ((1, 1), (0, 0)), "edge")
    return np.asarray((edged[2:] - edged[:-2]) / 2)
