"""Writes GGUF files, one tensor in memory at a time."""

import math
import re
import struct
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from tqdm import tqdm

from ..arrays import Array
from ..ggml import quants
from ..nn.conversion import Contents
from .quantize import QUANTS, storage_type
from .verify import DIGESTS_KEY, digest_entry

BLOCK_ROWS = 4096
SIGNED_KEYS = re.compile(r"_(left|right)$|\.encoder\.streaming\.")


def value_type(key: str, value: object) -> gguf.GGUFValueType:
    """transcribe.cpp wants its counts unsigned, but for a conformer's contexts and streaming sizes."""
    is_count = type(value) is int and value >= 0 and not SIGNED_KEYS.search(key)
    return gguf.GGUFValueType.UINT32 if is_count else gguf.GGUFValueType.get_type(value)


def write_gguf(contents: Contents, quant: str, path: Path) -> None:
    metadata: dict[str, Any] = contents.metadata | {"general.file_type": QUANTS[quant].file_type}
    metadata.pop("general.alignment", None)  # the writer's own applies
    types = {name: storage_type(name, tensor.shape, QUANTS[quant]) for name, tensor in contents.tensors.items()}
    # The digests come first in the file, so they are filled in last.
    blanks, digests = [digest_entry(name, dtype, np.empty(0, np.uint8)) for name, dtype in types.items()], []
    metadata.pop(DIGESTS_KEY, None)
    metadata[DIGESTS_KEY] = blanks
    with closing(gguf.GGUFWriter(path, metadata.pop("general.architecture"))) as writer:
        for key, value in metadata.items():
            if value not in (None, "", []):  # the writer takes no empty values
                writer.add_key_value(key, value, value_type(key, value))
        for name, tensor in contents.tensors.items():
            size = math.prod(tensor.shape[:-1]) * quants.row_bytes(types[name], tensor.shape[-1])
            dtype = gguf.GGMLQuantizationType[types[name].upper()]
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, dtype)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        digests_end = path.stat().st_size
        writer.write_ti_data_to_file()
        for name, tensor in tqdm(contents.tensors.items(), f"Converting to {quant}", leave=False, disable=None):
            writer.write_tensor_data(stored := in_blocks(tensor.read(), types[name]))
            digests.append(digest_entry(name, types[name], stored).encode())
    strings = b"".join(struct.pack("<Q", len(entry)) + entry for entry in digests)
    with path.open("rb+") as file:
        file.seek(digests_end - len(strings))
        file.write(strings)


def in_blocks(values: Array, dtype: str) -> Array:
    """Quantises a few rows at a time, since a language model's embedding takes 800 MB as floats."""
    rows = values.reshape(-1, values.shape[-1])
    stored = np.empty((len(rows), quants.row_bytes(dtype, rows.shape[1])), np.uint8)
    for first in range(0, len(rows), BLOCK_ROWS):
        stored[first : first + BLOCK_ROWS] = quants.quantize(rows[first : first + BLOCK_ROWS], dtype)
    return stored
