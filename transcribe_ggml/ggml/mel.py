"""The native loop from samples to mel energies."""

import numpy as np

from ..arrays import Array
from ..errors import GraphError
from .native import ffi, lib


def mel_energies(samples: Array, window: Array, hop: int, filters: Array) -> Array:
    """[frames, mels] for each whole window of `samples`, given filters of [mels, len(window) // 2 + 1]."""
    if hop < 1 or samples.ndim != 1 or window.ndim != 1 or filters.shape[1:] != (window.size // 2 + 1,):
        raise GraphError(
            f"mel filters of {list(filters.shape)} do not fit a window of {window.size} and a hop of {hop}"
        )
    used = filters != 0
    spans = np.stack([used.argmax(1), filters.shape[1] - used[:, ::-1].argmax(1)], 1).astype(np.int32)
    energies = np.empty((max(0, (samples.size - window.size) // hop + 1), len(filters)), np.float32)
    source, weights, bank, out = (
        ffi.from_buffer("float[]", np.ascontiguousarray(array, np.float32))
        for array in (samples, window, filters, energies)
    )
    limits = ffi.from_buffer("int32_t[]", spans)
    if not lib.tg_mel_energies(source, len(energies), hop, weights, window.size, bank, limits, len(filters), out):
        raise MemoryError("no memory for a Fourier transform")
    return energies
