"""whisper.cpp's ggml-*.bin files, presented as the transformers checkpoints that they were made from.

A file has a magic number, 11 sizes, mel filters, length-prefixed tokens, and then tensors to its end. The sizes fix
every tensor's shape, and nothing is allocated for one until the file is known to hold it.
"""

import json
import math
import os
import struct
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..arrays import Array
from ..errors import ModelError
from ..ggml import quants
from ..nn.conversion import Stored
from ..text.languages import LANGUAGE_NAMES
from ..text.tokenizer import FROM_BYTE_LEVEL

MAGIC = b"lmgg"
QUANTISATION_VERSION = 2  # the header's last number has it in its thousands
TYPES = {
    0: "f32", 1: "f16", 2: "q4_0", 3: "q4_1", 6: "q5_0", 7: "q5_1", 8: "q8_0",
    10: "q2_k", 11: "q3_k", 12: "q4_k", 13: "q5_k", 14: "q6_k",
}  # fmt: skip
MOST_LAYERS, LARGEST_SIZE, LONGEST_NAME, LONGEST_TOKEN = 256, 4096, 128, 1024
FREQUENCIES, TIMESTAMPS = 201, 1501
# For each size of vocabulary, the number of text tokens and of languages. The file has no other record of them.
VOCABULARIES = {51864: (50256, 99), 51865: (50257, 99), 51866: (50257, 100)}
TASK_TOKENS = ("translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps")
TO_BYTE_LEVEL = {byte: character for character, byte in FROM_BYTE_LEVEL.items()}

Layout = dict[str, tuple[str, tuple[int, ...]]]  # for each tensor's name in the file, transformers' name and shape


class Sizes(NamedTuple):
    """In the file's order, and under WhisperConfig's names but for the decoder's width."""

    vocab_size: int
    max_source_positions: int
    d_model: int
    encoder_attention_heads: int
    encoder_layers: int
    max_target_positions: int
    decoder_width: int
    decoder_attention_heads: int
    decoder_layers: int
    num_mel_bins: int


