"""Samples of any type, layout and rate to float32 at the models' rate."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array
from ..errors import AudioError
from . import SAMPLE_RATE

if TYPE_CHECKING:
    import av

Gap = int  # this many samples have no sound
MAX_CHANNELS = 64  # in all tracks together
LARGEST_SAMPLE = 2.0**32  # floats at the scale of any integer type pass
BLOCK_SAMPLES = 2 * SAMPLE_RATE


def check_finite(block: Array, name: str) -> Array:
    if not -LARGEST_SAMPLE <= float(block.min(initial=0)) <= float(block.max(initial=0)) <= LARGEST_SAMPLE:
        raise AudioError(f"{name} holds NaN or infinite samples; replace them, as numpy.nan_to_num does")
    return block


def mono(block: Array) -> Array:
    """From [channels, samples]. Channels that oppose the loudest are turned over, so that they do not cancel it."""
    if len(block) == 1:
        return np.asarray(block[0])
    block = np.ascontiguousarray(block)
    offsets = block.mean(1, keepdims=True)
    varying = block - offsets
    sizes = np.sqrt(np.einsum("cs,cs->c", varying, varying))
    agreement = np.einsum("cs,s->c", varying, varying[sizes.argmax()])
    signs = np.where(agreement < -0.5 * sizes * sizes.max(), -1, 1)
    sounding = max(1, np.count_nonzero(sizes > sizes.max() / 10))
    # A channel's offset must not turn with it, or it would step from block to block.
    return np.asarray(np.einsum("cs,c->s", varying, (signs / sounding).astype(np.float32)) + offsets.mean())


class Resampler:
    """Takes FFmpeg frames, whose rate and layout may change on the way, and gives [channels, samples] blocks."""

    def __init__(self, block_seconds: float = BLOCK_SAMPLES / SAMPLE_RATE) -> None:
        self.block_seconds = block_seconds
        self.kind: tuple[object, ...] = ()
        self.native: tuple[av.AudioFifo, av.AudioResampler] | None = None

    def feed(self, frame: av.AudioFrame) -> list[Array]:
        blocks = []
        if (kind := (frame.format.name, frame.layout.name, frame.sample_rate)) != self.kind or not self.native:
            import av

            blocks = self.flush()
            planar = frame.layout.nb_channels < 8  # it saves a copy, but older PyAV crashes on more planes
            self.kind = kind
            self.native = av.AudioFifo(), av.AudioResampler("fltp" if planar else "flt", rate=SAMPLE_RATE)
        fifo, resampler = self.native  # a call of the resampler costs more than a frame's samples do, so they gather
        frame.pts = None
        fifo.write(frame)
        size = int(self.block_seconds * kind[2])
        while fifo.samples >= max(size, 1):
            blocks += map(as_array, resampler.resample(fifo.read(size)))
        return blocks

    def flush(self) -> list[Array]:
        if not self.native:
            return []
        (fifo, resampler), self.native = self.native, None
        frames = resampler.resample(fifo.read()) if fifo.samples else []
        return [as_array(frame) for frame in frames + resampler.resample(None)]


def as_array(frame: av.AudioFrame) -> Array:
    samples = frame.to_ndarray()
    return samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T


class ArrayReader:
    """Takes one recording as arrays: [samples], [samples, channels] or [channels, samples]."""

    def __init__(self, sample_rate: int) -> None:
        if not 1_000 <= sample_rate <= 768_000:
            raise AudioError(f"{sample_rate} is not a sample rate; give it in hertz, from 1000 to 768000")
        self.sample_rate, self.resampler = int(sample_rate), Resampler(block_seconds=0)
        self.channels = 0
        self.bits: int | None = None  # in wide integers; the first sound settles it, so that the level never jumps

    def feed(self, samples: Array, last: bool) -> Iterator[Array]:
        """Gives [channels, samples] blocks."""
        if not isinstance(samples, np.ndarray) or samples.ndim not in (1, 2) or samples.dtype.kind not in "fiu":
            raise AudioError("cannot take this as samples; give an array of real numbers with one or two axes")
        channels = np.atleast_2d(samples)
        if samples.ndim == 2 and len(samples) != self.channels:  # a stream's block may be shorter than it is wide
            channels = channels.T if samples.shape[1] == self.channels or len(samples) > samples.shape[1] else channels
        if len(channels) > MAX_CHANNELS:
            raise AudioError(f"an array of {list(samples.shape)} has over {MAX_CHANNELS} channels; give one recording")
        if channels.size:
            self.channels = len(channels)
            if samples.dtype.kind != "f" and samples.itemsize > 2:
                self.bits = self.bits or bit_depth(samples)
        step = BLOCK_SAMPLES * self.sample_rate // SAMPLE_RATE
        for start in range(0, channels.shape[1] if channels.size else 0, step):
            yield from self._resampled(self._full_scale(channels[:, start : start + step]))
        if last:
            yield from self.resampler.flush()

    def _full_scale(self, samples: Array) -> Array:
        """Floats as they are; integers with their range as -1 to 1."""
        if samples.dtype.kind == "f":
            return check_finite(samples, "the audio").astype(np.float32, copy=False)
        bits = self.bits if self.bits and samples.itemsize > 2 else 8 * samples.itemsize
        scaled: Array = samples.astype(np.float32) / 2.0 ** (bits - 1)
        return scaled - 1 if samples.dtype.kind == "u" else scaled

    def _resampled(self, samples: Array) -> list[Array]:
        if self.sample_rate == SAMPLE_RATE:
            return [samples]
        import av

        layout = {1: "mono", 2: "stereo"}.get(len(samples), f"{len(samples)} channels")
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples.T).reshape(1, -1), "flt", layout)
        frame.sample_rate = self.sample_rate
        return self.resampler.feed(frame)


def bit_depth(samples: Array) -> int | None:
    """Of the PCM in 32- or 64-bit integers, which often hold less: a list of 16-bit values becomes int64."""
    if not (peak := max(int(samples.max()), -int(samples.min()))):
        return None
    if samples.dtype.kind == "u":
        return next(bits for bits in (16, 24, 32, 64) if peak < 2**bits)
    if peak < 2**31 and samples.size > 16 and not np.bitwise_or.reduce(samples, axis=None) & 0xFF and peak > 2**15:
        return 32  # narrower PCM in the upper bits, however quiet
    return next(bits for bits in (16, 24, 32, 64) if peak <= 2 ** (bits - 1))
