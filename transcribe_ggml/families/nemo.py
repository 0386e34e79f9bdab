"""What the families on NeMo's conformer share: its features, and how its checkpoints convert."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..audio import SAMPLE_RATE
from ..audio.features import MelSpectrogram, NemoFeatures, slaney_filters
from ..nn import conformer
from ..nn.conversion import Stored, prefixed, section

EUROPEAN = tuple("en es fr de bg hr cs da nl et fi el hu it lv lt mt pl pt ro sk sl sv ru uk".split())  # noqa: SIM905
FRONTEND = prefixed("stt.frontend", type="mel", window="hann", dither=0.0, f_min=0.0, f_max=SAMPLE_RATE / 2)

# From transformers' names and from NeMo's.
ENCODER_NAMES = {
    r"subsampling\.conv_in\.": "pre_encode.conv.0.",
    r"subsampling\.layers\.0\.depthwise_conv\.": "pre_encode.conv.2.",
    r"subsampling\.layers\.0\.pointwise_conv\.": "pre_encode.conv.3.",
    r"subsampling\.layers\.1\.depthwise_conv\.": "pre_encode.conv.5.",
    r"subsampling\.layers\.1\.pointwise_conv\.": "pre_encode.conv.6.",
    r"subsampling\.layers\.": "pre_encode.conv.",
    r"subsampling\.linear\.": "pre_encode.out.",
    r"^encoder\.layers\.": "enc.blocks.",
    r"^encoder\.": "enc.",
    r"feed_forward": "ff",
    r"self_attn?": "attn",
    r"\.([qkv])_proj\.": r".linear_\1.",
    r"\.o_proj\.": ".linear_out.",
    r"\.relative_k_proj\.": ".linear_pos.",
    r"\.bias_([uv])$": r".pos_bias_\1",
    r"wise_conv": "wise",
    r"\.conv\.(batch_)?norm\.": ".conv.bn.",
}


def features(metadata: Mapping[str, Any]) -> NemoFeatures:
    frontend = section(metadata, "stt.frontend")
    filters = slaney_filters(frontend("num_mels"), frontend("n_fft"))
    mel = MelSpectrogram(np.hanning(frontend("win_length")), filters, frontend("hop_length"))
    return NemoFeatures(mel, frontend("pre_emphasis"), frontend("normalize") == "per_feature")


def describe_encoder(tensors: Mapping[str, Stored]) -> dict[str, Any]:
    if "enc.pre_encode.conv.6.weight" not in tensors or "enc.pre_encode.conv.8.weight" in tensors:
        raise ValueError("only depthwise subsampling by 8 is implemented")
    inner, width = tensors["enc.blocks.0.ff1.linear1.weight"].shape
    return {
        "n_layers": sum(name.endswith(".norm_out.weight") for name in tensors),
        "d_model": width,
        "d_ff": inner,
        "n_heads": tensors["enc.blocks.0.attn.pos_bias_u"].shape[0],
        "conv_kernel": tensors["enc.blocks.0.conv.depthwise.weight"].shape[2],
        "subsampling_factor": conformer.SUBSAMPLING,
        "subsampling_channels": tensors["enc.pre_encode.conv.0.weight"].shape[0],
        "pos_emb_max_len": 5000,
        "use_bias": "enc.blocks.0.ff1.linear1.bias" in tensors,
    }


def describe_extractor(extractor: Mapping[str, Any], normalized: bool = True) -> dict[str, Any]:
    """From transformers' settings."""
    return FRONTEND | prefixed(
        "stt.frontend",
        sample_rate=extractor["sampling_rate"],
        num_mels=extractor["feature_size"],
        n_fft=extractor["n_fft"],
        win_length=extractor["win_length"],
        hop_length=extractor["hop_length"],
        pre_emphasis=float(extractor["preemphasis"] or 0),
        normalize="per_feature" if normalized else "none",
    )


def describe_preprocessor(preprocessor: Mapping[str, Any]) -> dict[str, Any]:
    """From NeMo's settings."""
    rate = preprocessor["sample_rate"]
    extractor = {
        "sampling_rate": rate,
        "feature_size": preprocessor["features"],
        "n_fft": preprocessor["n_fft"],
        "win_length": round(preprocessor["window_size"] * rate),
        "hop_length": round(preprocessor["window_stride"] * rate),
        "preemphasis": preprocessor.get("preemph", 0.97),
    }
    return describe_extractor(extractor, preprocessor["normalize"] == "per_feature")
