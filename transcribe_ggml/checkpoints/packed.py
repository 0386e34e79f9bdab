"""Quantised matrices in the tuned kernels' layout: packed once, then mapped from the cache."""

from pathlib import Path

import numpy as np

from ..errors import ModelError
from ..ggml import Array, GgufFile, tuned
from .cache import cached, fingerprint


def map_packed_weights(file: GgufFile, instruction_set: str) -> None:
    matrices = [x for x in file.tensors.values() if x.is_quantized and x.ndim == 2]

    def write(path: Path) -> None:
        from tqdm import tqdm

        with path.open("wb") as out:
            for matrix in tqdm(matrices, "Packing weights", leave=False, disable=None):
                out.write(tuned.pack(matrix, instruction_set).data)
                file.release_pages()

    def read(path: Path) -> Array:
        try:
            return np.asarray(np.memmap(path, np.uint8, "r", shape=int(ends[-1])))
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot map {path}: {error}") from error

    ends = np.cumsum([tuned.packed_bytes(matrix) for matrix in matrices])
    mapped = cached(str(file.path), "packed", (tuned.PACKING_VERSION, fingerprint(file.stat)), write, read)
    for matrix, packed in zip(matrices, np.split(mapped, ends[:-1]), strict=True):
        matrix.use_packed(packed)
