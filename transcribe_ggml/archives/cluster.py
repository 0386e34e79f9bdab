"""A job on a Ray cluster. The workers read, and only this process writes.

It drives Ray's actors itself: Ray Data gives a dead worker's whole batch out again, and either without limit or until
the job fails.
"""

import logging
import math
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, NamedTuple

from ..audio.recording import Recording
from ..checkpoints.resolve import locate
from ..errors import AudioError, DeviceError, TranscribeError
from ..options import LoadOptions, TranscribeOptions
from ..transcript import Transcript
from .job import Deliver
from .transcriber import Transcriber
from .tree import InputFile

BLOCK_BYTES, BLOCK_FILES = 8 << 20, 64  # what an actor gets at a time, unless one file is larger
BLOCKS_PER_ACTOR = 4  # at least, so that a small job is shared out too
ACTOR_THREADS = 4  # several small models use a machine better than one that waits for all its cores
MOST_CRASHES = 3  # of a file that is alone on its worker, or for each actor while no model has yet loaded

logger = logging.getLogger("transcribe_ggml")


class Block(NamedTuple):
    files: Sequence[InputFile]
    crashes: int = 0  # that it had alone


class FileWorker:
    """An actor that keeps one model."""

    def load(self, load_options: LoadOptions, options: TranscribeOptions) -> None:
        self.transcriber = Transcriber(**vars(load_options), **vars(options))
        self.transcriber.results([])  # options that the model cannot take end the job here

    def transcribe(self, paths: Sequence[str]) -> tuple[list[Transcript | AudioError], list[tuple[int, str]]]:
        """Each file's result, and the log, since nobody sees a worker's console."""
        logger.setLevel(logging.INFO)
        logger.addHandler(log := BufferingHandler(sys.maxsize))
        try:
            results = self.transcriber.results([Recording(path) for path in paths])
        finally:
            logger.removeHandler(log)
        return results, [(record.levelno, record.getMessage()) for record in log.buffer]


def blocks(files: Sequence[InputFile], most_files: int) -> Iterator[Block]:
    """Shares out `files`, which come largest first, with up to `most_files` in a block."""
    block: list[InputFile] = []
    for file in files:
        block.append(file)
        if len(block) >= most_files or len(block) * block[0].size >= BLOCK_BYTES:
            yield Block(block)
            block = []
    if block:
        yield Block(block)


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


@dataclass
class ActorPool:
    """Gives blocks to the actors whose models have loaded, and replaces those that die."""

    new_actor: Callable[[], tuple[Any, Any]]  # gives one, and its call to `load`
    size: int  # that the cluster holds at first
    waiting: deque[Block]
    deliver: Deliver
    loading: dict[Any, Any] = field(default_factory=dict)  # actors, by their calls
    working: dict[Any, tuple[Any, Block]] = field(default_factory=dict)
    failed_loads: int = 0  # since the last that succeeded

    def run(self) -> None:
        import ray

        while self.waiting or self.working:
            # One more than fits is asked for, so that an autoscaler adds machines and a new machine gets work.
            while len(self.loading) < min(len(self.waiting), max(1, self.size - len(self.working))):
                actor, call = self.new_actor()
                self.loading[call] = actor
            for call in ray.wait([*self.working, *self.loading], timeout=1)[0]:
                actor, block = self.working.pop(call) if call in self.working else (self.loading.pop(call), None)
                if self.collect(call, block) and self.waiting:
                    block = self.waiting.popleft()
                    paths = [str(Path(file.source).absolute()) for file in block.files]
                    self.working[actor.transcribe.remote(paths)] = actor, block
                else:
                    ray.kill(actor)

    def collect(self, call: Any, block: Block | None) -> bool:
        """Takes the answer to a `call` that loaded a model or transcribed a `block`. Whether its actor can go on."""
        import ray

        try:
            answer = ray.get(call)
        except ray.exceptions.RayError as error:
            if isinstance(error, ray.exceptions.RayTaskError) and (not block or isinstance(error.cause, DeviceError)):
                raise TranscribeError(f"the job failed on the cluster: {error.cause}") from error
            if block:
                self.retry(block)
                return False
            self.failed_loads += 1
            if self.failed_loads >= MOST_CRASHES * self.size and not self.working:
                cause = "its workers die while they load the model; check their memory and Ray's logs"
                raise TranscribeError(f"the job failed on the cluster: {cause}") from error
            return False
        if not block:
            self.failed_loads = 0
            return True
        results, log = answer
        for level, message in log:
            logger.log(level, "%s", message)
        for file, result in zip(block.files, results, strict=True):
            self.deliver(file, result)
        return True

    def retry(self, block: Block) -> None:
        """After its worker has died. Each file then goes alone, which tells the culprit from its batch-mates."""
        file, *others = block.files
        if others:
            self.waiting.extendleft(Block([file]) for file in reversed(block.files))
        elif block.crashes + 1 < MOST_CRASHES:
            self.waiting.appendleft(Block([file], block.crashes + 1))
        else:
            advice = "try it without --ray, or give the workers more memory"
            self.deliver(file, AudioError(f"{file.source} crashed its worker {MOST_CRASHES} times; {advice}"))


def connect(address: str) -> None:
    """Joins the cluster at `address`."""
    if address in ("", "local") or address.startswith("ray://"):  # Ray would start a cluster, or run us far from it
        raise DeviceError(f"cannot run on the Ray address {address!r}; give auto or HOST:PORT on one of its machines")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise DeviceError("a cluster needs the `ray` extra; in a clone, run: pip install '.[ray]'") from None
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except ray.exceptions.AuthenticationError as error:
        raise DeviceError(f"the Ray cluster at {address} wants its token; set RAY_AUTH_TOKEN") from error
    except (ConnectionError, ValueError) as error:
        raise DeviceError(f"there is no Ray cluster at {address}; start one with `ray start --head`") from error
    signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler would exit at once


def on_a_cluster(
    address: str, load_options: LoadOptions, options: TranscribeOptions, files: Sequence[InputFile], deliver: Deliver
) -> None:
    """Transcribes `files` on the cluster at `address`. `deliver` gets each result as it comes."""
    if pipe := next((file.source for file in files if file.modified is None), None):
        raise AudioError(f"{pipe} is not a regular file, so a cluster cannot read it; transcribe it without --ray")
    connect(address)
    import ray

    if isinstance(source := locate(load_options.model), Path):  # the workers have another working folder
        load_options = replace(load_options, model=source)
    try:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        count, resources = actors(nodes, load_options.device, load_options.threads)
        worker = ray.remote(**resources)(FileWorker)

        def new_actor() -> tuple[Any, Any]:
            actor: Any = worker.remote()
            return actor, actor.load.remote(load_options, options)

        waiting = deque(blocks(files, min(BLOCK_FILES, len(files) // (BLOCKS_PER_ACTOR * count))))
        ActorPool(new_actor, count, waiting, deliver).run()
    except ray.exceptions.RayError as error:
        raise TranscribeError(f"the job failed on the cluster: {str(error).splitlines()[0]}") from error
    finally:
        ray.shutdown()
