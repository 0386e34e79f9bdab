"""usage: onnx_peer.py MODEL SECONDS OUT.onnx

Exports the transformers network at one fixed length and quantises its matrix products to int8.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic

import transcribe_ggml as tg
from transcribe_ggml.checkpoints.resolve import aliases


class Network(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, features):
        return self.model(features)[0]


def export(name, seconds, path):
    repository = aliases()[name].repository
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(repository).architectures[0])
    model = kind.from_pretrained(repository, dtype=torch.float32, attn_implementation="eager")
    model = model.encoder if hasattr(model, "joint") else model  # a transducer's decoder is not charged
    features = tg.load(name)._family.features(np.random.default_rng(0).random(round(seconds * 16_000), np.float32))
    with tempfile.TemporaryDirectory() as scratch:
        exported = Path(scratch, "f32.onnx")
        example = (torch.from_numpy(features)[None].float(),)
        torch.onnx.export(Network(model).eval(), example, exported, input_names=["features"], verbose=False)
        quantize_dynamic(exported, path, ["MatMul"], per_channel=True, weight_type=QuantType.QInt8)


if __name__ == "__main__":
    export(sys.argv[1], float(sys.argv[2]), sys.argv[3])
