"""Which chunks run together, and how a device is kept busy."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import copy_context
from itertools import chain, islice

from ..audio import SAMPLE_RATE
from ..families.base import TOO_SHORT, Family
from .chunks import Chunk

GENERATING_PADDING, GPU_PADDING = 0.1, 0.8  # of a batch's longest clip
PLAN_SECONDS = 0.3  # of audio, which cost a CPU as much as tracing a plan
SORTED_SECONDS, MOST_CHUNKS_TOGETHER = 180, 256
LEAST_SECONDS, SECONDS_PER_GIB = 30, 10  # of audio in a batch
WATCHED_SECONDS = 120  # at the start of a recording that someone watches, whose chunks a CPU takes one by one


def batch_samples(family: Family) -> int:
    backend = family.backend
    seconds = min(max(LEAST_SECONDS, SECONDS_PER_GIB * backend.free_bytes >> 30), backend.tuning.batch_seconds)
    return SAMPLE_RATE * ((family.traits.pads_clips and backend.tuning.padded_batch_seconds) or seconds)


def most_padding(family: Family, longest: int) -> float:
    """In samples: about what one more clip saves by joining a batch."""
    if family.backend.device.is_gpu:
        return GPU_PADDING * longest
    return GENERATING_PADDING * longest if family.traits.autoregressive else PLAN_SECONDS * SAMPLE_RATE


def batches(sizes: Sequence[int], family: Family) -> Iterator[list[int]]:
    """Indices of clips that are alike in length, and together no longer than the device takes."""
    batch: list[int] = []
    for index in sorted(range(len(sizes)), key=lambda i: -sizes[i]):
        longest = sizes[batch[0]] if batch else 0
        if batch and (
            longest * (len(batch) + 1) > batch_samples(family) or longest - sizes[index] > most_padding(family, longest)
        ):
            yield batch
            batch = []
        if sizes[index] >= TOO_SHORT:
            batch.append(index)
    if batch:
        yield batch


def groups(
    chunks: Iterable[tuple[int, Chunk]], family: Family, is_watched: Callable[[int], bool]
) -> Iterator[list[tuple[int, Chunk]]]:
    """As many as fill a batch; or, where only short ones gain from that, enough of those to find some of a length."""
    room = batch_samples(family)
    group: list[tuple[int, Chunk]] = []
    for item in chunks:
        group.append(item)
        sounding = [(index, chunk.samples.size) for index, chunk in group if chunk.samples.size]
        total = sum(size for _, size in sounding)
        if is_watched(item[0]) and item[1].start < WATCHED_SECONDS * SAMPLE_RATE and not family.backend.device.is_gpu:
            is_full = True
        elif family.traits.pads_clips or family.backend.device.is_gpu:
            is_full = (len(sounding) + 1) * family.traits.chunk_seconds * SAMPLE_RATE > room
        elif len({index for index, _ in sounding}) > 1:
            is_full = total > SORTED_SECONDS * SAMPLE_RATE
        else:  # one recording, whose text someone may be watching
            is_full = total > 2 * room or item[1].samples.size > room / 3
        if is_full or len(group) == MOST_CHUNKS_TOGETHER:
            yield group
            group = []
    yield group


def workers(family: Family) -> int:
    """How many groups to recognize at once. On the CPU, a second decoder that generates would double its memory."""
    backend = family.backend
    overlaps = backend.device.is_gpu or (backend.leaves_a_cpu and not family.traits.autoregressive)
    return backend.tuning.workers if overlaps else 1


def overlapped[Item, Result](work: Callable[[Item], Result], jobs: Iterator[Item], count: int) -> Iterator[Result]:
    """Like `map`, with `count` jobs under way at once. A single one gets no thread."""
    first = list(islice(jobs, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pool, running = ThreadPoolExecutor(count), deque[Future[Result]]()
    try:
        for job in chain(first, jobs):
            running.append(pool.submit(copy_context().run, work, job))
            while running and (len(running) > count or running[0].done()):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
