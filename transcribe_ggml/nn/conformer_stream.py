"""A causal conformer fed with samples as they come. It gives what one pass over them all would."""

from collections.abc import Callable, Iterator

import numpy as np

from ..arrays import Array
from ..audio.features import NemoFeatures
from ..ggml import Backend, Tensor, Weights
from . import conformer
from .conformer import SUBSAMPLING
from .lengths import Lengths

# Encoder frame n needs feature frames 8n - 14 to 8n, and a feature frame the samples within two hops of its centre.
WARM_UP_FRAMES = 2
REACH_IN_HOPS = 2


class ConformerStream:
    def __init__(
        self,
        backend: Backend,
        w: Weights,
        cfg: conformer.ConformerConfig,
        features: NemoFeatures,
        head: Callable[[Tensor], Tensor],
    ) -> None:
        assert cfg.span
        self.backend, self.w, self.cfg, self.span, self.features, self.head = backend, w, cfg, cfg.span, features, head
        self.cache = conformer.StreamCache()
        self.samples = np.empty(0, np.float32)
        self.origin = 0  # the encoder frame at which `samples` start
        self.done = 0  # encoder frames

    def subsample(self, features: Tensor) -> Tensor:
        return conformer.subsample(self.w.pre_encode, features, Lengths(features.shape[1]), self.cfg)[0]

    def encode(self, x: Tensor, unfilled: Tensor) -> Tensor:
        self.cache.unfilled = unfilled
        return self.head(conformer.blocks(self.w, x, Lengths(x.shape[1]), self.cfg, self.cache))

    def feed(self, samples: Array, last: bool) -> Iterator[Array]:
        """[time, channels] for each chunk that is now complete."""
        self.samples = np.concatenate([self.samples, samples])
        hop = self.features.mel.hop
        while True:
            skipped = self.done - self.origin
            # One frame more than is read, as the Fourier transform takes frames in pairs and rounds by the pair.
            needed = ((skipped + self.span.chunk - 1) * SUBSAMPLING + 1 + REACH_IN_HOPS) * hop
            available = self.cfg.output_frames(self.samples.size // hop) if self.samples.size >= hop else 0
            if self.samples.size < needed and not (last and skipped < available):
                return
            subsampled = self.backend.run(self.subsample, self.features(self.samples[:needed])[None])
            x = subsampled[:, skipped : skipped + self.span.chunk]
            yield self.backend.run(self.encode, x, [max(0, self.span.left - self.done)])[0]
            self.done += x.shape[1]
            origin = max(0, self.done - WARM_UP_FRAMES)
            self.samples, self.origin = self.samples[(origin - self.origin) * SUBSAMPLING * hop :], origin
