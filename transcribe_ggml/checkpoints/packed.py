"""Quantised matrices in the tuned kernels' layout: packed once, then mapped from the cache."""

from pathlib import Path

import numpy as np

from ..ggml import GgufFile, tuned
from .cache import cache_path, cached, fingerprint


def map_packed_weights(file: GgufFile, instruction_set: str) -> None:
    matrices = [x for x in file.tensors.values() if x.is_quantized and x.ndim == 2]
    if not matrices:
        return

    def write(path: Path) -> None:
        from tqdm import tqdm

        with path.open("wb") as out:
            for matrix in tqdm(matrices, "Packing weights", leave=False, disable=None):
                out.write(tuned.pack(matrix, instruction_set).data)
                file.release_pages()

    ends = np.cumsum([tuned.packed_bytes(matrix) for matrix in matrices])
    path = cache_path(str(file.path), "packed", (tuned.PACKING_VERSION, fingerprint(file.stat)))
    if path.exists() and path.stat().st_size != ends[-1]:
        path.unlink(missing_ok=True)
    mapped = np.asarray(np.memmap(cached(path, write), np.uint8, "r"))
    for matrix, packed in zip(matrices, np.split(mapped, ends[:-1]), strict=True):
        matrix.use_packed(packed)
