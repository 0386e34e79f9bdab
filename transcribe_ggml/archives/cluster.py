"""A folder job on a Ray cluster. Ray schedules and retries; the workers read, and only this process writes."""

import json
import logging
import math
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from ..audio.recording import Recording
from ..checkpoints.resolve import locate
from ..errors import AudioError, DeviceError, TranscribeError
from ..formats import from_json
from ..ggml import Array
from ..options import LoadOptions, TranscribeOptions
from .job import Result
from .transcriber import Transcriber
from .tree import Task

BLOCK_BYTES, BLOCK_FILES = 8 << 20, 64  # what an actor gets at a time, unless one file is larger
BLOCKS_PER_ACTOR = 4  # at least, so that a small job is shared out too
ACTOR_THREADS = 4  # several small models use a machine better than one that waits for all its cores
OUR_ERROR = re.compile(r"transcribe_ggml\.errors\.\w+: (.*)")  # within a worker's traceback

logger = logging.getLogger("transcribe_ggml")


class FileTranscriber(Transcriber):
    """Takes paths as bytes, since a file's name need not be UTF-8."""

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Any]:
        """Nobody sees a worker's console, so the batch's log goes back in its first row."""
        logger.setLevel(logging.INFO)
        logger.addHandler(log := BufferingHandler(sys.maxsize))
        try:
            rows = super().__call__(batch)
        finally:
            logger.removeHandler(log)
        records = json.dumps([(record.levelno, record.getMessage()) for record in log.buffer])
        return rows | {"log": [records] + ["[]"] * (len(rows["text"]) - 1)}

    def recordings(self, batch: Mapping[str, Array], column: str) -> Iterator[Recording]:
        return (Recording(os.fsdecode(path)) for path in batch[column])


def blocks(tasks: Sequence[Task], most_files: int) -> Iterator[list[int]]:
    """Of indices, for tasks that come largest first."""
    block: list[int] = []
    for index in range(len(tasks)):
        block.append(index)
        if len(block) >= most_files or len(block) * tasks[block[0]].size >= BLOCK_BYTES:
            yield block
            block = []
    if block:
        yield block


def actors(nodes: Sequence[Mapping[str, float]], device: str, threads: int | None) -> tuple[int, dict[str, Any]]:
    """How many the nodes' resources hold, and what each reserves."""
    has_gpus = any(node.get("GPU") for node in nodes)
    if device not in ("auto", "cpu") and not has_gpus:
        raise DeviceError(f"the cluster has no GPU for {device}; use --device cpu")
    uses_gpus = has_gpus and device != "cpu"
    shares = [int(node.get("CPU", 0) // (node.get("GPU", math.inf) if uses_gpus else 1)) for node in nodes]
    threads = threads or min([ACTOR_THREADS, *filter(None, shares)])
    if any(shares) and threads > max(shares):
        raise DeviceError(f"no machine of the cluster has {threads} CPUs for a model; ask for {max(shares)} or fewer")
    count = sum(int(node.get("GPU", 0) if uses_gpus else node.get("CPU", 0) // threads) for node in nodes)
    return max(1, count), {"num_cpus": threads, "num_gpus": int(uses_gpus)}


def on_a_cluster(
    address: str, load_options: LoadOptions, options: TranscribeOptions, tasks: Sequence[Task]
) -> Iterator[Result]:
    if address in ("", "local") or address.startswith("ray://"):  # Ray would start a cluster, or lack its datasets
        raise DeviceError(f"cannot run on the Ray address {address!r}; give auto or HOST:PORT on one of its machines")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import pyarrow
        import ray
        import ray.data
    except ImportError:
        raise DeviceError("a cluster needs the `ray` extra; in a clone, run: pip install '.[ray]'") from None
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except ray.exceptions.AuthenticationError as error:
        raise DeviceError(f"the Ray cluster at {address} wants its token; set RAY_AUTH_TOKEN") from error
    except (ConnectionError, ValueError) as error:
        raise DeviceError(f"there is no Ray cluster at {address}; start one with `ray start --head`") from error
    try:
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        count, resources = actors(nodes, load_options.device, load_options.threads)
        tables = [
            pyarrow.table({"index": block, "file": [os.fsencode(tasks[index].source) for index in block]})
            for block in blocks(tasks, min(BLOCK_FILES, len(tasks) // (BLOCKS_PER_ACTOR * count)))
        ]
        source = locate(load_options.model)
        model = source if isinstance(source, Path) else load_options.model
        dataset = ray.data.from_arrow(tables).map_batches(
            FileTranscriber,
            fn_constructor_kwargs=vars(load_options) | vars(options) | {"model": model, "column": "file"},
            batch_size=None,
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=min(count, len(tables)), max_size=len(tables)),
            **resources,
        )
        for row in dataset.iter_rows():
            for level, message in json.loads(row["log"]):
                logger.log(level, "%s", message)
            yield tasks[row["index"]], AudioError(row["error"]) if row["error"] else from_json(row["transcript"])
    except ray.exceptions.RayError as error:
        ours = OUR_ERROR.search(str(error))
        raise TranscribeError(f"the job failed on the cluster: {ours[1] if ours else error}") from error
    finally:
        ray.shutdown()
