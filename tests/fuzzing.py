"""Seeded damage to files, and a cap on what reading them may cost. FUZZ_ROUNDS multiplies the number of cases."""

import os
import time
import tracemalloc
from contextlib import contextmanager

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1"))
SNIPPETS = [b"null", b"-1", b"1e999", b"NaN", b"9" * 30, b"9" * 5000, b'""', b'"\\ud800"', b'"\\u0000"', b"[]", b"{}"]
SNIPPETS += [b"[" * 5000, b"true", b"\xff", b"\0" * 99, b"\n", b'"../a"', b"0", b"1", b"7", "語。".encode(), b" "]


def damaged(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 8])):
        start = random.randrange(len(data) + 1)
        stop = start + random.choice([0, 1, 4, 40, len(data)])
        data[start:stop] = random.choice([b"", random.randbytes(1), data[start:stop] * 3, random.choice(SNIPPETS)])
    return bytes(data)


@contextmanager
def capped(seconds=5, megabytes=20):
    """Of processor time, so that a busy machine does not fail it."""
    began = time.process_time()
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert time.process_time() - began < seconds and peak < megabytes << 20
