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


def ours(job, kernels="tuned", instruction_set=""):
    os.environ["TRANSCRIBE_GGML_ISA"] = instruction_set
    import transcribe_ggml as tg

    model = tg.load(job["gguf"], threads=job["threads"], kernels=kernels)
    return lambda samples: model.transcribe(samples).text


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
    return lambda samples: session.run(samples).text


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
    for _ in range(1 + rounds):
        for engine, pipe in pipes.items():
            time.sleep(SETTLE_SECONDS)
            pipe.send(samples)
            runs[engine].append(pipe.recv())
    for worker in workers:
        worker.terminate()
    return {engine: results[1:] for engine, results in runs.items()}  # the first round warms up


def exported(model, seconds):
    from transcribe_ggml.checkpoints.cache import cache_folder

    path = cache_folder() / "benchmarks" / f"{model}-{seconds:g}s.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(
            [sys.executable, Path(__file__).with_name("onnx_peer.py"), model, str(seconds), path], check=True
        )
    return str(path)


def main():
    import corpus

    from transcribe_ggml.checkpoints.resolve import open_gguf

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--model", default="granite-5")
    parser.add_argument("--seconds", type=float, nargs="+", default=[3, 11, 28])
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES)[:3])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    print(f"| Clip | Engine | Median ms | Best to worst | x real time | Time over {args.engines[0]} | Peak MiB |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for seconds in args.seconds:
        job = {"gguf": str(open_gguf(args.model, "q8_0").path), "threads": args.threads}
        if "onnx-int8" in args.engines:
            job["onnx"] = exported(args.model, seconds)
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
