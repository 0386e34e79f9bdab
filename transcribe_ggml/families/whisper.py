"""OpenAI's Whisper, and the models distilled from it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

import numpy as np

from .. import ggml
from ..arrays import Array
from ..audio import SAMPLE_RATE
from ..audio.features import MelSpectrogram, periodic_hann, slaney_filters
from ..decoding.autoregressive import Decoder, Session
from ..decoding.search import BANNED, Filters
from ..ggml import Backend, GgufFile, Tensor, Weights, tap
from ..nn.conversion import Checkpoint, Contents, Stored, prefixed, renamed, section
from ..nn.layers import convolution, layer_norm
from ..nn.transformer import TextDecoder, encoder_block
from ..text.languages import LANGUAGE_NAMES
from ..text.tokenizer import Tokenizer, describe_tokenizer
from .base import Alias, Family, Options, Recognition, Traits
from .generating import LanguageProbs, generated, language_changes, likeliest_language, open_session

FFT_SIZE, HOP, FLOOR_DECADES = 400, 160, 8
ENGLISH_ONLY_TOKENS = 51864
SHORTEST_WINDOW = 8  # seconds, for chunks to overlap in
SURELY_SPEECH = 0.1  # a larger no-speech probability calls for a second opinion
SIZES = {"tiny": 38e6, "base": 73e6, "small": 242e6, "medium": 764e6}
LARGE_SIZES = {"large": 1543e6, "large-v2": 1543e6, "large-v3": 1543e6, "large-v3-turbo": 809e6}
DISTILLED_SIZES = {"small.en": 166e6, "medium.en": 394e6, "large-v2": 756e6, "large-v3": 756e6, "large-v3.5": 756e6}
NON_SPEECH = r""" ?([]"#()*+/:;<=>@\[\\^_`{|}~「」『』♩♪♫♬♭♮♯]|([]<>(){}♪\[-])\2\2?|-[(\[]|\(['"])| [-']"""

# OpenAI's choice of layer.head, for files that do not say, by decoder layers, channels and tokens.
ALIGNMENT_HEADS = {
    (4, 384, 51864): "1.0 2.0 2.5 3.0 3.1 3.2 3.3 3.4",
    (4, 384, 51865): "2.2 3.0 3.2 3.3 3.4 3.5",
    (6, 512, 51864): "3.3 4.7 5.1 5.5 5.7",
    (6, 512, 51865): "3.1 4.2 4.3 4.7 5.1 5.2 5.4 5.6",
    (12, 768, 51864): "6.6 7.0 7.3 7.8 8.2 8.5 8.7 9.0 9.4 9.8 9.10 10.0 10.1 10.2 10.3 10.6 10.11 11.2 11.4",
    (12, 768, 51865): "5.3 5.9 8.0 8.4 8.7 8.8 9.0 9.7 9.9 10.5",
    (24, 1024, 51864): "11.4 14.1 14.12 14.14 15.4 16.0 16.4 16.9 17.12 17.14 18.7 18.10 18.15 20.0 20.3 20.9 20.14 "
    "21.12",
    (24, 1024, 51865): "13.15 15.4 15.15 16.1 20.0 23.4",
    # large-v1 and large-v2 have one shape, so these are the heads of both.
    (32, 1280, 51865): "9.19 11.2 11.4 11.17 22.7 22.11 22.17 23.2 23.15 10.12 13.17 16.11 16.12 16.13 17.15 17.16 "
    "18.4 18.11 18.19 19.11 21.2 21.3 22.3 22.9 22.12 23.5 23.7 23.13 25.5 26.1 26.12 27.15",
    (32, 1280, 51866): "7.0 10.17 12.18 13.12 16.1 17.14 19.11 21.4 24.1 25.6",
    (4, 1280, 51866): "2.4 2.11 3.3 3.6 3.11 3.14",
}
TENSOR_NAMES = {
    r"^(model\.)?(enc|dec)oder\.": r"\2.",
    r"\.layers\.": ".blocks.",
    r"\.conv1\.": ".conv.0.",
    r"\.conv2\.": ".conv.1.",
    r"embed_positions": "pos_emb",
    r"embed_tokens": "token_embd",
    r"^(enc|dec)\.layer_norm": r"\1.final_norm",
    r"^(enc.*)self_attn_layer_norm": r"\1norm_attn",
    r"^(enc.*)self_attn": r"\1attn",
    r"self_attn_layer_norm": "norm_self",
    r"encoder_attn_layer_norm": "norm_cross",
    r"encoder_attn": "cross_attn",
    r"final_layer_norm": "norm_ffn",
    r"\.fc": ".ffn.fc",
    r"_proj\.": ".",
}


def published() -> dict[str, Alias]:
    english, every = ("en",), tuple(LANGUAGE_NAMES)
    sizes = SIZES | {f"{name}.en": size for name, size in SIZES.items()} | LARGE_SIZES
    return {
        f"whisper-{name}": Alias(
            f"openai/whisper-{name}", english if ".en" in name else every[: 99 + ("v3" in name)], size, "MIT"
        )
        for name, size in sizes.items()
    } | {
        f"whisper-distil-{name}": Alias(f"distil-whisper/distil-{name}", english, size, "MIT")
        for name, size in DISTILLED_SIZES.items()
    }


def non_speech_tokens(tokenizer: Tokenizer) -> list[int]:
    """Those that open a caption such as [Music], or a note."""
    notes = [tokenizer.ids[start] for start in ("♩".encode()[:2], " ♩".encode()[:3]) if start in tokenizer.ids]
    return sorted(tokenizer.matching(NON_SPEECH) + notes)


def encoder(w: Weights, features: Tensor, layers: int, heads: int) -> Tensor:
    x = ggml.gelu(convolution(w.conv[0], features, stride=1))
    x = ggml.gelu(convolution(w.conv[1], x, stride=2, quantized=w.blocks[0].attn.q.weight.is_quantized))
    x = tap(f"{w}.input", x + w.pos_emb.weight[None])
    for index in range(layers):
        x = encoder_block(w.blocks[index], x, heads, ggml.gelu)
    return tap(f"{w}.out", layer_norm(w.final_norm, x))


class Whisper(Family):
    architecture = "whisper"
    model_types = ("whisper",)
    aliases: ClassVar = published()
    frame_seconds = 2 * HOP / SAMPLE_RATE
    traits = Traits(
        retry_levels=(-20,),
        confidence_power=1,
        autoregressive=True,
        pads_clips=True,
        skips_speech=True,
        takes_prompts=True,
    )

    def __init__(self, file: GgufFile, backend: Backend) -> None:
        super().__init__(file, backend)
        own, w = section(file.metadata, "stt.whisper"), self.weights
        self.layers, self.heads = own("encoder.n_layers"), own("encoder.n_heads")
        self.frames = w.enc.pos_emb.weight.shape[0]
        window = self.frames * self.frame_seconds
        self.traits = replace(self.traits, chunk_seconds=window)
        if window < SHORTEST_WINDOW:
            raise ValueError(f"it takes under {SHORTEST_WINDOW} s at a time")
        self.mel = MelSpectrogram(w.frontend.tensor("window").numpy(), w.frontend.tensor("mel_filterbank").numpy(), HOP)

        text = TextDecoder(w.dec, own("decoder.n_layers"), own("decoder.n_heads"), ggml.gelu)
        self.tokenizer.require(own("no_timestamps_token_id"))
        known = ALIGNMENT_HEADS.get((text.layers, text.channels, text.classes), "").replace(".", " ").split()
        heads = np.reshape(own("alignment_heads", known), (-1, 2)).astype(int).tolist()
        last_layer = [(text.layers - 1, head) for head in range(text.heads)]
        self.decoder = Decoder(text, self.frames, heads or last_layer)

        self.start, self.no_timestamps = own("decoder_start_token_id"), own("no_timestamps_token_id")
        self.end = self.start - 1
        if not 0 < self.start < self.no_timestamps - 5 < text.classes - 5:
            raise ValueError("its special tokens are not Whisper's")
        # The languages follow the start, and these come between them and no_timestamps.
        self.translate, self.transcribe, _, self.previous, self.no_speech = self.no_timestamps + np.arange(-5, 0)
        self.is_multilingual = len(self.languages) > 1
        # A model that was distilled to English from a multilingual one still wants the language in its prompt.
        self.names_language = self.is_multilingual or text.classes > ENGLISH_ONLY_TOKENS
        # Those with a pruned decoder, turbo and the distilled ones, would answer in the spoken language.
        self.translates = self.is_multilingual and text.layers >= self.layers
        self.non_speech: list[int] = own("suppress_tokens", [])
        self.not_first: list[int] = own("begin_suppress_tokens", [self.end])

    def features(self, samples: Array) -> Array:
        """Always of a whole window, as the model has never seen a shorter one."""
        frames = 2 * self.frames
        reached = np.pad(samples, (0, FFT_SIZE))[: frames * HOP]
        level = np.log10(np.maximum(self.mel(reached, "reflect")[:frames], 1e-10))
        floor = max(level.max() - FLOOR_DECADES, -10)
        whole: Array = np.pad(np.maximum(level, floor), ((0, frames - len(level)), (0, 0)), constant_values=floor)
        return whole / 4 + 1

    def network(self, features: Tensor, counts: Tensor | None = None) -> Tensor:
        return encoder(self.weights.enc, tap("features", features), self.layers, self.heads)

    def encoded(self, clips: Sequence[Array], options: Options, prompt: int) -> tuple[Session, Array]:
        """A session that has the clips, and what it finds likely to open each: a language, or no speech."""
        session = open_session(self.backend, self.decoder, clips, prompt, options)
        session.encode(self.network, [np.stack([*map(self.features, clips)])], [self.frames] * len(clips))
        return session, self.openings(session)

    def openings(self, session: Session) -> Array:
        return session.distribution([session.network.embed([self.start])] * session.cache.batch)

    def language_probs(self, opening: Array) -> dict[str, float]:
        probs = opening[self.start + 1 : self.translate] + 1e-30
        return dict(zip(LANGUAGE_NAMES, (probs / probs.sum()).tolist(), strict=False))

    def detect_language(self, clip: Array) -> dict[str, float]:
        return self.language_probs(self.encoded([clip], Options(), 1)[1][0])

    def prompt(self, context: Sequence[int], language: str, options: Options) -> list[int]:
        task = self.translate if options.translate else self.transcribe
        settings = [self.start + 1 + list(LANGUAGE_NAMES).index(language), task] if self.names_language else []
        return [*[self.previous] * bool(context), *context, self.start, *settings, self.no_timestamps]

    def filters(self, options: Options) -> Filters:
        bias = np.zeros(self.decoder.network.classes, np.float32)
        bias[self.end + 1 :] = BANNED
        bias[self.non_speech if options.decoding.suppress_non_speech else []] = BANNED
        bias[self.tokenizer.matching(options.decoding.suppress)] = BANNED
        bias[self.end], first = 0, bias.copy()
        first[self.not_first] = BANNED
        return Filters([self.end], bias, first)

    def recognize(self, clips: Sequence[Array], options: Options) -> list[Recognition]:
        network, said = self.decoder.network, options.prompt.strip()
        context = self.tokenizer.encode_text(f" {said}", network.positions // 2 - 1) if said else []
        session, openings = self.encoded(clips, options, len(self.prompt(context, "en", options)))
        frames, no_speech = [-(-clip.size // (2 * HOP)) for clip in clips], openings[:, self.no_speech].tolist()
        probs: list[LanguageProbs] = [{options.language or "en": 1}] * len(clips)
        if self.is_multilingual and not options.language:
            probs = [*map(self.language_probs, openings)]
        languages = [
            *map(likeliest_language, probs, options.expected or [None] * len(clips), map(len, clips), strict=False)
        ]
        changes = language_changes(
            session, clips, frames, probs, lambda: map(self.language_probs, self.openings(session))
        )
        prompts = [network.embed(self.prompt(context, language, options)) for language in languages]
        results = generated(session, clips, prompts, self.filters(options), options, frames, no_speech)
        return [
            replace(
                result, language=language, split=change or result.split, no_speech=p, suspects_silence=p > SURELY_SPEECH
            )
            for result, language, change, p in zip(results, languages, changes, no_speech, strict=True)
        ]

    @staticmethod
    def convert(checkpoint: Checkpoint) -> Contents:
        config, generation = checkpoint.config, {}
        with suppress(KeyError):
            generation = json.loads(checkpoint.read("generation_config.json"))
        if config.get("activation_function", "gelu") != "gelu" or config.get("scale_embedding"):
            raise ValueError("only GELU and unscaled embeddings are implemented")
        tensors = {n: x for n, x in renamed(checkpoint.tensors, TENSOR_NAMES).items() if n.startswith(("enc.", "dec."))}
        mels, frames = config["num_mel_bins"], config["max_source_positions"]
        tensors["frontend.window"] = Stored.of(periodic_hann(FFT_SIZE))
        tensors["frontend.mel_filterbank"] = Stored.of(slaney_filters(mels, FFT_SIZE))

        described = describe_tokenizer(json.loads(checkpoint.read("tokenizer.json")))
        tokenizer, pieces = Tokenizer(described), described["tokenizer.ggml.tokens"]
        start, no_timestamps = pieces.index("<|startoftranscript|>"), pieces.index("<|notimestamps|>")
        is_multilingual = generation.get("is_multilingual", config["vocab_size"] != ENGLISH_ONLY_TOKENS)
        common = {"d_model": config["d_model"], "activation": "gelu"}
        metadata = {
            "general.languages": list(LANGUAGE_NAMES)[: no_timestamps - start - 6 if is_multilingual else 1],
            **prefixed("stt.capability", lang_detect=is_multilingual, translate=is_multilingual, timestamps=True),
            **prefixed("stt.whisper.encoder", num_mel_bins=mels, max_source_positions=frames, **common),
            **prefixed(
                "stt.whisper.decoder",
                max_target_positions=config["max_target_positions"],
                vocab_size=config["vocab_size"],
                **common,
            ),
            **{
                f"stt.whisper.{part}.{ours}": config[f"{part}_{theirs}"]
                for part in ("encoder", "decoder")
                for ours, theirs in (("n_layers", "layers"), ("n_heads", "attention_heads"), ("ffn_dim", "ffn_dim"))
            },
            **prefixed(
                "stt.whisper",
                decoder_start_token_id=start,
                sot_token_id=start,
                translate_token_id=no_timestamps - 5,
                transcribe_token_id=no_timestamps - 4,
                prev_sot_token_id=no_timestamps - 2,
                no_timestamps_token_id=no_timestamps,
                suppress_tokens=generation.get("suppress_tokens") or non_speech_tokens(tokenizer),
                begin_suppress_tokens=[tokenizer.ids[b" "], start - 1],
                # A distilled or tuned checkpoint may keep the heads of layers that it no longer has.
                alignment_heads=[
                    n
                    for pair in generation.get("alignment_heads") or ()
                    if pair[0] < config["decoder_layers"]
                    for n in pair
                ],
            ),
            **prefixed(
                "stt.frontend",
                type="mel",
                sample_rate=SAMPLE_RATE,
                num_mels=mels,
                n_fft=FFT_SIZE,
                win_length=FFT_SIZE,
                hop_length=HOP,
                window="hann_periodic",
                normalize="whisper_logmel",
                chunk_length=2 * frames * HOP // SAMPLE_RATE,
                n_samples=2 * frames * HOP,
                nb_max_frames=2 * frames,
            ),
            **prefixed("tokenizer.ggml", bos_token_id=start - 1, eos_token_id=start - 1, pre="gpt2"),
            **described,
        }
        return Contents(metadata, tensors)
