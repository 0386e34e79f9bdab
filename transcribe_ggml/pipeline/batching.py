"""Which chunks run together, and how a GPU is kept busy."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import copy_context
from itertools import chain, islice
from typing import TypeVar

from ..audio import SAMPLE_RATE
from ..families.base import Family
from ..ggml import Backend
from .chunks import Chunk

TOO_SHORT = SAMPLE_RATE // 10  # for a word, and for an encoder's first frame
MOST_PADDING, MOST_GPU_PADDING = 0.1, 0.8
MOST_CHUNKS_TOGETHER = 32
# Seconds of audio in a batch. Outside CUDA, a device may be small however much memory it shares.
LEAST_SECONDS, SECONDS_PER_GIB, MOST_SECONDS = 30, 10, {"cpu": 30, "cuda": 480, "metal": 120, "vulkan": 120}
PADDED_CPU_SECONDS = 120  # Whisper's decoder waits for memory, and reads its weights once for a batch
WORKERS = 4  # while one has the GPU, the others make features and words

Job = TypeVar("Job")
Result = TypeVar("Result")


def batch_samples(backend: Backend, padded: bool = False) -> int:
    seconds = min(max(LEAST_SECONDS, SECONDS_PER_GIB * backend.free_bytes >> 30), MOST_SECONDS[backend.device.kind])
    return SAMPLE_RATE * (PADDED_CPU_SECONDS if padded and not backend.device.is_gpu else seconds)


def batches(sizes: Sequence[int], backend: Backend, padded: bool = False) -> Iterator[list[int]]:
    """Indices of clips that are alike in length, and together no longer than the device takes."""
    least_share = 1 - (MOST_GPU_PADDING if backend.device.is_gpu else MOST_PADDING)
    batch: list[int] = []
    for index in sorted(range(len(sizes)), key=lambda i: -sizes[i]):
        longest = sizes[batch[0]] if batch else 0
        if longest * (len(batch) + 1) > batch_samples(backend, padded) or sizes[index] < longest * least_share:
            yield batch
            batch = []
        if sizes[index] >= TOO_SHORT:
            batch.append(index)
    if batch:
        yield batch


def groups(chunks: Iterable[tuple[int, Chunk]], family: Family) -> Iterator[list[tuple[int, Chunk]]]:
    """As many as fill a batch; or, where only short ones gain from that, enough of those to find some of a length."""
    backend = family.backend
    room = batch_samples(backend, family.pads_clips)
    group: list[tuple[int, Chunk]] = []
    for item in chunks:
        group.append(item)
        sizes = [chunk.samples.size for _, chunk in group if chunk.samples.size]
        if backend.device.is_gpu or family.pads_clips:
            is_full = (len(sizes) + 1) * family.chunk_seconds * SAMPLE_RATE > room
        else:
            is_full = sum(sizes) > 2 * room or item[1].samples.size > room / 3 or len(group) == MOST_CHUNKS_TOGETHER
        if is_full:
            yield group
            group = []
    yield group


def overlapped(work: Callable[[Job], Result], jobs: Iterator[Job]) -> Iterator[Result]:
    """Like `map`, with a few jobs under way at once. A single one gets no thread."""
    first = list(islice(jobs, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pool, running = ThreadPoolExecutor(WORKERS), deque[Future[Result]]()
    try:
        for job in chain(first, jobs):
            running.append(pool.submit(copy_context().run, work, job))
            while running and (len(running) > WORKERS or running[0].done()):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
