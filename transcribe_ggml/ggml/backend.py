"""Runs functions of tensors: each is traced once for a set of shapes, then replayed."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import MethodType
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from ..errors import DeviceError, GraphError
from . import cpus, taps
from .device import find_device, native_device
from .native import TYPES, Array, Pointer, aligned_bytes, ffi, ggml_shape, lib, new_context
from .packing import kernels_for
from .stock import TENSOR_BYTES, Forms, StockLowering
from .tensor import Constant, Precomputed, Resident, Shape, Tensor
from .tuned import TunedLowering

KERNELS = ("tuned", "stock")
PLAN_CACHE_BYTES = 32 << 20
BUFFER_ALIGNMENT = 32


interruptions: list[BaseException] = []


def run_signal_handlers() -> bool:
    """Python runs pending handlers on entering any function. If one raises, as Ctrl-C's does, the graph stops."""
    return False


ffi.def_extern(error=True, onerror=lambda kind, error, trace: interruptions.append(error))(run_signal_handlers)


@dataclass
class Plan:
    graph: Pointer
    nodes: Pointer  # the inputs, the results, then the taps
    shapes: list[Shape]  # of the results and the taps
    taps: list[str]
    single: bool  # the function returns a tensor, not a tuple
    owned: list[object]
    size: int  # bytes of its description and of the constants that were made for it


