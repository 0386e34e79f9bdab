"""Keys and values that stay on the device, and attention over them."""

from collections.abc import Hashable

from ...errors import GraphError
from .ops import require_shape
from .tensor import Tensor, Variable

ROUND_SLOTS = 256  # GPU kernels take keys in blocks of this many


def round_slots(count: int) -> int:
    return count + -count % ROUND_SLOTS


class Cache(Tensor):
    """[batch, slots, heads * width] of keys, and as many values, in whichever layout the kernels like."""

    __slots__ = ("_storage", "heads")

    def __init__(self, batch: int, slots: int, channels: int, heads: int) -> None:
        if heads < 1 or channels % heads:
            raise GraphError(f"a cache cannot split {channels} channels into {heads} heads")
        super().__init__("cache", (batch, round_slots(slots), channels))
        self.heads = heads
        self._storage: dict[Hashable, Variable] = {}

    def storage(self, name: str, *shape: int) -> Variable:
        return self._storage.setdefault((name, shape), Variable(*shape))

    def storing(self, k: Tensor, v: Tensor, slots: Tensor | None = None) -> Tensor:
        """The cache once the frames of `k` and `v` are in `slots`, [frames], or else in its first ones."""
        batch, capacity, channels = self.shape
        frames = min(capacity, k.shape[k.axis(1)])
        require_shape("storing", "keys", k, batch, frames, channels)
        require_shape("storing", "values", v, batch, frames, channels)
        require_shape("storing", "slots", slots, frames)
        return Tensor("store", self.shape, (self, k, v, slots))


def cache_of(x: Tensor) -> Cache:
    cache = x.inputs[0] if x.op == "store" else x
    if not isinstance(cache, Cache):
        raise GraphError(f"{x} is not a cache")
    return cache


def attend(q: Tensor, cache: Tensor, mask: Tensor) -> Tensor:
    """Scaled dot-product attention of [batch, queries, heads * width] over a cache, or what `storing` returns.

    `mask` is [batch, queries or 1, the first slots]: 1 where a query sees a slot, else 0. The queries may have several
    heads for each of the cache's.
    """
    batch, capacity, channels = cache_of(cache).shape
    if q.ndim != 3 or mask.ndim != 3 or q.shape[0] != batch or q.shape[2] % channels:
        raise GraphError(f"attend cannot take the queries {q} with {cache} and the mask {mask}")
    queries = 1 if mask.shape[1] == 1 else q.shape[1]
    require_shape("attend", "mask", mask, batch, queries, min(capacity, mask.shape[2]))
    return Tensor("attend", q.shape, (q, cache, mask))


def after(x: Tensor, *stores: Tensor) -> Tensor:
    """`x`, in a graph that also carries out stores that it does not read."""
    return Tensor("after", x.shape, (x, *stores))
