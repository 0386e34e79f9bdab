"""IBM's Granite Speech 4: the Granite encoder, a Q-Former and a Granite language model."""

import json
from typing import ClassVar

from ..arrays import Array
from ..audio import SAMPLE_RATE
from ..audio.features import MelSpectrogram, compressed, htk_filters, periodic_hann
from ..ggml import Backend, GgufFile, Tensor, tap
from ..nn import granite, qformer
from ..nn.conversion import Checkpoint, Contents, Stored, prefixed, processor_of, renamed, section
from ..nn.lengths import Lengths
from ..text.languages import LANGUAGE_NAMES
from ..text.tokenizer import describe_language_tokenizer
from . import audio_llm
from .base import Alias, Options

LANGUAGES = ("en", "fr", "de", "es", "pt", "ja")
TARGETS = {code: LANGUAGE_NAMES[code].title() for code in (*LANGUAGES, "it")} | {"zh": "Mandarin"}
STACKED_FRAMES, FLOOR_DECADES = 2, 8
PLAIN = "can you transcribe the speech into a written format?"
PUNCTUATED = "transcribe the speech with proper punctuation and capitalization."  # from version 4.1 on
MULTIPLIERS = ("embedding_multiplier", "attention_multiplier", "residual_multiplier", "logits_scaling")

TENSOR_NAMES = {
    r"^model\.": "",
    r"^language_model\.(model\.)?|^(?=lm_head)": "dec.",
    r"^encoder\.layers\.": "enc.blocks.",
    r"^encoder\.out\.": "enc.ctc_proj.",
    r"^encoder\.out_mid\.": "enc.ctc_bypass.",
    r"^encoder\.": "enc.",
    r"\.(ff\d|attn|conv)\.(pre_)?norm\.": r".norm_\1.",
    r"\.post_norm\.": ".norm_out.",
    r"(ff\d)\.up_proj": r"\1.linear1",
    r"(ff\d)\.down_proj": r"\1.linear2",
    r"attn\.to_": "attn.",
    r"up_conv": "pointwise1",
    r"down_conv": "pointwise2",
    r"depth_conv\.conv": "depthwise",
    r"batch_norm": "bn",
    r"^projector\.": "proj.",
    r"qformer\.layernorm": "qformer.input_norm",
    r"qformer\.encoder\.layer": "qformer.blocks",
    r"(\d)\.attention\.": r"\1.self_attn.",
    r"crossattention": "cross_attn",
    r"\.attention\.([qkv])[a-z]+": r".\1",
    r"(\w+_attn)\.output\.LayerNorm": r"norm_\1",
    r"\.output\.dense": ".out",
    r"intermediate_query\.dense": "ffn.up",
    r"output_query\.dense": "ffn.down",
    r"output_query\.LayerNorm": "norm_ffn",
    **audio_llm.TENSOR_NAMES,
}


