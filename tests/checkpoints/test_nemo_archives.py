"""`.nemo` files, built here in NeMo's layout from the weights that transformers holds."""

import io
import os
import re
import tarfile
import tempfile

import numpy as np
import pytest
import torch
import yaml
from conftest import run
from references import Nemotron, ParakeetCtc, ParakeetTdt, sentencepiece_model
from speech import babble

import transcribe_ggml as tg
from transcribe_ggml.checkpoints.torch_file import torch_tensors
from transcribe_ggml.files import CACHE_VARIABLE
from transcribe_ggml.ggml import Span

pytestmark = pytest.mark.slow
NEMO_NAMES = {
    "subsampling.conv_in": "pre_encode.conv.0",
    r"subsampling.layers.(\d).(depth|point)wise_conv": lambda m: (
        f"pre_encode.conv.{2 + 3 * int(m[1]) + (m[2] == 'point')}"
    ),
    "subsampling.layers": "pre_encode.conv",
    "subsampling.linear": "pre_encode.out",
    "relative_k_proj": "linear_pos",
    "o_proj": "linear_out",
    r"\b([qkv])_proj": r"linear_\1",
    r"bias_([uv])": r"pos_bias_\1",
    r"conv\.norm": "conv.batch_norm",
    "ctc_head": "decoder.decoder_layers.0",
    "decoder.embedding": "decoder.prediction.embed",
    "decoder.lstm": "decoder.prediction.dec_rnn.lstm",
    "decoder.decoder_projector": "joint.pred",
    "encoder_projector": "joint.enc",
    "joint.head": "joint.joint_net.2",
}
FRONTEND = {
    "sample_rate": 16_000,
    "n_fft": 512,
    "window_size": 0.025,
    "window_stride": 0.01,
    "normalize": "per_feature",
}
TRANSDUCER = {"target": "nemo.collections.asr.models.EncDecRNNTBPEModel", "joint": {"jointnet": {"activation": "relu"}}}
CONFIGS = {
    ParakeetCtc: {
        "target": "nemo.collections.asr.models.ctc_bpe_models.EncDecCTCModelBPE",
        "preprocessor": FRONTEND | {"features": 80},
        "encoder": {"self_attention_model": "rel_pos", "att_context_size": [-1, -1]},
    },
    ParakeetTdt: {
        **TRANSDUCER,
        "preprocessor": FRONTEND | {"features": 128},
        "encoder": {"self_attention_model": "rel_pos", "xscaling": False},
        "decoding": {"model_type": "tdt", "durations": [0, 1, 2, 3, 4], "greedy": {"max_symbols": 10}},
    },
    Nemotron: {
        **TRANSDUCER,
        "preprocessor": FRONTEND | {"features": 128, "normalize": "NA"},
        "encoder": {
            "self_attention_model": "rel_pos",
            "xscaling": False,
            "causal_downsampling": True,
            "att_context_style": "chunked_limited",
            "att_context_size": [[70, 13], [70, 0]],
            "conv_context_size": "causal",
            "conv_kernel_size": 9,
            "conv_norm_type": "layer_norm",
        },
    },
}


def saved(value):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def archive(path, config, weights, mode="w"):
    members = {"model_config.yaml": yaml.dump(config).encode(), "model_weights.ckpt": weights}
    with tarfile.open(path, mode) as tar:
        for name, data in (members | {"5e1f_tokenizer.model": sentencepiece_model(83)}).items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return path


def nemo_weights(reference):
    weights = reference.model.state_dict()
    for pattern, replacement in NEMO_NAMES.items():
        weights = {re.sub(pattern, replacement, name): values for name, values in weights.items()}
    return weights | {"preprocessor.featurizer.window": torch.ones(400)}


@pytest.mark.parametrize("family", CONFIGS, ids=lambda family: family.name)
def test_an_archive_gives_the_references_tokens(built, family, tmp_path):
    weights = nemo_weights(built(family))
    path = archive(tmp_path / "model.nemo", CONFIGS[family], saved(weights), "w:gz" if family is ParakeetCtc else "w")
    assert run(tg.load(path, quant="f32"), babble(3.03))[1] == [built(family).run(babble(3.03))[1]]


def test_local_attention_becomes_a_window(built, tmp_path):
    encoder = {"self_attention_model": "rel_pos_local_attn", "att_context_size": [5, 2], "global_tokens": 1}
    path = archive(
        tmp_path / "model.nemo", CONFIGS[ParakeetCtc] | {"encoder": encoder}, saved(nemo_weights(built(ParakeetCtc)))
    )
    assert tg.load(path)._family.config.span == Span(1, 5, 2)  # which test_conformer.py compares with the reference


def test_a_compressed_archive_needs_no_cache(built, tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, f"{os.devnull}/cache")
    monkeypatch.setattr(tempfile, "tempdir", f"{os.devnull}/tmp")
    path = archive(tmp_path / "model.nemo", CONFIGS[ParakeetCtc], saved(nemo_weights(built(ParakeetCtc))), "w:gz")
    assert run(tg.load(path, quant="f32"), babble(3.03))[1] == [built(ParakeetCtc).run(babble(3.03))[1]]


def test_pickled_code_is_refused_and_not_run(tmp_path):
    class Creates:
        def __reduce__(self):
            return open, (str(tmp_path / "evidence"), "w")

    with pytest.raises(tg.ModelError, match="will not be run"):
        tg.load(archive(tmp_path / "model.nemo", CONFIGS[ParakeetCtc], saved({"weight": Creates()})))
    assert not (tmp_path / "evidence").exists()


def test_a_cut_off_archive_is_refused(tmp_path):
    data = archive(tmp_path / "model.nemo", CONFIGS[ParakeetCtc], saved({"weight": torch.ones(9000)})).read_bytes()
    for size in (0, 700, 20_000):
        (tmp_path / "model.nemo").write_bytes(data[:size])
        with pytest.raises(tg.ModelError, match="cannot convert"):
            tg.load(tmp_path / "model.nemo")


def test_views_and_narrow_types_are_read(tmp_path):
    values = torch.arange(24.0).reshape(4, 6)
    tensors = {"view": values.T[1::2], "bf16": values.bfloat16(), "parameter": torch.nn.Parameter(values)}
    torch.save({"state_dict": tensors}, tmp_path / "model.pt")
    read = torch_tensors(tmp_path / "model.pt")
    for name, expected in tensors.items():
        np.testing.assert_array_equal(read[name].read().astype(np.float32), expected.detach().float())
