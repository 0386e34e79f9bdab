"""Times a generating model up to its first token, and then for each step, taking turns with transcribe.cpp.

transcribe.cpp does not report the two apart, so it also runs a copy of the file whose end token is the first one.
"""

import argparse
import os
import shutil
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import corpus
import gguf
import numpy as np
import transcribe_cpp

import transcribe_ggml as tg
from transcribe_ggml.families.base import Options

SETTLE_SECONDS = 0.2  # lets the last engine's threads stop spinning
THEIR_OPTIONS = {"language": "en", "timestamps": "none"}


def seconds(function):
    time.sleep(SETTLE_SECONDS)
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def our_stages(family, samples):
    """The seconds to the first token and for a step, and the tokens."""
    backend, marks = family.backend, []

    def marked(function, *arrays, run=backend.run):
        if function.__name__ == "greedy_step":
            marks.append(time.perf_counter())
        return run(function, *arrays)

    time.sleep(SETTLE_SECONDS)
    backend.run, began = marked, time.perf_counter()
    (result,) = family.recognize([samples], Options("en", decoding=tg.Decoding(temperature_step=0)))
    del backend.run
    return marks[0] - began, (time.perf_counter() - marks[0]) / len(marks), result.tokens


def their_times(session, samples):
    """The seconds of a run, and those outside its encoder, which varies by more than all the steps take."""
    results = []
    total = seconds(lambda: results.append(session.run(samples, **THEIR_OPTIONS)))
    return total, total - results[0].timings.encode_ms / 1000


def step_bytes(family):
    """Of the matrices that a step multiplies by."""
    matrices = {name: x for name, x in family.weights._tensors.items() if name.startswith("dec.") and x.packed}
    once = ("cross_attn.k.weight", "cross_attn.v.weight")
    return sum(x.size for name, x in matrices.items() if not name.endswith(once))


def ending_at(path, token):
    with TemporaryDirectory(dir=path.parent) as folder:
        copy = shutil.copy(path, folder)
        gguf.GGUFReader(copy, "r+").fields["tokenizer.ggml.eos_token_id"].parts[-1][0] = token
        return transcribe_cpp.Model(copy)


def bandwidth(threads):
    """Bytes a second that this many threads read."""
    parts = np.ones((threads, (1 << 28) // threads), np.int32)

    def read(core, part):
        os.sched_setaffinity(0, [core])
        part.max()

    with ThreadPoolExecutor(threads) as pool:
        cores = sorted(os.sched_getaffinity(0))
        return parts.nbytes / min(seconds(lambda: list(pool.map(read, cores, parts))) for _ in range(4))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("gguf", type=Path)
    parser.add_argument("--seconds", type=float, default=11)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    samples, family = corpus.reading(args.corpus, args.seconds), tg.load(args.gguf, threads=args.threads)._family
    tokens = our_stages(family, samples)[2]
    transcribe_cpp.set_log_callback(None)
    models = ending_at(args.gguf, tokens[0].id), transcribe_cpp.Model(args.gguf)
    brief, whole = (model.session(n_threads=args.threads) for model in models)
    if brief.run(samples, **THEIR_OPTIONS).text:
        raise SystemExit("transcribe.cpp starts with another token here; try another length")
    rounds = []
    for _ in range(args.rounds):
        (first, decoding), (_, all_decoding) = (their_times(session, samples) for session in (brief, whole))
        rounds.append((*our_stages(family, samples)[:2], first, (all_decoding - decoding) / len(tokens)))
    first, step, their_first, their_step = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
    read, most = step_bytes(family) / step / 1e6, bandwidth(args.threads) / 1e9
    print(f"to the first token: {first:.0f} ms, transcribe.cpp {their_first:.0f} ms, {their_first / first:.1f}x")
    print(f"each of {len(tokens)} steps: {step:.1f} ms, transcribe.cpp {their_step:.1f} ms, {their_step / step:.2f}x")
    print(f"a step reads {read:.1f} GB/s, {read / most:.0%} of the {most:.1f} that a plain loop reads")


if __name__ == "__main__":
    main()
