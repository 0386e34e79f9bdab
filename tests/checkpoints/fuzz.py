"""usage: fuzz.py READER SAMPLE COUNT [SEED]

Gives a reader damaged copies of a sample file, under caps on time and memory, and prints how many it read and refused.
Any other end is a failure, and leaves the input beside the sample, with the suffix .fuzzed. Linux only.
"""

import faulthandler
import io
import os
import random
import re
import resource
import shutil
import signal
import struct
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np

import transcribe_ggml as tg
from transcribe_ggml.checkpoints.folder import blaming, publishers_contents
from transcribe_ggml.checkpoints.torch_file import torch_tensors
from transcribe_ggml.files import CACHE_VARIABLE
from transcribe_ggml.ggml import GgufHeader

CPU_SECONDS, SPARE_BYTES = 10, 1 << 30  # for each input
NUMBERS = [*range(-2, 14), 31, 32, 255, 256, 2002, 1 << 16, 1 << 24, 2**31 - 1, -(2**31), 0x7F800000, 0x7FC00000]
LIST_PARTS = [*'""",;\t|\n\n\r #-*•，、“\ufeff\x1a\0\u2028', "sep=", "```", "1. ", '""', "é"]  # noqa: RUF001
CLIP = np.random.default_rng(0).standard_normal(8000).astype(np.float32) * np.linspace(0, 0.2, 8000, dtype=np.float32)


def mutated(rng, data, places):
    """A few numbers and bytes changed at `places`, and sometimes a piece cut out, repeated or cut off."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, length = rng.choice(places), rng.choice([1, 2, 4, 8, 64])
        match rng.randrange(12):
            case 0:
                del data[at : at + length if rng.random() < 0.7 else None]
            case 1:
                data[at:at] = data[at : at + length] * rng.choice([1, 2, 1000])
            case 2 | 3 | 4:
                data[at : at + 1] = rng.randbytes(1)
            case _:
                data[at : at + 4] = struct.pack("<i", rng.choice(NUMBERS))
    return bytes(data)


def gguf(sample):
    data, header = sample.read_bytes(), GgufHeader(sample)
    ends = [data.index(name.encode()) + len(name) for name in header.metadata]
    anywhere = range(min(info.start for info in header.infos.values()))
    shapes = [data.rindex(name.encode(), 0, len(anywhere)) + len(name) + n for name in header.infos for n in (0, 4, 12)]
    places = [anywhere, shapes, ends, [end + 4 for end in ends], [end + n for end in ends for n in (4, 8, 16)]]

    def read(rng, path):
        options = rng.choice([{"kernels": "stock"}, {"kernels": "stock"}, {}, {"quant": "f16"}])
        tg.load(path, threads=1, device="cpu", **options).transcribe(CLIP)

    return lambda rng: mutated(rng, data, rng.choice(places)), read


def legacy(sample):
    data = sample.read_bytes()
    tokens = 56 + 4 * 80 * 201
    names = [found.start() for found in re.finditer(rb"(en|de)coder\.[a-z]", data)]
    places = [range(4, 56, 4), range(tokens, tokens + 200), [at - n for at in names for n in range(0, 28, 4)]]

    def read(rng, path):
        with publishers_contents(path) as contents:
            assert all(tensor.read().shape == tensor.shape for tensor in contents.tensors.values())

    return lambda rng: mutated(rng, data, rng.choice(places)), read


def pickled(sample):
    whole = sample.read_bytes()
    with zipfile.ZipFile(sample) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}

    def damage(rng):
        if rng.random() < 0.3:
            return mutated(rng, whole, range(len(whole)))
        with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
            for name, data in members.items():
                archive.writestr(name, mutated(rng, data, range(len(data))) if name.endswith(".pkl") else data)
        return out.getvalue()

    def read(rng, path):
        with blaming(str(path)):
            assert all(tensor.read().shape == tensor.shape for tensor in torch_tensors(path).values())

    return damage, read


def vocabulary(sample):
    data = sample.read_bytes()

    def damage(rng):
        if rng.random() < 0.3:
            return mutated(rng, data, range(len(data)))
        # Long repeats show a pattern that takes quadratic time.
        pieces = ("".join(rng.choices([*LIST_PARTS, "a"], k=rng.randint(1, 3))) for _ in range(rng.randint(1, 5)))
        return "".join(piece * rng.choice([1, 1, 1, 2, 50_000]) for piece in pieces).encode()

    def read(rng, path):
        assert all(term and term == " ".join(term.split()) for term in tg.formats.read_vocabulary(path))

    return damage, read


def main(reader, sample, count, seed="0"):
    damage, read = {x.__name__: x for x in (gguf, legacy, pickled, vocabulary)}[reader](Path(sample))
    path, outcomes = Path(sample).with_suffix(".fuzzed"), Counter()
    os.fsync = lambda _: None
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES,) * 2)
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)  # which ends the process, even in native code
    with tempfile.TemporaryDirectory() as scratch:
        for trial in range(int(count)):
            rng = random.Random(f"{seed} {trial}")
            path.write_bytes(damage(rng))
            cache = os.environ[CACHE_VARIABLE] = f"{scratch}/cache"
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            try:
                read(rng, path)
                outcomes["read"] += 1
            except tg.TranscribeError as error:
                assert not isinstance(error.__cause__, MemoryError)
                assert len(str(error).splitlines()) == 1, str(error)
                outcomes["refused"] += 1
            shutil.rmtree(cache, ignore_errors=True)
    path.unlink()
    print(outcomes["read"], outcomes["refused"])


if __name__ == "__main__":
    main(*sys.argv[1:])
