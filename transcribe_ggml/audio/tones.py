"""Takes hum, tones and held notes out of a sound, so that a VAD can find the speech under them."""

import numpy as np

from ..arrays import Array
from .features import periodic_hann
from .levels import windows

FRAME = 4096  # samples; over so long a voice's pitch moves, and only a held tone stays in one bin
BAND, HIGHEST_PEAK = 32, 2  # bins, and the most that one of them may have over their median


def without_tones(samples: Array) -> Array:
    hop, window = FRAME // 2, np.sqrt(periodic_hann(FRAME), dtype=np.float32)
    spectra = np.fft.rfft(windows(np.pad(samples, (hop, hop + -samples.size % hop)), FRAME)[::hop] * window)
    sizes = np.abs(spectra[:, :-1]).reshape(len(spectra), -1, BAND)
    limits = HIGHEST_PEAK * np.sort(sizes)[..., BAND // 2, None]
    spectra[:, :-1] *= np.minimum(1, limits / (sizes + 1e-20)).reshape(len(spectra), -1)
    frames = np.fft.irfft(spectra) * window
    return np.asarray((frames[:-1, hop:] + frames[1:, :hop]).reshape(-1)[: samples.size], np.float32)
