"""Which type each tensor is stored as. The choices are those that transcribe.cpp's loader accepts."""

import re
from typing import Final, Literal, NamedTuple, cast

from ..errors import ModelError
from ..ggml import quants

QuantName = Literal["f32", "f16", "bf16", "q8_0", "q6_k", "q5_k_m", "q4_k_m"]


class Quant(NamedTuple):
    matrices: str
    attention_output: str
    file_type: int  # GGUF's general.file_type


QUANTS = {
    "f32": Quant("f32", "f32", 0),
    "f16": Quant("f16", "f16", 1),
    "bf16": Quant("bf16", "bf16", 32),
    "q8_0": Quant("q8_0", "q8_0", 7),
    "q6_k": Quant("q6_k", "q6_k", 18),
    "q5_k_m": Quant("q5_k", "q8_0", 17),
    "q4_k_m": Quant("q4_k", "q8_0", 15),
}
DEFAULT_QUANT: Final = "q8_0"
TABLES = ("enc.embed.weight", "enc.pos_emb.weight", "dec.pos_emb.weight")  # read, never multiplied
ATTENTION_OUTPUT = re.compile(r"attn\.(o|out|linear_out)\.weight$")


def quant_name(quant: str) -> QuantName:
    if quant.lower() not in QUANTS:
        raise ModelError(f"there is no quant {quant!r}; choose from {', '.join(QUANTS)}")
    return cast(QuantName, quant.lower())


def storage_type(name: str, shape: tuple[int, ...], quant: Quant) -> str:
    if quant.matrices != "f32" and len(shape) == 3 and ".pointwise" in name:  # rows of one value fit no block
        return "f16"
    if len(shape) != 2 or not name.endswith((".weight", ".Wx", ".Wh")) or name in TABLES:
        return "f32"
    wanted = quant.attention_output if ATTENTION_OUTPUT.search(name) else quant.matrices
    return next(dtype for dtype in (wanted, "q8_0", "f16") if shape[-1] % quants.block_size(dtype) == 0)