class Backend:
    """One device with its threads, its working memory and its plans. Runs from several threads take turns."""

    def __init__(
        self, device: str = "auto", threads: int | None = None, kernels: str = "tuned", forms: Forms | None = None
    ) -> None:
        if kernels not in KERNELS:
            raise DeviceError(f"there are no {kernels!r} kernels; choose from {', '.join(KERNELS)}")
        if threads is not None and threads < 1:
            raise DeviceError(f"cannot run on {threads} threads; ask for 1 or more")
        self.device = find_device(device)
        self.threads = min(threads or cpus.cores(), cpus.usable())
        self.kernels = kernels if kernels_for(self.device.instruction_set) else "stock"
        self._bytes_made = 0
        self.forms = forms or Forms()
        self._residents: weakref.WeakKeyDictionary[Resident, tuple[Pointer, ...]] = weakref.WeakKeyDictionary()
        self._start()

    def _start(self) -> None:
        self._process, self._lock = os.getpid(), threading.Lock()
        self._native = lib.ggml_backend_dev_init(native_device(self.device.instruction_set), ffi.NULL)
        weakref.finalize(
            self, stop, self._process, self._native, lib.tg_attach_pool(self._native, self.threads)
        ).atexit = False
        self._forget_plans()

    def _forget_plans(self) -> None:
        self._plans: OrderedDict[tuple[Hashable, ...], Plan] = OrderedDict()
        allocator = lib.ggml_gallocr_new(lib.ggml_backend_get_default_buffer_type(self._native))
        self._allocator = ffi.gc(allocator, lib.ggml_gallocr_free)

    @overload
    def run(self, function: Callable[..., Tensor], *arrays: ArrayLike) -> Array: ...
    @overload
    def run(self, function: Callable[..., tuple[Tensor, ...]], *arrays: ArrayLike) -> tuple[Array, ...]: ...
    def run(self, function: Callable[..., Any], *arrays: ArrayLike) -> Array | tuple[Array, ...]:
        """The value of `function(*tensors)`, with one float32 tensor for each array."""
        if self._process != os.getpid():  # a fork leaves the workers behind
            self._start()
        inputs = [np.ascontiguousarray(array, np.float32) for array in arrays]
        recording = taps.current.get() or taps.Recording()
        with self._lock:
            plan = self._plan(function, tuple(array.shape for array in inputs), recording)
            outputs = self._compute(plan, inputs)
        results = len(outputs) - len(plan.taps)
        recording.values.update(zip(plan.taps, outputs[results:], strict=True))
        return outputs[0] if plan.single else tuple(outputs[:results])

    def _compute(self, plan: Plan, inputs: list[Array]) -> list[Array]:
        outputs = [np.empty(shape, np.float32) for shape in plan.shapes]
        buffers = [ffi.from_buffer(array) for array in inputs + outputs]
        poll = lib.run_signal_handlers if threading.current_thread() is threading.main_thread() else ffi.NULL
        status = lib.tg_run(self._native, plan.graph, plan.nodes, buffers, len(inputs), len(buffers), poll)
        if poll and interruptions:
            raise interruptions.pop()
        if status != lib.GGML_STATUS_SUCCESS:
            raise DeviceError(f"{self.device.name} failed to compute a graph (ggml status {status})")
        return outputs

    def _plan(self, function: Callable[..., Any], shapes: tuple[Shape, ...], recording: taps.Recording) -> Plan:
        # A method's plans must not keep its object alive, and go when it does.
        name = weakref.WeakMethod(function) if isinstance(function, MethodType) else function
        key = (name, shapes, recording.patterns)
        if key not in self._plans:
            for old in [k for k in self._plans if isinstance(k[0], weakref.WeakMethod) and k[0]() is None]:
                del self._plans[old]
            plan = self._trace(function, shapes, recording)
            while self._plans and plan.size + sum(p.size for p in self._plans.values()) > PLAN_CACHE_BYTES:
                self._plans.popitem(last=False)
            self._plans[key] = plan
        self._plans.move_to_end(key)
        return self._plans[key]

    def _trace(self, function: Callable[..., Any], shapes: tuple[Shape, ...], recording: taps.Recording) -> Plan:
        inputs = [Tensor("input", shape) for shape in shapes]
        recording.traced = {}
        returned = function(*inputs)
        outputs = [*(returned if isinstance(returned, tuple) else [returned]), *recording.traced.values()]
        if not outputs or not all(isinstance(x, Tensor) and x.dtype == "f32" for x in outputs):
            raise GraphError(f"a traced function returns an f32 tensor or a tuple of them, not {returned!r}")
        if self.kernels == "tuned":
            lowering: StockLowering = TunedLowering(self._resident, self.device.instruction_set, self.threads)
        else:
            lowering = StockLowering(self._resident, self.forms)
        made_before = self._bytes_made
        graph, nodes = lowering.graph(inputs, outputs)
        plan = Plan(
            graph=graph,
            nodes=ffi.new("struct ggml_tensor *[]", nodes),
            shapes=[x.shape for x in outputs],
            taps=list(recording.traced),
            single=isinstance(returned, Tensor),
            owned=lowering.owned,
            size=lowering.description_bytes + self._bytes_made - made_before,
        )
        self._allocate(plan)
        return plan

    def _allocate(self, plan: Plan) -> None:
        """Plans share one block of working memory, since nothing in it outlives a run."""
        allocator = self._allocator
        size = lib.ggml_gallocr_get_buffer_size(allocator, 0)
        if not (
            lib.ggml_gallocr_reserve(allocator, plan.graph) and lib.ggml_gallocr_alloc_graph(allocator, plan.graph)
        ):
            self._forget_plans()
            raise MemoryError(f"{self.device.name} lacks the memory for this graph")
        if size != lib.ggml_gallocr_get_buffer_size(allocator, 0):  # it grew, and so it moved
            self._plans.clear()
            lib.tg_prefer_huge_pages(plan.nodes[0])

    def _first_bytes(self, x: Resident) -> Array:
        if isinstance(x, Constant):
            return x.stored
        if isinstance(x, Precomputed):
            return self._compute(self._trace(lambda: x.expression, (), taps.Recording()), [])[0].view(np.uint8)
        return np.zeros(x.shape, np.float32).view(np.uint8)

    def _resident(self, x: Resident) -> Pointer:
        """The tensor on the device, outside the working memory. The CPU reads a constant where it lies."""
        if x not in self._residents:
            stored = first = self._first_bytes(x)
            if isinstance(x, Constant) and first.flags.writeable:  # mapped files are not
                self._bytes_made += first.size
            if first.ctypes.data % BUFFER_ALIGNMENT:
                stored = aligned_bytes(first.size)
                stored[:] = first.reshape(-1)
            memory, context = ffi.from_buffer(stored), new_context(TENSOR_BYTES)
            buffer = ffi.gc(lib.ggml_backend_cpu_buffer_from_ptr(memory, stored.size), lib.ggml_backend_buffer_free)
            node = lib.ggml_new_tensor_4d(context, TYPES[x.dtype], *ggml_shape(x.shape))
            lib.ggml_backend_tensor_alloc(buffer, node, memory)
            self._residents[x] = (node, context, buffer, memory)
        return self._residents[x][0]


class DryRun(Backend):
    """Traces each function, which checks its shapes and weights, and gives zeros for its results."""

    def __init__(self) -> None:
        self.traced: list[Tensor] = []

    def run(self, function: Callable[..., Any], *arrays: ArrayLike) -> Any:
        returned = function(*(Tensor("input", np.shape(array)) for array in arrays))
        self.traced += [returned] if isinstance(returned, Tensor) else returned
        return np.zeros(returned.shape) if isinstance(returned, Tensor) else tuple(np.zeros(x.shape) for x in returned)


def stop(process: int, backend: Pointer, pool: Pointer) -> None:
    if process == os.getpid():  # a forked child would wait for workers that it does not have
        lib.tg_free_pool(backend, pool)
        lib.ggml_backend_free(backend)
