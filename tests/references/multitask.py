"""Cohere Transcribe and Canary, by transformers."""

import json

import torch
import transformers
from transformers.models.canary.processing_canary import LANGUAGE_CODE_TO_NAME
from transformers.models.cohere_asr.processing_cohere_asr import LANGUAGES

from .common import CONTROLS, PIECES, Taps, save_tokenizer
from .generating import Generating, random_model, teach_to_end

TASKS = "endoftext startoftranscript pnc nopnc startofcontext noitn notimestamp nodiarize emo:undefined"
MARKS = [f"<|{name}|>" for name in (*TASKS.split(), *sorted({*LANGUAGE_CODE_TO_NAME, *LANGUAGES}))]
SMALL_ENCODER = {
    "hidden_size": 256,
    "intermediate_size": 320,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "subsampling_conv_channels": 32,
}
SMALL_DECODER = {"intermediate_size": 320, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 4}


class Multitask(Generating):
    """With `full_size`, as large as the published model."""

    def __init__(self, path, full_size=False):
        pieces = [*CONTROLS, *MARKS, "▁", *PIECES[len(CONTROLS) :]]
        words = list(range(pieces.index("▁") + 1, len(pieces)))
        self.pieces = pieces + [f"▁w{i}" for i in range(16_384 - len(pieces) if full_size else 0)]
        self.path, self.end = path, pieces.index("<|endoftext|>")
        self.model = random_model(self.kind, self.config(len(self.pieces), full_size), full_size=full_size)
        decoder = self.model.model.decoder
        self.model.proj_out.weight = decoder.embed_tokens.weight
        table, mlp = decoder.embed_tokens.weight, decoder.layers[-1].mlp
        writers = [x for layer in decoder.layers for x in (layer.self_attn.o_proj, layer.encoder_attn.o_proj)]
        writers += [layer.mlp.fc2 for layer in decoder.layers]
        teach_to_end(table, table, writers, [mlp.fc1], mlp.fc2, words, self.end, loudness=50 if full_size else 10)
        self.model.proj_out.weight = torch.nn.Parameter(table.clone())
        self.model.save_pretrained(path, max_shard_size="1GB")
        processor = {"feature_extractor": self.extractor.to_dict()}
        (path / "processor_config.json").write_text(json.dumps(processor, default=lambda _: None))
        save_tokenizer(path, self.pieces)

    @torch.no_grad()
    def run(self, samples, language="en", translate=None, itn=True):
        encoder, inputs = self.model.model.encoder, self.extractor(samples, sampling_rate=16_000, return_tensors="pt")
        inputs = {name: inputs[name] for name in ("input_features", "attention_mask")}
        self.prompt = self.prompt_for(language, translate or language, itn)
        with Taps() as taps:
            taps.after(encoder.subsampling, "enc.pre_encode")
            taps.conformer_blocks(encoder.layers)
            taps.after(encoder, "enc.out")
            inputs |= {"decoder_input_ids": torch.tensor([self.prompt]), "decoder_start_token_id": self.prompt[0]}
            decoded, tokens = self.generate(self.model, self.model.model.decoder.layers, self.end, **inputs)
        # The reference computes one more feature frame and masks it, with whatever follows from it.
        frames = inputs["attention_mask"].sum(1)
        taps = {name: x[:, : encoder._get_subsampling_output_length(frames).item()] for name, x in taps.items()}
        return taps | decoded | {"features": inputs["input_features"][:, : frames.item()].numpy()}, tokens


class Cohere(Multitask):
    name, kind = "cohere", transformers.CohereAsrForConditionalGeneration
    extractor = transformers.CohereAsrFeatureExtractor(dither=0)

    def config(self, classes, full_size):
        small = {"encoder_config": SMALL_ENCODER, "hidden_size": 128, **SMALL_DECODER}
        return transformers.CohereAsrConfig(vocab_size=classes, **{} if full_size else small)

    def prompt_for(self, language, target, itn):
        self.tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(self.path / "tokenizer.json"))
        return transformers.CohereAsrProcessor.get_decoder_prompt_ids(self, language, itn)


class Canary(Multitask):
    name, kind = "canary", transformers.CanaryForConditionalGeneration
    extractor = transformers.ParakeetFeatureExtractor(128)

    def config(self, classes, full_size):
        encoder = {
            "num_mel_bins": 128,
            "scale_input": False,
            **({"num_hidden_layers": 32} if full_size else SMALL_ENCODER),
        }
        decoder = {
            "vocab_size": classes,
            **({} if full_size else {"hidden_size": 256, "head_dim": 64, **SMALL_DECODER}),
        }
        return transformers.CanaryConfig(
            vocab_size=classes, encoder_config=encoder, decoder_config=decoder, tie_word_embeddings=False
        )

    def prompt_for(self, language, target, itn):
        """NeMo's, which starts with a space that transformers' template leaves out."""
        names = f"startofcontext startoftranscript emo:undefined {language} {target} {'pnc' if itn else 'nopnc'}"
        marks = (f"<|{name}|>" for name in (*names.split(), "noitn", "notimestamp", "nodiarize"))
        return [*map(self.pieces.index, ("▁", *marks))]
