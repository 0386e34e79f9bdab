"""Runs functions of tensors: each is traced once for a set of shapes, then replayed."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import MethodType
from typing import Any, Literal, get_args, overload

import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Array
from ...errors import DeviceError, GraphError
from ..gguf.mapped import MappedFile
from ..graph import taps
from ..graph.tensor import Constant, Precomputed, Resident, Shape, Tensor
from ..hardware import cpus
from ..hardware.device import Device, cpu, free_and_total_memory, native_device
from ..hardware.forms import Forms
from ..hardware.tuning import tuning_for
from ..lowering.packing import kernels_for
from ..lowering.stock import StockLowering
from ..lowering.tuned import TunedLowering
from ..native import Pointer, ffi, lib, text
from .memory import DeviceMemory, HostMemory, Placed, converted
from .profile import Profile

Kernels = Literal["tuned", "stock"]
KERNELS = get_args(Kernels)


interruptions: list[BaseException] = []
this_thread = threading.local()


@contextmanager
def before_each_run(callback: Callable[[], None]) -> Iterator[None]:
    """For this thread's runs, on any backend. The callback may wait, or raise to end the work."""
    this_thread.callback = callback
    try:
        yield
    finally:
        this_thread.callback = None


def run_signal_handlers() -> bool:
    """Python runs pending handlers on entering any function. If one raises, as Ctrl-C's does, the graph stops."""
    return False


ffi.def_extern(error=True, onerror=lambda kind, error, trace: interruptions.append(error))(run_signal_handlers)


def check_backend(threads: int | None, kernels: Kernels) -> None:
    if kernels not in KERNELS:
        raise DeviceError(f"there are no {kernels!r} kernels; choose from {', '.join(KERNELS)}")
    if threads is not None and threads < 1:
        raise DeviceError(f"cannot run on {threads} threads; ask for 1 or more")


@dataclass
class Plan:
    graph: Pointer
    nodes: Pointer  # the inputs, the results, then the taps
    shapes: list[Shape]  # of the results and the taps
    taps: list[str]
    single: bool  # the function returns a tensor, not a tuple
    owned: list[object]
    size: int  # bytes of its description and of the constants that were made for it
    contexts: list[Pointer]  # which hold its nodes
    scheduler: Pointer = ffi.NULL  # only where the CPU must take over some nodes
    is_placed: bool = False  # in the working memory


