"""What surrounds the network: a process's start, a new length, many short files, and long ones. Linux only."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import corpus
import numpy as np

import transcribe_ggml as tg
from transcribe_ggml.checkpoints.resolve import open_gguf

COMMAND = [Path(sys.executable).with_name("transcribe-ggml")]
# A small process starts each one that is measured, because a child begins with its parent's peak of memory.
MEASURE = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - began, usage.ru_maxrss / 1024)
sys.exit(bool(status))
"""
PEER = """
import sys, wave, numpy, transcribe_cpp
transcribe_cpp.set_log_callback(None)
with wave.open(sys.argv[2]) as file:
    samples = numpy.frombuffer(file.readframes(file.getnframes()), "<i2").astype("f4") / 32768
print(transcribe_cpp.Model(sys.argv[1]).session(n_threads=int(sys.argv[3])).run(samples).text)
"""


def process(*command):
    """Its seconds and its peak MiB."""
    done = subprocess.run([sys.executable, "-Sc", MEASURE, *map(str, command)], capture_output=True, check=True)
    return [float(figure) for figure in done.stdout.split()[-2:]]


def start(args, scratch):
    wav, gguf = corpus.save(scratch / "clip.wav", corpus.reading(args.corpus, 11)), open_gguf(args.model).path
    threads = len(os.sched_getaffinity(0))
    sides = {
        "ours": [*COMMAND, wav, "-m", args.model, "-t", threads],
        "transcribe.cpp": [sys.executable, "-c", PEER, gguf, wav, threads],
    }
    runs = np.array([[process(*command) for command in sides.values()] for _ in range(1 + args.rounds)])[1:]
    for name, (seconds, peak) in zip(sides, np.median(runs, 0), strict=True):
        print(f"{name}: {seconds:.2f} s, {peak:.0f} MiB")


def lengths(args, scratch):
    """A newly loaded model gets clips whose lengths all differ, in turn with one that repeats their mean length."""
    talk = corpus.reading(args.corpus, 40)
    for shortest, longest, count in (1, 4, 100), (2, 15, 50):
        varying, repeating = tg.load(args.model), tg.load(args.model)
        seconds = np.random.default_rng(0).permutation(np.linspace(shortest, longest, count))
        clips = [talk[: round(length * corpus.SAMPLE_RATE)] for length in (seconds.mean(), *seconds)]
        times = [(timed(varying.transcribe, clip), timed(repeating.transcribe, clips[0])) for clip in clips]
        new, repeated = np.mean(times[1:], 0)
        print(f"{count} clips of {shortest} to {longest} s: {1000 * new:.0f} ms each, ratio {new / repeated:.3f}")


def timed(function, *arguments):
    time.sleep(0.01)  # lets the other model's threads stop spinning
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def files(args, scratch):
    """The folder runs between the two halves of the same audio as long files, so that a drift favours neither."""
    short = [corpus.samples(args.corpus, clip) for clip in corpus.clips(args.corpus) if clip["duration"] <= 5]
    ends = np.random.default_rng(0).integers(1, corpus.SAMPLE_RATE // 5, args.files)  # so that their lengths differ
    clips = [clip[:-end] for clip, end in zip(islice(cycle(short), args.files), ends, strict=True)]
    (scratch / "short").mkdir()
    for index, clip in enumerate(clips):
        corpus.save(scratch / "short" / f"{index}.wav", clip)
    halves = [corpus.save(scratch / f"{n}.wav", x) for n, x in enumerate(np.array_split(np.concatenate(clips), 2))]
    first, folder, second = (
        process(*COMMAND, source, "-m", args.model, "-o", scratch / f"{source.stem}-out")
        for source in (halves[0], scratch / "short", halves[1])
    )
    seconds, long = sum(map(len, clips)) / corpus.SAMPLE_RATE, first[0] + second[0]
    print(
        f"{args.files} files of {seconds / args.files:.1f} s: {seconds / folder[0]:.1f}x real time, {folder[1]:.0f} MiB"
    )
    print(f"as long files: {seconds / long:.1f}x ({first[0]:.0f} and {second[0]:.0f} s)")
    print(f"the folder has {long / folder[0]:.0%} of their speed")


def growth(args, scratch):
    for minutes in args.minutes:
        wav = corpus.save(scratch / "long.wav", corpus.lasting(args.corpus, 60 * minutes))
        seconds, peak = process(*COMMAND, wav, "-m", args.model, "-f", "srt", "-o", scratch)
        print(
            f"{minutes:g} minutes: {seconds:.1f} s, {60 * minutes / seconds:.1f}x real time, {peak:.0f} MiB", flush=True
        )


def main():
    measures = {measure.__name__: measure for measure in (start, lengths, files, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("measures", nargs="+", choices=measures)
    parser.add_argument("--model", default="granite-5")
    parser.add_argument("--rounds", type=int, default=7, help="of start")
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--minutes", type=float, nargs="+", default=[6, 60, 6], help="of growth")
    args = parser.parse_args()
    for name in args.measures:
        with tempfile.TemporaryDirectory() as scratch:
            measures[name](args, Path(scratch))


if __name__ == "__main__":
    main()
