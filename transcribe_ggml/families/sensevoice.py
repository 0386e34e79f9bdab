"""FunAudioLLM's SenseVoice Small."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from ..audio import SAMPLE_RATE
from ..audio.features import KaldiFilterbank, low_frame_rate
from ..ggml import Array, Backend, GgufFile, Tensor, tap
from ..nn import sanm
from ..nn.layers import linear
from ..nn.lengths import Lengths
from ..text.tokenizer import describe_sentencepiece
from .base import Alias, Checkpoint, Contents, Family, Options, Recognition, Stored, prefixed, renamed, section

# Rows of the prefix embedding. Four come before the audio: language, two that ask for tags, and text style.
LANGUAGE_ROWS = {"zh": 3, "en": 4, "yue": 7, "ja": 11, "ko": 12}
OTHER_ROWS = {"lang_auto": 0, "lang_nospeech": 13, "withitn": 14, "woitn": 15}
TAG_ROWS, PREFIX_FRAMES = (1, 2), 4
BLANK = 0
TENSOR_NAMES = {
    r"^encoder\.": "enc.",
    r"^embed\.": "enc.embed.",
    r"\.norm1\.": ".norm_attn.",
    r"\.norm2\.": ".norm_ffn.",
    r"self_attn\.linear_q_k_v": "attn.qkv",
    r"self_attn\.linear_out": "attn.out",
    r"self_attn\.fsmn_block": "attn.fsmn",
    r"feed_forward\.w_": "ffn.fc",
    r"ctc_lo": "head",
}


class SenseVoice(Family):
    architecture = "sensevoice"
    model_types = ("SenseVoiceSmall",)
    aliases: ClassVar = {"sensevoice": Alias("FunAudioLLM/SenseVoiceSmall", (*LANGUAGE_ROWS,), 0.23e9, "FunASR Model")}
    longest_seconds = 30

    def __init__(self, file: GgufFile, backend: Backend) -> None:
        super().__init__(file, backend)
        encoder, frontend = section(file.metadata, "stt.sensevoice.encoder"), section(file.metadata, "stt.frontend")
        self.config = sanm.Config(encoder("n_heads"), encoder("sanm_shift"))
        self.width, self.blocks, self.top_blocks = encoder("d_model"), encoder("n_blocks"), encoder("tp_blocks")
        self.filterbank = KaldiFilterbank(frontend("num_mels"), frontend("win_length"), frontend("hop_length"))
        self.stacked, self.step = frontend("lfr_m"), frontend("lfr_n")
        self.frame_seconds = self.filterbank.hop * self.step / SAMPLE_RATE
        self.tokenizer.require(self.weights.ctc.head.weight.shape[0])

    def features(self, samples: Array, options: Options) -> Array:
        shift, scale = (self.weights.frontend.cmvn.tensor(name).numpy() for name in ("shift", "scale"))
        language = LANGUAGE_ROWS.get(options.language or "", OTHER_ROWS["lang_auto"])
        prefix = self.weights.enc.embed.weight.rows(
            [language, *TAG_ROWS, OTHER_ROWS["withitn" if options.itn else "woitn"]]
        )
        return np.vstack([prefix, (low_frame_rate(self.filterbank(samples), self.stacked, self.step) + shift) * scale])

    def network(self, features: Tensor, counts: Tensor | None = None) -> Tensor:
        w, lengths = self.weights.enc, Lengths(features.shape[1], counts)
        x = tap("enc.input", sanm.with_positions(tap("features", features), self.width))
        x = sanm.block(w.encoders0[0], x, lengths, self.config)
        x = sanm.stack((w.encoders[i] for i in range(self.blocks - 1)), w.after_norm, x, lengths, self.config)
        x = sanm.stack((w.tp_encoders[i] for i in range(self.top_blocks)), w.tp_norm, x, lengths, self.config)
        return linear(self.weights.ctc.head, tap("enc.out", x))

    def recognize(self, clips: Sequence[Array], options: Options) -> list[Recognition]:
        features = [self.features(clip, options) for clip in clips]
        frames, results = (slice(PREFIX_FRAMES, len(clip)) for clip in features), []
        for result, labels in self.recognize_by_ctc(features, frames, BLANK, options):
            language, emotion, event = (self.tag(int(label)) for label in labels[:3])
            results.append(
                replace(result, language=language if language in LANGUAGE_ROWS else None, emotion=emotion, event=event)
            )
        return results

    def tag(self, token: int) -> str | None:
        match = re.fullmatch(r"<\|(.+)\|>", self.tokenizer.pieces[token].lower())
        return match[1] if match and match[1] not in ("emo_unknown", "event_unk") else None

    @staticmethod
    def convert(checkpoint: Checkpoint) -> Contents:
        encoder, frontend = checkpoint.config["encoder_conf"], checkpoint.config["frontend_conf"]
        if not encoder["normalize_before"] or (frontend["window"], frontend["fs"]) != ("hamming", SAMPLE_RATE):
            raise ValueError("only pre-norm blocks and a Hamming window at 16 kHz are implemented")
        tensors, statistics = renamed(checkpoint.tensors, TENSOR_NAMES), checkpoint.read("am.mvn").decode()
        for name, layer in ("shift", "AddShift"), ("scale", "Rescale"):
            (values,) = re.findall(rf"<{layer}>[^[]*\[([^]]*)\]", statistics)
            tensors[f"frontend.cmvn.{name}"] = Stored.of(np.array(values.split(), np.float32))
        frame, hop = (frontend[key] * SAMPLE_RATE // 1000 for key in ("frame_length", "frame_shift"))
        metadata = {
            "general.languages": [*LANGUAGE_ROWS],
            **prefixed(
                "stt.sensevoice.encoder",
                n_blocks=encoder["num_blocks"],
                tp_blocks=encoder["tp_blocks"],
                d_model=encoder["output_size"],
                d_input=frontend["n_mels"] * frontend["lfr_m"],
                n_heads=encoder["attention_heads"],
                d_ff=encoder["linear_units"],
                kernel_size=encoder["kernel_size"],
                sanm_shift=encoder["sanm_shfit"],  # FunASR's spelling
                attention_type=encoder["selfattention_layer_type"],
            ),
            **prefixed("stt.sensevoice.special", **OTHER_ROWS, **{f"lang_{k}": v for k, v in LANGUAGE_ROWS.items()}),
            **prefixed(
                "stt.frontend",
                type="kaldi_fbank_lfr",
                fbank_style="kaldi_htk",
                window="hamming",
                normalize="per_feature",
                dither=0.0,
                sample_rate=SAMPLE_RATE,
                num_mels=frontend["n_mels"],
                n_fft=frame,
                win_length=frame,
                hop_length=hop,
                lfr_m=frontend["lfr_m"],
                lfr_n=frontend["lfr_n"],
            ),
            **describe_sentencepiece(checkpoint.read("*.bpe.model")),
        }
        return Contents(metadata, tensors)
