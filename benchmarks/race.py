"""Races engines from samples to text, taking turns in one run. Each has a process, which gives its peak memory."""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

SETTLE_SECONDS = 0.3  # lets the last engine's threads stop spinning
STREAM_BLOCK = 1600
WARM_UP_SAMPLES = 11 * 16_000


def ours(job, kernels="tuned", instruction_set=""):
    os.environ["TRANSCRIBE_GGML_ISA"] = instruction_set
    import transcribe_ggml as tg

    model = tg.load(job["gguf"], threads=job["threads"], kernels=kernels)
    options = {"language": job["language"], "decoding": tg.Decoding(beam_size=job["beam"])}
    return lambda samples: model.transcribe(samples, **options).text


def ours_one_pass(job):
    """For random weights, which miss speech and would be asked again."""
    import transcribe_ggml as tg
    from transcribe_ggml.families.base import Options

    family = tg.load(job["gguf"], threads=job["threads"])._family
    return lambda samples: f"{len(family.recognize([samples], Options())[0].tokens)} tokens"


def transcribe_cpp_session(job):
    import transcribe_cpp

    transcribe_cpp.set_log_callback(None)
    return transcribe_cpp.Model(job["gguf"]).session(n_threads=job["threads"])


def transcribe_cpp(job):
    session = transcribe_cpp_session(job)
    return lambda samples: session.run(samples, language=job["language"]).text


def pywhispercpp(job):
    from pywhispercpp.model import Model

    beam = {"beam_search": {"beam_size": job["beam"], "patience": -1.0}, "params_sampling_strategy": 1}
    options = {"n_threads": job["threads"], "language": job["language"], "print_progress": False}
    model = Model(job["pywhispercpp"], redirect_whispercpp_logs_to=None, **options, **beam if job["beam"] > 1 else {})
    return lambda samples: " ".join(segment.text for segment in model.transcribe(samples))


def faster_whisper(job, batched=False):
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    model = WhisperModel(job["faster-whisper"], "cpu", compute_type="int8", cpu_threads=job["threads"])
    engine, options = BatchedInferencePipeline(model) if batched else model, {"beam_size": job["beam"]}
    return lambda samples: "".join(s.text for s in engine.transcribe(samples, job["language"], **options)[0])


def streamed(feed, samples):
    return [feed(samples[start : start + STREAM_BLOCK]) for start in range(0, len(samples), STREAM_BLOCK)]


def ours_streaming(job):
    import transcribe_ggml as tg

    model = tg.load(job["gguf"], threads=job["threads"])

    def transcribe(samples):
        with model.stream() as stream:
            streamed(stream.feed, samples)
            return stream.finish().text

    return transcribe


def transcribe_cpp_streaming(job):
    session = transcribe_cpp_session(job)

    def transcribe(samples):
        with session.stream() as stream:
            streamed(stream.feed, samples)
            stream.finalize()
            return stream.text().committed

    return transcribe


