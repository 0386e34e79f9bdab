"""FunAudioLLM's SenseVoice Small."""

import re
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ..arrays import Array
from ..decoding.ctc import CtcDecoder
from ..ggml import Backend, GgufFile, Tensor, tap
from ..nn import sanm
from ..nn.conversion import Checkpoint, Contents, Stored, prefixed, renamed
from ..nn.layers import linear
from ..nn.lengths import Lengths, padded
from ..text.tokenizer import describe_sentencepiece
from . import funasr
from .base import Alias, Family, Options, Recognition

# Rows of the prefix embedding. Four come before the audio: language, two that ask for tags, and text style.
LANGUAGE_ROWS = {"zh": 3, "en": 4, "yue": 7, "ja": 11, "ko": 12}
OTHER_ROWS = {"lang_auto": 0, "lang_nospeech": 13, "withitn": 14, "woitn": 15}
TAG_ROWS, PREFIX_FRAMES = (1, 2), 4
BLANK = 0
TENSOR_NAMES = {r"^encoder\.": "enc.", r"^embed\.": "enc.embed.", r"ctc_lo": "head"} | funasr.BLOCK_NAMES


class SenseVoice(Family):
    architecture = "sensevoice"
    model_types = ("SenseVoiceSmall",)
    aliases: ClassVar = {"sensevoice": Alias("FunAudioLLM/SenseVoiceSmall", (*LANGUAGE_ROWS,), 0.23e9, "FunASR Model")}

    def __init__(self, file: GgufFile, backend: Backend) -> None:
        super().__init__(file, backend)
        self.config = funasr.encoder_config(file.metadata, "stt.sensevoice.encoder")
        self.frontend = funasr.Frontend(file.metadata)
        self.frame_seconds = self.frontend.frame_seconds
        self.ctc = CtcDecoder(self.network, BLANK)
        self.tokenizer.require(self.weights.ctc.head.weight.shape[0])

    def features(self, samples: Array, options: Options) -> Array:
        shift, scale = (self.weights.frontend.cmvn.tensor(name).numpy() for name in ("shift", "scale"))
        language = LANGUAGE_ROWS.get(options.language or "", OTHER_ROWS["lang_auto"])
        prefix = self.weights.enc.embed.weight.rows(
            [language, *TAG_ROWS, OTHER_ROWS["withitn" if options.itn else "woitn"]]
        )
        return np.vstack([prefix, (self.frontend(samples) + shift) * scale])

    def network(self, features: Tensor, counts: Tensor | None = None) -> Tensor:
        x = sanm.encoder(self.weights.enc, tap("features", features), Lengths(features.shape[1], counts), self.config)
        return linear(self.weights.ctc.head, x)

    def recognize(self, clips: Sequence[Array], options: Options) -> list[Recognition]:
        features = [self.features(clip, options) for clip in clips]
        frames, results = (slice(PREFIX_FRAMES, len(clip)) for clip in features), []
        inputs = padded(features, self.backend, 1)
        for tokens, rescorer, labels in self.ctc.decode(self.backend, inputs, frames, bool(options.vocabulary)):
            tags = dict(zip(("language", "emotion", "event"), map(self.tag, map(int, labels)), strict=False))
            language = tags.pop("language")
            results.append(Recognition(tokens, rescorer, language if language in LANGUAGE_ROWS else None, tags))
        return results

    def tag(self, token: int) -> str | None:
        match = re.fullmatch(r"<\|(.+)\|>", self.tokenizer.pieces[token].lower())
        return match[1] if match and match[1] not in ("emo_unknown", "event_unk") else None

    @staticmethod
    def convert(checkpoint: Checkpoint) -> Contents:
        config, frontend = checkpoint.config, checkpoint.config["frontend_conf"]
        tensors, statistics = renamed(checkpoint.tensors, TENSOR_NAMES), checkpoint.read("am.mvn").decode()
        for name, layer in ("shift", "AddShift"), ("scale", "Rescale"):
            (values,) = re.findall(rf"<{layer}>[^[]*\[([^]]*)\]", statistics)
            tensors[f"frontend.cmvn.{name}"] = Stored.of(np.array(values.split(), np.float32))
        metadata = {
            "general.languages": [*LANGUAGE_ROWS],
            **prefixed("stt.sensevoice.special", **OTHER_ROWS, **{f"lang_{k}": v for k, v in LANGUAGE_ROWS.items()}),
            **prefixed("stt.sensevoice.encoder", **funasr.describe_encoder(config["encoder_conf"], frontend)),
            **funasr.describe_frontend(frontend, normalize="per_feature"),
            **describe_sentencepiece(checkpoint.read("*.bpe.model")),
        }
        return Contents(metadata, tensors)