class Granite4(audio_llm.AudioLanguageModel):
    architecture, prefix = "granite_speech", "stt.granite"
    model_types = ("granite_speech",)
    aliases: ClassVar = {
        "granite-4": Alias("ibm-granite/granite-speech-4.1-2b", LANGUAGES, 2.3e9, "Apache-2.0"),
        "granite-4.0": Alias("ibm-granite/granite-4.0-1b-speech", LANGUAGES, 2.3e9, "Apache-2.0"),
    }
    gguf_names: ClassVar = {
        **{f".ff{n}.linear{m}.": f".ff{n}.{name}." for n in (1, 2) for m, name in ((1, "up"), (2, "down"))},
        ".norm_out.": ".norm_post.",
        "qformer.input_norm": "qformer.final_norm",
    }
    ends = ("<|end_of_text|>",)
    translates, targets = True, (*TARGETS,)

    def __init__(self, file: GgufFile, backend: Backend) -> None:
        super().__init__(file, backend)
        own = section(file.metadata, self.prefix)
        if own("encoder.cat_hidden_layers", ()) or own("projector.cross_attn_frequency") != 1:
            raise ValueError("the Plus variant, and a Q-Former that skips cross-attention, are not implemented")
        layers = own("encoder.n_layers")
        self.config = granite.GraniteConfig(
            layers, own("encoder.n_heads"), own("encoder.context_size"), (), layers // 2
        )
        self.projector = qformer.QFormerConfig(
            own("projector.n_layers"), own("projector.n_heads"), own("window_size"), own("projector.layer_norm_eps")
        )
        self.queries: int = self.weights.proj.tensor("query").shape[-2]
        window, filters = (self.weights.frontend.tensor(name).numpy() for name in ("window", "mel_filterbank"))
        self.mel = MelSpectrogram(window, filters, file.metadata["stt.frontend.hop_length"])
        self.frame_seconds = self.mel.hop * STACKED_FRAMES / SAMPLE_RATE
        # Only its name tells the versions apart.
        self.is_newer = "4.1" in file.metadata.get("stt.variant", file.metadata.get("general.name", ""))

    def features(self, samples: Array) -> Array:
        level = compressed(self.mel(samples, "reflect"), FLOOR_DECADES)
        frames = len(level) // STACKED_FRAMES
        return level[: frames * STACKED_FRAMES].reshape(frames, -1)

    def network(self, features: Tensor, counts: Tensor | None = None) -> Tensor:
        lengths = Lengths(features.shape[1], counts)
        x = granite.encoder(self.weights.enc, tap("features", features), lengths, self.config)
        return qformer.projector(self.weights.proj, lengths.masked(x), self.projector)

    def audio_tokens(self, frames: int) -> int:
        return -(-frames // self.projector.window) * self.queries

    def prompt(self, terms: str, options: Options) -> tuple[list[int], list[int]]:
        request = PUNCTUATED if self.is_newer and options.itn else PLAIN
        if options.translate:
            request = f"translate the speech to {TARGETS[options.translate]}."
        if terms and (self.is_newer or not options.translate):  # given keywords, version 4.0 stops translating
            request += f" Keywords: {terms}"
        return self.tokenizer.encode_text("USER: "), self.tokenizer.encode_text(f"{request}\n ASSISTANT:")

    @staticmethod
    def convert(checkpoint: Checkpoint) -> Contents:
        config, tensors = checkpoint.config, renamed(checkpoint.tensors, TENSOR_NAMES)
        encoder, projector, text = (config[f"{part}_config"] for part in ("encoder", "projector", "text"))
        if config.get("has_lora_adapter") or projector["hidden_act"] != "gelu":
            raise ValueError("only version 4, which has no LoRA adapter and a Q-Former with GELU, is implemented")
        if text.get("tie_word_embeddings"):
            tensors.pop("dec.output.weight", None)
        mel = processor_of(checkpoint)["melspec_kwargs"]
        tensors["frontend.window"] = Stored.of(periodic_hann(mel["win_length"]))
        tensors["frontend.mel_filterbank"] = Stored.of(htk_filters(mel["n_mels"], mel["n_fft"]))
        tokenizer = json.loads(checkpoint.read("tokenizer.json"))
        described = describe_language_tokenizer(tokenizer, text["vocab_size"], "granite")
        metadata = {
            "general.languages": list(LANGUAGES),
            **prefixed("stt.capability", translate=True, vocabulary=True),
            "stt.translation.target_languages": list(TARGETS),
            **prefixed(
                "stt.granite",
                audio_token_id=config["audio_token_index"],
                downsample_rate=config["downsample_rate"],
                window_size=config["window_size"],
            ),
            **prefixed(
                "stt.granite.encoder",
                n_layers=encoder["num_layers"],
                hidden=encoder["hidden_dim"],
                n_heads=encoder["num_heads"],
                head_dim=encoder["dim_head"],
                conv_expansion=encoder["conv_expansion_factor"],
                **{key: encoder[key] for key in ("input_dim", "output_dim", "feedforward_mult", "conv_kernel_size")},
                **{key: encoder[key] for key in ("max_pos_emb", "context_size")},
            ),
            **prefixed(
                "stt.granite.projector",
                n_layers=projector["num_hidden_layers"],
                hidden=projector["hidden_size"],
                intermediate=projector["intermediate_size"],
                n_heads=projector["num_attention_heads"],
                cross_attn_frequency=projector["cross_attention_frequency"],
                max_pos_emb=projector["max_position_embeddings"],
                position_embedding_type="absolute",
                **{key: projector[key] for key in ("encoder_hidden_size", "hidden_act", "layer_norm_eps")},
            ),
            **prefixed(
                "stt.granite.decoder",
                hidden_act="silu",
                tie_word_embeddings="dec.output.weight" not in tensors,
                **{key: float(text[key]) for key in MULTIPLIERS},
                **audio_llm.describe_language_model(text),
            ),
            **prefixed(
                "stt.frontend",
                type="mel",
                num_mels=mel["n_mels"],
                window="hann_periodic",
                normalize="per_utterance",
                dither=0.0,
                pre_emphasis=0.0,
                f_min=0.0,
                f_max=SAMPLE_RATE / 2,
                **{key: mel[key] for key in ("sample_rate", "n_fft", "win_length", "hop_length")},
            ),
            **described,
            "tokenizer.ggml.eos_token_id": described["tokenizer.ggml.tokens"].index(Granite4.ends[0]),
        }
        return Contents(metadata, tensors)
