"""The models on the SAN-M encoder, by FunASR."""

from types import SimpleNamespace

import numpy as np
import torch
import yaml
from speech import SENTENCES, babble, speak

from .common import Taps, collapse, randomize, sentencepiece_model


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
