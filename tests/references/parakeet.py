"""Parakeet and Nemotron, by transformers."""

import json

import torch
import transformers
from speech import babble

from .common import PIECES, Taps, collapse, randomize, save_tokenizer


class Parakeet:
    """With `full_size`, as large as the published 0.6B models."""

    extractor_kind = "ParakeetFeatureExtractor"
    encoder = {}  # noqa: RUF012

    def __init__(self, path, full_size=False):
        small = {"hidden_size": 256, "intermediate_size": 320, "num_hidden_layers": 2, "num_attention_heads": 2}
        encoder = self.encoder | ({} if full_size else small | {"subsampling_conv_channels": 32})
        pieces = [*PIECES, *(f"▁w{i}" for i in range(1024 - len(PIECES) if full_size else 0)), "<blank>"]
        self.blank, self.path = len(pieces) - 1, path
        head = {"pad_token_id": self.blank}
        if self.model_kind != "ParakeetForCTC":
            head = {"blank_token_id": self.blank, "pad_token_id": 2, "decoder_hidden_size": 640 if full_size else 64}
        model_class = getattr(transformers, self.model_kind)
        self.model = randomize(
            model_class(model_class.config_class(vocab_size=len(pieces), encoder_config=encoder, **head))
        )
        self.extractor = getattr(transformers, self.extractor_kind)(self.model.config.encoder_config.num_mel_bins)
        if hasattr(self.model, "joint"):
            self.enliven(blank_share=0.93 if full_size else 0.75)
        self.model.save_pretrained(path)
        processor = {"feature_extractor": self.extractor.to_dict(), "supported_num_lookahead_tokens": [13, 6, 1, 0]}
        (path / "processor_config.json").write_text(json.dumps(processor, default=lambda _: None))
        save_tokenizer(path, pieces)

    @torch.no_grad()
    def enliven(self, blank_share):
        """A random transducer says one token for ever. This makes it follow the audio, and mostly say blank."""
        model, head, projector = self.model, self.model.joint.head, self.model.encoder_projector
        model.generation_config.decoder_start_token_id = self.blank
        model.generation_config.max_new_tokens = 10_000
        model.generation_config.suppress_tokens = list(range(self.blank + 1, head.out_features))
        frames = model.get_audio_features(
            **self.extractor(babble(8), sampling_rate=16_000, return_tensors="pt")
        ).pooler_output[0]
        mean, spread = frames.mean(0), frames.std(0)
        projector.weight /= spread[:, None]
        projector.bias.copy_((projector.bias - mean) / spread)
        model.decoder.embedding.weight *= 10
        model.decoder.embedding.weight[self.blank] = 0  # as NeMo trains it
        model.decoder.decoder_projector.weight *= 20
        said = torch.randint(self.blank, (1, len(frames)), generator=torch.Generator().manual_seed(0))
        logits = model.joint(model.decoder(said)[0], (frames - mean) / spread)
        head.bias -= logits.mean(0)
        logits -= logits.mean(0)
        head.bias[self.blank] += (logits[:, : self.blank].amax(1) - logits[:, self.blank]).quantile(blank_share)
        head.bias[self.blank + 1 : self.blank + 2] -= 1.5  # transformers would let TDT stay on one frame for ever

    @torch.no_grad()
    def run(self, samples, **options):
        encoder, inputs = self.model.encoder, self.extractor(samples, sampling_rate=16_000, return_tensors="pt")
        with Taps() as taps:
            taps.after(encoder.subsampling, "enc.pre_encode")
            taps.conformer_blocks(encoder.layers)
            taps.after(encoder, "enc.out")
            if is_ctc := hasattr(self.model, "ctc_head"):
                taps.after(self.model.ctc_head, "logits")
            else:
                taps.after(self.model.encoder_projector, "joint.enc")
            output = self.model.generate(**inputs, **options)
        # The reference computes one more feature frame and masks it, with whatever follows from it.
        frames = inputs["attention_mask"].sum(1)
        kept = encoder._get_subsampling_output_length(frames).item()
        taps = {name: values[:, :kept] for name, values in taps.items()}
        taps["features"] = inputs["input_features"][:, : frames.item()].numpy()
        return taps, collapse(output[0, :kept], self.blank) if is_ctc else [
            t for t in output.sequences[0].tolist() if t != self.blank
        ]


class ParakeetCtc(Parakeet):
    name, model_kind = "parakeet-ctc", "ParakeetForCTC"


class ParakeetRnnt(Parakeet):
    name, model_kind = "parakeet-rnnt", "ParakeetForRNNT"


class ParakeetTdt(Parakeet):
    name, model_kind = "parakeet-tdt", "ParakeetForTDT"
    encoder = {"num_mel_bins": 128, "attention_bias": False, "convolution_bias": False, "scale_input": False}  # noqa: RUF012


class Nemotron(Parakeet):
    name, model_kind = "nemotron", "NemotronAsrStreamingForRNNT"
    extractor_kind, encoder = "NemotronAsrStreamingFeatureExtractor", ParakeetTdt.encoder
