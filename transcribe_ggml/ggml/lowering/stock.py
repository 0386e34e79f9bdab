"""Lowers tensors to ggml's own operations."""

from typing import Any

from ..graph import ops
from ..graph.attention import MASK_FLOOR
from ..graph.cache import Cache, cache_of
from ..graph.convolution import Pointwise
from ..graph.tensor import Constant, Tensor, constant
from ..hardware.forms import FLASH_WIDTHS
from ..native import Pointer, ffi, ggml_shape, lib
from .base import FLOAT_BYTES, Lowering
from .composite import flash_attention, key_mask, plain_attention, stock_attention, stock_conv

MANY_ROWS = 64  # with fewer, a matmul waits for its weights, and so the smallest are the fastest
MANY_KEYS = 1024  # from which plain attention's scores outgrow a CPU's caches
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


class StockLowering(Lowering):
    """The method `lower_<op>` takes a tensor, its inputs and its options."""

    def lower(self, x: Tensor) -> Any:
        if x.op in UNARY:
            return self.call(UNARY[x.op], *map(self.dense if x.op in ("sqrt", "sum") else self.rows, x.inputs))
        return getattr(self, "lower_binary" if x.op in BINARY else f"lower_{x.op}")(x, *x.inputs, *x.options)

    def as_matrix(self, node: Pointer) -> Pointer:
        """cuBLAS refuses a stride between rows that is shorter than a row, even where there is only one."""
        if node.ne[1] > 1 or node.nb[1] >= (row := lib.ggml_row_size(node.type, node.ne[0])):
            return node
        return self.viewed(node, node.ne, [node.nb[0], row, node.nb[2], node.nb[3]])

    def matmul(self, weight: Pointer, x: Pointer) -> Pointer:
        node = self.call(lib.ggml_mul_mat, self.as_matrix(weight), self.as_matrix(x))
        # Asked for F32 sums, CUDA widens both sides to F32. It sums bf16 in F32 anyway, and F16 in F16.
        is_wide = weight.type == lib.GGML_TYPE_BF16 and self.device.kind == "cuda"
        lib.ggml_prec_set_acc(node, lib.GGML_PREC_BF16 if is_wide else lib.GGML_PREC_F32)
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
        if a.size < b.size and out.op in ("add", "mul"):
            a, b = b, a
        first = self.rows(a) if a.size == out.size else self.repeated(self.dense(a), out.shape)
        return self.call(BINARY[out.op], first, self.rows(b))

    def lower_reshape(self, out: Tensor, x: Tensor) -> Pointer:
        return self.regrouped(self.node(x), out.shape)

    def lower_swapaxes(self, out: Tensor, x: Tensor, first: int, second: int) -> Pointer:
        return self.swapped(self.node(x), x.ndim - 1 - first, x.ndim - 1 - second)

    def lower_slice(self, out: Tensor, x: Tensor, *ranges: range) -> Pointer:
        source = self.node(x)
        inner_first = [*ranges[::-1], *[range(1)] * (4 - x.ndim)]
        offset = sum(r.start * stride for r, stride in zip(inner_first, source.nb, strict=True))
        strides = [r.step * stride for r, stride in zip(inner_first, source.nb, strict=True)]
        return self.viewed(source, ggml_shape(out.shape), strides, offset)

    def lower_concat(self, out: Tensor, first: Tensor, second: Tensor, axis: int) -> Pointer:
        return self.call(lib.ggml_concat, self.dense(first), self.dense(second), out.ndim - 1 - axis)

    def lower_pad(self, out: Tensor, x: Tensor, axis: int, before: int, after: int) -> Pointer:
        inner = x.ndim - 1 - axis
        return self.call(lib.ggml_pad_ext, self.dense(x), *[0, 0] * inner, before, after, *[0, 0] * (3 - inner))

    def lower_matmul(self, out: Tensor, a: Tensor, b: Tensor) -> Pointer:
        operand = self.in_rows if self.device.is_gpu else self.contiguous  # the CPU's fast matmul takes no strides
        shape = (*out.shape[:-1], a.shape[-1])
        rows = operand(self.node(a)) if a.shape == shape else self.repeated(self.dense(a), shape)
        return self.matmul(operand(self.swapped(self.node(b), 0, 1)), rows)

    def lower_linear(self, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> Pointer:
        count, depth = x.size // x.shape[-1], x.shape[-1]
        rows, matrix = self.reshaped(self.dense(x), (count, depth)), self.matrix(weight, count)
        if isinstance(weight, Pointwise) and self.forms.pointwise == "im2col":
            pixels = self.reshaped(rows, (count, depth, 1, 1))
            kernel = self.call(lib.ggml_new_tensor_4d, lib.GGML_TYPE_F32, 1, 1, depth, 1)  # only its shape is read
            dtype = matrix.type if matrix.type == lib.GGML_TYPE_F16 else lib.GGML_TYPE_F32
            patches = self.call(lib.ggml_im2col, kernel, pixels, 1, 1, 0, 0, 1, 1, True, dtype)
            rows = self.call(lib.ggml_reshape_4d, patches, depth, count, 1, 1)
        return self.reshaped(self.biased(self.matmul(matrix, rows), bias), out.shape)

    def matrix(self, weight: Tensor, rows: int) -> Pointer:
        if isinstance(weight, Constant) and weight.is_quantized and self.forms.products == "bf16" and rows >= MANY_ROWS:
            return self.stored_as(weight, "bf16")
        return self.dense(weight)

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
        return self.viewed(source, ggml_shape(out.shape), [FLOAT_BYTES, stride * source.nb[1], *source.nb[2:4]])

    def lower_after(self, out: Tensor, x: Tensor, *stores: Tensor) -> Pointer:
        return self.node(x)

    def lower_cache(self, cache: Cache) -> list[Pointer]:
        return [self.stored_as(cache.storage(name, *cache.shape), self.forms.kv_type) for name in ("keys", "values")]

    def lower_store(self, out: Tensor, cache: Tensor, k: Tensor, v: Tensor, slots: Tensor | None) -> list[Pointer]:
        if (key := ("slots", slots, k.shape[1], out.shape[1])) not in self.shared:
            self.shared[key] = self.indices(slots or constant(range(k.shape[1])), out.shape[1])
        parts = zip(self.values[cache], (k, v), strict=True)
        self.stores += [self.call(lib.ggml_set_rows, part, self.dense(x), self.shared[key]) for part, x in parts]
        return self.stores[-2:]

    def lower_attend(self, out: Tensor, q: Tensor, cache: Tensor, mask: Tensor) -> Pointer:
        (batch, queries, _), slots, heads = q.shape, mask.shape[-1], cache_of(cache).heads
        width = cache.shape[-1] // heads
        if (key := ("floor", mask)) not in self.shared:
            self.shared[key] = ((1 - mask) * MASK_FLOOR).reshape(batch, 1, *mask.shape[1:])
        k, v = (
            self.viewed(x, (width, slots, heads, batch), (x.nb[0], x.nb[1], width * x.nb[0], x.nb[2]))
            for x in self.values[cache]
        )
        by_head = self.swapped(self.reshaped(self.node(q), (batch, queries, q.shape[-1] // width, width)), 1, 2)
        if self.overrides.attention != "plain" and self.has_flash(width):
            return self.reshaped(self.flash(by_head, k, v, self.flash_mask(self.shared[key], queries)), out.shape)
        scores = self.call(lib.ggml_scale_bias, self.matmul(k, self.contiguous(by_head)), width**-0.5, 0)
        weights = self.call(lib.ggml_soft_max, self.call(lib.ggml_add, scores, self.expand(self.shared[key])))
        attended = self.matmul(self.call(lib.ggml_cont, self.swapped(v, 0, 1)), weights)
        return self.reshaped(self.swapped(attended, 1, 2), out.shape)

    def lower_depthwise_conv(self, out: Tensor, *arguments: Any) -> Any:
        form = self.forms.subsampling if out.ndim == 4 else self.forms.depthwise
        return self.expand(stock_conv(out, *arguments, im2col=form == "im2col"))

    def lower_direct_conv(self, out: Tensor, x: Tensor, kernel: Tensor, stride: int, *padding: int) -> Pointer:
        """ggml takes a tensor's channels to be its third axis, and works on them side by side if they lie so."""
        image = self.call(lib.ggml_permute, self.dense(x), 2, 0, 1, 3)
        filters = self.call(lib.ggml_permute, self.dense(kernel), 3, 0, 1, 2)
        filters.nb[2] = FLOAT_BYTES
        node = self.call(lib.ggml_conv_2d_dw_direct, filters, image, stride, stride, *padding[::-1], 1, 1)
        return self.call(lib.ggml_permute, node, 1, 2, 0, 3)

    def lower_im2col(self, out: Tensor, image: Tensor, filters: Tensor, stride: int, *padding: int) -> Pointer:
        settings = (stride, stride, *padding[::-1], 1, 1, True, lib.GGML_TYPE_F32)
        return self.call(lib.ggml_im2col, self.dense(filters), self.dense(image), *settings)

    def has_flash(self, width: int) -> bool:
        return width in FLASH_WIDTHS or not self.device.is_gpu

    def lower_attention(self, out: Tensor, *arguments: Any) -> Pointer:
        q, k, v, position_queries, positions, lengths, starts, heads, span = arguments
        if (key := ("keys", q.shape[:2], k.shape[1], span, lengths, starts)) not in self.shared:
            self.shared[key] = key_mask(*key[1:])
        is_large = k.shape[1] >= MANY_KEYS and not (positions or self.overrides.attention)
        is_flash = (self.forms.attention == "flash" or is_large) and self.has_flash(q.shape[-1] // heads)
        form = flash_attention if is_flash else plain_attention
        return self.expand(stock_attention(q, k, v, position_queries, positions, self.shared[key], heads, span, form))

    def flash_mask(self, floor: Tensor, queries: int) -> Pointer:
        if (key := ("mask", floor, queries)) not in self.shared:
            whole = self.repeated(self.contiguous(self.expand(floor)), (*floor.shape[:-2], queries, floor.shape[-1]))
            self.shared[key] = self.cast(whole, "f16")
        return self.shared[key]

    def flash(self, q: Pointer, k: Pointer, v: Pointer, mask: Pointer) -> Pointer:
        node = self.call(lib.ggml_flash_attn_ext, q, k, v, mask, q.ne[0] ** -0.5, 0, 0)
        lib.ggml_prec_set_acc(node, lib.GGML_PREC_F32)
        return node

    def lower_flash_attention(
        self, out: Tensor, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, floor: Tensor | None
    ) -> Pointer:
        mask = ffi.NULL if floor is None else self.flash_mask(floor, q.shape[-2])
        if bias is not None:
            scores = self.cast(self.node(bias), "f16")
            mask = self.call(lib.ggml_add, scores, mask) if mask else scores
        keys, values = (self.cast(self.rows(x), self.forms.kv_type) for x in (k, v))
        return self.flash(self.rows(q), keys, values, mask)
