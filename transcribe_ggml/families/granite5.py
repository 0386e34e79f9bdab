"""IBM's Granite Speech 5 TurboCTC."""

import json
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ..arrays import Array
from ..audio import SAMPLE_RATE
from ..audio.features import MelSpectrogram, compressed, deltas, htk_filters, periodic_hann
from ..decoding.ctc import CtcDecoder
from ..ggml import Backend, GgufFile, Tensor, tap
from ..nn import granite
from ..nn.conversion import Checkpoint, Contents, Stored, prefixed, renamed, section
from ..nn.layers import linear
from ..nn.lengths import Lengths, padded
from ..text.tokenizer import describe_tokenizer
from .base import Alias, Family, Options, Recognition, Traits

LANGUAGES = ("en", "fr", "de", "es", "pt", "it", "ja")
STACKED_FRAMES = 2
TENSOR_NAMES = {
    r"^encoder\.": "enc.",
    r"^enc\.out\.": "enc.ctc_proj.",
    r"^enc\.out_mid\.": "enc.ctc_bypass.",
    r"\.layers\.": ".blocks.",
    r"feed_forward": "ff",
    r"self_attn?": "attn",
    r"\.o_proj": ".out",
    r"\.([qkv])_proj": r".\1",
    r"pointwise_lin": "pointwise",
    r"depthwise_conv": "depthwise",
    r"\.conv\.norm\.": ".conv.bn.",
}


class Granite5(Family):
    architecture = "granite_speech5_ctc"
    model_types = ("granite_speech5_ctc",)
    aliases: ClassVar = {
        "granite-5": Alias("ibm-granite/granite-speech-5.0-470m-turboctc", LANGUAGES, 0.47e9, "Apache-2.0"),
    }
    traits = Traits(chunk_seconds=19, clean_level=-20, clean_tolerance=10, rejects_foreign=True)

    def __init__(self, file: GgufFile, backend: Backend) -> None:
        super().__init__(file, backend)
        encoder, frontend = section(file.metadata, "stt.granite5_ctc.encoder"), section(file.metadata, "stt.frontend")
        self.config = granite.GraniteConfig(
            layers=encoder("n_layers"),
            heads=encoder("n_heads"),
            context=encoder("context_size"),
            halving_layers=tuple(encoder("subsample_layers", ())),
            conditioned_after=encoder("self_cond_layer"),
        )
        window, filters = (self.weights.frontend.tensor(name).numpy() for name in ("window", "mel_filterbank"))
        self.mel = MelSpectrogram(window, filters, frontend("hop_length"))
        self.floor_decades: float = frontend("logmel_floor_db")
        self.ctc = CtcDecoder(self.network, file.metadata["stt.granite5_ctc.blank_id"])
        self.tokenizer.require(self.weights.enc.ctc_proj.weight.shape[0])
        self.subsampling = 2 ** len(self.config.halving_layers)
        self.frame_seconds = self.mel.hop * STACKED_FRAMES * self.subsampling / SAMPLE_RATE

    def features(self, samples: Array) -> Array:
        frames = samples.size // self.mel.hop
        frames += -frames % STACKED_FRAMES
        filled = np.pad(samples, (0, max(0, (frames - 1) * self.mel.hop + 1 - samples.size)))
        level = compressed(self.mel(filled, "reflect")[:frames], self.floor_decades)
        return np.hstack([level, deltas(level)]).reshape(frames // STACKED_FRAMES, -1)

    def network(self, features: Tensor, counts: Tensor | None = None) -> Tensor:
        w = self.weights.enc
        x = granite.encoder(w, tap("features", features), Lengths(features.shape[1], counts), self.config)
        return linear(w.ctc_proj, x)

    def recognize(self, clips: Sequence[Array], options: Options) -> list[Recognition]:
        features = [self.features(clip) for clip in clips]
        frames = (slice(len(clip) // self.subsampling) for clip in features)
        inputs = padded(features, self.backend, self.subsampling)
        found = self.ctc.decode(self.backend, inputs, frames, bool(options.vocabulary))
        return [Recognition(tokens, rescorer) for tokens, rescorer, _ in found]

    @staticmethod
    def convert(checkpoint: Checkpoint) -> Contents:
        config, processor = checkpoint.config, json.loads(checkpoint.read("processor_config.json"))
        encoder, frontend = config["encoder_config"], processor["feature_extractor"]
        if encoder["hidden_act"] != "silu" or frontend["delta_win_length"] != 3 or not config["tie_word_embeddings"]:
            raise ValueError("only SiLU, deltas over 3 frames and a tied head are implemented")
        tensors = renamed({n: t for n, t in checkpoint.tensors.items() if n.startswith("encoder.")}, TENSOR_NAMES)
        for index in range(encoder["num_hidden_layers"]):
            name = f"enc.blocks.{index}.attn.{{}}.weight".format
            tensors[name("kv")] = tensors.pop(name("k")).above(tensors.pop(name("v")))
        tensors["frontend.window"] = Stored.of(periodic_hann(frontend["win_length"]))
        tensors["frontend.mel_filterbank"] = Stored.of(htk_filters(frontend["num_mel_bins"], frontend["n_fft"]))
        metadata = {
            "stt.granite5_ctc.blank_id": config["pad_token_id"],
            **prefixed(
                "stt.granite5_ctc.encoder",
                n_layers=encoder["num_hidden_layers"],
                hidden=encoder["hidden_size"],
                n_heads=encoder["num_attention_heads"],
                head_dim=encoder["head_dim"],
                intermediate=encoder["intermediate_size"],
                input_dim=frontend["num_mel_bins"] * 2 * STACKED_FRAMES,
                output_dim=encoder["vocab_size"],
                conv_kernel_size=encoder["conv_kernel_size"],
                conv_expansion=encoder["conv_expansion_factor"],
                context_size=encoder["context_size"],
                max_pos_emb=encoder["max_position_embeddings"],
                self_cond_layer=encoder["num_hidden_layers"] // 2,
                subsample_layers=encoder["subsample_layers"],
            ),
            **prefixed(
                "stt.frontend",
                type="mel",
                sample_rate=frontend["sampling_rate"],
                num_mels=frontend["num_mel_bins"],
                n_fft=frontend["n_fft"],
                win_length=frontend["win_length"],
                hop_length=frontend["hop_length"],
                window="hann_periodic",
                normalize="per_utterance",
                pad_mode="reflect",
                mel_norm="htk",
                dither=0.0,
                logmel_floor_db=float(frontend["logmel_floor_db"]),
                deltas=True,
                delta_win_length=frontend["delta_win_length"],
                stack_factor=STACKED_FRAMES,
            ),
            **describe_tokenizer(json.loads(checkpoint.read("tokenizer.json"))),
        }
        return Contents(metadata, tensors)
