"""Recordings in, transcripts out, with only a few chunks in memory at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ..audio.recording import Recording
from ..errors import AudioError, LanguageError
from ..options import TranscribeOptions
from ..transcript import Interrupted, Progress, Transcript
from .batching import groups, overlapped, workers
from .builder import TranscriptBuilder
from .chunks import Chunk
from .recognizer import ChunkResult, Recognizer
from .source import cuts


def recognized_in_order(
    recognizer: Recognizer, grouped: Iterable[list[tuple[int, Chunk]]], expected: Callable[[int], str | None]
) -> Iterator[tuple[int, Chunk, ChunkResult]]:
    """Each chunk, after its recording's index and before its result. `expected` gives a recording's language so far."""

    def recognize(
        job: tuple[list[tuple[int, Chunk]], list[str | None]],
    ) -> Iterator[tuple[int, Chunk, ChunkResult, str | None]]:
        (group, languages), results, done = job, {}, 0
        for place, result in recognizer.recognize([chunk for _, chunk in group], languages):
            results[place] = result
            while done in results:
                yield *group[done], results[done], languages[done]
                done += 1

    jobs = ((group, [expected(index) for index, _ in group]) for group in grouped)
    count = workers(recognizer.family)
    for results in overlapped(lambda job: list(recognize(job)), jobs, count) if count > 1 else map(recognize, jobs):
        for index, chunk, result, assumed in results:
            known = expected(index)
            if known not in (None, assumed) and any(word.language != known for word in result.words):
                ((_, result),) = recognizer.recognize([chunk], [known])  # it ran before the language was known
            yield index, chunk, result


@dataclass
class Unfinished:
    recording: Recording
    builder: TranscriptBuilder
    horizons: deque[int] = field(default_factory=deque)  # of its chunks that are under way
    failure: AudioError | None = None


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
            except AudioError as error:
                job.failure = error
                yield index, Chunk(0, np.empty(0, np.float32))
            recording.source = b""  # a batch keeps its results, not its audio

    def builder(self) -> TranscriptBuilder:
        return TranscriptBuilder(self.recognizer.options.language, self.recognizer.family.languages)

    def __iter__(self) -> Iterator[Transcript | AudioError]:
        grouped = groups(self.chunks(), self.recognizer.family, lambda index: self.begun[index].recording.is_watched)
        results = recognized_in_order(self.recognizer, grouped, lambda index: self.begun[index].builder.expected)
        for index, chunk, result in results:
            job, is_last = self.begun[index], not chunk.samples.size
            if not (is_last and job.failure):
                segments = job.builder.add(chunk, result, job.horizons.popleft())
                segments += job.builder.flush() if is_last else []
                if self.progress:
                    self.progress(Progress(index, job.builder.done, job.recording.expected, tuple(segments)))
            if is_last:
                outcome = job.failure or self.finished(job)
                del self.begun[index]
                yield outcome

    def finished(self, job: Unfinished) -> Transcript | AudioError:
        if job.builder.is_foreign:
            return LanguageError(self.refusal(job.recording.name), job.builder.as_decoded(job.recording.damage))
        return job.builder.finish(job.recording.damage)

    def all(self) -> list[Transcript | AudioError]:
        """Ctrl-C raises Interrupted, with the transcripts so far."""
        results = []
        try:
            for result in self:
                results.append(result)
        except KeyboardInterrupt:
            done = [x if isinstance(x, Transcript) else self.builder().finish() for x in results]
            raise Interrupted(
                done + [job.builder.finish(job.recording.damage) for job in self.begun.values()]
            ) from None
        return results
