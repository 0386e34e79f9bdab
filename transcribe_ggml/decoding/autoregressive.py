"""Runs a decoder that takes its own tokens back in.

Each clip has one pool of cache slots. A pass writes its rows to the next free ones, and a mask says which slots each
row sees. That one mechanism gives causal prefill, prompts of unequal length, beams, samples and rescoring.
"""

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Protocol

import numpy as np

from .. import ggml
from ..arrays import Array
from ..ggml import Backend, Cache, Tensor, Variable, tap
from ..ggml.graph import taps
from ..ggml.graph.attention import MASK_FLOOR
from ..nn.transformer import Step

CANDIDATES = 9  # tokens for each row that leave the device
ROUND_ROWS = 16  # longer passes take a multiple of this, so that their plans recur


class DecoderNetwork(Protocol):
    layers: int
    heads: int  # of keys and values
    channels: int  # of those heads together
    classes: int
    positions: int  # the most that a prompt and its answer may take

    def embed(self, tokens: Sequence[int] | Array) -> Array: ...

    def with_positions(self, x: Array, positions: Array) -> tuple[Array, ...]:
        """The inputs of `hidden` for embeddings of [batch, rows, width] at positions of [batch, rows]."""

    def sources(self, encoded: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each layer's keys and values for cross-attention."""

    def hidden(self, step: Step, *inputs: Tensor) -> Tensor: ...

    def logits(self, hidden: Tensor) -> Tensor: ...


class Decoder:
    """`frames` is the most that cross-attention sees. Each of `alignment_heads` is a (layer, head)."""

    def __init__(
        self, network: DecoderNetwork, frames: int = 0, alignment_heads: Sequence[tuple[int, int]] = ()
    ) -> None:
        if not all(0 <= layer < network.layers and 0 <= head < network.heads for layer, head in alignment_heads):
            raise ValueError("its alignment heads are not among its heads")
        self.network, self.frames, self.alignment_heads = network, frames, alignment_heads
        self.idle: deque[KvCache] = deque()

    def open(self, backend: Backend, batch: int, slots: int) -> Session:
        """Each session has a cache to itself while it lives, so threads need no lock."""
        backend.wait_for_turn()  # first, or each of a server's waiting requests would hold a cache
        session = Session(backend, self._cache(batch, slots))
        weakref.finalize(session, keep, self.idle, session.cache, backend.tuning.idle_caches)
        return session

    def _cache(self, batch: int, slots: int) -> KvCache:
        for cache in list(self.idle):
            if cache.batch == batch:
                with suppress(ValueError):  # another thread took it
                    self.idle.remove(cache)
                    if cache.slots >= slots:
                        return cache
        return KvCache(
            self.network, batch, 1 << (ggml.round_slots(slots) - 1).bit_length(), self.frames, self.alignment_heads
        )


def keep(idle: deque[KvCache], cache: KvCache, most: int) -> None:
    idle.append(cache)
    with suppress(IndexError):  # other threads took them
        while len(idle) > most:
            idle.popleft()


class KvCache:
    """The caches for a batch, and the graphs that use them, whose plans last as long as it does."""

    def __init__(
        self, network: DecoderNetwork, batch: int, slots: int, frames: int, alignment_heads: Sequence[tuple[int, int]]
    ):
        self.network, self.batch, self.slots, self.alignment_heads = network, batch, slots, alignment_heads
        self.width = network.channels // network.heads
        self.caches, self.sources = (
            [Cache(batch, size, network.channels, network.heads) for _ in range(network.layers if size else 0)]
            for size in (slots, frames)
        )
        self.alignment_keys = [Variable(batch, frames, self.width) for _ in alignment_heads]
        self.alignment_layers = sorted({layer for layer, _ in alignment_heads})
        self.encoder: Callable[..., Tensor] | None = None  # only during a call, as it would keep its family alive

    def encode(self, *inputs: Tensor) -> Tensor:
        assert self.encoder
        return self.store_sources(self.encoder(*inputs))

    def store_sources(self, encoded: Tensor) -> Tensor:
        sources = self.network.sources(encoded)
        for keys, (layer, head) in zip(self.alignment_keys, self.alignment_heads, strict=True):
            own = sources[layer][0][..., head * self.width : (head + 1) * self.width]
            keys.assign(ggml.pad(own, 1, 0, keys.shape[1] - own.shape[1]))
        stores = (cache.storing(k, v) for cache, (k, v) in zip(self.sources, sources, strict=True))
        return ggml.after(encoded[0, 0], *stores, *self.alignment_keys)

    def _pass(self, slots: Tensor, mask: Tensor, *inputs: Tensor, last: bool = False) -> tuple[Tensor, ...]:
        """The logits of every row or of the last, and then those rows' queries in the layers that align."""
        step = Step(self.caches, slots, mask, self.sources, inputs[0] if self.sources else None)
        hidden = self.network.hidden(step, *inputs[bool(self.sources) :])
        queries = (
            [reduce(ggml.concat, [step.queries[i] for i in self.alignment_layers])] if self.alignment_heads else []
        )
        hidden, *queries = (x[:, -1:] if last else x for x in (hidden, *queries))
        return tap("logits", self.network.logits(hidden)), *queries

    def prefill(self, bias: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        logits, *queries = self._pass(*inputs, last=True)
        return ggml.likeliest(logits + bias, CANDIDATES), *queries

    def step(self, bias: Tensor, *inputs: Tensor, count: int = CANDIDATES) -> tuple[Tensor, ...]:
        logits, *queries = self._pass(*inputs)
        return ggml.likeliest(logits + bias, count), *queries

    def greedy_step(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.step(*inputs, count=1)

    def distribution(self, *inputs: Tensor) -> Tensor:
        return ggml.softmax(self._pass(*inputs, last=True)[0][:, 0])

    def probabilities(self, targets: Tensor, *inputs: Tensor) -> Tensor:
        return ggml.pick(ggml.softmax(self._pass(*inputs)[0]), targets)

    def attention(self, queries: Tensor, real: Tensor) -> Tensor:
        """[batch, rows, frames], summed over the heads that align."""
        floor, maps = (1 - real) * MASK_FLOOR, []
        for keys, (layer, head) in zip(self.alignment_keys, self.alignment_heads, strict=True):
            start = self.alignment_layers.index(layer) * self.network.channels + head * self.width
            maps.append(ggml.softmax(queries[..., start : start + self.width] * self.width**-0.5 @ keys.mT + floor))
        return sum(maps[1:], maps[0])


def round_rows(count: int) -> int:
    return count if count <= 4 else count + -count % ROUND_ROWS


class Session:
    """A batch of clips being decoded. Arrays are [batch, rows, ...]."""

    def __init__(self, backend: Backend, cache: KvCache) -> None:
        self.backend, self.cache, self.network = backend, cache, cache.network
        self.source_mask: Array | None = None

    def encode(self, encoder: Callable[..., Tensor], inputs: Sequence[Array], frames: Sequence[int]) -> None:
        """Runs the encoder, whose first `frames` of each clip count. Its output never leaves the device."""
        self.cache.encoder = encoder
        try:
            if len(inputs) == 1 < len(frames) and not (self.backend.device.is_gpu or taps.current.get()):
                # Only the decoder gains from a batch on a CPU, whose caches hold one clip's activations.
                self.backend.run(self.cache.store_sources, [self.backend.run(encoder, x[None])[0] for x in inputs[0]])
            else:
                self.backend.run(self.cache.encode, *inputs)
        finally:
            self.cache.encoder = None
        self.source_mask = np.arange(ggml.round_slots(max(frames))) < np.reshape(frames, (-1, 1, 1))

    def inputs(self, x: Array, positions: Array, first: int, mask: Array) -> tuple[Array, ...]:
        """For a pass that writes to the slots from `first` on. A clip whose rows see nothing costs no attention."""
        end = first + x.shape[1]
        mask = mask[..., : ggml.round_slots(end)]
        source_mask = () if self.source_mask is None else (self.source_mask * mask.any((1, 2), keepdims=True),)
        return np.arange(first, end), mask, *source_mask, *self.network.with_positions(x, positions)

    def prompted(self, prompts: Sequence[Array | None]) -> tuple[tuple[Array, ...], Array]:
        """The inputs that prefill embedded prompts, which all end in the last row, and the slots that they take."""
        lengths = np.array([0 if prompt is None else len(prompt) for prompt in prompts])
        rows, width = round_rows(lengths.max()), next(p.shape[1] for p in prompts if p is not None)
        x = np.zeros((len(prompts), rows, width), np.float32)
        for row, prompt in zip(x, prompts, strict=True):
            if prompt is not None:
                row[-len(prompt) :] = prompt
        starts, slots = rows - lengths[:, None], np.arange(self.cache.slots)
        taken = (starts <= slots) & (slots < rows)
        mask = taken[:, None] & (slots <= np.arange(rows)[:, None])
        return self.inputs(x, np.maximum(0, np.arange(rows) - starts), 0, mask), taken

    def distribution(self, prompts: Sequence[Array | None]) -> Array:
        """[batch, classes]: the probability of each token after each prompt."""
        return self.backend.run(self.cache.distribution, *self.prompted(prompts)[0])

    def attention(self, queries: Sequence[Array], frames: Sequence[int]) -> list[Array]:
        """[tokens, frames] for each clip: where the heads that align looked as they chose each token."""
        rows, width = max(own.shape for own in queries)
        batch = np.zeros((len(queries), rows + -rows % (2 * ROUND_ROWS), width), np.float32)
        for row, own in zip(batch, queries, strict=True):
            row[: len(own)] = own.reshape(-1, width)
        real = np.arange(self.cache.alignment_keys[0].shape[1]) < np.reshape(frames, (-1, 1, 1))
        maps = self.backend.run(self.cache.attention, batch, real)
        return [weights[: len(own), :count] for weights, own, count in zip(maps, queries, frames, strict=True)]
