"""How much of each clip in a padded batch is real."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .. import ggml
from ..arrays import Array
from ..ggml import Backend, Tensor

LEAST_BUCKET = 64  # frames
SHORT, ROUND_SHORT = 96, 3  # of the encoder's frames. Tracing a plan costs the tuned kernels about four.


@dataclass(frozen=True)
class Lengths:
    frames: int
    counts: Tensor | None = None  # [batch]; None where every clip fills all the frames, which needs no masks

    def halved(self, extra: int = 0) -> Lengths:
        """After a stride of two whose padding amounts to `extra` frames."""
        return Lengths((self.frames + extra) // 2, self.counts and ggml.floor((self.counts + extra) / 2))

    @cached_property
    def _frame_mask(self) -> Tensor | None:
        return self.counts and ggml.within(self.counts, self.frames)

    def masked(self, x: Tensor) -> Tensor:
        """[batch, time, ...] with its padded frames zeroed."""
        return x if self._frame_mask is None else x * self._frame_mask.reshape(*x.shape[:2], *[1] * (x.ndim - 2))


def padded(clips: Sequence[Array], backend: Backend, subsampling: int = 0) -> tuple[Array, ...]:
    """The inputs for a batch of [time, channels] arrays: their padded stack, then their lengths if masks are needed.

    Given the encoder's `subsampling`, short clips of nearly one length share a plan on the CPU too.
    """
    counts = [len(clip) for clip in clips]
    frames = max(counts)
    is_short = len(clips) == 1 and frames < SHORT * subsampling and backend.rounds_short_clips
    if backend.buckets:  # a batch's plans come in many heights, so it gets fewer lengths
        frames = backend.bucket(max(frames, LEAST_BUCKET), steps=4 if len(clips) == 1 else 2)
    elif is_short:
        frames += -frames % (ROUND_SHORT * subsampling)
    batch = np.zeros((len(clips), frames, *clips[0].shape[1:]), np.float32)
    for row, clip in zip(batch, clips, strict=True):
        row[: len(clip)] = clip
    return (batch, np.array(counts)) if backend.buckets or is_short or min(counts) < frames else (batch,)
