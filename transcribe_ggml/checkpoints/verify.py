"""Tells damaged weights from whole ones: by their digests, or else by what no trained model holds."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from ..arrays import Array
from ..errors import ModelError
from ..ggml import GgufHeader, quants

DIGESTS_KEY = "transcribe_ggml.tensor_digests"  # strings of "NAME TYPE XXH3", which other readers ignore
PAGE = 4096
SHORTEST_HOLE, FEWEST_ROWS = 2 * PAGE, 4  # in bytes and in rows; a dead unit's row is zeros but for a few values
SHORTEST_GAIN = 64  # of a norm, which no training leaves all zero
SLACK = 32  # bytes of the next row that may be zero by chance
CHECKED_BYTES = 1 << 20  # at a time
# By a key's last word: sizes that a family allocates or loops by before any tensor's shape can contradict them.
LARGEST_SIZES = {
    **dict.fromkeys(("n_layers", "n_heads", "max_symbols", "lfr_m", "lfr_n"), 1 << 8),
    **dict.fromkeys(("num_mels", "window_size", "context_size", "conv_context_left", "conv_context_right"), 1 << 10),
    **dict.fromkeys(("n_fft", "win_length", "hop_length", "att_context_left", "att_context_right"), 1 << 13),
    "att_context_size_choices": 1 << 13,
    "max_position_embeddings": 1 << 24,
}


def digest_entry(name: str, dtype: str, stored: Array) -> str:
    return f"{name} {dtype} {xxh3_64_hexdigest(stored.data)}"


def damaged(source: str, tensor: str, fault: str) -> ModelError:
    return ModelError(f"{source} is damaged: its tensor {tensor!r} {fault}; download or copy it again")


def check_settings(metadata: Mapping[str, Any]) -> None:
    """Raises ValueError for a setting that no model has."""
    for key, value in metadata.items():
        if largest := key.startswith("stt.") and LARGEST_SIZES.get(key.rpartition(".")[2]):
            is_possible = all(type(n) is int and n <= largest for n in (value if isinstance(value, list) else [value]))
        else:
            is_possible = not (key.startswith("stt.") and isinstance(value, float) and math.isnan(value))
        if not is_possible:
            raise ValueError(f"its {key!r} is {value!r:.40}")


def zero_runs(data: Array) -> Iterator[tuple[int, int]]:
    """The start and end of each run of zero bytes that covers at least one whole page."""
    pages = data[: data.size // PAGE * PAGE].view(np.uint64).reshape(-1, PAGE // 8)
    edges = np.flatnonzero(np.diff(~pages.any(1), prepend=False, append=False)) * PAGE
    for start, end in edges.reshape(-1, 2).tolist():
        before, after = data[max(0, start - PAGE) : start].tobytes(), data[end : end + PAGE].tobytes()
        yield start - len(before) + len(before.rstrip(b"\0")), end + len(after) - len(after.lstrip(b"\0"))


def has_hole(values: Array) -> bool:
    """Padding tokens and pruned units are whole rows of zeros. What a copy or a disk lost starts anywhere."""
    data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    if values.ndim < 2 or not data.size:
        return False
    row = data.size // len(values)
    for start, end in zero_runs(data):
        is_rows = -start % row <= SLACK and end % row <= SLACK and end - start < data.size
        if end - start >= max(SHORTEST_HOLE, FEWEST_ROWS * row) and not is_rows:
            return True
    return False


def check_values(source: str, name: str, values: Array, dtype: str | None = None) -> None:
    """For a tensor that has no digest. With a `dtype`, `values` are the rows of bytes that ggml stores it as."""
    is_gain = values.ndim == 1 and name.endswith(".weight") and values.size >= SHORTEST_GAIN
    if has_hole(values) or (is_gain and not values.any()):
        raise damaged(source, name, "has a long run of zeros")
    rows = values.reshape(-1, values.shape[-1])
    for part in np.array_split(rows, min(len(rows), 1 + rows.nbytes // CHECKED_BYTES)):
        with np.errstate(invalid="ignore"):
            if not np.isfinite(quants.dequantize(part, dtype) if dtype else part).all():
                raise damaged(source, name, "holds values that are not numbers")


class VerifiedTensors:
    """Reads a GGUF file's tensors one at a time, without mapping it."""

    def __init__(self, header: GgufHeader) -> None:
        self.header, entries = header, header.metadata.get(DIGESTS_KEY)
        # By name and type, since a tool that quantises a file again keeps the key.
        self.entries = {str(x).rpartition(" ")[0]: x for x in entries} if isinstance(entries, list) else {}

    def stored(self, name: str) -> Array:
        source, (shape, dtype, start, size) = self.header.name, self.header.infos[name]
        try:
            stored = np.fromfile(self.header.path, np.uint8, size, offset=start)
            stored = stored.reshape(*shape[:-1], quants.row_bytes(dtype, shape[-1]))
        except (OSError, ValueError) as error:
            raise damaged(source, name, "cannot be read") from error
        if not (entry := self.entries.get(f"{name} {dtype}")):
            check_values(source, name, stored, dtype)
        elif entry != digest_entry(name, dtype, stored):
            raise damaged(source, name, f"does not match its digest in {DIGESTS_KEY}")
        return stored

    def values(self, name: str) -> Array:
        return quants.dequantize(self.stored(name), self.header.infos[name].dtype)
