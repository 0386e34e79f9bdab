"""A quantised model's matrices as the tuned kernels read them: packed once, then mapped from the cache."""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..errors import ModelError
from ..ggml import Array, Constant, GgufFile, Tensor, packing
from .cache import cached, fingerprint

ALIGNMENT = 64
HUGE_PAGE = 2 << 20  # a file that is written and read in whole ones is mapped in 1 ms, and not 50


def map_packed_weights(file: GgufFile, graphs: Sequence[Tensor], instruction_set: str) -> None:
    """`graphs` are the outputs of everything that the model will run."""
    names = {x: name for name, x in file.tensors.items()}
    matmuls = [(weight, shift) for weight, shift in packing.matmuls(graphs) if weight in names]
    # The file holds each weight, paired with None here, and then each bias that absorbs a shift.
    parts = [*dict.fromkeys([*((weight, None) for weight, _ in matmuls), *matmuls])]
    sizes = [4 * weight.shape[0] if shift else packing.packed_bytes(weight, instruction_set) for weight, shift in parts]
    starts = np.cumsum([0, *(size + -size % ALIGNMENT for size in sizes)]).tolist()

    def write(path: Path) -> None:
        from tqdm import tqdm

        pending = bytearray()
        with path.open("wb") as out:
            for (weight, shift), end in zip(tqdm(parts, "Packing", leave=False, disable=None), starts[1:], strict=True):
                pending += (shift.absorbed(weight) if shift else packing.pack(weight, instruction_set)).data
                pending += bytes(end - out.tell() - len(pending))
                del pending[: out.write(pending[: len(pending) // HUGE_PAGE * HUGE_PAGE])]
                file.release_pages()
            out.write(pending)

    def read(path: Path) -> Array:
        try:
            with path.open("rb") as source:
                mapping = mmap.mmap(source.fileno(), starts[-1], access=mmap.ACCESS_READ)
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot map {path}: {error}") from error
        with suppress(AttributeError, OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(mapping, np.uint8)

    layout = [[names.get(x) for x in (weight, *(shift or ())) if x] for weight, shift in parts]
    version = (packing.VERSION, fingerprint(file.stat), layout)
    mapped = cached(str(file.path), f"{instruction_set}.packed", version, write, read)
    for (weight, shift), start, size in zip(parts, starts, sizes, strict=False):
        if shift:
            weight.absorbed[shift] = Constant(mapped[start : start + size], weight.shape[:1], "f32")
        else:
            weight.use_packed(mapped[start : start + size])
