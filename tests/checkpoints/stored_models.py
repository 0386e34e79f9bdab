"""A GGUF file that commit a074783 wrote, and ways to damage files."""

import os
from pathlib import Path

import pytest
from speech import babble

import transcribe_ggml as tg

# Granite 5 with two layers of 32 channels and random weights, in q8_0. It has no digests.
RELEASED = Path(__file__).with_name("a074783.gguf")
# That commit gave this text on every instruction set. Each frame's likeliest token leads by a logit of 1 or more.
CLIP, TEXT = babble(1.2, 371), "gukugukegukugubi kuguku"


def text_of(model, **options):
    return (model if isinstance(model, tg.Model) else tg.load(model, **options)).transcribe(CLIP, language="en").text


def refusal(model, **options):
    with pytest.raises(tg.ModelError) as caught:
        tg.load(model, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def overwrite(path, offset, data):
    """In place, and with the time of modification set back."""
    times = path.stat()
    with path.open("rb+") as file:
        file.seek(offset)
        file.write(data)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


def flip(path, offset):
    overwrite(path, offset, bytes([path.read_bytes()[offset] ^ 1]))
