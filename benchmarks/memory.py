"""Peak memory and speed of the command on recordings of several lengths, made by repeating a corpus's clips."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import wave
from itertools import cycle
from pathlib import Path

import corpus

from transcribe_ggml.audio import SAMPLE_RATE

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus")
parser.add_argument("--model", default="granite-5")
parser.add_argument("--minutes", type=float, nargs="+", default=[6, 180])
args = parser.parse_args()

for minutes in args.minutes:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "long.wav")
        with wave.open(str(path), "wb") as out:
            out.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            for clip in cycle(corpus.clips(args.corpus)):
                out.writeframes((corpus.samples(args.corpus, clip) * 32767).astype("<i2").tobytes())
                if out.tell() >= 60 * minutes * SAMPLE_RATE:
                    break
        began = time.perf_counter()
        command = [sys.executable, "-m", "transcribe_ggml", path, "-m", args.model, "-f", "srt", "-o", scratch]
        _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
        assert status == 0
        speed = 60 * minutes / (time.perf_counter() - began)
        print(f"{minutes:g} minutes: peak {usage.ru_maxrss / 1024:.0f} MiB, {speed:.1f}x real time", flush=True)
