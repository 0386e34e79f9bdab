"""NeMo's multitask design, which Canary and Cohere share: the conformer, and a decoder that control tokens instruct."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .. import ggml
from ..arrays import Array
from ..audio import SAMPLE_RATE
from ..decoding.autoregressive import Decoder, Session
from ..ggml import Backend, GgufFile, Tensor, tap
from ..nn import conformer
from ..nn.conversion import Checkpoint, Stored, prefixed, processor_of, renamed, section
from ..nn.layers import linear
from ..nn.lengths import Lengths, padded
from ..nn.transformer import NemoTextDecoder
from ..text.tokenizer import describe_sentencepiece, describe_tokenizer
from . import nemo
from .base import GENERATING, Family, Options, Recognition, require_english
from .generating import generated, language_changes, likeliest_language, open_session, plain_filters

OPENING = ("<|startofcontext|>", "<|startoftranscript|>", "<|emo:undefined|>")
PLAIN_TEXT = ("<|noitn|>", "<|notimestamp|>", "<|nodiarize|>")
END = "<|endoftext|>"
LONGEST_PROMPT = 10
LONGEST_CLIP = 30  # seconds
NAMES_A_LANGUAGE = 0.5  # the probability of all its languages together

# From NeMo's names and from transformers'.
TENSOR_NAMES = {
    r"^model\.": "",
    r"^(encoder_decoder_proj|decoder\.proj)\.": "enc.proj.",
    r"^(log_softmax\.mlp\.layer0|proj_out)\.": "dec.head.",
    r"^(transf_decoder\._(embedding|decoder)|decoder)\.": "dec.",
    r"^dec\.layers\.": "dec.blocks.",
    r"token_embedding|embed_tokens": "token_embd",
    r"position_embedding\.pos_enc": "pos_emb.weight",
    r"^dec\.(layer_norm|embedding_layernorm)\.": "dec.input_norm.",
    r"^dec\.(final_layer_norm|norm)\.": "dec.final_norm.",
    r"layer_norm_1|input_layernorm": "norm_self",
    r"layer_norm_2|post_attention_layernorm": "norm_cross",
    r"layer_norm_3|final_layernorm": "norm_ffn",
    r"first_sub_layer": "self_attn",
    r"second_sub_layer|encoder_attn": "cross_attn",
    r"third_sub_layer\.dense_in|mlp\.fc1": "ffn.fc1",
    r"third_sub_layer\.dense_out|mlp\.fc2": "ffn.fc2",
    r"^(dec\..*_attn\.[qkv])(uery_net|ey_net|alue_net|_proj)": r"\1",
    r"^(dec\..*_attn\.)(out_projection|o_proj)": r"\1out",
}


class Multitask(Family):
    prefix: ClassVar[str]  # of its keys
    spells_no_context = True  # as a space, which a tokenizer joined from one for each language does not
    traits = GENERATING

    def __init__(self, file: GgufFile, backend: Backend) -> None:
        super().__init__(file, backend)
        own = section(file.metadata, self.prefix)
        if own("decoder.activation") != "relu":
            raise ValueError("only a decoder with ReLU is implemented")
        self.config = conformer.ConformerConfig(own("encoder.n_layers"), own("encoder.n_heads"))
        self.features = nemo.features(file.metadata)
        self.frame_seconds = self.features.mel.hop * conformer.SUBSAMPLING / SAMPLE_RATE
        text = NemoTextDecoder(self.weights.dec, own("decoder.n_layers"), own("decoder.n_heads"), ggml.relu)
        self.tokenizer.require(text.classes)
        self.decoder = Decoder(text, math.ceil(LONGEST_CLIP / self.frame_seconds) + 1)
        space = [self.tokenizer.pieces.index("▁")] if self.spells_no_context else []
        self.opening = space + self.tokenizer.named(*OPENING)
        self.language_tokens = self.tokenizer.named(*(f"<|{code}|>" for code in self.languages))

    def network(self, features: Tensor, counts: Tensor | None = None) -> Tensor:
        w = self.weights.enc
        x = conformer.encoder(w, tap("features", features), Lengths(features.shape[1], counts), self.config)
        return linear(w.proj, x) if "proj.weight" in w else x

    def encoded(self, clips: Sequence[Array], options: Options) -> Session:
        features = [self.features(clip) for clip in clips]
        session = open_session(self.backend, self.decoder, clips, LONGEST_PROMPT, options)
        session.encode(
            self.network, padded(features, self.backend), [self.config.output_frames(len(clip)) for clip in features]
        )
        return session

    def language_probs(self, session: Session) -> list[dict[str, float]]:
        """A model that learnt to predict its prompt says the language next. One that did not gives no probabilities."""
        probs = session.distribution([session.network.embed(self.opening)] * session.cache.batch)
        return [
            dict(zip(self.languages, (own / own.sum()).tolist(), strict=True)) if own.sum() > NAMES_A_LANGUAGE else {}
            for own in probs[:, self.language_tokens]
        ]

    def detect_language(self, clip: Array) -> dict[str, float]:
        return self.language_probs(self.encoded([clip], Options()))[0] or super().detect_language(clip)

    def spoken(self, probs: dict[str, float], expected: str | None, clip: Array, options: Options) -> str:
        language = likeliest_language(probs, expected, clip.size) if probs else expected or "en"
        if options.translate and not expected:  # later on, one chunk's language must not cost the whole recording
            require_english(language, options.translate)
        return language

    def prompt(self, language: str, options: Options) -> list[int]:
        settings = (language, options.translate or language, "pnc" if options.itn else "nopnc")
        return self.opening + self.tokenizer.named(*(f"<|{name}|>" for name in settings), *PLAIN_TEXT)

    def recognize(self, clips: Sequence[Array], options: Options) -> list[Recognition]:
        session, network = self.encoded(clips, options), self.decoder.network
        expected = options.expected or [None] * len(clips)
        probs = [{options.language: 1.0}] * len(clips) if options.language else self.language_probs(session)
        languages = [options.language or self.spoken(*own, options) for own in zip(probs, expected, clips, strict=True)]
        frames = [self.config.output_frames(clip.size // self.features.mel.hop) for clip in clips]
        changes = language_changes(session, clips, frames, probs, lambda: self.language_probs(session))
        prompts = [network.embed(self.prompt(language, options)) for language in languages]
        filters = plain_filters(self.tokenizer, network.classes, self.tokenizer.named(END), options)
        results = generated(session, clips, prompts, filters, options)
        return [
            replace(result, language=language, split=change or result.split)
            for result, language, change in zip(results, languages, changes, strict=True)
        ]


class DecoderShape(NamedTuple):
    layers: int
    width: int
    inner: int
    positions: int
    classes: int


def converted(checkpoint: Checkpoint, prefix: str) -> tuple[dict[str, Any], dict[str, Stored], DecoderShape]:
    """The keys and tensors that both families' layouts have, from NeMo's configuration or from transformers'."""
    config, named = checkpoint.config, renamed(checkpoint.tensors, TENSOR_NAMES)
    tensors = {name: x for name, x in named.items() if name.startswith(("enc.", "dec."))}
    tensors |= renamed({name: x for name, x in named.items() if name.startswith("encoder.")}, nemo.ENCODER_NAMES)
    classes, width = tensors["dec.token_embd.weight"].shape
    if "transf_decoder" in config:
        encoder, decoder = config["encoder"], config["transf_decoder"]["config_dict"]
        frontend = nemo.describe_preprocessor(config["preprocessor"])
    else:
        encoder, decoder = config["encoder_config"], config.get("decoder_config", config)
        frontend = nemo.describe_extractor(processor_of(checkpoint))
        tensors.setdefault("dec.pos_emb.weight", Stored.of(sinusoids(decoder["max_position_embeddings"], width)))
    if encoder.get("xscaling") or encoder.get("scale_input") or not decoder.get("pre_ln", True):
        raise ValueError("only an unscaled encoder and a pre-norm decoder are implemented")
    if (config.get("transf_encoder") or {}).get("num_layers"):
        raise ValueError("a transformer between the conformer and the decoder is not implemented")
    layers = sum(name.endswith(".norm_cross.weight") for name in tensors)
    inner, positions = (tensors[f"dec.{name}.weight"].shape[0] for name in ("blocks.0.ffn.fc1", "pos_emb"))
    tokenizer = describe_tokens(checkpoint)
    metadata = {
        **prefixed(f"{prefix}.encoder", **nemo.describe_encoder(tensors)),
        **prefixed(
            f"{prefix}.decoder",
            n_layers=layers,
            n_heads=decoder["num_attention_heads"],
            activation=decoder["hidden_act"].lower(),
        ),
        **frontend,
        "stt.frontend.pad_mode": "constant",
        **tokenizer,
        "tokenizer.ggml.eos_token_id": tokenizer["tokenizer.ggml.tokens"].index(END),
    }
    return metadata, tensors, DecoderShape(layers, width, inner, positions, classes)


def sinusoids(positions: int, width: int) -> Array:
    """As transformers has them, which keeps no table: all the sines, and then all the cosines."""
    angles = np.arange(positions)[:, None] * 10_000.0 ** (-np.arange(0, width, 2) / width)
    return np.asarray(np.hstack([np.sin(angles), np.cos(angles)]) / math.sqrt(width))


def tokenizer_parts(config: Mapping[str, Any]) -> dict[str, Any]:
    """By language, where NeMo joins one tokenizer for each."""
    return dict(config.get("tokenizer", {}).get("langs") or {})


def describe_tokens(checkpoint: Checkpoint) -> dict[str, Any]:
    if "model_type" in checkpoint.config:
        try:
            return describe_sentencepiece(checkpoint.read("tokenizer.model"))
        except KeyError:
            return describe_tokenizer(json.loads(checkpoint.read("tokenizer.json")))
    parts = tokenizer_parts(checkpoint.config).values() or [checkpoint.config["tokenizer"]]
    names = (PurePosixPath(part["model_path"].removeprefix("nemo:")).name for part in parts)
    return describe_sentencepiece(*map(checkpoint.read, names))
