"""Lowers tensors to our own CPU kernels, fusing each with its neighbours, and to ggml's operations where none fits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..graph.cache import Cache, cache_of
from ..graph.convolution import Pointwise
from ..graph.tensor import Constant, Shape, Tensor, constant
from ..hardware.device import Device
from ..hardware.forms import Forms
from ..native import Pointer, ffi, ggml_shape, lib
from .base import FLOAT_BYTES
from .fusion import ACTIVATIONS, Fusion, fuse
from .packing import kernels_for, pack, shift_of
from .stock import StockLowering

ALL_THREADS = -1


@dataclass
class Kernel:
    """A node that is not in the graph yet, so that a matmul after it can still ask for its results as int8."""

    name: str
    sources: list[Pointer]
    options: dict[str, Any] = field(default_factory=dict)


class TunedLowering(StockLowering):
    def __init__(self, resident: Callable[..., Pointer], device: Device, overrides: Forms, threads: int) -> None:
        super().__init__(resident, device, overrides)
        self.kernels, self.threads = kernels_for(device.instruction_set), threads
        self.quantized_nodes: dict[tuple[Tensor, bool], Pointer] = {}
        self.fusions: dict[Tensor, Fusion] = {}

    def optimized(self, order: Sequence[Tensor]) -> Sequence[Tensor]:
        self.fusions = fuse(order, self.uses, self.kernel_name)
        inner = {step.source for fusion in self.fusions.values() for step in fusion.steps}
        return [x for x in order if x not in inner]

    def kernel_name(self, x: Tensor) -> str:
        """Its operation, or the kernel that serves several. Empty where our kernel for it must not be used."""
        if self.is_overridden(x):
            return ""
        if x.op == "linear":
            weight = x.inputs[1]
            return "linear" if isinstance(weight, Constant) and (weight.packed or weight.is_quantized) else ""
        return "activation" if x.op in ACTIVATIONS and x.op != "glu" else x.op.replace("rms_norm", "layer_norm")

    def lower(self, x: Tensor) -> Any:
        if fusion := self.fusions.get(x):
            kernel = self.lower(fusion.head)
            for step in fusion.steps:
                kernel.options |= step.options
                kernel.sources += [self.dense(step.operand)] if step.operand else []
            return kernel
        if not (name := self.kernel_name(x)):
            return getattr(StockLowering, f"lower_{x.op}")(self, x, *x.inputs, *x.options)
        if name == "activation":
            return Kernel("copy", [self.dense(x.inputs[0])], {"activation": ACTIVATIONS[x.op]})
        return super().lower(x)

    def is_overridden(self, x: Tensor) -> bool:
        """Whoever names a form gets ggml's operations for that job."""
        asked = self.overrides
        if x.op == "linear":
            return bool(asked.products or (asked.pointwise and isinstance(x.inputs[1], Pointwise)))
        if x.op == "depthwise_conv":
            return bool(asked.subsampling if x.ndim == 4 else asked.depthwise)
        return x.op in ("attention", "cache", "store", "attend") and bool(asked.attention or asked.kv_type)

    def node(self, x: Any) -> Pointer:
        if isinstance(kernel := self.values.get(x), Kernel):
            self.values[x] = self.emit(kernel, x.shape, lib.GGML_TYPE_F32, x.shape)
        return super().node(x)

    def optional(self, x: Tensor | None) -> Pointer:
        return ffi.NULL if x is None else self.dense(x)

    def settings(self, kernel: Kernel, shape: Shape) -> Pointer:
        options = ffi.new("struct tg_options *", kernel.options)
        options.rows, options.columns = math.prod(shape[:-1]), shape[-1]
        self.owned.append(options)
        return options

    def emit(self, kernel: Kernel, shape: Shape, dtype: int, storage: Shape) -> Pointer:
        options = self.settings(kernel, shape)
        options.quantized = dtype == lib.GGML_TYPE_I8
        function, sources = getattr(self.kernels, kernel.name), kernel.sources
        node = self.call(
            lib.ggml_custom_4d, dtype, *ggml_shape(storage), sources, len(sources), function, ALL_THREADS, options
        )
        return lib.ggml_set_name(node, kernel.name.encode())

    def quantized(self, x: Tensor, unshifted: bool) -> Pointer:
        """`x` as int8, straight from its own kernel unless that would do it twice. `unshifted` drops a norm's bias."""
        if (x, unshifted) not in self.quantized_nodes:
            kernel = self.values[x]
            if unshifted:
                kernel = Kernel("layer_norm", [*map(self.dense, x.inputs[:2])], {"epsilon": x.options[0]})
            elif not (isinstance(kernel, Kernel) and self.uses[x] == 1):
                kernel = Kernel("copy", [self.dense(x)])
            size = self.kernels.quantized_bytes(x.size // x.shape[-1], x.shape[-1])
            self.quantized_nodes[x, unshifted] = self.emit(kernel, x.shape, lib.GGML_TYPE_I8, (size,))
        return self.quantized_nodes[x, unshifted]

    def lower_linear(self, out: Tensor, x: Tensor, weight: Any, bias: Tensor | None) -> Any:
        if weight.packed is None:
            weight.use_packed(pack(weight, self.device.instruction_set))
        if shift := shift_of(out):
            if shift not in weight.absorbed:
                weight.absorbed[shift] = constant(shift.absorbed(weight))
            bias = weight.absorbed[shift]
        sources = [self.quantized(x, unshifted=bool(shift)), self.node(weight.packed), self.optional(bias)]
        return Kernel("linear", sources, {"depth": x.shape[-1], "scale": 1.0})

    def lower_layer_norm(self, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float) -> Kernel:
        return Kernel("layer_norm", [self.dense(x), self.dense(weight), self.optional(bias)], {"epsilon": epsilon})

    def lower_rms_norm(self, out: Tensor, x: Tensor, weight: Tensor, epsilon: float) -> Kernel:
        return Kernel("layer_norm", [self.dense(x), self.dense(weight)], {"epsilon": epsilon, "uncentred": True})

    def lower_binary(self, out: Tensor, a: Tensor, b: Tensor) -> Any:
        if out.op == "mul" and a.shape == b.shape:  # a gate, whose result can then leave as int8
            return Kernel("copy", [self.dense(a), self.dense(b)])
        return super().lower_binary(out, a, b)

    def lower_softmax(self, out: Tensor, x: Tensor) -> Kernel:
        return Kernel("softmax", [self.dense(x)])

    def lower_likeliest(self, out: Tensor, logits: Tensor) -> Pointer:
        return self.emit(Kernel("likeliest", [self.dense(logits)]), out.shape, lib.GGML_TYPE_F32, out.shape)

    def lower_depthwise_conv(
        self, out: Tensor, x: Tensor, kernel: Tensor, bias: Tensor | None, stride: int, padding: tuple[int, int]
    ) -> Kernel:
        if x.ndim == 4:
            sources, bin_padding = [self.dense(x), self.dense(kernel)], sum(padding)
        else:
            sources, bin_padding = (
                [self.reshaped(self.node(t), (*t.shape[:-1], 1, t.shape[-1])) for t in (x, kernel)],
                0,
            )
        options = {"stride": stride, "padding": padding[0], "bin_padding": bin_padding}
        return Kernel("depthwise_conv", [*sources, self.optional(bias)], options)

    def strided(self, x: Tensor | None) -> Pointer:
        """For kernels that follow strides between rows, so that slices of a fused projection need no copy."""
        node = ffi.NULL if x is None else self.node(x)
        return node if not node or node.nb[0] == FLOAT_BYTES else self.contiguous(node)

    def with_scratch(self, kernel: Kernel, out: Tensor, keys: int) -> Pointer:
        scratch = self.kernels.attention_scratch(self.settings(kernel, out.shape), keys)
        node = self.emit(kernel, out.shape, lib.GGML_TYPE_F32, (out.size + self.threads * scratch,))
        return self.call(lib.ggml_view_4d, node, *ggml_shape(out.shape), *row_strides(out.shape), 0)

    def lower_attention(self, out: Tensor, *arguments: Any) -> Pointer:
        *tensors, heads, span = arguments
        kernel = Kernel("attention", [*map(self.strided, tensors)], {"heads": heads, **span._asdict()})
        return self.with_scratch(kernel, out, tensors[1].shape[1])

    def lower_cache(self, cache: Cache) -> Any:
        batch, slots, channels = cache.shape
        floats = self.kernels.cache_floats(slots, channels // cache.heads)
        return self.node(cache.storage("packed", batch, cache.heads, floats))

    def lower_store(self, out: Tensor, cache: Tensor, k: Tensor, v: Tensor, slots: Tensor | None) -> Any:
        sources = [self.values[cache], self.strided(k), self.strided(v), self.optional(slots)]
        kernel = Kernel("store", sources, {"heads": cache_of(cache).heads, "slots": out.shape[1]})
        self.stores.append(self.emit(kernel, k.shape, lib.GGML_TYPE_F32, (1,)))
        return self.values[cache], self.stores[-1]

    def lower_attend(self, out: Tensor, q: Tensor, cache: Tensor, mask: Tensor) -> Pointer:
        stored = self.values[cache] if cache.op == "store" else [self.values[cache]]
        heads, slots = cache_of(cache).heads * q.shape[-1] // cache.shape[-1], cache.shape[1]
        options = {"heads": heads, "slots": slots, "chunk": slots}
        return self.with_scratch(Kernel("attend", [self.strided(q), self.dense(mask), *stored], options), out, slots)


def row_strides(shape: Shape) -> list[int]:
    """In bytes, of all but the innermost axis."""
    return [FLOAT_BYTES * math.prod(ggml_shape(shape)[:axis]) for axis in (1, 2, 3)]
