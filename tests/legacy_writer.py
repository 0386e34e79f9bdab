"""Writes a transformers Whisper checkpoint as one of whisper.cpp's ggml-*.bin files."""

import json
import struct
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from transformers.audio_utils import mel_filter_bank
from transformers.convert_slow_tokenizer import bytes_to_unicode

MAGIC = b"lmgg"
HEADER_KEYS = (
    *("vocab_size", "max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers"),
    *("max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers", "num_mel_bins"),
)
RENAMES = {  # applied in turn
    "model.": "",
    ".layers.": ".blocks.",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "final_layer_norm": "mlp_ln",
    "_layer_norm": "_ln",
    "encoder.layer_norm": "encoder.ln_post",
    "layer_norm": "ln",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}


def integers(*values):
    return struct.pack(f"<{len(values)}i", *values)


def tensor_record(name, values, half):
    for old, new in RENAMES.items():
        name = name.replace(old, new)
    is_half = half and values.ndim > 1 and "positional" not in name
    shape = (*values.shape, 1) if ".conv" in name and values.ndim == 1 else values.shape
    head = integers(len(shape), len(name), is_half, *shape[::-1])
    return head + name.encode() + values.astype("<f2" if is_half else "<f4").tobytes()


def write_bin(folder, path, half=True):
    """`folder` has config.json, tokenizer.json and model.safetensors."""
    config = json.loads(Path(folder, "config.json").read_bytes())
    vocabulary = json.loads(Path(folder, "tokenizer.json").read_bytes())["model"]["vocab"]
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    filters = mel_filter_bank(201, config["num_mel_bins"], 0, 8000, 16000, "slaney", "slaney").T
    with Path(path).open("wb") as file:
        file.write(MAGIC + integers(*(config[key] for key in HEADER_KEYS), half))
        file.write(integers(*filters.shape) + np.ascontiguousarray(filters, "<f4").tobytes())
        file.write(integers(len(vocabulary)))
        for piece in sorted(vocabulary, key=vocabulary.get):
            file.write(integers(len(piece)) + bytes(map(byte_of.get, piece)))
        for name, values in sorted(load_file(Path(folder, "model.safetensors")).items()):
            if name != "proj_out.weight":  # the same as the token embedding
                file.write(tensor_record(name, values, half))
    return path
