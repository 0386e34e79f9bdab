"""Small checkpoints with seeded random weights, saved and run by each family's reference implementation."""

import sys
from types import SimpleNamespace

import tokenizers
import torch
import transformers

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


class Granite5:
    name = "granite5"

    def __init__(self, path):
        encoder = {
            "vocab_size": len(PIECES),
            "hidden_size": 256,
            "intermediate_size": 320,
            "num_hidden_layers": 4,
            "num_attention_heads": 4,
            "context_size": 16,
            "max_position_embeddings": 20,
        }
        config = transformers.GraniteSpeech5CTCConfig(vocab_size=len(PIECES), encoder_config=encoder)
        self.path, self.model = path, randomize(transformers.GraniteSpeech5ForCTC(config))
        self.extractor = transformers.GraniteSpeech5FeatureExtractor()
        self.model.save_pretrained(path)
        (path / "processor_config.json").write_text(f'{{"feature_extractor": {self.extractor.to_json_string()}}}')
        save_tokenizer(path)

    @torch.no_grad()
    def run(self, samples):
        """The taps and the tokens."""
        encoder = self.model.encoder
        with Taps() as taps:
            taps.before(encoder.input_linear, "features")
            taps.after(encoder.input_linear, "enc.input")
            taps.conformer_blocks(encoder.layers)
            taps.after(encoder.out_mid, "enc.conditioning")
            taps.after(encoder, "enc.out")
            taps.after(self.model.ctc_head, "logits")
            labels = self.model.generate(**self.extractor(samples, sampling_rate=16_000, return_tensors="pt"))
        return taps, collapse(labels[0], blank=0)


FAMILIES = [Granite5]
