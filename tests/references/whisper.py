"""Whisper, by transformers."""

import tokenizers
import torch
import transformers
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from .common import CONTROLS, PIECES, Taps, randomize


class Whisper:
    name = "whisper"
    ANSWER = 21  # tokens

    def __init__(self, path, full_size=False):
        """At full size, large-v3-turbo's shape."""
        letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        pieces = [*letters, *(piece.replace("▁", "Ġ") for piece in PIECES[len(CONTROLS) :])]
        pieces += [f"Ġw{i}" for i in range(50_257 - len(pieces) if full_size else 0)]
        tasks = ["translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"]
        times = [f"{0.02 * i:.2f}" for i in range(1501)]
        names = ["endoftext", "startoftranscript", *LANGUAGES, *tasks, *times]
        ids = self.ids = {name: len(pieces) + i for i, name in enumerate(names)}
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
        tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
        tokenizer.decoder = tokenizers.decoders.ByteLevel()
        tokenizer.save(str(path / "tokenizer.json"))

        width, layers, mels, seconds = (1280, (32, 4), 128, 30) if full_size else (256, (2, 2), 80, 8)
        sizes = {"attention_heads": width // 64, "ffn_dim": 4 * width if full_size else 320}
        special = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], ids["endoftext"])
        special["decoder_start_token_id"] = ids["startoftranscript"]
        config = transformers.WhisperConfig(
            vocab_size=len(pieces) + len(names),
            num_mel_bins=mels,
            d_model=width,
            encoder_layers=layers[0],
            decoder_layers=layers[1],
            max_source_positions=50 * seconds,
            **{f"{part}_{key}": value for part in ("encoder", "decoder") for key, value in sizes.items()},
            **special,
        )
        self.path, self.model = path, randomize(transformers.WhisperForConditionalGeneration(config))
        # Strong positions keep random weights from repeating a token, and late ones spell the end.
        decoder = self.model.model.decoder
        positions, embeddings = decoder.embed_positions.weight.data, decoder.embed_tokens.weight.data
        positions *= 0.5 * width**0.5
        positions[3 + self.ANSWER :] = 4 * width**0.5 * embeddings[ids["endoftext"]]
        self.model.generation_config = transformers.GenerationConfig(
            lang_to_id={f"<|{code}|>": ids[code] for code in LANGUAGES},
            task_to_id={task: ids[task] for task in tasks[:2]},
            no_timestamps_token_id=ids["notimestamps"],
            is_multilingual=True,
            # Single bytes would not be UTF-8.
            suppress_tokens=[*range(len(letters)), *range(ids["startoftranscript"], config.vocab_size)],
            begin_suppress_tokens=[ids["endoftext"]],
            max_length=config.max_target_positions,
            **special,
        )
        self.extractor = transformers.WhisperFeatureExtractor(mels, chunk_length=seconds)
        self.model.save_pretrained(path)

    @torch.no_grad()
    def run(self, samples, **options):
        """The decoder's taps are those of its last step."""
        encoder, decoder = self.model.model.encoder, self.model.model.decoder
        features = self.extractor(samples, sampling_rate=16_000, return_tensors="pt").input_features
        with Taps() as taps:
            taps.before(encoder.layers[0], "enc.input")
            for index, layer in enumerate(encoder.layers):
                taps.before(layer.final_layer_norm, f"enc.blocks.{index}.attn")
                taps.after(layer, f"enc.blocks.{index}.out")
            taps.after(encoder, "enc.out")
            for index, layer in enumerate(decoder.layers):
                taps.after(layer, f"dec.blocks.{index}.out")
            taps.after(self.model.proj_out, "logits")
            tokens = self.model.generate(features, **{"task": "transcribe", **options})[0].tolist()
        return taps | {"features": features.mT.numpy()}, [token for token in tokens if token < self.ids["endoftext"]]
