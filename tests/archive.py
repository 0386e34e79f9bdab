"""What the tests of folder jobs share."""

import json
import subprocess
import sys
from collections import Counter

import numpy as np
from serving import pcm, wav
from speech import RATE, SENTENCES, speak

import transcribe_ggml as tg
from transcribe_ggml.archives import manifest

COMMAND = [sys.executable, "-m", "transcribe_ggml"]


def record(path, seconds=1.0, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    talk = np.concatenate([*map(speak, SENTENCES)])
    path.write_bytes(wav(pcm(talk[seed * 331 : seed * 331 + round(seconds * RATE)])))
    return path


def many(folder, count):
    return [record(folder / f"{index % 7}/{index}.wav", 0.8 + index % 50 / 50, index) for index in range(count)]


def outputs(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()} - {
        manifest.NAME,
        manifest.WRITE_LOCK,
        manifest.JOB_LOCK,
    }


def writings(folder):
    """How often each output was written."""
    entries = map(json.loads, (folder / manifest.NAME).read_text().splitlines())
    return Counter(entry["output"] for entry in entries if entry["made_from"] != manifest.PENDING)


def command(*arguments):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    return done.returncode, done.stderr


def check_transcripts(model, sources, top, output):
    """Every source has its own, and nothing else is there."""
    names = [str(source.relative_to(top).with_suffix(".json")) for source in sources]
    assert outputs(output) == set(names)
    found = [tg.formats.from_json((output / name).read_bytes()) for name in names]
    expected = tg.load(model).transcribe_batch(sources)
    assert [(x.text, x.duration) for x in found] == [(x.text, x.duration) for x in expected]
    assert len({x.text for x in found}) > len(sources) / 2
