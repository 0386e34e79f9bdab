"""Cohere Transcribe."""

from typing import ClassVar

import numpy as np

from ..nn.conversion import Checkpoint, Contents, prefixed
from .base import Alias
from .multitask import Multitask, converted

LANGUAGES = ("en", "ar", "de", "el", "es", "fr", "it", "ja", "ko", "nl", "pl", "pt", "vi", "zh")


class Cohere(Multitask):
    architecture, prefix = "cohere_asr", "stt.cohere"
    model_types = ("cohere_asr",)
    aliases: ClassVar = {"cohere": Alias("CohereLabs/cohere-transcribe-03-2026", LANGUAGES, 2.0e9, "Apache-2.0")}
    gguf_names: ClassVar = {
        "enc.proj.": "enc_dec_proj.",
        "dec.token_embd.": "dec.embed.token.",
        "dec.pos_emb.weight": "dec.embed.pos_enc",
        "dec.input_norm.": "dec.embed.norm.",
        ".norm_ffn.": ".norm_ff.",
        ".ffn.fc1.": ".ff.dense_in.",
        ".ffn.fc2.": ".ff.dense_out.",
        "dec.head.": "head.",
    }

    @staticmethod
    def convert(checkpoint: Checkpoint) -> Contents:
        metadata, tensors, shape = converted(checkpoint, Cohere.prefix)
        embedding = tensors["dec.token_embd.weight"]
        if is_tied := np.array_equal(tensors.get("dec.head.weight", embedding).read(), embedding.read()):
            tensors.pop("dec.head.weight", None)
        metadata |= {
            "general.languages": list(checkpoint.config.get("supported_languages", LANGUAGES)),
            "stt.cohere.decoder_start_token_id": metadata["tokenizer.ggml.tokens"].index("▁"),
            "stt.cohere.head.tied_weights": is_tied,
            **prefixed(
                "stt.cohere.decoder", hidden_size=shape.width, inner_size=shape.inner, max_seq_len=shape.positions
            ),
        }
        return Contents(metadata, tensors)
