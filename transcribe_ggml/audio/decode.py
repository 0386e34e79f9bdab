"""Any source to a stream of mono samples at the models' rate."""

from __future__ import annotations

import io
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import numpy as np

from ..errors import AudioError
from ..ggml import Array
from . import SAMPLE_RATE

if TYPE_CHECKING:
    import av

Source = str | os.PathLike[str] | bytes | BinaryIO | Array
MAX_CHANNELS = 64
BLOCK_SAMPLES = 4 * SAMPLE_RATE
log = logging.getLogger("transcribe_ggml")


def decode(source: Source, sample_rate: int = SAMPLE_RATE) -> Iterator[Array]:
    """Blocks of float32 samples. `sample_rate` is that of an array; files carry their own."""
    name = source_name(source)
    for block in from_array(source, sample_rate) if isinstance(source, np.ndarray) else from_file(source, name):
        if not np.isfinite(block).all():
            raise AudioError(f"{name} holds NaN or infinite samples; replace them, as numpy.nan_to_num does")
        yield downmix(block)


def source_name(source: Source) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return str(getattr(source, "name", "the audio"))


def downmix(block: Array) -> Array:
    """[channels, samples] to mono. Channels that oppose the loudest are turned over, so that they do not cancel."""
    if len(block) == 1:
        return np.asarray(block[0])
    energies = np.einsum("cs,cs->c", block, block)
    agreement = np.einsum("cs,s->c", block, block[energies.argmax()])
    signs = np.where(agreement < -0.5 * np.sqrt(energies * energies.max()), -1, 1)
    sounding = max(1, np.count_nonzero(energies > energies.max() / 100))
    return np.asarray(np.einsum("cs,c->s", block, (signs / sounding).astype(np.float32)))


def from_array(samples: Array, sample_rate: int) -> Iterator[Array]:
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "fiu":
        raise AudioError(f"cannot take a {samples.dtype} array of {list(samples.shape)} as audio; give real samples")
    if not 1_000 <= sample_rate <= 768_000:
        raise AudioError(f"{sample_rate} is not a sample rate; give it in hertz, from 1000 to 768000")
    channels = samples[None] if samples.ndim == 1 else samples if samples.shape[0] <= samples.shape[1] else samples.T
    if len(channels) > MAX_CHANNELS:
        raise AudioError(f"an array of {list(samples.shape)} has over {MAX_CHANNELS} channels; give one recording")
    starts = range(0, channels.shape[1] if channels.size else 0, BLOCK_SAMPLES)
    blocks = (full_scale(channels[:, start : start + BLOCK_SAMPLES]) for start in starts)
    if sample_rate == SAMPLE_RATE:
        return blocks
    return resample(mono_frame(downmix(block), int(sample_rate)) for block in blocks)


def full_scale(samples: Array) -> Array:
    """Floats as they are; integers with their type's range as -1 to 1."""
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    scaled: Array = samples.astype(np.float32) / 2 ** (8 * samples.itemsize - 1)
    return scaled - 1 if samples.dtype.kind == "u" else scaled


def mono_frame(samples: Array, sample_rate: int) -> av.AudioFrame:
    import av

    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "fltp", "mono")
    frame.sample_rate = sample_rate
    return frame


def from_file(source: str | os.PathLike[str] | bytes | BinaryIO, name: str) -> Iterator[Array]:
    import av  # slow to import, and callers with arrays never need it

    try:
        with ExitStack() as stack:
            if isinstance(source, str | os.PathLike):
                source = stack.enter_context(Path(source).open("rb"))
            file = io.BytesIO(source) if isinstance(source, bytes | bytearray | memoryview) else source
            if not hasattr(file, "read") or isinstance(file, io.TextIOBase):
                raise AudioError(
                    f"cannot take {type(file).__name__} as audio; give a path, bytes, binary file or array"
                )
            if file.seekable():
                start = file.tell()
                if not file.read(1):
                    raise AudioError(f"{name} is empty; record or copy it again")
                file.seek(start)
            # With no protocol allowed, a playlist cannot make FFmpeg open anything but the file that we hand it.
            options: dict[str, Any] = {"container_options": {"protocol_whitelist": "none"}}
            if int(av.__version__.partition(".")[0]) < 19:  # these raise on a tag that is not UTF-8
                options["metadata_errors"] = "ignore"
            container = stack.enter_context(av.open(file, "r", **options))
            if not container.streams.audio:
                raise AudioError(f"{name} has no sound track; give a file that has one")
            yield from resample(frames(container, name))
    except av.FFmpegError as error:
        raise AudioError(
            f"{name} is not audio that FFmpeg can decode ({error.strerror}); check that it plays"
        ) from error
    except OSError as error:
        raise AudioError(f"cannot read {name}: {error.strerror or error}; check the path") from error


def frames(container: av.container.InputContainer, name: str) -> Iterator[av.AudioFrame]:
    """Steps over damaged packets, so that they cost only their own sound."""
    import av

    failure, decoded = None, False
    for packet in container.demux(
        cast("av.AudioStream", container.streams.best("audio") or container.streams.audio[0])
    ):
        try:
            for frame in packet.decode():
                decoded = True
                yield frame
        except av.FFmpegError as error:
            failure = error
    if failure and not decoded:
        raise failure
    if failure:
        log.warning("%s is damaged in places; the rest is transcribed", name)


def resample(frames: Iterable[av.AudioFrame]) -> Iterator[Array]:
    """[channels, samples] blocks. A stream may change its rate or layout on the way."""
    import av

    for _, run in groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.sample_rate)):
        resampler = av.AudioResampler("flt", rate=SAMPLE_RATE, frame_size=BLOCK_SAMPLES)
        for frame in chain(run, [None]):
            if frame is not None:
                frame.pts = None
            for block in resampler.resample(frame):
                yield block.to_ndarray().reshape(block.samples, -1).T
