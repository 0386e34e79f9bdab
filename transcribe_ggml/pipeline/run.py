"""Recordings in, transcripts out, with only a few chunks in memory at a time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..audio import SAMPLE_RATE
from ..audio.recording import Recording
from ..errors import AudioError
from ..transcript import Interrupted, Progress, Segment, Transcript, Word, joined
from .chunks import Chunk, Cutter
from .hearing import BATCH_SAMPLES, Ear, Heard
from .seams import splice
from .words import Segmenter

MOST_CHUNKS_TOGETHER = 32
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


def groups(chunks: Iterable[tuple[int, Chunk]]) -> Iterator[list[tuple[int, Chunk]]]:
    """Enough short chunks to find some of a length; a long one goes at once."""
    group: list[tuple[int, Chunk]] = []
    for item in chunks:
        group.append(item)
        sizes = [chunk.samples.size for _, chunk in group]
        if sum(sizes) > 2 * BATCH_SAMPLES or sizes[-1] > BATCH_SAMPLES / 3 or len(group) == MOST_CHUNKS_TOGETHER:
            yield group
            group = []
    yield group


def transcribe(
    ear: Ear, recordings: Iterable[Recording], progress: Callable[[Progress], None] | None
) -> list[Transcript | AudioError]:
    begun: list[tuple[Recording, Draft]] = []
    failures: dict[int, AudioError] = {}
    family = ear.family

    def chunks() -> Iterator[tuple[int, Chunk]]:
        for index, recording in enumerate(recordings):
            begun.append((recording, Draft(ear.options.language)))
            try:
                for chunk in Cutter(family.longest_seconds, family.chunk_seconds, family.pads_clips).cut(recording):
                    yield index, chunk
            except AudioError as error:
                failures[index] = error
            recording.source = b""  # a batch keeps its results, not its audio

    try:
        for group in groups(chunks()):
            heard: dict[int, Heard] = {}
            done = 0
            for place, result in ear.hear([chunk for _, chunk in group], [begun[i][1].expected for i, _ in group]):
                heard[place] = result
                while done in heard:
                    index, chunk = group[done]
                    recording, draft = begun[index]
                    segments, done = draft.add(chunk, heard[done]), done + 1
                    if progress:
                        progress(Progress(index, draft.done, recording.expected, tuple(segments)))
    except KeyboardInterrupt:
        raise Interrupted([draft.finish(recording.damage) for recording, draft in begun]) from None
    return [failures.get(i) or draft.finish(recording.damage) for i, (recording, draft) in enumerate(begun)]
