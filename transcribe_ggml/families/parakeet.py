"""NVIDIA's FastConformer models with a CTC, RNN-T or TDT head: Parakeet, and Nemotron for streaming."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ..arrays import Array
from ..audio import SAMPLE_RATE
from ..decoding import DecodedToken
from ..decoding.ctc import CtcDecoder
from ..decoding.transducer import Transducer
from ..errors import ModelError
from ..ggml import Backend, GgufFile, Span, Tensor, tap
from ..nn import conformer
from ..nn.conformer_stream import ConformerStream
from ..nn.conversion import Checkpoint, Contents, prefixed, processor_of, renamed, section
from ..nn.layers import linear
from ..nn.lengths import Lengths, padded
from ..text.tokenizer import describe_sentencepiece, describe_tokenizer
from . import nemo
from .base import Alias, Family, Options, Recognition, StreamingDecoder, Traits

UNLIMITED = 1 << 10  # frames of context, which is more than a chunk of audio has
# dBFS. So low, the quiet moments sink under the features' floor, and it drops fewer words; it may drop all, and a still
# lower level then frees it. Float weights are the reference in experiments, so they get a usual level as it is.
CLEAN_LEVEL, RETRY_LEVELS = -40, (-54, -40, -20)


def attention_span(style: str, left: int, right: int) -> Span | None:
    if style == "chunked_limited" and right >= 0:
        return Span(right + 1, (UNLIMITED if left < 0 else left) // (right + 1) * (right + 1))
    if max(left, right) < 0:
        return None
    return Span(1, *(UNLIMITED if n < 0 else min(n, UNLIMITED) for n in (left, right)))


class Parakeet(Family):
    architecture = "parakeet"
    model_types = (
        *("parakeet_ctc", "parakeet_rnnt", "parakeet_tdt", "nemotron_asr_streaming"),
        *("EncDecCTCModelBPE", "EncDecRNNTBPEModel", "EncDecHybridRNNTCTCBPEModel"),
    )
    aliases: ClassVar = {
        "parakeet-v3": Alias("nvidia/parakeet-tdt-0.6b-v3", nemo.EUROPEAN, 0.63e9, "CC-BY-4.0"),
        "parakeet-ctc": Alias("nvidia/parakeet-ctc-0.6b", ("en",), 0.61e9, "CC-BY-4.0"),
        "nemotron-streaming": Alias("nvidia/nemotron-speech-streaming-en-0.6b", ("en",), 0.62e9, "NVIDIA Open Model"),
    }
    subsampling = conformer.SUBSAMPLING
    traits = Traits(chunk_seconds=30, best_level=-30, retry_levels=RETRY_LEVELS, rejects_foreign=True)

    def __init__(self, file: GgufFile, backend: Backend) -> None:
        super().__init__(file, backend)
        own = section(file.metadata, "stt.parakeet")
        if (
            own("prompt.num_prompts", 0)
            or own("encoder.spk_kernel_layers", ())
            or own("joint.activation", "relu") != "relu"
        ):
            raise ValueError("language prompts, speaker kernels and joint networks without ReLU are not implemented")
        style, conv_left = own("encoder.att_context_style", "regular"), own("encoder.conv_context_left", -1)
        context = [own("encoder.att_context_left", -1), own("encoder.att_context_right", -1)]
        self.config = conformer.ConformerConfig(
            layers=own("encoder.n_layers"),
            heads=own("encoder.n_heads"),
            input_scale=own("encoder.d_model") ** 0.5 if own("encoder.xscaling", False) else 1,
            causal_subsampling=style == "chunked_limited",
            span=attention_span(style, *context),
            conv_context=(conv_left, own("encoder.conv_context_right")) if conv_left >= 0 else None,
            conv_layer_norm=own("encoder.conv_norm_type", "batch_norm") == "layer_norm",
        )
        self.features = nemo.features(file.metadata)
        self.frame_seconds = self.features.mel.hop * conformer.SUBSAMPLING / SAMPLE_RATE
        if self.features.normalized and file.is_quantized:
            self.traits = replace(self.traits, clean_level=CLEAN_LEVEL)
        self.transducer = None
        if own("head_kind", "tdt") != "ctc":
            self.transducer = Transducer(
                self.weights, own("predictor.n_layers"), own("tdt.durations", ()), own("tdt.max_symbols", 0) or 10
            )
        self.blank = self.transducer.blank if self.transducer else self.weights.head.ctc.weight.shape[0] - 1
        self.tokenizer.require(self.blank)
        self.ctc = CtcDecoder(self.network, self.blank)

        self.streaming_spans: list[Span] = []
        is_causal = self.config.causal_subsampling and (self.config.conv_context or (0, 1))[1] == 0
        if is_causal and self.transducer and not self.features.normalized:
            choices = np.reshape(own("encoder.att_context_size_choices", context), (-1, 2)).tolist()
            self.streaming_spans = [span for pair in choices if (span := attention_span(style, *pair))]

    def network(self, features: Tensor, counts: Tensor | None = None) -> Tensor:
        lengths = Lengths(features.shape[1], counts)
        x = conformer.encoder(self.weights.enc, tap("features", features), lengths, self.config)
        if self.transducer:
            return tap("joint.enc", self.transducer.project(x))
        return linear(self.weights.head.ctc, x)

    def recognize(self, clips: Sequence[Array], options: Options) -> list[Recognition]:
        features = [self.features(clip) for clip in clips]
        frames = [slice(self.config.output_frames(len(clip))) for clip in features]
        inputs = padded(features, self.backend, self.subsampling)
        if not self.transducer:
            decoded = self.ctc.decode(self.backend, inputs, frames, bool(options.vocabulary))
            return [Recognition(tokens, rescorer) for tokens, rescorer, _ in decoded]
        batch = self.backend.run(self.network, *inputs)
        encoded = [row[kept] for row, kept in zip(batch, frames, strict=True)]
        hypotheses = [self.transducer.start(keeps_trail=bool(options.vocabulary)) for _ in clips]
        found = self.transducer.decode(self.backend, hypotheses, encoded)
        rescore = partial(self.transducer.rescore, self.backend)
        return [
            Recognition(tokens, partial(rescore, clip, tokens, h.trail) if h.trail else None)
            for tokens, clip, h in zip(found, encoded, hypotheses, strict=True)
        ]

    def streaming_decoder(self, options: Options, latency: float | None) -> StreamingDecoder | None:
        if not (self.transducer and self.streaming_spans):
            return None
        spans = {round(span.chunk * self.frame_seconds, 3): span for span in self.streaming_spans}
        if latency is not None and latency not in spans:
            raise ModelError(f"this model was not trained for a latency of {latency} s; choose from {sorted(spans)}")
        config = replace(self.config, span=self.streaming_spans[0] if latency is None else spans[latency])
        encoder = ConformerStream(self.backend, self.weights.enc, config, self.features, self.transducer.project)
        return StreamingTransducer(encoder, self.transducer)

    @staticmethod
    def convert(checkpoint: Checkpoint) -> Contents:
        settings = (from_transformers if "model_type" in checkpoint.config else from_nemo)(checkpoint)
        tensors = renamed(checkpoint.tensors, TENSOR_NAMES)
        tensors = {name: x for name, x in tensors.items() if name.startswith(("enc.", "pred.", "joint.", "head."))}
        layers = sum(name.endswith(".Wx") for name in tensors)
        for name in (f"pred.lstm.{layer}.bias" for layer in range(layers)):
            tensors[name] = tensors.pop(f"{name}_ih").plus(tensors.pop(f"{name}_hh"))
        metadata = prefixed("stt.parakeet.encoder", **nemo.describe_encoder(tensors))
        durations = settings.get("stt.parakeet.tdt.durations") or ()
        metadata["stt.parakeet.head_kind"] = "ctc" if not layers else "tdt" if durations else "rnnt"
        if layers:
            metadata["stt.parakeet.predictor.vocab"], width = tensors["pred.embed.weight"].shape
            metadata |= prefixed("stt.parakeet.predictor", hidden=width, n_layers=layers)
            metadata |= prefixed(
                "stt.parakeet.joint", hidden=tensors["joint.out.weight"].shape[1], num_extra_outputs=len(durations)
            )
        return Contents(metadata | settings, tensors)


class StreamingTransducer:
    def __init__(self, encoder: ConformerStream, transducer: Transducer) -> None:
        self.encoder, self.transducer, self.hypothesis = encoder, transducer, transducer.start()

    def feed(self, samples: Array, last: bool) -> list[DecodedToken]:
        tokens = []
        for frames in self.encoder.feed(samples, last):
            tokens += self.transducer.decode(self.encoder.backend, [self.hypothesis], [frames], self.encoder.done)[0]
        return tokens


# From transformers' names and from NeMo's.
TENSOR_NAMES = nemo.ENCODER_NAMES | {
    r"^(ctc_head|decoder\.decoder_layers\.0)\.": "head.ctc.",
    r"^decoder\.(embedding|prediction\.embed)\.": "pred.embed.",
    r"^decoder\.(?:prediction\.dec_rnn\.)?lstm\.(\w+)_l(\d+)$": r"pred.lstm.\2.\1",
    r"\.weight_ih$": ".Wx",
    r"\.weight_hh$": ".Wh",
    r"^encoder_projector\.": "joint.enc.",
    r"^decoder\.decoder_projector\.": "joint.pred.",
    r"^joint\.(head|joint_net\.\d)\.": "joint.out.",
}


def describe_context(chunked: bool, choices: list[list[int]], conv: Sequence[int], conv_norm: str) -> dict[str, Any]:
    (left, right), (conv_left, conv_right) = choices[0], conv
    described = prefixed(
        "stt.parakeet.encoder",
        att_context_style="chunked_limited" if chunked else "regular",
        att_context_left=left,
        att_context_right=right,
        att_context_size_choices=[n for pair in choices for n in pair],
        conv_context_left=conv_left,
        conv_context_right=conv_right,
        conv_norm_type=conv_norm,
    )
    if not chunked:
        return described | {"stt.parakeet.encoder.length_masking": "transformers"}
    streaming = prefixed(
        "stt.parakeet.encoder.streaming", pre_encode_cache_size=9, drop_extra_pre_encoded=2, sampling_frames_first=1
    )
    return described | streaming | {"stt.capability.streaming": True}


def from_transformers(checkpoint: Checkpoint) -> dict[str, Any]:
    config, encoder = checkpoint.config, checkpoint.config["encoder_config"]
    processor, streams = processor_of(checkpoint), config["model_type"] == "nemotron_asr_streaming"
    if config.get("blank_token_id", config["pad_token_id"]) != config["vocab_size"] - 1:
        raise ValueError("its blank is not its last token")
    if (encoder["hidden_act"], encoder.get("subsampler_hidden_act", "relu")) != ("silu", "relu"):
        raise ValueError("only SiLU blocks after ReLU subsampling are implemented")
    context = describe_context(False, [[-1, -1]], (-1, -1), "batch_norm")
    if streams:
        ahead = [encoder["default_num_lookahead_tokens"], *processor.get("supported_num_lookahead_tokens", ())]
        choices = [[encoder["sliding_window"] - 1, right] for right in dict.fromkeys(ahead)]
        context = describe_context(True, choices, (encoder["conv_kernel_size"] - 1, 0), "layer_norm")
    return {
        **context,
        "stt.parakeet.encoder.xscaling": encoder["scale_input"],
        "stt.parakeet.joint.activation": config.get("hidden_act"),
        **prefixed(
            "stt.parakeet.tdt", durations=config.get("durations"), max_symbols=config.get("max_symbols_per_step")
        ),
        **nemo.describe_extractor(processor, normalized=not streams),
        **describe_tokenizer(json.loads(checkpoint.read("tokenizer.json"))),
    }


def from_nemo(checkpoint: Checkpoint) -> dict[str, Any]:
    config = checkpoint.config
    encoder, decoding = config["encoder"], config.get("decoding") or {}
    chunked = encoder.get("att_context_style") == "chunked_limited"
    # Local attention is a window of att_context_size. As in transcribe.cpp, it has no global tokens.
    is_relative = encoder["self_attention_model"] in ("rel_pos", "rel_pos_local_attn")
    if not is_relative or encoder.get("global_attn_separate") or bool(encoder.get("causal_downsampling")) != chunked:
        raise ValueError("only rel_pos attention is implemented, in chunks exactly where subsampling is causal")
    conv = encoder.get("conv_context_size") or (-1, -1)
    conv = (encoder["conv_kernel_size"] - 1, 0) if conv == "causal" else conv
    choices = np.reshape(encoder.get("att_context_size") or (-1, -1), (-1, 2)).tolist()
    durations = decoding.get("durations") if decoding.get("model_type") == "tdt" else None
    return {
        **describe_context(chunked, choices, conv, encoder.get("conv_norm_type", "batch_norm")),
        "stt.parakeet.encoder.xscaling": encoder.get("xscaling", True),
        "stt.parakeet.joint.activation": config.get("joint", {}).get("jointnet", {}).get("activation"),
        **prefixed("stt.parakeet.tdt", durations=durations, max_symbols=decoding.get("greedy", {}).get("max_symbols")),
        **nemo.describe_preprocessor(config["preprocessor"]),
        **describe_sentencepiece(checkpoint.read("*tokenizer.model"), extra_controls=["<blank>"]),
    }
