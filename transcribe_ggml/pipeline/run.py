"""Recordings in, transcripts out, with only a few chunks in memory at a time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..audio import SAMPLE_RATE
from ..audio.recording import Recording
from ..errors import AudioError
from ..transcript import Interrupted, Progress, Segment, Transcript, Word, joined
from .batching import groups, overlapped, workers
from .chunks import Chunk, Cutter
from .hearing import Ear, Heard
from .seams import splice
from .words import Segmenter

TELLING_WORDS = 8


class Draft:
    """One recording's transcript as it grows."""

    def __init__(self, language: str | None) -> None:
        self.language = language
        self.segmenter = Segmenter()
        self.segments: list[Segment] = []
        self.tags: dict[str, Counter[str]] = {"language": Counter(), "emotion": Counter(), "event": Counter()}
        self.unsettled: list[Word] = []  # those that the next chunk will hear again
        self.seam: tuple[float, float] | None = None  # the middle of that overlap, and half its length
        self.done = 0.0

    def add(self, chunk: Chunk, heard: Heard) -> list[Segment]:
        words = heard.words
        if self.seam:
            stop, start = splice(self.unsettled, words, self.seam[0], self.seam[1] / 2)
            words = self.unsettled[:stop] + words[start:]
        self.note_tags(heard)
        self.done, half = chunk.end / SAMPLE_RATE, chunk.shared / SAMPLE_RATE / 2
        self.seam = (self.done - half, half) if half else None
        settled = sum(word.start < self.done - 2 * half for word in words) if half else len(words)
        self.unsettled = words[settled:]
        return self.settle(words[:settled], last=not half)

    def note_tags(self, heard: Heard) -> None:
        for name, counts in self.tags.items():
            if tag := getattr(heard.recognition, name, None):
                counts[tag] += 1 + len(heard.words)

    @property
    def expected(self) -> str | None:
        """The language so far, once there are enough words to tell."""
        votes = self.tags["language"]
        return next((code for code, count in votes.most_common(1) if count > TELLING_WORDS), None)

    def settle(self, words: Sequence[Word], last: bool) -> list[Segment]:
        new = list(self.segmenter.feed(words, last))
        self.segments += new
        return new

    def finish(self, damage: Iterable[tuple[float, float]] = ()) -> Transcript:
        self.settle(self.unsettled, last=True)
        self.unsettled = []
        language, emotion, event = (max(counts, key=counts.__getitem__, default=None) for counts in self.tags.values())
        text = joined(word for segment in self.segments for word in segment.words)
        return Transcript(
            text, self.language or language, self.done, tuple(self.segments), emotion, event, tuple(damage)
        )


def heard_in_order(
    ear: Ear, chunks: Iterable[tuple[int, Chunk]], expected: Callable[[int], str | None]
) -> Iterator[tuple[int, Chunk, Heard]]:
    """Each chunk, after its recording's index and before its words. `expected` gives a recording's language so far."""

    def hear(job: tuple[list[tuple[int, Chunk]], list[str | None]]) -> Iterator[tuple[int, Chunk, Heard, str | None]]:
        (group, languages), heard, done = job, {}, 0
        for place, result in ear.hear([chunk for _, chunk in group], languages):
            heard[place] = result
            while done in heard:
                yield *group[done], heard[done], languages[done]
                done += 1

    jobs = ((group, [expected(index) for index, _ in group]) for group in groups(chunks, ear.family))
    count = workers(ear.family)
    for results in overlapped(lambda job: list(hear(job)), jobs, count) if count > 1 else map(hear, jobs):
        for index, chunk, heard, assumed in results:
            known = expected(index)
            if known and heard.recognition and known not in (assumed, heard.recognition.language):
                ((_, heard),) = ear.hear([chunk], [known])  # it was heard before its recording's language was known
            yield index, chunk, heard


class Run:
    """Iterate over it for each recording's transcript or error, in order. It keeps nothing of those that are done."""

    def __init__(self, ear: Ear, recordings: Iterable[Recording], progress: Callable[[Progress], None] | None) -> None:
        self.ear, self.recordings, self.progress = ear, recordings, progress
        self.begun: dict[int, tuple[Recording, Draft]] = {}
        self.failures: dict[int, AudioError] = {}

    def chunks(self) -> Iterator[tuple[int, Chunk]]:
        """An empty one ends each recording."""
        family = self.ear.family
        for index, recording in enumerate(self.recordings):
            self.begun[index] = recording, Draft(self.ear.options.language)
            cutter = Cutter(family.longest_seconds, family.chunk_seconds, family.pads_clips, family.times_words)
            try:
                for chunk in cutter.cut(recording):
                    yield index, chunk
            except AudioError as error:
                self.failures[index] = error
                yield index, Chunk(cutter.start, cutter.held[:0])
            recording.source = b""  # a batch keeps its results, not its audio

    def __iter__(self) -> Iterator[Transcript | AudioError]:
        for index, chunk, heard in heard_in_order(self.ear, self.chunks(), lambda index: self.begun[index][1].expected):
            recording, draft = self.begun[index]
            if chunk.samples.size or index not in self.failures:
                segments = draft.add(chunk, heard)
                if self.progress:
                    self.progress(Progress(index, draft.done, recording.expected, tuple(segments)))
            if not chunk.samples.size:
                result = self.failures.pop(index, None) or draft.finish(recording.damage)
                del self.begun[index]
                yield result

    def unfinished(self) -> list[Transcript]:
        return [draft.finish(recording.damage) for recording, draft in self.begun.values()]


def transcribe(
    ear: Ear, recordings: Iterable[Recording], progress: Callable[[Progress], None] | None
) -> list[Transcript | AudioError]:
    run, results = Run(ear, recordings, progress), []
    try:
        for result in run:
            results.append(result)
    except KeyboardInterrupt:
        done = [x if isinstance(x, Transcript) else Draft(ear.options.language).finish() for x in results]
        raise Interrupted(done + run.unfinished()) from None
    return results
