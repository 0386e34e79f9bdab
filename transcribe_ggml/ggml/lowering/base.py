"""From tensors to the nodes of one ggml graph: the part that no operation has to itself."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ..graph.tensor import Resident, Shape, Tensor, Variable, in_order
from ..hardware.device import Device
from ..hardware.forms import Forms
from ..hardware.tuning import tuning_for
from ..native import TENSOR_BYTES, TYPES, Pointer, ggml_shape, lib, new_context

NODES_PER_CONTEXT = 256
FLOAT_BYTES = 4
VECTOR_BYTES = 16  # GPU kernels may load this many at once, and then from a multiple of it


def strides_for(node: Pointer, sizes: Sequence[int]) -> list[int] | None:
    """Those with which the node's values have other sizes, innermost first, where that needs no copy."""
    axes = [(size, stride) for size, stride in zip(node.ne, node.nb, strict=True) if size > 1]
    left, stride, strides = 1, FLOAT_BYTES, []
    for size in sizes:
        while left % size:
            more, following = axes.pop(0)
            if left == 1:
                stride = following
            elif following != left * stride:
                return None
            left *= more
        strides.append(stride)
        left, stride = left // size, stride * size
    return strides


class Lowering(ABC):
    def __init__(self, resident: Callable[..., Pointer], device: Device, overrides: Forms) -> None:
        self.resident, self.device, self.overrides = resident, device, overrides
        self.forms = overrides.over(tuning_for(device).forms)
        self.values: dict[Tensor, Any] = {}
        self.owned: list[object] = []  # native memory that the graph points into
        self.contexts: list[Pointer] = []
        self.nodes = 0
        self.stores: list[Pointer] = []  # into caches
        self.shared: dict[tuple[object, ...], Any] = {}  # what every layer would make alike

    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> tuple[Pointer, list[Pointer]]:
        """The graph, and its nodes for the inputs and then the outputs."""
        order = in_order([*inputs, *outputs])
        stores = {x: x.assigned for x in order if isinstance(x, Variable) and x.assigned}
        order += in_order(stores.values(), set(order))
        self.uses = Counter([*outputs, *stores.values(), *(source for x in order for source in x.inputs)])
        self.visit(self.optimized(order))
        sources = [self.node(x) for x in inputs]
        # Outputs are copies, because the allocator would reuse the memory under a view.
        results = [self.call(lib.ggml_cont, self.node(x)) for x in outputs]
        updates = [self.call(lib.ggml_cont, self.node(x)) for x in stores.values()]
        for variable, update in zip(stores, list(updates), strict=True):
            variable.assigned = None
            updates.append(self.call(lib.ggml_cpy, update, self.node(variable)))
        capacity = self.nodes + len(self.owned)
        context = new_context(lib.ggml_graph_overhead_custom(capacity, False))
        self.owned.append(context)
        graph = lib.ggml_new_graph_custom(context, capacity, False)
        for node in results:
            lib.ggml_set_output(node)
        for node in sources + results + self.stores + updates:  # listing the inputs gives an unused one its memory too
            lib.ggml_build_forward_expand(graph, node)
        return graph, sources + results

    @property
    def description_bytes(self) -> int:
        """Roughly: its contexts, the graph's tables, and what Python holds for each node."""
        return (2 * self.nodes + NODES_PER_CONTEXT) * TENSOR_BYTES

    def optimized(self, order: Sequence[Tensor]) -> Sequence[Tensor]:
        """The tensors that are left to lower after any passes over the graph."""
        return order

    def visit(self, order: Sequence[Tensor]) -> None:
        for x in order:
            self.values[x] = None if isinstance(x, Resident) else self.lower(x)

    @abstractmethod
    def lower(self, x: Tensor) -> Any: ...

    def node(self, x: Any) -> Pointer:
        if (node := self.values.get(x)) is None:
            node = self.values[x] = self.stored_as(x, None)
        return node

    def stored_as(self, x: Resident, dtype: str | None) -> Pointer:
        self.owned.append(x)
        return self.resident(x, dtype)

    def expand(self, x: Tensor) -> Pointer:
        """Lowers an operation that is written in terms of others."""
        self.visit(in_order([x], self.values))
        return self.node(x)

    def call(self, function: Callable[..., Pointer], *arguments: object) -> Pointer:
        if self.nodes % NODES_PER_CONTEXT == 0:
            self.context = new_context(NODES_PER_CONTEXT * TENSOR_BYTES)
            self.contexts.append(self.context)
        self.nodes += 1
        return function(self.context, *arguments)

    def contiguous(self, node: Pointer) -> Pointer:
        # ggml calls a tensor contiguous whatever the stride of an axis of one, but its operations check the innermost.
        fits = lib.ggml_is_contiguous(node) and (node.nb[0] == FLOAT_BYTES or node.type != lib.GGML_TYPE_F32)
        return node if fits else self.call(lib.ggml_cont, node)

    def dense(self, x: Any) -> Pointer:
        node = self.values[x] = self.node(x) if isinstance(x, Resident) else self.contiguous(self.node(x))
        return node

    def in_rows(self, node: Pointer) -> Pointer:
        """For operations that follow strides between rows."""
        steps = [node.view_offs, *(node.nb[axis] for axis in (1, 2, 3) if node.ne[axis] > 1)]
        fits = node.nb[0] == FLOAT_BYTES and not any(step % VECTOR_BYTES for step in steps)
        return node if fits else self.contiguous(node)

    def rows(self, x: Any) -> Pointer:
        self.values[x] = self.in_rows(self.node(x))
        return self.values[x]

    def cast(self, node: Pointer, dtype: Any) -> Pointer:
        return node if node.type == TYPES[dtype] else self.call(lib.ggml_cast, node, TYPES[dtype])

    def viewed(self, node: Pointer, sizes: Sequence[int], strides: Sequence[int], offset: int = 0) -> Pointer:
        # ggml takes no stride for the innermost axis, and refuses a view with more values than its source.
        view = self.call(lib.ggml_view_1d, node, 1, offset)
        view.ne, view.nb = list(sizes), list(strides)
        return view

    def regrouped(self, node: Pointer, shape: Shape) -> Pointer:
        """Like `reshaped`, but keeps the strides that it can."""
        strides = None if lib.ggml_is_contiguous(node) else strides_for(node, ggml_shape(shape))
        return self.viewed(node, ggml_shape(shape), strides) if strides else self.reshaped(node, shape)

    def reshaped(self, node: Pointer, shape: Shape) -> Pointer:
        return self.call(lib.ggml_reshape_4d, self.contiguous(node), *ggml_shape(shape))

    def repeated(self, node: Pointer, shape: Shape) -> Pointer:
        wanted = ggml_shape(shape)
        return node if tuple(node.ne) == wanted else self.call(lib.ggml_repeat_4d, node, *wanted)

    def swapped(self, node: Pointer, first: int, second: int) -> Pointer:
        axes = [0, 1, 2, 3]
        axes[first], axes[second] = second, first
        return self.call(lib.ggml_permute, node, *axes)
