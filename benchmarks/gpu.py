"""Checks a GPU against the CPU, and times it beside transformers in bf16 and transcribe.cpp. It needs no network.

The models are full-size, with random weights that are set to speak at a person's rate.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))
from speech import RATE, babble, silence  # noqa: E402

MODELS = {"granite-5": "Granite5", "parakeet-v3": "ParakeetTdt", "parakeet-ctc": "ParakeetCtc", "turbo": "Whisper"}
PIECE_SECONDS = {"granite-5": 15, "turbo": 30}  # what the peers get long audio in; 20 for the others
PEER_BATCH = 32
BLANK_SHARE, WHISPER_TOKENS = 0.72, 40
SHARPNESS = 16  # of the logits, so that a model is as sure of its words as a trained one


def build(ggml, silero, kind, folder):
    settings = {"SOURCE": ggml.resolve(), "SILERO": silero.resolve(), "BACKENDS": kind}
    options = [f"-Ccmake.define.TRANSCRIBE_GGML_{name}={value}" for name, value in settings.items()]
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    offline = ["--no-index", "--no-deps"]
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", *options, "-w", folder, ROOT], check=True)
    subprocess.run([*pip, "install", *offline, "-U", "--target", folder / "site", *folder.glob("*.whl")], check=True)


def recording(seconds):
    """Phrases of a few seconds, with short pauses between them."""
    if seconds <= 60:
        return babble(seconds)
    phrases = [
        np.concatenate([babble(2 + seed % 7 * 0.7, seed), 0.003 * babble(0.4) + silence(0.4)]) for seed in range(41)
    ]
    return np.resize(np.concatenate(phrases), round(seconds * RATE))


def save_checkpoint(name, folder):
    import references
    import torch

    folder.mkdir(parents=True, exist_ok=True)
    references.Whisper.ANSWER = WHISPER_TOKENS
    reference = getattr(references, MODELS[name])(folder, full_size=True)
    model = reference.model
    with torch.no_grad():
        if head := getattr(model, "ctc_head", None):
            logits = torch.tensor(reference.run(babble(12))[0]["logits"][0])
            head.bias -= logits.mean(0)
            logits -= logits.mean(0)
            blank = model.config.pad_token_id
            head.bias[blank] += (logits.amax(1) - logits[:, blank]).quantile(BLANK_SHARE)
            head.weight /= logits.std()
            head.bias /= logits.std()
        else:
            head = model.joint.head if hasattr(model, "joint") else model.model.decoder.layer_norm
        head.weight *= SHARPNESS
        head.bias *= SHARPNESS
    model.save_pretrained(folder)
    torch.save(reference.extractor, folder / "extractor.pt")


def save_gguf(folder):
    import transcribe_ggml as tg

    tg.convert(folder, folder / "q8_0.gguf")


def pieces(name, samples):
    size = PIECE_SECONDS.get(name, 20) * RATE
    parts = [samples[start : start + size] for start in range(0, len(samples), size)]
    return [parts[start : start + PEER_BATCH] for start in range(0, len(parts), PEER_BATCH)]


def ours(name, folder, device):
    """All that a user gets: cuts at pauses, retries, and words with their times."""
    import transcribe_ggml as tg

    model = tg.load(folder / "q8_0.gguf", device=device)
    return lambda samples: len(model.transcribe(samples, language="en").words)


def ours_without_vad(name, folder, device):
    """Random weights leave most of the audio without sure words, and so to the VAD. This never asks it."""
    import transcribe_ggml as tg
    from transcribe_ggml.nn.silero import WINDOW

    model = tg.load(folder / "q8_0.gguf", device=device)
    model._parts = model._family, lambda samples: np.full(samples.size // WINDOW + 1, 0.5)
    return lambda samples: len(model.transcribe(samples, language="en").words)


def transformers(name, folder, device):
    """From samples to token numbers, with features made on the GPU where it can."""
    import json

    import torch
    import transformers

    card = "cpu" if device == "cpu" else "cuda"
    kind = getattr(transformers, json.loads((folder / "config.json").read_text())["architectures"][0])
    model = kind.from_pretrained(folder, dtype=torch.bfloat16).to(card).eval()
    extractor = torch.load(folder / "extractor.pt", weights_only=False)
    feature_device = "cpu" if name.startswith("parakeet") else card  # its extractor fails on a GPU
    options = {"language": "en", "task": "transcribe"} if name == "turbo" else {}

    @torch.inference_mode()
    def transcribe(samples):
        for batch in pieces(name, samples):
            inputs = extractor(batch, sampling_rate=RATE, return_tensors="pt", device=feature_device)
            output = model.generate(**inputs.to(card, torch.bfloat16), **options)
            getattr(output, "sequences", output).tolist()

    return transcribe


def transcribe_cpp(name, folder, device):
    import transcribe_cpp

    transcribe_cpp.set_log_callback(None)
    session = transcribe_cpp.Model(folder / "q8_0.gguf", backend=device.partition(":")[0]).session()
    options = {"language": "en", "timestamps": "none"} if name == "turbo" else {}

    def transcribe(samples):
        results = [
            result
            for batch in pieces(name, samples)
            for result in (session.run_batch(batch, **options) if batch[1:] else [session.run(*batch, **options)])
        ]
        return sum(len(result.text.split()) for result in results)

    return transcribe


ENGINES = {
    "ours": ours,
    "no-vad": ours_without_vad,
    "transformers": transformers,
    "transcribe.cpp": transcribe_cpp,
}


def parity(path, device):
    """The relative error of the encoder's output, and the operations that fell back to the CPU."""
    import transcribe_ggml as tg
    from transcribe_ggml.families.base import Options

    outputs = []
    for name in ("cpu", device):
        family = tg.load(path, device=name, kernels="stock")._family
        with tg.ggml.recording("enc.out") as taps:
            family.recognize([babble(11)], Options())
        outputs.append(taps["enc.out"])
    return np.linalg.norm(outputs[1] - outputs[0]) / np.linalg.norm(outputs[0]), sorted(family.backend.fallbacks)


