"""Samples of any type, layout and rate to mono float32 at the models' rate."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ..errors import AudioError
from ..ggml import Array
from . import SAMPLE_RATE

if TYPE_CHECKING:
    import av

MAX_CHANNELS = 64
LARGEST_SAMPLE = 2.0**32  # floats at the scale of any integer type pass
BLOCK_SAMPLES = 2 * SAMPLE_RATE


def mono(block: Array, name: str) -> Array:
    """From [channels, samples]. Channels that oppose the loudest are turned over, so that they do not cancel it."""
    if not np.abs(block).max(initial=0) <= LARGEST_SAMPLE:
        raise AudioError(f"{name} holds NaN or infinite samples; replace them, as numpy.nan_to_num does")
    if len(block) == 1:
        return np.asarray(block[0])
    block = np.ascontiguousarray(block)
    varying = block - block.mean(1, keepdims=True)
    sizes = np.sqrt(np.einsum("cs,cs->c", varying, varying))
    agreement = np.einsum("cs,s->c", varying, varying[sizes.argmax()])
    signs = np.where(agreement < -0.5 * sizes * sizes.max(), -1, 1)
    sounding = max(1, np.count_nonzero(sizes > sizes.max() / 10))
    # A channel's offset must not turn with it, or it would step from block to block.
    return np.asarray(np.einsum("cs,c->s", varying, (signs / sounding).astype(np.float32)) + block.mean())


class Resampler:
    """Takes FFmpeg frames, whose rate and layout may change on the way, and gives [channels, samples] blocks."""

    def __init__(self) -> None:
        self.kind: tuple[object, ...] = ()
        self.native: av.AudioResampler | None = None

    def feed(self, frame: av.AudioFrame, block_samples: int | None = BLOCK_SAMPLES) -> Iterator[Array]:
        import av

        if (kind := (frame.format.name, frame.layout.name, frame.sample_rate)) != self.kind:
            yield from self.flush()
            self.kind, self.native = kind, av.AudioResampler("flt", rate=SAMPLE_RATE, frame_size=block_samples)
        frame.pts = None
        yield from self._blocks(frame)

    def flush(self) -> Iterator[Array]:
        yield from self._blocks(None)
        self.kind, self.native = (), None

    def _blocks(self, frame: av.AudioFrame | None) -> Iterator[Array]:
        for block in self.native.resample(frame) if self.native else ():
            yield block.to_ndarray().reshape(block.samples, -1).T


class ArrayReader:
    """Takes one recording as arrays: [samples], [samples, channels] or [channels, samples]."""

    def __init__(self, sample_rate: int) -> None:
        if not 1_000 <= sample_rate <= 768_000:
            raise AudioError(f"{sample_rate} is not a sample rate; give it in hertz, from 1000 to 768000")
        self.sample_rate, self.resampler = int(sample_rate), Resampler()

    def feed(self, samples: Array, last: bool) -> Iterator[Array]:
        if not isinstance(samples, np.ndarray) or samples.ndim not in (1, 2) or samples.dtype.kind not in "fiu":
            raise AudioError("cannot take this as samples; give an array of real numbers with one or two axes")
        channels = np.atleast_2d(samples)
        channels = channels.T if samples.ndim == 2 and samples.shape[0] > samples.shape[1] else channels
        if len(channels) > MAX_CHANNELS:
            raise AudioError(f"an array of {list(samples.shape)} has over {MAX_CHANNELS} channels; give one recording")
        step = BLOCK_SAMPLES * self.sample_rate // SAMPLE_RATE
        for start in range(0, channels.shape[1] if channels.size else 0, step):
            yield from self._resampled(mono(full_scale(channels[:, start : start + step]), "the audio"))
        if last:
            yield from (block[0] for block in self.resampler.flush())

    def _resampled(self, samples: Array) -> Iterator[Array]:
        if self.sample_rate == SAMPLE_RATE:
            yield samples
            return
        import av

        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
        frame.sample_rate = self.sample_rate
        yield from (block[0] for block in self.resampler.feed(frame, None))


def full_scale(samples: Array) -> Array:
    """Floats as they are; integers with their type's range as -1 to 1."""
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    scaled: Array = samples.astype(np.float32) / 2.0 ** (8 * samples.itemsize - 1)
    return scaled - 1 if samples.dtype.kind == "u" else scaled
