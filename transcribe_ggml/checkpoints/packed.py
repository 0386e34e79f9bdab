"""A quantised model's matrices as the tuned kernels read them: packed once, then mapped from the cache."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..ggml import Constant, MappedFile, Tensor
from ..ggml.lowering import packing
from .cache import HUGE_PAGE, CachedGguf

ALIGNMENT = 64


def map_packed_weights(file: CachedGguf, graphs: Sequence[Tensor], instruction_set: str) -> MappedFile:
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
                file.mapped.advise("MADV_DONTNEED")  # what was read no longer counts as our memory
            out.write(pending)
        file.mapped.check()

    layout = [[names.get(x) for x in (weight, *(shift or ())) if x] for weight, shift in parts]
    version = (packing.VERSION, file.digest, layout)
    mapped = file.cache.open(f"{file.variant}.{instruction_set}.packed", version, write, lambda mapped, _: mapped)
    mapped.advise("MADV_HUGEPAGE")
    for (weight, shift), start, size in zip(parts, starts, sizes, strict=False):
        if shift:
            weight.absorbed[shift] = Constant(mapped.data[start : start + size], weight.shape[:1], "f32")
        else:
            weight.use_packed(mapped.data[start : start + size])
    return mapped
