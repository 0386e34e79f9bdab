"""Small checkpoints with seeded random weights, saved and run by each family's reference implementation."""

import io
import json
import sys
from types import SimpleNamespace

import numpy as np
import sentencepiece
import tokenizers
import torch
import transformers
import yaml
from speech import SENTENCES, babble, speak
from transformers.models.whisper.tokenization_whisper import LANGUAGES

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


class SenseVoice:
    name = "sensevoice"
    TAGS = ("<|zh|>", "<|en|>", "<|HAPPY|>", "<|EMO_UNKNOWN|>", "<|Speech|>", "<|withitn|>")

    def __init__(self, path, full_size=False, shift=0):
        from funasr.frontends.wav_frontend import WavFrontend
        from funasr.models.sense_voice.model import SenseVoiceSmall

        sizes = (512, 2048, 50, 20, 25_055) if full_size else (256, 320, 3, 2, 90)
        encoder = dict(zip(("output_size", "linear_units", "num_blocks", "tp_blocks"), sizes, strict=False))
        encoder |= {"attention_heads": 4, "normalize_before": True, "kernel_size": 11, "sanm_shfit": shift}
        frontend = {
            "fs": 16_000,
            "window": "hamming",
            "n_mels": 80,
            "frame_length": 25,
            "frame_shift": 10,
            "lfr_m": 7,
            "lfr_n": 6,
        }
        config = {"encoder": "SenseVoiceEncoderSmall", "encoder_conf": encoder | {"selfattention_layer_type": "sanm"}}
        self.path, self.model = path, randomize(SenseVoiceSmall(input_size=560, vocab_size=sizes[-1], **config))
        (path / "config.yaml").write_text(yaml.dump(config | {"model": "SenseVoiceSmall", "frontend_conf": frontend}))
        (path / "chn_jpn_yue_eng_ko_spectok.bpe.model").write_bytes(sentencepiece_model(sizes[-1], self.TAGS))
        shift, scale = (
            " ".join(map(str, values))
            for values in np.random.default_rng(0).uniform([[-16], [0.1]], [[-12], [0.2]], (2, 560))
        )
        (path / "am.mvn").write_text(
            f"<Nnet>\n<Splice> 560 560\n[ 0 ]\n<AddShift> 560 560\n<LearnRateCoef> 0 [ {shift} ]\n"
            f"<Rescale> 560 560\n<LearnRateCoef> 0 [ {scale} ]\n</Nnet>\n"
        )
        self.frontend = WavFrontend(str(path / "am.mvn"), dither=0, **frontend)
        self.teach_tags()
        torch.save(self.model.state_dict(), path / "model.pt")

    @torch.no_grad()
    def teach_tags(self):
        """Fits the head to answer the four prefix frames with English, happy, speech and ITN, and no other frame."""
        clips = [*(babble(3, seed) for seed in range(8)), *map(speak, SENTENCES)]
        encoded = [torch.tensor(self.run(clip)[0]["enc.out"][0]) for clip in clips]
        wanted = torch.cat([torch.eye(len(clip), 4) for clip in encoded]) * 30 - 10
        frames = torch.cat(encoded).double()
        fitted = torch.linalg.solve(frames.T @ frames + torch.eye(frames.shape[1]), frames.T @ wanted.double())
        self.model.ctc.ctc_lo.weight[[4, 5, 7, 8]] = fitted.T.float()  # the tags follow three built-in pieces

    @torch.no_grad()
    def run(self, samples, language="auto", itn=True):
        encoder = self.model.encoder
        features, lengths = self.frontend(torch.tensor(samples)[None], torch.tensor([len(samples)]))
        with Taps() as taps:
            taps.before(encoder, "features")
            taps.after(encoder.embed, "enc.input")
            for group in ("encoders0", "encoders", "tp_encoders"):
                for index, layer in enumerate(getattr(encoder, group)):
                    taps.before(layer.norm2, f"enc.{group}.{index}.attn")
                    taps.after(layer, f"enc.{group}.{index}.out")
            taps.after(encoder, "enc.out")
            taps.after(self.model.ctc.ctc_lo, "logits")
            options = {"data_type": "fbank", "device": "cpu", "language": language, "use_itn": itn}
            self.model.inference(features, lengths, ["clip"], SimpleNamespace(decode=str), **options)
        return taps, collapse(torch.tensor(taps["logits"][0, 4:]).argmax(-1), blank=0)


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


FAMILIES = [Granite5, ParakeetTdt, ParakeetRnnt, ParakeetCtc, Nemotron, SenseVoice, Whisper]


def silero():
    from silero_vad import load_silero_vad

    return load_silero_vad()
