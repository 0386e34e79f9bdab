"""The models on the SAN-M encoder, by FunASR."""

from types import SimpleNamespace

import numpy as np
import torch
import transformers
import yaml
from speech import SENTENCES, babble, speak

from .common import Taps, collapse, randomize, sentencepiece_model
from .generating import Generating, byte_tokenizer, random_model, teach_language_model

FRONTEND = {
    "fs": 16_000,
    "window": "hamming",
    "n_mels": 80,
    "frame_length": 25,
    "frame_shift": 10,
    "lfr_m": 7,
    "lfr_n": 6,
}


def encoder_settings(full_size, shift=0):
    sizes = (512, 2048, 50, 20) if full_size else (256, 320, 3, 2)
    settings = dict(zip(("output_size", "linear_units", "num_blocks", "tp_blocks"), sizes, strict=True))
    settings |= {"attention_heads": 4, "normalize_before": True, "kernel_size": 11, "sanm_shfit": shift}
    return settings | {"selfattention_layer_type": "sanm"}


def tap_encoder(taps, encoder):
    taps.before(encoder, "features")
    taps.after(encoder.embed, "enc.input")
    for group in ("encoders0", "encoders", "tp_encoders"):
        for index, layer in enumerate(getattr(encoder, group)):
            taps.before(layer.norm2, f"enc.{group}.{index}.attn")
            taps.after(layer, f"enc.{group}.{index}.out")
    taps.after(encoder, "enc.out")


class SenseVoice:
    name = "sensevoice"
    TAGS = ("<|zh|>", "<|en|>", "<|HAPPY|>", "<|EMO_UNKNOWN|>", "<|Speech|>", "<|withitn|>")

    def __init__(self, path, full_size=False, shift=0):
        from funasr.frontends.wav_frontend import WavFrontend
        from funasr.models.sense_voice.model import SenseVoiceSmall

        classes = 25_055 if full_size else 90
        config = {"encoder": "SenseVoiceEncoderSmall", "encoder_conf": encoder_settings(full_size, shift)}
        self.path, self.model = path, randomize(SenseVoiceSmall(input_size=560, vocab_size=classes, **config))
        (path / "config.yaml").write_text(yaml.dump(config | {"model": "SenseVoiceSmall", "frontend_conf": FRONTEND}))
        (path / "chn_jpn_yue_eng_ko_spectok.bpe.model").write_bytes(sentencepiece_model(classes, self.TAGS))
        shift, scale = (
            " ".join(map(str, values))
            for values in np.random.default_rng(0).uniform([[-16], [0.1]], [[-12], [0.2]], (2, 560))
        )
        (path / "am.mvn").write_text(
            f"<Nnet>\n<Splice> 560 560\n[ 0 ]\n<AddShift> 560 560\n<LearnRateCoef> 0 [ {shift} ]\n"
            f"<Rescale> 560 560\n<LearnRateCoef> 0 [ {scale} ]\n</Nnet>\n"
        )
        self.frontend = WavFrontend(str(path / "am.mvn"), dither=0, **FRONTEND)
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
        features, lengths = self.frontend(torch.tensor(samples)[None], torch.tensor([len(samples)]))
        with Taps() as taps:
            tap_encoder(taps, self.model.encoder)
            taps.after(self.model.ctc.ctc_lo, "logits")
            options = {"data_type": "fbank", "device": "cpu", "language": language, "use_itn": itn}
            self.model.inference(features, lengths, ["clip"], SimpleNamespace(decode=str), **options)
        return taps, collapse(torch.tensor(taps["logits"][0, 4:]).argmax(-1), blank=0)


class FunAsrNano(Generating):
    """With `full_size`, as large as the published model."""

    name = "fun_asr_nano"

    def __init__(self, path, full_size=False):
        from funasr.frontends.wav_frontend import WavFrontend
        from funasr.models.fun_asr_nano.model import FunASRNano
        from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

        (qwen := path / "Qwen3-0.6B").mkdir()
        controls = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
        self.tokenizer = byte_tokenizer(qwen, PRETOKENIZE_REGEX, controls, 151_669 * full_size)
        self.path, self.end = path, self.tokenizer.convert_tokens_to_ids("<|im_end|>")
        names = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim"
        sizes = dict(
            zip(names.split(), (1024, 3072, 28, 16, 8, 128) if full_size else (256, 320, 2, 6, 2, 64), strict=True)
        )
        classes = 151_936 if full_size else len(self.tokenizer) + 5
        transformers.Qwen3Config(vocab_size=classes, tie_word_embeddings=True, rope_theta=1e6, **sizes).save_pretrained(
            qwen
        )
        adaptor = {
            "downsample_rate": 1,
            "use_low_frame_rate": True,
            "n_layer": 2,
            "ffn_dim": 2048 if full_size else 320,
        }
        config = {
            "audio_encoder": "SenseVoiceEncoderSmall",
            "audio_encoder_conf": encoder_settings(full_size),
            "audio_adaptor": "Transformer",
            "audio_adaptor_conf": adaptor | ({} if full_size else {"attention_heads": 4}),
            "llm_conf": {"init_param_path": str(qwen), "llm_dtype": "bf16" if full_size else "fp32"},
        }
        (path / "config.yaml").write_text(yaml.dump(config | {"model": "FunASRNano", "frontend_conf": FRONTEND}))
        self.model = random_model(FunASRNano, input_size=560, full_size=full_size, **config)
        llm = self.model.llm
        llm.lm_head.weight = llm.model.embed_tokens.weight
        teach_language_model(llm.model, llm.lm_head, self.tokenizer, self.end, loudness=20 if full_size else 2)
        self.frontend = WavFrontend(dither=0, **FRONTEND)
        torch.save({"state_dict": self.model.state_dict()}, path / "model.pt")

    @torch.no_grad()
    def run(self, samples, language=None, itn=True, terms=()):
        model = self.model
        request = model.get_prompt(list(terms), {None: None, "en": "英文"}[language], itn)
        chat = model.generate_chatml(request, torch.tensor(samples))
        with Taps() as taps:
            tap_encoder(taps, model.audio_encoder)
            for index, layer in enumerate(model.audio_adaptor.blocks):
                taps.before(layer.norm2, f"adaptor.blocks.{index}.attn")
                taps.after(layer, f"adaptor.blocks.{index}.out")
            embedded, _, batch, prompt, _ = model.inference_prepare(
                [chat], tokenizer=self.tokenizer, frontend=self.frontend, device="cpu"
            )
        self.prompt = prompt[0][batch["fbank_mask"][0] == 0].tolist()
        decoded, tokens = self.generate(model.llm, model.llm.model.layers, self.end, inputs_embeds=embedded)
        return taps | decoded, tokens
