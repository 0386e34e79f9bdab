"""Living inside someone else's program."""

import gc
import multiprocessing
import re
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from references import ParakeetTdt
from speech import SENTENCES, speak

import transcribe_ggml as tg
from transcribe_ggml import ggml


def resident_megabytes():
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


@pytest.mark.slow
def test_five_threads_and_a_forked_child_give_the_serial_text(real):
    clips = [speak(sentence) for sentence in SENTENCES]
    serial = [real.transcribe(clip) for clip in clips]
    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(real.transcribe, clips)) == serial
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    context.Process(target=lambda: results.put(real.transcribe(clips[0])), daemon=True).start()
    assert results.get(timeout=60) == serial[0]


@pytest.mark.slow
def test_fresh_threads_and_a_thousand_lengths_leave_memory_flat(built):
    script = """
import resource, sys, threading, numpy as np, transcribe_ggml as tg
from transcribe_ggml.families.base import Options
family, rng = tg.load(sys.argv[1])._family, np.random.default_rng(0)
samples = rng.random(176_000, "f4")
for index, length in enumerate([176_000, *rng.permutation(np.arange(16_000, 176_000, 160))]):
    thread = threading.Thread(target=family.recognize, args=([samples[:length]], Options()))
    thread.start()
    thread.join()
    if index in (400, 1000):
        print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20)
"""
    before, after = map(int, subprocess.check_output([sys.executable, "-c", script, built(ParakeetTdt).path]).split())
    assert after - before < 20


@pytest.mark.slow
def test_closing_frees_the_model_at_once():
    gc.disable()
    try:
        with tg.load() as model:
            model.transcribe(speak("Yes"))
            backend, loaded = weakref.ref(model._family.backend), resident_megabytes()
        assert backend() is None
        assert loaded - resident_megabytes() > 400
    finally:
        gc.enable()
    with pytest.raises(tg.ModelError, match="closed"):
        model.transcribe(speak("Yes"))


def test_a_failed_allocation_is_a_memory_error(granite):
    script = """
import dataclasses, resource, numpy as np, transcribe_ggml as tg
model = tg.load()
model._family.traits = dataclasses.replace(model._family.traits, chunk_seconds=60)  # one pass, which cannot fit
samples = np.sin(np.arange(960_000) / 900, dtype="f4") * np.random.default_rng(0).random(960_000, "f4")
model.transcribe(samples[:16_000])
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (40 << 20), -1))
try:
    model.transcribe(samples)
except MemoryError as error:
    print(error)
model.transcribe(samples[:16_000])
"""
    assert "lacks the memory" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_a_signal_stops_a_graph_that_is_running():
    backend, weight = ggml.Backend(), ggml.constant(np.eye(512))
    finished = ggml.Variable(1)

    def slow(x):
        for _ in range(3000):
            x = ggml.linear(x, weight)
        finished.assign(finished + 1 + x[0, :1] * 0)
        return x + finished

    def interrupt(*_):
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 1)
    with pytest.raises(KeyboardInterrupt):
        backend.run(slow, np.ones((4096, 512)))  # about a minute's work
    signal.signal(signal.SIGALRM, previous)
    assert backend.run(lambda: finished + 0) == [0]


def test_an_interruption_carries_the_transcript_so_far(granite):
    def interrupt(progress):
        raise KeyboardInterrupt

    with pytest.raises(tg.Interrupted) as caught:
        granite.transcribe(np.concatenate([*map(speak, SENTENCES * 6)]), progress=interrupt)
    (transcript,) = caught.value.transcripts
    assert transcript.text.startswith("The meeting")
    assert transcript.duration < 30
