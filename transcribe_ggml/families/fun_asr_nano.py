"""FunAudioLLM's Fun-ASR-Nano: the SAN-M encoder, an adaptor and Qwen3."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import ClassVar

from .. import ggml
from ..arrays import Array
from ..decoding import DecodedToken
from ..ggml import Backend, GgufFile, Tensor, tap
from ..nn import sanm
from ..nn.conversion import Checkpoint, Contents, prefixed, renamed, section
from ..nn.layers import linear
from ..nn.lengths import Lengths
from ..nn.transformer import encoder_block
from ..text.tokenizer import describe_language_tokenizer
from . import audio_llm, funasr
from .base import Alias, Options, Recognition

# The wording that the model was trained on.
LANGUAGE_NAMES = {"zh": "中文", "en": "英文", "ja": "日文"}
SYSTEM = "system\nYou are a helpful assistant."
HOTWORDS = (
    "请结合上下文信息，更加准确地完成语音转写任务。如果没有相关信息，我们会留空。\n\n\n"  # noqa: RUF001
    "**上下文信息：**\n\n\n热词列表：[{}]\n"  # noqa: RUF001
)
TRANSCRIBE, INTO, WITHOUT_ITN, COLON = "语音转写", "成", "，不进行文本规整", "："  # noqa: RUF001
SILENCE_MARK = re.compile(rb" ?/sil(?![a-z])")

LOW_FRAME_RATE = 8  # the adaptor has learnt to gather a clip into its first outputs, one for so many frames
TENSOR_NAMES = {
    r"^audio_encoder\.": "enc.",
    r"^audio_adaptor\.": "adaptor.",
    r"^llm\.(model\.)?": "dec.",
    **funasr.BLOCK_NAMES,
    **audio_llm.TENSOR_NAMES,
}


class FunAsrNano(audio_llm.AudioLanguageModel):
    architecture, prefix = "funasr_nano", "stt.funasr_nano"
    model_types = ("FunASRNano",)
    aliases: ClassVar = {
        "fun-asr-nano": Alias("FunAudioLLM/Fun-ASR-Nano-2512", (*LANGUAGE_NAMES,), 0.83e9, "FunASR Model"),
    }
    gguf_names: ClassVar = {"dec.blocks.": "dec.layers."}
    ends = ("<|im_end|>", "<|endoftext|>")

    def __init__(self, file: GgufFile, backend: Backend) -> None:
        super().__init__(file, backend)
        self.config = funasr.encoder_config(file.metadata, f"{self.prefix}.encoder")
        self.languages = (*dict.fromkeys([*self.languages, *LANGUAGE_NAMES]),)  # a model card may list fewer
        self.frontend = funasr.Frontend(file.metadata)
        self.frame_seconds = self.frontend.frame_seconds
        self.adaptor = section(file.metadata, f"{self.prefix}.adaptor")

    def features(self, samples: Array) -> Array:
        return self.frontend(samples)

    def network(self, features: Tensor, counts: Tensor | None = None) -> Tensor:
        x = sanm.encoder(self.weights.enc, tap("features", features), Lengths(features.shape[1], counts), self.config)
        w, heads, epsilon = self.weights.adaptor, self.adaptor("n_heads"), self.adaptor("layer_norm_eps")
        x = linear(w.linear2, ggml.relu(linear(w.linear1, x)))
        for index in range(self.adaptor("n_blocks")):
            x = encoder_block(w.blocks[index], x, heads, ggml.relu, counts, epsilon)
        return x

    def audio_tokens(self, frames: int) -> int:
        return -(-frames // LOW_FRAME_RATE) if self.adaptor("use_low_frame_rate", True) else frames

    def prompt(self, terms: str, options: Options) -> tuple[list[int], list[int]]:
        text, (start, end) = self.tokenizer.encode_text, self.tokenizer.named("<|im_start|>", "<|im_end|>")
        language = LANGUAGE_NAMES.get(options.language or "")
        task = TRANSCRIBE + (INTO + language if language else "") + ("" if options.itn else WITHOUT_ITN) + COLON
        request, next_turn = (HOTWORDS.format(terms) if terms else "") + task, [end, *text("\n"), start]
        return [start, *text(SYSTEM), *next_turn, *text(f"user\n{request}")], [*next_turn, *text("assistant\n")]

    def recognize(self, clips: Sequence[Array], options: Options) -> list[Recognition]:
        results = super().recognize(clips, options)
        return [replace(result, tokens=self.without_silences(result.tokens)) for result in results]

    def without_silences(self, tokens: Sequence[DecodedToken]) -> list[DecodedToken]:
        """It writes "/sil" for a silence. Those tokens become ones without text, so that the rest keep their
        places."""
        pieces = [self.tokenizer.token_bytes(token.id) for token in tokens]
        marked = {byte for mark in SILENCE_MARK.finditer(b"".join(pieces)) for byte in range(*mark.span())}
        (mute,), ends = self.tokenizer.named(self.ends[0]), accumulate(map(len, pieces))
        return [t._replace(id=mute) if end - 1 in marked else t for t, end in zip(tokens, ends, strict=True)]

    @staticmethod
    def convert(checkpoint: Checkpoint) -> Contents:
        config, tensors = checkpoint.config, renamed(checkpoint.tensors, TENSOR_NAMES)
        adaptor, frontend = config["audio_adaptor_conf"], config["frontend_conf"]
        qwen, tokenizer = (json.loads(checkpoint.read(f"Qwen*/{name}.json")) for name in ("config", "tokenizer"))
        if adaptor["downsample_rate"] != 1 or frontend.get("cmvn_file") or config["llm_conf"].get("use_lora"):
            raise ValueError("stacked frames in the adaptor, CMVN and LoRA are not implemented")
        if qwen["tie_word_embeddings"]:
            tensors.pop("dec.output.weight", None)
        described = describe_language_tokenizer(tokenizer, qwen["vocab_size"], "qwen2")
        inner, encoded = tensors["adaptor.linear1.weight"].shape
        heads, width = adaptor.get("attention_heads", 8), qwen["hidden_size"]
        metadata = {
            **prefixed("stt.funasr_nano.encoder", **funasr.describe_encoder(config["audio_encoder_conf"], frontend)),
            **prefixed(
                "stt.funasr_nano.adaptor",
                n_blocks=adaptor.get("n_layer", 2),
                encoder_dim=encoded,
                llm_dim=width,
                pre_ffn_dim=inner,
                block_ffn_dim=width // 4,
                n_heads=heads,
                d_head=width // heads,
                layer_norm_eps=1e-12,
                activation="relu",
                downsample_rate=1,
                use_low_frame_rate=adaptor.get("use_low_frame_rate", False),
            ),
            **prefixed(
                "stt.funasr_nano.decoder",
                activation="silu",
                tie_word_embeddings=qwen["tie_word_embeddings"],
                **audio_llm.describe_language_model(qwen),
            ),
            **funasr.describe_frontend(frontend, normalize="none"),
            **described,
            "tokenizer.ggml.eos_token_id": described["tokenizer.ggml.tokens"].index(FunAsrNano.ends[0]),
        }
        return Contents(metadata, {n: x for n, x in tensors.items() if n.startswith(("enc.", "adaptor.", "dec."))})
