"""NVIDIA's Canary, which also translates from English and into it."""

from dataclasses import replace
from typing import ClassVar

from ..ggml import Backend, GgufFile
from ..nn.conversion import Checkpoint, Contents, prefixed
from . import nemo
from .base import Alias
from .multitask import Multitask, converted, tokenizer_parts

FLASH_LANGUAGES = ("en", "de", "es", "fr")
CONTROLS = "startofcontext startoftranscript endoftext pnc nopnc noitn notimestamp nodiarize"


class Canary(Multitask):
    architecture, prefix = "canary", "stt.canary"
    traits = replace(Multitask.traits, rejects_foreign=True)
    model_types = ("canary", "EncDecMultiTaskModel")
    aliases: ClassVar = {
        "canary": Alias("nvidia/canary-1b-v2", nemo.EUROPEAN, 0.98e9, "CC-BY-4.0"),
        "canary-1b-flash": Alias("nvidia/canary-1b-flash", FLASH_LANGUAGES, 0.88e9, "CC-BY-4.0"),
        "canary-180m-flash": Alias("nvidia/canary-180m-flash", FLASH_LANGUAGES, 0.18e9, "CC-BY-4.0"),
    }
    gguf_names: ClassVar = {
        "dec.token_embd.": "dec.embed.token.",
        "dec.pos_emb.weight": "dec.embed.pos_enc",
        "dec.input_norm.": "dec.embed.norm.",
        "dec.blocks.": "dec.layer.",
        ".norm_self.": ".norm1.",
        ".norm_cross.": ".norm2.",
        ".norm_ffn.": ".norm3.",
        "_attn.out.": "_attn.o.",
        ".ffn.fc1.": ".ffn.up.",
        ".ffn.fc2.": ".ffn.down.",
        "dec.final_norm.": "dec.norm.",
    }
    translates = True

    def __init__(self, file: GgufFile, backend: Backend) -> None:
        if file.metadata["stt.canary.tokenizer.prompt_format"] != "canary2":
            raise ValueError("the first Canary's prompt is not implemented")
        self.spells_no_context = file.metadata.get("stt.canary.tokenizer.single_sp", False)
        super().__init__(file, backend)
        self.targets = self.languages

    @staticmethod
    def convert(checkpoint: Checkpoint) -> Contents:
        if checkpoint.config.get("prompt_format", "canary2") != "canary2":
            raise ValueError("the first Canary's prompt is not implemented")
        metadata, tensors, shape = converted(checkpoint, Canary.prefix)
        tensors.setdefault("dec.head.weight", tensors["dec.token_embd.weight"])
        token, parts = metadata["tokenizer.ggml.tokens"].index, tokenizer_parts(checkpoint.config)
        languages = [code for code in parts if code != "spl_tokens"] or list(nemo.EUROPEAN)
        metadata |= {
            "general.languages": languages,
            "stt.capability.translate": True,
            "stt.translation.target_languages": languages,
            "stt.canary.special.pad_id": token("<pad>"),
            **{f"stt.canary.special.{name}_id": token(f"<|{name}|>") for name in CONTROLS.split()},
            **{f"stt.canary.special.lang.{code}_id": token(f"<|{code}|>") for code in languages},
            **prefixed("stt.canary.tokenizer", prompt_format="canary2", single_sp=not parts),
            **prefixed(
                "stt.canary.decoder",
                d_model=shape.width,
                d_ff=shape.inner,
                max_position=shape.positions,
                vocab_size=shape.classes,
                encoder_decoder_proj="enc.proj.weight" in tensors,
            ),
        }
        return Contents(metadata, tensors)
