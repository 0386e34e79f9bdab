"""Granite Speech, by transformers."""

import json

import torch
import transformers

from .common import PIECES, Taps, collapse, randomize, save_tokenizer
from .generating import Generating, byte_tokenizer, random_model, teach_language_model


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


class Granite4(Generating):
    """With `full_size`, as large as the published model."""

    name = "granite4"
    # As transcribe.cpp found transformers to split: a line break never joins the symbol before it.
    WORDS = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+|\s*[\r\n]+|\s+(?!\S)|\s+"
    )

    def __init__(self, path, full_size=False):
        tokenizer = byte_tokenizer(path, self.WORDS, ["<|pad|>", "<|end_of_text|>", "<|audio|>"], 100_353 * full_size)
        self.path, (self.end, audio) = path, tokenizer.convert_tokens_to_ids(["<|end_of_text|>", "<|audio|>"])
        width, layers = (1024, 16) if full_size else (256, 2)
        encoder = {"hidden_dim": width, "num_layers": layers, "num_heads": width // 128, "output_dim": 348}
        encoder |= {} if full_size else {"context_size": 40, "max_pos_emb": 50, "feedforward_mult": 1}
        projector = {
            "hidden_size": width,
            "encoder_hidden_size": width,
            "intermediate_size": width * (1 + 3 * full_size),
        }
        projector |= {"num_hidden_layers": 2, "num_attention_heads": width // 64, "cross_attention_frequency": 1}
        sizes = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
        text = dict(zip(sizes, (2048, 4096, 40, 16, 4) if full_size else (256, 320, 2, 4, 2), strict=True))
        text |= {"embedding_multiplier": 12, "logits_scaling": 8, "residual_multiplier": 0.22}
        text |= {"attention_multiplier": 1 / 128 if full_size else 0.3, "max_position_embeddings": 4096}
        config = transformers.GraniteSpeechConfig(
            text_config=text | {"vocab_size": len(tokenizer), "model_type": "granite"},
            encoder_config=encoder,
            projector_config=projector | {"model_type": "blip_2_qformer"},
            audio_token_index=audio,
            has_lora_adapter=False,
            tie_word_embeddings=False,
        )
        self.model = random_model(transformers.GraniteSpeechForConditionalGeneration, config, full_size=full_size)
        language_model = self.model.model.language_model
        teach_language_model(language_model, self.model.lm_head, tokenizer, self.end, loudness=5)
        language_model.embed_tokens.weight.data /= 12
        self.model.save_pretrained(path, max_shard_size="1GB")
        self.processor = transformers.GraniteSpeechProcessor(transformers.GraniteSpeechFeatureExtractor(), tokenizer)
        settings = {"melspec_kwargs": self.processor.audio_processor.melspec_kwargs}
        (path / "preprocessor_config.json").write_text(json.dumps(settings))

    @torch.no_grad()
    def run(self, samples, translate=None, terms=()):
        """With the requests of IBM's model card."""
        request = {
            None: "can you transcribe the speech into a written format?",
            "de": "translate the speech to German.",
        }
        keywords = f" Keywords: {', '.join(terms)}" if terms else ""
        text = f"USER: <|audio|>{request[translate]}{keywords}\n ASSISTANT:"
        inputs, model = self.processor(text, torch.tensor(samples), return_tensors="pt"), self.model.model
        self.prompt = [token for token in inputs.input_ids[0].tolist() if token != model.config.audio_token_id]
        with Taps() as taps:
            taps.before(model.encoder.input_linear, "features")
            taps.after(model.encoder.input_linear, "enc.input")
            for index, layer in enumerate(model.encoder.layers):
                stages = {"ff1": layer.attn, "attn": layer.conv, "conv": layer.ff2, "ff2": layer.post_norm}
                for stage, following in stages.items():
                    taps.before(following, f"enc.blocks.{index}.{stage}")
                taps.after(layer, f"enc.blocks.{index}.out")
            taps.after(model.encoder.out_mid, "enc.conditioning")
            taps.after(model.encoder, "enc.out")
            taps.after(model.projector, "proj.out")
            decoded, tokens = self.generate(self.model, model.language_model.layers, self.end, **inputs)
        return taps | decoded, tokens