def race(name, engines, seconds, rounds):
    samples, times, said = recording(seconds), {engine: [] for engine in engines}, {}
    warming = 3 if seconds < 60 else 1  # a CUDA graph is captured in the second run
    for _ in range(warming + rounds):
        for engine, transcribe in engines.items():
            began = time.perf_counter()
            said[engine] = transcribe(samples)
            times[engine].append(1000 * (time.perf_counter() - began))
    medians = {engine: statistics.median(values[warming:]) for engine, values in times.items()}
    for engine, median in medians.items():
        warm, ratio = times[engine][warming:], median / next(iter(medians.values()))
        cells = f"{median:.1f} | {min(warm):.1f} to {max(warm):.1f} | {ratio:.2f} | {times[engine][0]:.0f}"
        print(f"| {name} | {seconds:g} s | {engine} | {cells} | {said[engine] or ''} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the build and the models")
    parser.add_argument("--build", type=Path, nargs=2, metavar=("GGML", "SILERO"), help="first build from these trees")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES)[:3])
    parser.add_argument("--seconds", type=float, nargs="*", default=[11, 3600])
    parser.add_argument("--rounds", type=int, nargs=2, default=[15, 3], help="for a clip, and for long audio")
    args = parser.parse_args()

    if args.build:
        build(*args.build, args.device.partition(":")[0], args.folder)
    sys.path.insert(0, str(args.folder / "site"))
    os.environ.setdefault("TRANSCRIBE_GGML_CACHE", str(args.folder))
    missing = [name for name in args.models if not (args.folder / name / "q8_0.gguf").exists()]
    with multiprocessing.get_context("spawn").Pool(max(1, len(missing))) as pool:
        unsaved = [name for name in missing if not (args.folder / name / "extractor.pt").exists()]
        pool.starmap(save_checkpoint, [(name, args.folder / name) for name in unsaved])
        pool.map(save_gguf, [args.folder / name for name in missing])

    for name in args.models:
        error, fallbacks = parity(args.folder / name / "q8_0.gguf", args.device)
        print(f"{name}: the encoder is {error:.1%} off the CPU's; on the CPU ran {fallbacks or 'nothing'}", flush=True)
    print("| Model | Audio | Engine | Median ms | Best to worst | Ratio | First run ms | Words |")
    print("|---|---|---|--:|--:|--:|--:|--:|")
    for name in args.models:
        engines = {engine: ENGINES[engine](name, args.folder / name, args.device) for engine in args.engines}
        for seconds in args.seconds:
            race(name, engines, seconds, args.rounds[seconds > 60])


if __name__ == "__main__":
    main()
