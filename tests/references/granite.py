"""Granite Speech, by transformers."""

import torch
import transformers

from .common import PIECES, Taps, collapse, randomize, save_tokenizer


class Granite5:
    name = "granite5"

    def __init__(self, path, full_size=False):
        pieces = [*PIECES, *(f"▁w{i}" for i in range(16_384 - len(PIECES) if full_size else 0))]
        small = {
            "hidden_size": 256,
            "intermediate_size": 320,
            "num_hidden_layers": 4,
            "num_attention_heads": 4,
            "context_size": 16,
            "max_position_embeddings": 20,
        }
        encoder = {"vocab_size": len(pieces), **({} if full_size else small)}
        config = transformers.GraniteSpeech5CTCConfig(vocab_size=len(pieces), encoder_config=encoder)
        self.path, self.model = path, randomize(transformers.GraniteSpeech5ForCTC(config))
        self.extractor = transformers.GraniteSpeech5FeatureExtractor()
        self.model.save_pretrained(path)
        (path / "processor_config.json").write_text(f'{{"feature_extractor": {self.extractor.to_json_string()}}}')
        save_tokenizer(path, pieces)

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
