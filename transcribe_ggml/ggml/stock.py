"""Lowers tensors to ggml's own operations."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from . import ops
from .attention import MASK_FLOOR, stock_attention
from .cache import Cache, cache_of
from .convolution import stock_conv
from .native import Pointer, ffi, ggml_shape, lib, new_context
from .tensor import Resident, Shape, Tensor, Variable, constant, in_order

NODES_PER_CONTEXT = 256
FLOAT_BYTES = 4
TENSOR_BYTES: int = lib.ggml_tensor_overhead()
UNARY = {
    "relu": lib.ggml_relu,
    "silu": lib.ggml_silu,
    "gelu": lib.ggml_gelu_erf,
    "sigmoid": lib.ggml_sigmoid,
    "tanh": lib.ggml_tanh,
    "sqrt": lib.ggml_sqrt,
    "floor": lib.ggml_floor,
    "step": lib.ggml_step,
    "sum": lib.ggml_sum_rows,
}
BINARY = {"add": lib.ggml_add, "sub": lib.ggml_sub, "mul": lib.ggml_mul, "div": lib.ggml_div}


class Forms(NamedTuple):
    """Which of ggml's own operations do a job that it can do in two ways."""

    flash_attention: bool = False
    im2col: bool = False


class StockLowering:
    """Builds one ggml graph. The method `lower_<op>` takes a tensor, its inputs and its options."""

    def __init__(self, resident: Callable[[Resident], Pointer], forms: Forms) -> None:
        self.resident, self.forms = resident, forms
        self.values: dict[Tensor, Any] = {}
        self.owned: list[object] = []  # native memory that the graph points into
        self.nodes = 0
        self.stores: list[Pointer] = []  # into caches
        self.shared: dict[tuple[object, ...], Pointer] = {}  # what every layer would make alike

    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> tuple[Pointer, list[Pointer]]:
        """The graph, and its nodes for the inputs and then the outputs."""
        order = in_order([*inputs, *outputs])
        stores = {x: x.assigned for x in order if isinstance(x, Variable) and x.assigned}
        order += in_order(stores.values(), set(order))
        self.uses = Counter([*outputs, *stores.values(), *(source for x in order for source in x.inputs)])
        self.visit(order)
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

    def visit(self, order: Sequence[Tensor]) -> None:
        for x in order:
            self.values[x] = None if isinstance(x, Resident) else self.lower(x)

    def lower(self, x: Tensor) -> Any:
        if x.op in UNARY:
            return self.call(UNARY[x.op], *map(self.dense, x.inputs))
        return getattr(self, "lower_binary" if x.op in BINARY else f"lower_{x.op}")(x, *x.inputs, *x.options)

    def node(self, x: Any) -> Pointer:
        if isinstance(x, Resident) and self.values.get(x) is None:
            self.values[x] = self.resident(x)
            self.owned.append(x)
        return self.values[x]

    def expand(self, x: Tensor) -> Pointer:
        """Lowers an operation that is written in terms of others."""
        self.visit(in_order([x], self.values))
        return self.node(x)

    def call(self, function: Callable[..., Pointer], *arguments: object) -> Pointer:
        if self.nodes % NODES_PER_CONTEXT == 0:
            self.context = new_context(NODES_PER_CONTEXT * TENSOR_BYTES)
            self.owned.append(self.context)
        self.nodes += 1
        return function(self.context, *arguments)

    def contiguous(self, node: Pointer) -> Pointer:
        # ggml calls a tensor contiguous whatever the stride of an axis of one, but its operations check the innermost.
        fits = lib.ggml_is_contiguous(node) and (node.nb[0] == FLOAT_BYTES or node.type != lib.GGML_TYPE_F32)
        return node if fits else self.call(lib.ggml_cont, node)

    def dense(self, x: Any) -> Pointer:
        return self.contiguous(self.node(x))

    def reshaped(self, node: Pointer, shape: Shape) -> Pointer:
        return self.call(lib.ggml_reshape_4d, self.contiguous(node), *ggml_shape(shape))

    def repeated(self, node: Pointer, shape: Shape) -> Pointer:
        wanted = ggml_shape(shape)
        return node if tuple(node.ne) == wanted else self.call(lib.ggml_repeat_4d, node, *wanted)

    def swapped(self, node: Pointer, first: int, second: int) -> Pointer:
        axes = [0, 1, 2, 3]
        axes[first], axes[second] = second, first
        return self.call(lib.ggml_permute, node, *axes)

    def product(self, weight: Pointer, x: Pointer) -> Pointer:
        node = self.call(lib.ggml_mul_mat, weight, x)
        lib.ggml_prec_set_acc(node, lib.GGML_PREC_F32)
        return node

    def biased(self, node: Pointer, bias: Tensor | None) -> Pointer:
        return node if bias is None else self.call(lib.ggml_add, node, self.dense(bias))

    def indices(self, x: Tensor, count: int) -> Pointer:
        """Clamped, in a copy, because ggml aborts on one that is out of range."""
        inside = self.call(lib.ggml_clamp, self.call(lib.ggml_cont, self.node(x)), 0, count - 1)
        return self.call(lib.ggml_cast, inside, lib.GGML_TYPE_I32)

    def lower_input(self, out: Tensor) -> Pointer:
        node = self.call(lib.ggml_new_tensor_4d, lib.GGML_TYPE_F32, *ggml_shape(out.shape))
        lib.ggml_set_input(node)
        return node

    def lower_affine(self, out: Tensor, x: Tensor, scale: float, shift: float) -> Pointer:
        return self.call(lib.ggml_scale_bias, self.dense(x), scale, shift)

    def lower_binary(self, out: Tensor, a: Tensor, b: Tensor) -> Pointer:
        # ggml broadcasts only the second operand.
        return self.call(BINARY[out.op], self.repeated(self.dense(a), out.shape), self.dense(b))

    def lower_reshape(self, out: Tensor, x: Tensor) -> Pointer:
        return self.reshaped(self.node(x), out.shape)

    def lower_swapaxes(self, out: Tensor, x: Tensor, first: int, second: int) -> Pointer:
        return self.swapped(self.node(x), x.ndim - 1 - first, x.ndim - 1 - second)

    def lower_slice(self, out: Tensor, x: Tensor, *ranges: range) -> Pointer:
        source = self.dense(x)
        inner_first = [*ranges[::-1], *[range(1)] * (4 - x.ndim)]
        offset = sum(r.start * stride for r, stride in zip(inner_first, source.nb, strict=True))
        strides = [r.step * stride for r, stride in zip(inner_first, source.nb, strict=True)]
        view = self.call(lib.ggml_view_4d, source, 1, *ggml_shape(out.shape)[1:], *strides[1:], offset)
        view.ne[0], view.nb[0] = out.shape[-1], strides[0]  # ggml takes no stride for the innermost axis
        return view

    def lower_concat(self, out: Tensor, first: Tensor, second: Tensor, axis: int) -> Pointer:
        return self.call(lib.ggml_concat, self.dense(first), self.dense(second), out.ndim - 1 - axis)

    def lower_pad(self, out: Tensor, x: Tensor, axis: int, before: int, after: int) -> Pointer:
        inner = x.ndim - 1 - axis
        return self.call(lib.ggml_pad_ext, self.dense(x), *[0, 0] * inner, before, after, *[0, 0] * (3 - inner))

    def lower_matmul(self, out: Tensor, a: Tensor, b: Tensor) -> Pointer:
        columns = self.contiguous(self.swapped(self.node(b), 0, 1))
        return self.product(columns, self.repeated(self.dense(a), (*out.shape[:-1], a.shape[-1])))

    def lower_linear(self, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> Pointer:
        rows = self.reshaped(self.node(x), (x.size // x.shape[-1], x.shape[-1]))
        return self.reshaped(self.biased(self.product(self.dense(weight), rows), bias), out.shape)

    def lower_layer_norm(self, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float) -> Pointer:
        normal = self.call(lib.ggml_norm, self.dense(x), epsilon)
        return self.biased(self.call(lib.ggml_mul, normal, self.dense(weight)), bias)

    def lower_rms_norm(self, out: Tensor, x: Tensor, weight: Tensor, epsilon: float) -> Pointer:
        return self.call(lib.ggml_mul, self.call(lib.ggml_rms_norm, self.dense(x), epsilon), self.dense(weight))

    def lower_rotary(self, out: Tensor, x: Tensor, positions: Tensor, base: float) -> Pointer:
        if (key := ("positions", positions)) not in self.shared:
            flat = self.reshaped(self.node(positions), (positions.size,))
            self.shared[key] = self.call(lib.ggml_cast, flat, lib.GGML_TYPE_I32)
        rows = self.reshaped(self.node(x), (positions.size, *x.shape[2:]))
        unscaled = (x.shape[-1], lib.GGML_ROPE_TYPE_NEOX, 0, base, 1, 0, 1, 0, 0)
        return self.reshaped(self.call(lib.ggml_rope_ext, rows, self.shared[key], ffi.NULL, *unscaled), out.shape)

    def lower_softmax(self, out: Tensor, x: Tensor) -> Pointer:
        return self.call(lib.ggml_soft_max, self.dense(x))

    def lower_glu(self, out: Tensor, x: Tensor) -> Pointer:
        half = out.shape[-1]
        return self.expand(x[..., :half] * ops.sigmoid(x[..., half:]))

    def lower_likeliest(self, out: Tensor, logits: Tensor) -> Pointer:
        rows, count, classes = out.size // out.shape[-1], out.shape[-1] // 2, logits.shape[-1]
        flat = self.reshaped(self.node(logits), (rows, classes))
        best = self.call(lib.ggml_argmax, flat) if count == 1 else self.call(lib.ggml_top_k, flat, count)
        probabilities = self.reshaped(self.call(lib.ggml_soft_max, flat), (rows, classes, 1))
        probability = self.call(lib.ggml_get_rows, probabilities, self.reshaped(best, (rows, count)))
        index = self.reshaped(self.call(lib.ggml_cast, best, lib.GGML_TYPE_F32), (rows, count, 1))
        return self.reshaped(self.call(lib.ggml_concat, index, probability, 0), out.shape)

    def lower_pick(self, out: Tensor, x: Tensor, indices: Tensor) -> Pointer:
        values = self.reshaped(self.node(x), (out.size, x.shape[-1], 1))
        places = self.reshaped(self.indices(indices, x.shape[-1]), (out.size, 1))
        return self.reshaped(self.call(lib.ggml_get_rows, values, places), out.shape)

    def lower_windows(self, out: Tensor, x: Tensor, stride: int) -> Pointer:
        source = self.dense(x)
        view = self.call(
            lib.ggml_view_4d, source, 1, *ggml_shape(out.shape)[1:], stride * source.nb[1], *source.nb[2:4], 0
        )
        view.ne[0] = out.shape[-1]  # ggml refuses a view with more values than its source
        return view

    def lower_after(self, out: Tensor, x: Tensor, *stores: Tensor) -> Pointer:
        return self.node(x)

    def lower_cache(self, cache: Cache) -> list[Pointer]:
        return [self.node(cache.storage(name, *cache.shape)) for name in ("keys", "values")]

    def lower_store(self, out: Tensor, cache: Tensor, k: Tensor, v: Tensor, slots: Tensor | None) -> list[Pointer]:
        if (key := ("slots", slots, k.shape[1], out.shape[1])) not in self.shared:
            self.shared[key] = self.indices(slots or constant(range(k.shape[1])), out.shape[1])
        parts = zip(self.values[cache], (k, v), strict=True)
        self.stores += [self.call(lib.ggml_set_rows, part, self.dense(x), self.shared[key]) for part, x in parts]
        return self.stores[-2:]

    def lower_attend(self, out: Tensor, q: Tensor, cache: Tensor, seen: Tensor) -> Pointer:
        (batch, queries, _), slots, heads = q.shape, seen.shape[-1], cache_of(cache).heads
        width = cache.shape[-1] // heads
        if (key := ("mask", seen, queries)) not in self.shared:
            floor = self.reshaped(self.expand((1 - seen) * MASK_FLOOR), (batch, 1, *seen.shape[1:]))
            whole = self.repeated(floor, (batch, 1, queries, slots))
            self.shared[key] = self.call(lib.ggml_cast, whole, lib.GGML_TYPE_F16)
        k, v = (
            self.call(lib.ggml_view_4d, x, width, slots, heads, batch, x.nb[1], width * x.nb[0], x.nb[2], 0)
            for x in self.values[cache]
        )
        by_head = self.swapped(self.reshaped(self.node(q), (batch, queries, q.shape[-1] // width, width)), 1, 2)
        node = self.call(lib.ggml_flash_attn_ext, by_head, k, v, self.shared[key], width**-0.5, 0, 0)
        lib.ggml_prec_set_acc(node, lib.GGML_PREC_F32)
        return self.reshaped(node, out.shape)

    def lower_depthwise_conv(self, out: Tensor, *arguments: Any) -> Any:
        return self.expand(stock_conv(out, *arguments, im2col=self.forms.im2col))

    def lower_direct_conv(self, out: Tensor, image: Tensor, filters: Tensor, stride: int) -> Pointer:
        return self.call(lib.ggml_conv_2d_dw_direct, self.dense(filters), self.dense(image), stride, stride, 0, 0, 1, 1)

    def lower_im2col(self, out: Tensor, image: Tensor, filters: Tensor, stride: int) -> Pointer:
        settings = (stride, stride, 0, 0, 1, 1, True, lib.GGML_TYPE_F32)
        return self.call(lib.ggml_im2col, self.dense(filters), self.dense(image), *settings)

    def lower_attention(self, out: Tensor, *arguments: Any) -> Pointer:
        return self.expand(stock_attention(*arguments, flash=self.forms.flash_attention))

    def lower_flash_attention(self, out: Tensor, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Pointer:
        mask = ffi.NULL
        if bias is not None:
            whole = self.repeated(self.dense(bias), (*q.shape[:-1], k.shape[-2]))
            mask = self.call(lib.ggml_cast, whole, lib.GGML_TYPE_F16)
        node = self.call(lib.ggml_flash_attn_ext, *map(self.dense, (q, k, v)), mask, q.shape[-1] ** -0.5, 0, 0)
        lib.ggml_prec_set_acc(node, lib.GGML_PREC_F32)
        return node
