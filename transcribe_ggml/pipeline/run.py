"""Recordings in, transcripts out, with only a few chunks in memory at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from ..audio.recording import Recording
from ..errors import AudioError, LanguageError, ModelError
from ..options import TranscribeOptions
from ..transcript import Interrupted, Progress, Transcript
from .batching import groups, overlapped, workers
from .builder import TranscriptBuilder
from .chunks import Chunk
from .recognizer import ChunkResult, Recognizer
from .source import cuts

# What a single recording can cause, a bug of ours included. A lost device, or a host's own exception, ends the run.
RECORDING_ERRORS = (AudioError, ModelError, MemoryError, ArithmeticError, AssertionError, LookupError, ValueError)

Outcome = Transcript | Exception


def recognized(
    recognizer: Recognizer, group: Sequence[tuple[int, Chunk]], languages: Sequence[str | None]
) -> Iterator[tuple[int, ChunkResult | Exception]]:
    """Each chunk's place in the group, and its result. After an error, each recording is tried on its own."""
    waiting = dict(enumerate(group))
    try:
        for place, result in recognizer.recognize([chunk for _, chunk in group], languages):
            del waiting[place]
            yield place, result
        return
    except RECORDING_ERRORS as error:
        if len({index for index, _ in group}) == 1:
            yield from ((place, error) for place in waiting)
            return
    for _, own in groupby(waiting, lambda place: group[place][0]):
        places = list(own)
        alone = recognized(recognizer, [group[place] for place in places], [languages[place] for place in places])
        yield from ((places[number], result) for number, result in alone)


def recognized_in_order(
    recognizer: Recognizer, grouped: Iterable[list[tuple[int, Chunk]]], expected: Callable[[int], str | None]
) -> Iterator[tuple[int, Chunk, ChunkResult | Exception]]:
    """Each chunk, after its recording's index and before its result. `expected` gives a recording's language so far."""

    def recognize(
        job: tuple[list[tuple[int, Chunk]], list[str | None]],
    ) -> Iterator[tuple[int, Chunk, ChunkResult | Exception, str | None]]:
        (group, languages), results, done = job, {}, 0
        for place, result in recognized(recognizer, group, languages):
            results[place] = result
            while done in results:
                yield *group[done], results[done], languages[done]
                done += 1

    jobs = ((group, [expected(index) for index, _ in group]) for group in grouped)
    count = workers(recognizer.family)
    for results in overlapped(lambda job: list(recognize(job)), jobs, count) if count > 1 else map(recognize, jobs):
        for index, chunk, result, assumed in results:
            known = expected(index)
            if known not in (None, assumed) and (  # it ran before the language was known
                isinstance(result, Exception) or any(word.language != known for word in result.words)
            ):
                ((_, result),) = recognized(recognizer, [(index, chunk)], [known])
            yield index, chunk, result


@dataclass
class Unfinished:
    recording: Recording
    builder: TranscriptBuilder
    horizons: deque[int] = field(default_factory=deque)  # of its chunks that are under way
    failure: Exception | None = None
    has_gap: bool = False  # a chunk has failed, so no later text is reported


@dataclass
class Run:
    """Iterate over it for each recording's transcript or error, in order. It keeps nothing of those that are done."""

    recognizer: Recognizer
    recordings: Iterable[Recording]
    options: TranscribeOptions
    progress: Callable[[Progress], None] | None
    refusal: Callable[[str], str]  # a LanguageError's message, from the recording's name
    begun: dict[int, Unfinished] = field(default_factory=dict)

    def chunks(self) -> Iterator[tuple[int, Chunk]]:
        """An empty one ends each recording."""
        for index, recording in enumerate(self.recordings):
            self.begun[index] = job = Unfinished(recording, self.builder())
            blocks = recording.read(self.options.track, self.options.channel)
            try:
                for chunk, horizon in cuts(blocks, self.recognizer.family.traits, self.recognizer.probabilities):
                    job.horizons.append(horizon)
                    yield index, chunk
                    if job.failure and chunk.samples.size:  # the rest need not be read
                        raise job.failure
            except RECORDING_ERRORS as error:
                job.failure = job.failure or error
                yield index, Chunk(0, np.empty(0, np.float32))
            recording.source = b""  # a batch keeps its results, not its audio

    def builder(self) -> TranscriptBuilder:
        return TranscriptBuilder(self.recognizer.options.language, self.recognizer.family.languages)

    def __iter__(self) -> Iterator[Outcome]:
        grouped = groups(self.chunks(), self.recognizer.family, lambda index: self.begun[index].recording.is_watched)
        results = recognized_in_order(self.recognizer, grouped, lambda index: self.begun[index].builder.expected)
        for index, chunk, result in results:
            job, is_last = self.begun[index], not chunk.samples.size
            if isinstance(result, Exception):
                job.failure, job.has_gap = job.failure or result, True
            elif not (job.has_gap or (is_last and job.failure)):
                segments = job.builder.add(chunk, result, job.horizons.popleft())
                segments += job.builder.flush() if is_last else []
                if self.progress:
                    self.progress(Progress(index, job.builder.done, job.recording.expected, tuple(segments)))
            if is_last:
                outcome = job.failure or self.finished(job)
                del self.begun[index]
                yield outcome

    def finished(self, job: Unfinished) -> Outcome:
        if job.builder.is_foreign:
            return LanguageError(self.refusal(job.recording.name), job.builder.as_decoded(job.recording.damage))
        return job.builder.finish(job.recording.damage)

    def so_far(self) -> dict[int, Transcript]:
        """After an interruption, what there is of each recording that was begun, by its index."""
        return {index: job.builder.finish(job.recording.damage) for index, job in self.begun.items()}

    def all(self) -> list[Outcome]:
        """Ctrl-C raises Interrupted, with the transcripts so far."""
        results = []
        try:
            for result in self:
                results.append(result)
        except KeyboardInterrupt:
            done = [x if isinstance(x, Transcript) else self.builder().finish() for x in results]
            raise Interrupted([*done, *self.so_far().values()]) from None
        return results
