"""What the families on FunASR's SAN-M encoder share: its features, and how its checkpoints convert."""

from collections.abc import Mapping
from typing import Any

from ..arrays import Array
from ..audio import SAMPLE_RATE
from ..audio.features import KaldiFilterbank, low_frame_rate
from ..nn import sanm
from ..nn.conversion import prefixed, section

BLOCK_NAMES = {
    r"\.norm1\.": ".norm_attn.",
    r"\.norm2\.": ".norm_ffn.",
    r"self_attn\.linear_q_k_v": "attn.qkv",
    r"self_attn\.linear_": "attn.",
    r"self_attn\.fsmn_block": "attn.fsmn",
    r"feed_forward\.w_": "ffn.fc",
}


class Frontend:
    def __init__(self, metadata: Mapping[str, Any]) -> None:
        frontend = section(metadata, "stt.frontend")
        self.filterbank = KaldiFilterbank(frontend("num_mels"), frontend("win_length"), frontend("hop_length"))
        self.stacked, self.step = frontend("lfr_m"), frontend("lfr_n")
        self.frame_seconds: float = self.filterbank.hop * self.step / SAMPLE_RATE

    def __call__(self, samples: Array) -> Array:
        return low_frame_rate(self.filterbank(samples), self.stacked, self.step)


def encoder_config(metadata: Mapping[str, Any], prefix: str) -> sanm.SanmConfig:
    return sanm.SanmConfig(
        *map(section(metadata, prefix), ("d_model", "n_blocks", "tp_blocks", "n_heads", "sanm_shift"))
    )


def describe_encoder(encoder: Mapping[str, Any], frontend: Mapping[str, Any]) -> dict[str, Any]:
    if not encoder.get("normalize_before", True):
        raise ValueError("only pre-norm blocks are implemented")
    return {
        "n_blocks": encoder["num_blocks"],
        "tp_blocks": encoder["tp_blocks"],
        "d_model": encoder["output_size"],
        "d_input": frontend["n_mels"] * frontend["lfr_m"],
        "n_heads": encoder["attention_heads"],
        "d_ff": encoder["linear_units"],
        "kernel_size": encoder["kernel_size"],
        "sanm_shift": encoder.get("sanm_shfit", 0),  # FunASR's spelling
        "attention_type": encoder["selfattention_layer_type"],
    }


def describe_frontend(frontend: Mapping[str, Any], normalize: str) -> dict[str, Any]:
    if (frontend["window"], frontend["fs"]) != ("hamming", SAMPLE_RATE):
        raise ValueError("only a Hamming window at 16 kHz is implemented")
    frame, hop = (frontend[key] * SAMPLE_RATE // 1000 for key in ("frame_length", "frame_shift"))
    return prefixed(
        "stt.frontend",
        type="kaldi_fbank_lfr",
        fbank_style="kaldi_htk",
        window="hamming",
        normalize=normalize,
        dither=0.0,
        sample_rate=SAMPLE_RATE,
        num_mels=frontend["n_mels"],
        n_fft=frame,
        win_length=frame,
        hop_length=hop,
        lfr_m=frontend["lfr_m"],
        lfr_n=frontend["lfr_n"],
    )
