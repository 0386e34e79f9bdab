"""How much of each clip in a padded batch is real."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .. import ggml
from ..ggml import Array, Backend, Tensor

LEAST_BUCKET = 64  # frames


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


def padded(clips: Sequence[Array], backend: Backend) -> tuple[Array, ...]:
    """The inputs for a batch of [time, channels] arrays: their padded stack, then their lengths if masks are needed."""
    counts = [len(clip) for clip in clips]
    frames = max(counts)
    if backend.buckets:  # a batch's plans come in many heights, so it gets fewer lengths
        frames = backend.bucket(max(frames, LEAST_BUCKET), steps=4 if len(clips) == 1 else 2)
    batch = np.zeros((len(clips), frames, *clips[0].shape[1:]), np.float32)
    for row, clip in zip(batch, clips, strict=True):
        row[: len(clip)] = clip
    return (batch, np.array(counts)) if backend.buckets or min(counts) < frames else (batch,)
