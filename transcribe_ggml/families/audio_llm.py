"""What the families share that put the encoded audio into a language model's prompt."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, takewhile
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array
from ..decoding.autoregressive import Decoder
from ..ggml import Backend, GgufFile
from ..nn import language_model
from ..nn.conversion import section
from ..nn.lengths import padded
from .base import GENERATING, Family, Options, Recognition
from .generating import generated, open_session, plain_filters

MOST_TERM_TOKENS = 512  # every chunk pays for them; terms beyond these still correct the text afterwards

# From transformers' names, once they start with "dec.".
TENSOR_NAMES = {
    r"^dec\.layers\.": "dec.blocks.",
    r"^dec\.embed_tokens": "dec.token_embd",
    r"^dec\.norm\.": "dec.output_norm.",
    r"^dec\.lm_head": "dec.output",
    r"input_layernorm": "norm_attn",
    r"post_attention_layernorm": "norm_ffn",
    r"^(dec\..*)self_attn": r"\1attn",
    r"^(dec\..*)mlp": r"\1ffn",
    r"^(dec\..*)_proj": r"\1",
}


def language_config(decoder: Callable[..., Any]) -> language_model.LanguageModelConfig:
    width, multiplier = decoder("head_dim"), decoder("attention_multiplier", None)
    return language_model.LanguageModelConfig(
        layers=decoder("n_layers"),
        head_width=width,
        positions=decoder("max_position_embeddings"),
        epsilon=decoder("rms_norm_eps"),
        rotary_base=decoder("rope_theta"),
        input_scale=decoder("embedding_multiplier", 1),
        query_scale=multiplier * width**0.5 if multiplier else 1,
        branch_scale=decoder("residual_multiplier", 1),
        logit_scale=1 / decoder("logits_scaling", 1),
    )


def describe_language_model(config: Mapping[str, Any]) -> dict[str, Any]:
    """From its transformers configuration."""
    rotary = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if config["hidden_act"] != "silu" or rotary.get("rope_type", rotary.get("type", "default")) != "default":
        raise ValueError("only a language model with SiLU and unscaled rotary positions is implemented")
    return {
        "n_layers": config["num_hidden_layers"],
        "n_heads": config["num_attention_heads"],
        "n_kv_heads": config["num_key_value_heads"],
        "head_dim": config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"],
        "rope_theta": float(rotary.get("rope_theta") or config["rope_theta"]),
        "rms_norm_eps": float(config["rms_norm_eps"]),
        **{key: config[key] for key in ("hidden_size", "intermediate_size", "vocab_size", "max_position_embeddings")},
    }


class AudioLanguageModel(Family):
    """Its `network` gives the audio as embeddings."""

    prefix: ClassVar[str]  # of its keys
    ends: ClassVar[tuple[str, ...]]  # the tokens that end an answer
    traits = GENERATING

    def __init__(self, file: GgufFile, backend: Backend) -> None:
        super().__init__(file, backend)
        config = language_config(section(file.metadata, f"{self.prefix}.decoder"))
        self.decoder = Decoder(language_model.LanguageModel(self.weights.dec, config))
        self.tokenizer.require(self.decoder.network.classes)

    @abstractmethod
    def features(self, samples: Array) -> Array: ...

    @abstractmethod
    def audio_tokens(self, frames: int) -> int:
        """How many of the network's outputs go into the prompt, for so many frames of features."""

    @abstractmethod
    def prompt(self, terms: str, options: Options) -> tuple[list[int], list[int]]:
        """The tokens before the audio, and those after it."""

    def terms(self, options: Options) -> str:
        """The first of the vocabulary, as many as a prompt has room for."""
        terms = list(options.vocabulary.terms.values()) if options.vocabulary else []
        room = min(MOST_TERM_TOKENS, self.decoder.network.positions // 4)
        sizes = accumulate(len(self.tokenizer.encode_text(f", {term}")) for term in terms)
        return ", ".join(term for term, _ in zip(terms, takewhile(room.__ge__, sizes), strict=False))

    def recognize(self, clips: Sequence[Array], options: Options) -> list[Recognition]:
        network, features = self.decoder.network, [self.features(clip) for clip in clips]
        before, after = map(network.embed, self.prompt(self.terms(options), options))
        prompts = [
            np.concatenate([before, audio[: self.audio_tokens(len(clip))], after])
            for audio, clip in zip(
                self.backend.run(self.network, *padded(features, self.backend)), features, strict=True
            )
        ]
        session = open_session(self.backend, self.decoder, clips, max(map(len, prompts)), options)
        filters = plain_filters(self.tokenizer, network.classes, self.tokenizer.named(*self.ends), options)
        return generated(session, clips, prompts, filters, options)
