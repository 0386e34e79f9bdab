"""Builds one recording's transcript from the results of its chunks."""

import math
from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

from ..audio import SAMPLE_RATE
from ..text.languages import text_language
from ..transcript import Segment, Transcript, Word, joined
from .chunks import Chunk, Span, log_span, merged
from .overlap import repeated, splice
from .policy import POLICY
from .recognizer import ChunkResult
from .words import Segmenter

TELLING_WORDS = 8  # before the language of a recording is expected of its next chunk


@dataclass
class Signal:
    segmenter: Segmenter = field(default_factory=Segmenter)
    unsettled: list[Word] = field(default_factory=list)  # those that the next chunk will have again
    overlap: Span | None = None  # with that chunk
    unrecognized: list[Span] = field(default_factory=list)  # by one pass; another may have given words

    @property
    def open_since(self) -> float:
        return min((word.start for word in self.segmenter.words[:1]), default=math.inf)


class TranscriptBuilder:
    """`language` is the caller's, which stands where nothing tells another. `languages` are the model's."""

    def __init__(self, language: str | None = None, languages: Sequence[str] = ()) -> None:
        self.language, self.languages = language, languages
        self.signals: defaultdict[int, Signal] = defaultdict(Signal)
        self.speaking: set[int] = set()  # the channels that have segments
        self.waiting: list[Segment] = []  # for other signals, which may have earlier ones
        self.segments: list[Segment] = []
        self.recent: list[Segment] = []  # those that a later one can overlap
        self.tags: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by their words
        self.detected: str | None = None  # by the model in the first chunk, for a recording that gives no words
        self.nonsense: list[Word] = []
        self.done = self.foreign_seconds = 0.0

    def add(self, chunk: Chunk, result: ChunkResult, horizon: int) -> list[Segment]:
        """The newly final segments, given that no later chunk starts before the sample `horizon`."""
        signal, words, (_, end) = self.signals[chunk.channel], result.words, chunk.span
        if signal.overlap:
            first, last = signal.overlap
            stop, start = splice(signal.unsettled, words, (first + last) / 2, (last - first) / 4)
            words = signal.unsettled[:stop] + words[start:]
        signal.overlap = (end - chunk.shared / SAMPLE_RATE, end) if chunk.shared else None
        settled = sum(word.start < signal.overlap[0] for word in words) if signal.overlap else len(words)
        signal.unsettled = words[settled:]
        self.note(result)
        signal.unrecognized += result.unrecognized
        self.nonsense += result.nonsense
        self.foreign_seconds += result.foreign_seconds
        self.done = max(self.done, min(chunk.end, horizon + chunk.shared) / SAMPLE_RATE)
        self.settle(words[:settled], chunk.channel, last=not chunk.shared)
        return self.released(min([horizon / SAMPLE_RATE, *(signal.open_since for signal in self.signals.values())]))

    def note(self, result: ChunkResult) -> None:
        self.tags["language"].update(word.language for word in result.words if word.language)
        self.detected = self.detected or getattr(result.recognition, "language", None)
        for name, tag in result.recognition.tags.items() if result.recognition else ():
            if tag:
                self.tags[name][tag] += 1 + len(result.words)

    @property
    def expected(self) -> str | None:
        """The language that the model has reported so far, once there are enough words to tell."""
        return next((code for code, count in self.tags["language"].most_common(1) if count >= TELLING_WORDS), None)

    def settle(self, words: Sequence[Word], channel: int = 0, last: bool = False) -> None:
        segments = list(self.signals[channel].segmenter.feed(words, last))
        for segment in segments:
            language = segment.words[0].language or self.told(segment.text, " ".join(x.text for x in segments))
            insort(self.waiting, replace(segment, channel=channel, language=language), key=lambda x: x.start)

    def told(self, *texts: str) -> str | None:
        """The language of the first text that tells one, and else the last segment's."""
        last = next((segment.language for segment in self.waiting[-1:] or self.segments[-1:]), None) or self.language
        if len(self.languages) == 1:
            return self.languages[0]
        return next(filter(None, (text_language(text, self.languages, last) for text in texts)), last)

    def released(self, horizon: float) -> list[Segment]:
        """In order of their starts, and without the words that another signal has already given."""
        new = []
        while self.waiting and self.waiting[0].start <= horizon:
            segment = self.waiting.pop(0)
            self.recent = [other for other in self.recent if other.end > segment.start - 1]
            others = [other.words for other in self.recent if other.channel != segment.channel]
            if twice := [word for words in others for word in repeated(segment.words, words)]:
                span = twice[0].start, twice[-1].end
                log_span(segment.channel or 0, span, "dropped %r, as another channel has it", joined(twice))
                rest = Segmenter().feed([word for word in segment.words if word not in twice], last=True)
                for part in rest:
                    part = replace(part, channel=segment.channel, language=segment.language)
                    insort(self.waiting, part, key=lambda x: x.start)
                continue
            self.recent.append(segment)
            self.speaking.add(segment.channel or 0)
            new.append(segment)
        self.segments += new
        return [self.labelled(segment) for segment in new]

    def labelled(self, segment: Segment) -> Segment:
        if len(self.speaking) < 2:
            return replace(segment, channel=None)
        return replace(segment, words=tuple(replace(word, channel=segment.channel) for word in segment.words))

    def flush(self) -> list[Segment]:
        for channel, signal in self.signals.items():
            self.settle(signal.unsettled, channel, last=True)
            signal.unsettled = []
        return self.released(math.inf)

    def finish(self, damage: Iterable[Span] = ()) -> Transcript:
        self.flush()
        sizes: Counter[str] = Counter()
        for segment in self.segments:
            if segment.language:
                sizes[segment.language] += len(segment.text.encode())
        counts = self.tags | {"language": sizes}
        tags: dict[str, Any] = {name: max(own, key=own.__getitem__, default=None) for name, own in counts.items()}
        language = tags.pop("language")
        segments = tuple(replace(self.labelled(x), language=x.language or language) for x in self.segments)
        words = [word for segment in segments for word in segment.words]
        unrecognized = tuple(merged(span for channel in self.signals for span in self.wordless(channel)))
        language = language or self.language or self.detected
        return Transcript(
            joined(words), language, self.done, segments, damage=(*damage,), unrecognized=unrecognized, **tags
        )

    def wordless(self, channel: int) -> Iterator[Span]:
        """A signal's unrecognized spans, less what a pass over an overlap has given words."""
        spans = merged(self.signals[channel].unrecognized)
        words = [word for x in self.segments if spans and x.channel == channel for word in x.words]
        for start, end in spans:
            first, stop = (
                bisect_right(words, start, key=attrgetter("end")),
                bisect_left(words, end, key=attrgetter("start")),
            )
            edges = [start, *(time for word in words[first:stop] for time in (word.start, word.end)), end]
            least = POLICY.least_missed if first < stop else 0
            yield from ((a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if b - a >= least)

    @property
    def is_foreign(self) -> bool:
        """Whether nearly all of the recording is in a language that the model lacks."""
        spans = {(word.start, word.end): word.confidence for segment in self.segments for word in segment.words}
        speech = self.foreign_seconds + sum(
            (end - start) * sure**POLICY.confidence_power for (start, end), sure in spans.items()
        )
        least = max(POLICY.least_refused if self.nonsense else POLICY.least_wordless, POLICY.refused_share * speech)
        return self.done >= POLICY.shortest_refused and self.foreign_seconds >= least

    def as_decoded(self, damage: Iterable[Span]) -> Transcript:
        """With the words that were dropped as nonsense."""
        self.segments += Segmenter().feed(sorted(self.nonsense, key=lambda word: word.start), last=True)
        self.segments.sort(key=lambda segment: segment.start)
        return self.finish(damage)