def is_legacy(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


def layout(sizes: Sizes) -> Layout:
    width, found = sizes.d_model, Layout()

    def module(theirs: str, ours: str, *shape: int, bias: bool = True) -> None:
        found[f"{theirs}.weight"] = f"model.{ours}.weight", shape
        if bias:
            found[f"{theirs}.bias"] = f"model.{ours}.bias", shape[:1]

    module("encoder.conv1", "encoder.conv1", width, sizes.num_mel_bins, 3)
    module("encoder.conv2", "encoder.conv2", width, width, 3)
    module("encoder.ln_post", "encoder.layer_norm", width)
    module("decoder.ln", "decoder.layer_norm", width)
    module("decoder.token_embedding", "decoder.embed_tokens", sizes.vocab_size, width, bias=False)
    for stack, layers, positions, attentions in (
        ("encoder", sizes.encoder_layers, sizes.max_source_positions, {"attn": "self_attn"}),
        (
            "decoder",
            sizes.decoder_layers,
            sizes.max_target_positions,
            {"attn": "self_attn", "cross_attn": "encoder_attn"},
        ),
    ):
        found[f"{stack}.positional_embedding"] = f"model.{stack}.embed_positions.weight", (positions, width)
        for index in range(layers):
            block, layer = f"{stack}.blocks.{index}", f"{stack}.layers.{index}"
            module(f"{block}.mlp_ln", f"{layer}.final_layer_norm", width)
            module(f"{block}.mlp.0", f"{layer}.fc1", 4 * width, width)
            module(f"{block}.mlp.2", f"{layer}.fc2", width, 4 * width)
            for theirs, ours in attentions.items():
                module(f"{block}.{theirs}_ln", f"{layer}.{ours}_layer_norm", width)
                for long, short in {"query": "q", "key": "k", "value": "v", "out": "out"}.items():
                    module(f"{block}.{theirs}.{long}", f"{layer}.{ours}.{short}_proj", width, width, bias=short != "k")
    return found


class LegacyFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            self._file: BinaryIO = file
            self._size = os.fstat(file.fileno()).st_size
            self._refuse_other_models(file.read(len(MAGIC) + 17 * 4)[len(MAGIC) :])
            file.seek(len(MAGIC))
            sizes, version = self._header()
            text_tokens, languages = VOCABULARIES[sizes.vocab_size]
            self._tokens = self._vocabulary(text_tokens, sizes.vocab_size)
            self.tensors = self._tensors(layout(sizes), version)
        names = ["endoftext", "startoftranscript", *list(LANGUAGE_NAMES)[:languages], *TASK_TOKENS]
        self._specials = [f"<|{name}|>" for name in names]
        self.config: dict[str, Any] = {
            "model_type": "whisper",
            **{name: size for name, size in sizes._asdict().items() if name != "decoder_width"},
            **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim"), 4 * sizes.d_model),
        }

    def read(self, *patterns: str) -> bytes:
        if not any(fnmatch("tokenizer.json", pattern) for pattern in patterns):
            raise KeyError(patterns[0])
        pieces = [token.decode("latin-1").translate(TO_BYTE_LEVEL) for token in self._tokens]
        vocabulary = {piece: index for index, piece in enumerate(pieces)}
        pieces += [*self._specials, *(f"<|{index / 50:.2f}|>" for index in range(TIMESTAMPS))]
        # Repeats are added too: the oldest files have U+FFFD for every token that is part of a character.
        added = [
            {"id": index, "content": piece, "special": piece in self._specials}
            for index, piece in enumerate(pieces)
            if vocabulary.get(piece) != index
        ]
        model = {"type": "BPE", "vocab": vocabulary, "merges": []}
        return json.dumps({"added_tokens": added, "model": model, "decoder": {"type": "ByteLevel"}}).encode()

    def _damaged(self, cause: str) -> ModelError:
        return ModelError(f"{self.path} is not a whole whisper.cpp model: {cause}; download it again")

    def _bytes(self, count: int) -> bytes:
        if len(data := self._file.read(count)) < count:
            raise self._damaged("it is cut off")
        return data

    def _integers(self, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}i", self._bytes(4 * count))

    def _skip(self, count: int) -> None:
        if self._file.seek(count, os.SEEK_CUR) > self._size:
            raise self._damaged("it is cut off")

    def _refuse_other_models(self, head: bytes) -> None:
        """whisper.cpp gives them the same magic number."""
        if head[4:].startswith(b"silero"):
            advice = "give a Whisper model, since speech detection is built in"
            raise ModelError(f"{self.path} is Silero's VAD, which transcribes nothing; {advice}")
        numbers = struct.unpack("<17i", head.ljust(17 * 4, b"\0"))
        # Parakeet has 15 sizes, with the mel bins and the FFT's length among them, and then the filters' shape.
        if numbers[15] > 0 and numbers[15:] == (numbers[5], numbers[7] // 2 + 1):
            advice = "give parakeet-v3, or the model's own .nemo file"
            raise ModelError(f"{self.path} is a Parakeet model, and only Whisper's .bin files are read; {advice}")

    def _header(self) -> tuple[Sizes, int]:
        *numbers, file_type = self._integers(len(Sizes._fields) + 1)
        sizes = Sizes(*numbers)
        for name, size in sizes._asdict().items():
            if name != "vocab_size" and not 0 < size <= (MOST_LAYERS if name.endswith("layers") else LARGEST_SIZE):
                raise self._damaged(f"its {name} is {size}")
        heads = math.lcm(sizes.encoder_attention_heads, sizes.decoder_attention_heads)
        if sizes.decoder_width != sizes.d_model or sizes.d_model % heads:
            raise self._damaged("its widths and numbers of heads do not fit together")
        if sizes.vocab_size not in VOCABULARIES:
            raise ModelError(
                f"{self.path} has {sizes.vocab_size} tokens, which no Whisper has, and a .bin file does not say which "
                "are special; give the checkpoint that it was made from"
            )
        if self._integers(2) != (sizes.num_mel_bins, FREQUENCIES):
            raise self._damaged("its mel filters have the wrong shape")
        self._skip(4 * sizes.num_mel_bins * FREQUENCIES)  # every Whisper has the same ones
        return sizes, file_type // 1000

    def _vocabulary(self, text_tokens: int, size: int) -> list[bytes]:
        """Some writers add special tokens after those of text."""
        (count,) = self._integers(1)
        if not text_tokens <= count <= size:
            raise self._damaged(f"it lists {count} of its {size} tokens")
        tokens = []
        for _ in range(count):
            if (length := int.from_bytes(self._bytes(4), "little")) > LONGEST_TOKEN:
                raise self._damaged(f"a token is {length} bytes long")
            tokens.append(self._bytes(length))
        return tokens[:text_tokens]

    def _tensors(self, wanted: Layout, version: int) -> dict[str, Stored]:
        tensors = {}
        while self._file.tell() < self._size:
            rank, length, code = self._integers(3)
            if not (0 < rank <= 4 and 0 < length <= LONGEST_NAME):
                raise self._damaged("a tensor's description makes no sense")
            stored_shape, name = self._integers(rank)[::-1], self._bytes(length).decode(errors="replace")
            if name not in wanted:
                raise self._damaged(f"the tensor {name!r} is unknown or repeated")
            our_name, shape = wanted.pop(name)
            if stored_shape not in (shape, (*shape, 1)):  # a convolution's bias is a column
                raise self._damaged(f"{name} is {list(stored_shape)}, not {list(shape)}")
            dtype = self._type(name, code, shape, version)
            row = quants.row_bytes(dtype, shape[-1])
            tensors[our_name] = Stored(shape, partial(self._values, name, self._file.tell(), (*shape[:-1], row), dtype))
            self._skip(math.prod(shape[:-1]) * row)
        if wanted:
            raise self._damaged(f"it lacks {next(iter(wanted))}" if tensors else "it has no weights")
        return tensors

    def _type(self, name: str, code: int, shape: tuple[int, ...], version: int) -> str:
        advice = "download the model again, or give it unquantised"
        if code > 1 and version != QUANTISATION_VERSION:
            found = f"version {version} of ggml's quantisation, not the current {QUANTISATION_VERSION}"
            raise ModelError(f"{self.path} has {found}; {advice}")
        if code not in TYPES:
            raise self._damaged(f"{name} has the unknown type {code}")
        if shape[-1] % (block := quants.block_size(TYPES[code])):
            raise ModelError(f"{self.path} has {TYPES[code]} blocks of {block} in rows of {shape[-1]}; {advice}")
        return TYPES[code]

    def _values(self, name: str, offset: int, shape: tuple[int, ...], dtype: str) -> Array:
        stored = np.fromfile(self.path, np.uint8, math.prod(shape), offset=offset)
        if stored.size < math.prod(shape):
            raise self._damaged("it is cut off")
        values = quants.dequantize(stored.reshape(shape), dtype)
        if not np.isfinite(values).all():
            raise self._damaged(f"{name} holds values that are not numbers")
        return values
