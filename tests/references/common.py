"""What the references share."""

import io
import sys
from types import SimpleNamespace

import numpy as np
import sentencepiece
import tokenizers
import torch

# The references use only torchaudio's Python parts. Its native ones fail to load beside a CPU-only torch.
sys.modules["torchaudio._extension"] = SimpleNamespace(
    _IS_TORCHAUDIO_EXT_AVAILABLE=False, _check_cuda_version=None, fail_if_no_align=lambda function: function
)

CONTROLS = ["<unk>", "<|nospeech|>", "<pad>"]
PIECES = [*CONTROLS, *(f"{space}{a}{b}" for space in ("▁", "") for a in "bdgkmnst" for b in "aeiou")]


def randomize(model):
    """The references start with zero biases and unit norms, which would hide a swapped or missing one."""
    generator = torch.Generator().manual_seed(0)
    for name, values in model.state_dict().items():
        if values.is_floating_point():
            noise = torch.randn(values.shape, generator=generator)
            if values.ndim > 1:
                values.copy_(noise / values[0].numel() ** 0.5)
            else:
                values.copy_(0.1 * noise if name.endswith(("bias", "mean")) else (0.2 * noise).exp())
    return model.eval()


def save_tokenizer(path, pieces=PIECES):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    tokenizer.save(str(path / "tokenizer.json"))


class Taps(dict):
    """Collects what flows into and out of modules while it is open."""

    def __enter__(self):
        self.hooks = []
        return self

    def __exit__(self, *error):
        for hook in self.hooks:
            hook.remove()

    def before(self, module, name):
        self.hooks.append(
            module.register_forward_pre_hook(lambda _, inputs: self.update({name: inputs[0].numpy().copy()}))
        )

    def after(self, module, name):
        def keep(_, inputs, output):
            self[name] = (output if torch.is_tensor(output) else output[0]).numpy().copy()

        self.hooks.append(module.register_forward_hook(keep))

    def conformer_blocks(self, layers, prefix="enc.blocks"):
        for index, layer in enumerate(layers):
            norms = (layer.norm_self_att, layer.norm_conv, layer.norm_feed_forward2, layer.norm_out)
            for stage, norm in zip(("ff1", "attn", "conv", "ff2"), norms, strict=True):
                self.before(norm, f"{prefix}.{index}.{stage}")
            self.after(layer.norm_out, f"{prefix}.{index}.out")


def collapse(labels, blank):
    return [label for label in torch.unique_consecutive(labels).tolist() if label != blank]


def sentencepiece_model(size, symbols=()):
    rng, model = np.random.default_rng(0), io.BytesIO()
    syllables = [piece for piece in PIECES[len(CONTROLS) :] if "▁" not in piece]
    lines = (" ".join("".join(rng.choice(syllables, 4)) for _ in range(10)) for _ in range(size))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines,
        model_writer=model,
        vocab_size=size,
        model_type="bpe",
        control_symbols=list(symbols),
        minloglevel=2,
    )
    return model.getvalue()