class Backend:
    """One device with its threads, its working memory and its plans. Runs from several threads take turns."""

    def __init__(
        self,
        device: Device | None = None,
        threads: int | None = None,
        kernels: Kernels = "tuned",
        forms: Forms | None = None,
    ) -> None:
        """On the CPU, unless `choose_device` gave another."""
        check_backend(threads, kernels)
        self.device = device or cpu()
        self.tuning = tuning_for(self.device)
        self.free_bytes = free_and_total_memory(native_device(self.device))[0]  # before it holds anything
        self.threads = min(threads or cpus.cores(), cpus.usable())
        self.kernels = kernels if kernels_for(self.device.instruction_set) else "stock"
        self._bytes_made = 0
        self._traced: list[Tensor] | None = None  # during a dry run
        self.overrides = forms or Forms()
        self.fallbacks: set[str] = set()  # the operations that the device lacked so far, and that ran on the CPU
        self.profile: Profile | None = None  # if set, each node is timed into it
        self.files: list[MappedFile] = []  # which hold its weights
        self._host = Backend(cpu(), threads) if self.device.is_gpu else None  # for what a GPU lacks
        self._residents: weakref.WeakKeyDictionary[Resident, dict[str, Placed]] = weakref.WeakKeyDictionary()
        self._start()

    @property
    def forms(self) -> Forms:
        return self.overrides.over(self.tuning.forms)

    @property
    def buckets(self) -> bool:
        """Whether shapes should be rounded up, so that plans recur. Taps keep the shapes that they have on the CPU."""
        return self.device.is_gpu and not taps.current.get()

    @property
    def rounds_short_clips(self) -> bool:
        """Whether a few frames of padding cost less than a new plan."""
        return self.kernels == "tuned" and not taps.current.get()

    @property
    def leaves_a_cpu(self) -> bool:
        """For other threads' work, unless this thread must be the one that runs graphs."""
        return self.threads < cpus.usable() and not getattr(this_thread, "callback", None)

    @property
    def bytes_held(self) -> int:
        """Of weights, caches and working memory."""
        nodes = [placed.node for by_type in self._residents.values() for placed in by_type.values()]
        return int(sum(map(lib.ggml_nbytes, nodes)) + lib.ggml_gallocr_get_buffer_size(self._allocator, 0))

    def bucket(self, size: int, steps: int) -> int:
        """`size`, or where shapes are rounded, the next of `steps` values in each octave."""
        if not self.buckets:
            return size
        return size + -size % max(1, (1 << (size - 1).bit_length()) // (2 * steps))

    @staticmethod
    def wait_for_turn() -> None:
        """Calls this thread's `before_each_run` callback, if it has one."""
        if callback := getattr(this_thread, "callback", None):
            callback()

    def check_files(self) -> None:
        """Raises if the weights have changed since they were verified."""
        for file in self.files:
            file.check()

    @contextmanager
    def dry_run(self) -> Iterator[list[Tensor]]:
        """Before the backend is shared: `run` only traces, gives zeros, and adds its outputs to this list."""
        self._traced = []
        try:
            yield self._traced
        finally:
            self._traced = None

    def _start(self) -> None:
        self._process, self._lock = os.getpid(), threading.Lock()
        self._native = lib.ggml_backend_dev_init(native_device(self.device), ffi.NULL)
        if not self._native:
            raise DeviceError(f"{self.device.name} did not start: {text(lib.tg_last_error()).strip()}")
        pool = ffi.NULL if self.device.is_gpu else lib.tg_attach_pool(self._native, self.threads)
        self._memory = DeviceMemory(self._native, self.device.name) if self.device.is_gpu else HostMemory()
        self._plans: OrderedDict[tuple[Hashable, ...], Plan] = OrderedDict()
        weakref.finalize(self, stop, self._process, self._native, pool, self._plans).atexit = False
        self._new_allocator()

    def _new_allocator(self) -> None:
        allocator = lib.ggml_gallocr_new(lib.ggml_backend_get_default_buffer_type(self._native))
        self._allocator = self._memory.owning(allocator, lib.ggml_gallocr_free)

    @overload
    def run(self, function: Callable[..., Tensor], *arrays: ArrayLike) -> Array: ...
    @overload
    def run(self, function: Callable[..., tuple[Tensor, ...]], *arrays: ArrayLike) -> tuple[Array, ...]: ...
    def run(self, function: Callable[..., Any], *arrays: ArrayLike) -> Array | tuple[Array, ...]:
        """The value of `function(*tensors)`, with one float32 tensor for each array."""
        if self._traced is not None:
            returned = function(*(Tensor("input", np.shape(array)) for array in arrays))
            self._traced += (results := [returned] if isinstance(returned, Tensor) else returned)
            zeros = tuple(np.zeros(x.shape) for x in results)
            return zeros[0] if isinstance(returned, Tensor) else zeros
        if self._process != os.getpid():  # a fork leaves the workers behind
            if self.device.is_gpu:
                raise DeviceError(f"{self.device.name} does not survive a fork; start processes with 'spawn'")
            self._start()
        self.wait_for_turn()
        inputs = [np.ascontiguousarray(array, np.float32) for array in arrays]
        recording = taps.current.get() or taps.Recorder()
        with self._lock:
            self.check_files()
            plan = self._plan(function, tuple(array.shape for array in inputs), recording)
            outputs = self._compute(plan, inputs)
            self.check_files()
        count = len(outputs) - len(plan.taps)
        recording.values.update(zip(plan.taps, outputs[count:], strict=True))
        return outputs[0] if plan.single else tuple(outputs[:count])

    def _compute(self, plan: Plan, inputs: list[Array]) -> list[Array]:
        if not plan.is_placed:
            self._place(plan)
        outputs = [np.empty(shape, np.float32) for shape in plan.shapes]
        buffers = [ffi.from_buffer(array) for array in inputs + outputs]
        poll = lib.run_signal_handlers if threading.current_thread() is threading.main_thread() else ffi.NULL
        times = ffi.NULL if self.profile is None else ffi.new("int64_t[]", lib.ggml_graph_n_nodes(plan.graph))
        status = lib.tg_run(
            self._native, plan.scheduler, plan.graph, plan.nodes, buffers, len(inputs), len(buffers), poll, times
        )
        if poll and interruptions:
            raise interruptions.pop()
        if status != lib.GGML_STATUS_SUCCESS:
            raise DeviceError(f"{self.device.name} failed to compute a graph (ggml status {status})")
        if self.profile is not None:
            self.profile.add(plan.graph, times)
        return outputs

    def _plan(self, function: Callable[..., Any], shapes: tuple[Shape, ...], recording: taps.Recorder) -> Plan:
        # A method's plans must not keep its object alive, and go when it does.
        name = weakref.WeakMethod(function) if isinstance(function, MethodType) else function
        key = (name, shapes, recording.patterns)
        if key not in self._plans:
            for old in [k for k in self._plans if isinstance(k[0], weakref.WeakMethod) and k[0]() is None]:
                del self._plans[old]
            plan = self._trace(function, shapes, recording)
            room = self.tuning.plan_cache_bytes - plan.size
            while self._plans and sum(p.size for p in self._plans.values()) > room:
                self._plans.popitem(last=False)
            self._plans[key] = plan
        self._plans.move_to_end(key)
        return self._plans[key]

    def _trace(self, function: Callable[..., Any], shapes: tuple[Shape, ...], recording: taps.Recorder) -> Plan:
        inputs = [Tensor("input", shape) for shape in shapes]
        recording.traced = {}
        returned = function(*inputs)
        outputs = [*(returned if isinstance(returned, tuple) else [returned]), *recording.traced.values()]
        if not outputs or not all(isinstance(x, Tensor) and x.dtype == "f32" for x in outputs):
            raise GraphError(f"a traced function returns an f32 tensor or a tuple of them, not {returned!r}")
        if self.kernels == "tuned":
            lowering: StockLowering = TunedLowering(self._resident, self.device, self.overrides, self.threads)
        else:
            lowering = StockLowering(self._resident, self.device, self.overrides)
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
            contexts=lowering.contexts,
        )
        if self.device.is_gpu:
            self._schedule(plan)
        return plan

    def _schedule(self, plan: Plan) -> None:
        """ggml's scheduler rewrites a graph and has memory of its own, so a plan gets one only if it needs it."""
        nodes = ffi.unpack(lib.ggml_graph_nodes(plan.graph), lib.ggml_graph_n_nodes(plan.graph))
        lacking = {text(lib.ggml_op_desc(x)) for x in nodes if not lib.ggml_backend_supports_op(self._native, x)}
        if not lacking:
            return
        self.fallbacks |= lacking
        assert self._host
        backends = [self._native, self._host._native]
        scheduler = lib.ggml_backend_sched_new(backends, ffi.NULL, 2, 2 * lib.ggml_graph_size(plan.graph), False, False)
        plan.scheduler, plan.is_placed = self._memory.owning(scheduler, lib.ggml_backend_sched_free), True
        if not lib.ggml_backend_sched_alloc_graph(scheduler, plan.graph):
            raise MemoryError(f"{self.device.name} lacks the memory for this graph")
        plan.size += sum(lib.ggml_backend_sched_get_buffer_size(scheduler, backend) for backend in backends)

    def _place(self, plan: Plan) -> None:
        """Plans share one block of working memory, since nothing in it outlives a run."""
        size = lib.ggml_gallocr_get_buffer_size(self._allocator, 0)
        fits = lib.tg_place(self._allocator, plan.graph, plan.contexts, len(plan.contexts))
        if not fits or size != lib.ggml_gallocr_get_buffer_size(self._allocator, 0):  # it grew, and so it moved
            for other in self._plans.values():
                other.is_placed = bool(other.scheduler)
            if not fits:
                self._new_allocator()
                raise MemoryError(f"{self.device.name} lacks the memory for this graph")
            lib.tg_prefer_huge_pages(plan.nodes[0])
        plan.is_placed = True

    def _first_bytes(self, x: Resident, dtype: str) -> Array | None:
        """None stands for zeros."""
        if isinstance(x, Constant):
            self._bytes_made += x.stored.size * x.stored.flags.writeable  # mapped files are not
            return converted(x, dtype, self.threads)
        if isinstance(x, Precomputed):
            return self._compute(self._trace(lambda: x.expression, (), taps.Recorder()), [])[0].view(np.uint8)
        return None

    def _resident(self, x: Resident, dtype: str | None = None) -> Pointer:
        """The tensor on the device, outside the working memory."""
        dtype = self._memory.type_for(dtype or x.dtype)
        placed = self._residents.setdefault(x, {})
        if dtype not in placed:
            placed[dtype] = self._memory.place(x.shape, dtype, self._first_bytes(x, dtype))
        return placed[dtype].node


def stop(process: int, backend: Pointer, pool: Pointer, plans: dict[Any, Plan]) -> None:
    plans.clear()  # a scheduler must go before its backends
    if process == os.getpid():  # a forked child would wait for workers that it does not have
        if pool:
            lib.tg_free_pool(backend, pool)
        lib.ggml_backend_free(backend)