def onnx_runtime(job):
    """The network alone: it is not charged for features or decoding."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job["threads"]
    session = onnxruntime.InferenceSession(job["onnx"], options)
    features = np.random.default_rng(0).standard_normal(session.get_inputs()[0].shape, np.float32)
    return lambda samples: session.run(None, {"features": features}) and ""


ENGINES = {
    "ours": (ours,),
    "onnx-int8": (onnx_runtime,),
    "transcribe.cpp": (transcribe_cpp,),
    "pywhispercpp": (pywhispercpp,),
    "faster-whisper": (faster_whisper,),
    "faster-whisper-batched": (faster_whisper, True),
    "ours-stock": (ours, "stock"),
    "ours-avx2": (ours, "tuned", "avx2"),
    "ours-stock-avx2": (ours, "stock", "avx2"),
    "ours-one-pass": (ours_one_pass,),
    "ours-stream": (ours_streaming,),
    "transcribe.cpp-stream": (transcribe_cpp_streaming,),
}


def serve(engine, job, pipe):
    start, *options = ENGINES[engine]
    transcribe = start(job, *options)
    while True:
        samples = pipe.recv()
        began = time.perf_counter()
        text = transcribe(samples)
        elapsed = time.perf_counter() - began
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
        pipe.send((elapsed, peak, text))


def race(engines, job, samples, rounds):
    context, pipes, workers = multiprocessing.get_context("spawn"), {}, []
    for engine in engines:
        pipes[engine], far_end = context.Pipe()
        workers.append(context.Process(target=serve, args=(engine, job, far_end), daemon=True))
        workers[-1].start()
        far_end.close()
    runs = {engine: [] for engine in engines}
    for clip in [samples[:WARM_UP_SAMPLES] if len(samples) > 3 * WARM_UP_SAMPLES else samples, *[samples] * rounds]:
        for engine, pipe in pipes.items():
            time.sleep(SETTLE_SECONDS)
            pipe.send(clip)
            runs[engine].append(pipe.recv())
    for worker in workers:
        worker.terminate()
    return {engine: results[1:] for engine, results in runs.items()}  # the first round warms up


def made(name, *commands):
    """A peer's form of a model, kept in the cache. In the commands, `...` stands for its path."""
    from transcribe_ggml.files import cache_folder

    path = cache_folder() / "benchmarks" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        for command in commands:
            subprocess.run([path if part is ... else part for part in command], check=True, stdout=sys.stderr)
    return str(path)


def peers_files(engines, model, seconds):
    from transcribe_ggml.checkpoints.resolve import locate

    files, here, repository = {}, Path(__file__).parent, locate(model)
    if "onnx-int8" in engines:
        export = [sys.executable, here / "onnx_peer.py", model, str(seconds), ...]
        files["onnx"] = made(f"{model}-{seconds:g}s.onnx", export)
    if "pywhispercpp" in engines:
        plain = made(f"{model}.bin", [sys.executable, here / "legacy_model.py", repository, ...])
        files["pywhispercpp"] = made(f"{model}-q8_0.bin", ["whisper-quantize", plain, ..., "q8_0"])
    if any(engine.startswith("faster-whisper") for engine in engines):
        options = ["--model", repository, "--copy_files", "tokenizer.json", "--quantization", "int8"]
        files["faster-whisper"] = made(f"{model}-ct2", ["ct2-transformers-converter", *options, "--output_dir", ...])
    return files


def main():
    import corpus

    from transcribe_ggml.checkpoints.resolve import open_gguf

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--model", default="granite-5")
    parser.add_argument("--seconds", type=float, nargs="+", default=[3, 11, 28])
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES)[:3])
    parser.add_argument("--language", help="spares Whisper its detection")
    parser.add_argument("--beam", type=int, default=1, help="transcribe.cpp has no beam search")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    print(f"| Clip | Engine | Median ms | Best to worst | x real time | Time over {args.engines[0]} | Peak MiB |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for seconds in args.seconds:
        job = {"gguf": str(open_gguf(args.model, "q8_0").path), "threads": args.threads}
        job |= {"language": args.language, "beam": args.beam, **peers_files(args.engines, args.model, seconds)}
        runs = race(args.engines, job, corpus.reading(args.corpus, seconds, args.seed), args.rounds)
        times = {engine: [1000 * run[0] for run in results] for engine, results in runs.items()}
        medians = {engine: statistics.median(values) for engine, values in times.items()}
        for engine, median in medians.items():
            _, peak, text = runs[engine][-1]
            spread = f"{min(times[engine]):.0f} to {max(times[engine]):.0f}"
            ratios = f"{1000 * seconds / median:.1f} | {median / medians[args.engines[0]]:.2f}"
            print(f"| {seconds:g} s | {engine} | {median:.0f} | {spread} | {ratios} | {peak:.0f} |", flush=True)
            print(f"{engine}: {json.dumps(text)}", file=sys.stderr)


if __name__ == "__main__":
    main()
