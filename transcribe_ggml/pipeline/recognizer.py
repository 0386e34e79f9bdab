"""From chunks to words that can be trusted: a batched first pass, and then a bounded loop of retries."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

import numpy as np

from ..arrays import Array
from ..audio import SAMPLE_RATE
from ..audio.levels import STEP_SECONDS, amplified, dynamic_range, is_silent, levels, runs, speaking_level
from ..audio.samples import Gap
from ..families.base import TOO_SHORT, Family, Options, Recognition
from ..nn.silero import WINDOW, Vad
from ..text.detokenize import detokenize
from ..transcript import Word, joined
from . import review
from .batching import batches
from .chunks import PAUSE, Chunk, Span, log_span, merged, split
from .clips import Clip, prepared
from .policy import POLICY
from .review import Speech
from .source import cuts
from .words import timed, untimed

VAD_LEVEL = -24.0  # dBFS


@dataclass
class ChunkResult:
    words: list[Word] = field(default_factory=list)
    recognition: Recognition | None = None  # the first pass's
    unrecognized: list[Span] = field(default_factory=list)
    foreign_seconds: float = 0  # of the speech in those that seems to be in a language that the model lacks
    nonsense: list[Word] = field(default_factory=list)  # what the model made of it


@dataclass(frozen=True)
class Recognizer:
    family: Family
    vad: Vad
    options: Options
    rejects_foreign: bool = False  # speech in a language that the model lacks

    def recognize(self, chunks: Sequence[Chunk], expected: Sequence[str | None]) -> Iterator[tuple[int, ChunkResult]]:
        """Each chunk's index and result, a batch at a time. `expected` are the languages of their recordings so far."""
        clips = [prepared(chunk, self.family.traits) for chunk in chunks]
        for index, recognition in self.passes(clips, expected):
            yield index, Review(self, chunks[index], expected[index]).result(clips[index], recognition)

    def passes(self, clips: Sequence[Clip], expected: Sequence[str | None]) -> Iterator[tuple[int, Recognition]]:
        traits, sizes = self.family.traits, [clip.chunk.samples.size for clip in clips]
        yield from ((i, Recognition([])) for i, size in enumerate(sizes) if size < TOO_SHORT)
        if traits.pads_clips:
            sizes = [round(traits.chunk_seconds * SAMPLE_RATE) * (size >= TOO_SHORT) for size in sizes]
        for batch in batches(sizes, self.family):
            options = replace(self.options, expected=tuple(expected[index] for index in batch))
            self.family.backend.check_files()
            results = self.family.recognize([clips[index].chunk.samples for index in batch], options)
            yield from ((index, results.pop(0)) for index in batch)

    def clips(self, blocks: Iterable[Array | Gap]) -> Iterator[Chunk]:
        """What the first pass would get of a recording."""
        traits = self.family.traits
        clips = (prepared(chunk, traits).chunk for chunk, _ in cuts(blocks, traits, self.probabilities))
        return (clip for clip in clips if clip.samples.size >= TOO_SHORT)

    def first_speech(self, blocks: Iterable[Array | Gap]) -> Array:
        """A clip from where the VAD first finds speech, or else the first clip."""
        first = None
        for clip in self.clips(blocks):
            speech = Speech(clip, self.probabilities)
            if speech.seconds(*clip.span) >= POLICY.least_speech:
                return clip.between(review.speech_extent(speech, *clip.span)[0], clip.span[1]).samples
            first = first or clip
        return first.samples if first else np.zeros(TOO_SHORT, np.float32)

    def probabilities(self, chunk: Chunk) -> Array:
        """The VAD's, at a level of their own: a quiet voice is not judged beside a loud one."""
        if chunk.samples.size < WINDOW:
            return np.zeros(1)
        return self.vad(amplified(chunk.samples, speaking_level(levels(chunk.samples)), VAD_LEVEL))


class Review:
    """Takes one chunk from its first pass to its result."""

    def __init__(self, recognizer: Recognizer, chunk: Chunk, expected: str | None) -> None:
        self.recognizer, self.chunk, self.expected = recognizer, chunk, expected
        self.family, self.traits, self.options = recognizer.family, recognizer.family.traits, recognizer.options
        self.speech = Speech(chunk, recognizer.probabilities)
        self.log = partial(log_span, chunk.channel)
        self.tried: list[tuple[Span, float]] = []

    def result(self, clip: Clip, recognition: Recognition) -> ChunkResult:
        if not clip.chunk.samples.size:
            return ChunkResult()
        start, end = clip.chunk.span
        zeros = [(start + a * STEP_SECONDS, start + b * STEP_SECONDS) for a, b in runs(is_silent(clip.level))]
        for span in (self.speech.start, start), (end, self.speech.end), *zeros:
            if span[1] - span[0] > PAUSE * STEP_SECONDS:
                self.speech.exclude(*span)
        words = self.words(clip, recognition)
        result = ChunkResult(words, replace(recognition, rescorer=None))  # which may hold a decoder's memory
        if words and self.options.translate:  # its words do not follow the speech, so their gaps mean nothing
            return result
        if not review.missed_speech(words, self.speech, self.traits.confidence_power):
            return result
        self.tried.append((clip.chunk.span, clip.dbfs))
        result.words = self.retried(words, POLICY.budget * self.cost(clip))
        if self.recognizer.rejects_foreign:
            self.reject_foreign(result)
        for span in review.missed_speech(result.words, self.speech, confidence_power=None):
            self.log(span, "unrecognized, as the VAD finds speech and no attempt gave words")
            result.unrecognized.append(span)
        return result

    def words(self, clip: Clip, recognition: Recognition) -> list[Word]:
        """Of one attempt, in as many parts as the model needs."""
        queue, words = [(clip, recognition)], []
        while queue:
            clip, recognition = queue.pop(0)
            if recognition.split is None:
                words += self.filtered(clip, recognition)
                continue
            self.log(clip.chunk.span, "retried in two parts, as %s", recognition.split.reason)
            parts = split(self.chunk.between(*clip.chunk.span), recognition.split.earliest, recognition.split.latest)
            queue += self.attempts([prepared(part, self.traits) for part in parts], [self.expected] * len(parts))
        return sorted(words, key=lambda word: word.start)

    def attempts(self, clips: Sequence[Clip], expected: Sequence[str | None]) -> list[tuple[Clip, Recognition]]:
        self.tried += [(clip.chunk.span, clip.dbfs) for clip in clips]
        found = dict(self.recognizer.passes(clips, expected))
        return [(clip, found[index]) for index, clip in enumerate(clips)]

    def filtered(self, clip: Clip, recognition: Recognition) -> list[Word]:
        """A pass's words, less those that the model invented."""
        decoded, (start, end) = detokenize(recognition.tokens, self.family.tokenizer), clip.chunk.span
        if self.options.vocabulary and recognition.rescorer:
            decoded = self.options.vocabulary.apply(decoded, recognition.tokens, recognition.rescorer)
        if self.traits.word_times:
            words = timed(decoded, start, self.family.frame_seconds, clip.level, end - start, recognition.language)
        else:
            words = untimed(decoded, *review.speech_extent(self.speech, start, end), recognition.language)
        for group in list(review.word_groups(words)):
            if review.is_hallucination(group, self.speech, recognition.suspects_silence, self.traits.autoregressive):
                words = self.without(words, group, "the VAD finds no speech")
        for guess in review.guesses(words, self.traits.autoregressive):
            words = self.without(words, [guess], "it is a lone guess")
        return [replace(word, no_speech=recognition.no_speech) for word in words] if recognition.no_speech else words

    def without(self, words: list[Word], dropped: Sequence[Word], reason: str) -> list[Word]:
        if dropped:
            self.log((dropped[0].start, dropped[-1].end), "dropped %r, as %s", joined(dropped), reason)
        return [word for word in words if word not in dropped]

    def cost(self, clip: Clip) -> float:
        return self.traits.chunk_seconds / 2 if self.traits.pads_clips else clip.chunk.samples.size / SAMPLE_RATE

    def retried(self, words: list[Word], budget: float) -> list[Word]:
        for _ in range(POLICY.rounds):
            queue = []
            for span in review.retry_spans(words, self.speech, self.traits.confidence_power):
                own = [word for word in words if review.is_within(word, *span)]
                how, clips = self.next_attempt(span, review.has_enough_text(own, self.speech.seconds(*span)))
                if clips and (cost := sum(map(self.cost, clips))) <= budget:
                    budget -= cost
                    queue.append((span, how, clips))
            if not queue:
                break
            batch = [clip for *_, clips in queue for clip in clips]
            done = iter(self.attempts(batch, [self.language_near(words, clip.chunk.span[0]) for clip in batch]))
            for span, how, clips in queue:
                new = [word for _ in clips for word in self.words(*next(done))]
                words = self.improved(words, span, new, how)
        return words

    def language_near(self, words: Sequence[Word], time: float) -> str | None:
        return min(words, key=lambda word: abs(word.start - time)).language if words else self.expected

    def next_attempt(self, span: Span, is_garbled: bool) -> tuple[str, list[Clip]]:
        """The first way of giving it to the model that has not been tried, and its name."""
        retry_levels = [self.traits.clean_level or self.traits.best_level] if is_garbled else self.traits.retry_levels
        alone = self.chunk.between(*span)
        ways = {"alone": [alone]}
        if not is_garbled and span[1] - span[0] >= POLICY.shortest_split:
            ways["in halves"] = split(alone)
        elif not is_garbled and self.traits.word_times:
            ways["in context"] = [self.chunk.between(span[0] - POLICY.context, span[1] + POLICY.context)]
        for (way, parts), dbfs in product(ways.items(), retry_levels):
            clips = [prepared(part, self.traits, dbfs) for part in parts]
            clips = [clip for clip in clips if clip.chunk.samples.size >= TOO_SHORT]
            if not all(any(review.is_same_attempt((x.chunk.span, dbfs), old) for old in self.tried) for x in clips):
                return f"{way} at {dbfs:.0f} dBFS", clips
        return "", []

    def improved(self, words: list[Word], span: Span, new: list[Word], how: str) -> list[Word]:
        old, new = ([word for word in some if review.is_within(word, *span)] for some in (words, new))
        before, after = ([w for w in words if w not in old and (w.start < span[0]) == side] for side in (True, False))
        for neighbours, edge in (before[-1:], 0), (after[:1], -1):  # whose sound may reach into the span
            if new and neighbours and review.is_echo(new[edge], neighbours[0]):
                del new[edge]
        best = review.better_of(old, new, self.traits.skips_speech)
        message = "retried %s, as %r is too little or too unsure for its speech; that gave %r, and %r stands"
        self.log(span, message, how, joined(old), joined(new), joined(best))
        return before + best + after

    def is_foreign(self, words: Sequence[Word], span: Span) -> bool:
        level = levels(self.chunk.between(span[0] - POLICY.group_gap, span[1] + POLICY.group_gap).samples)
        return (
            self.speech.seconds(*span) >= POLICY.least_foreign
            and dynamic_range(level) >= POLICY.clear_range
            and review.is_nonsense([word for word in words if review.is_within(word, *span)], self.family.languages)
        )

    def reject_foreign(self, result: ChunkResult) -> None:
        """Once a chunk has such speech, its other unsure phrases are taken for more of it."""
        suspects = review.retry_spans(result.words, self.speech, self.traits.confidence_power)
        spans = [span for span in suspects if self.is_foreign(result.words, span)]
        for phrase in review.phrases(result.words) if spans else ():
            is_inside = any(review.is_within(phrase[0], *span) for span in spans)
            if is_inside or review.confidence(phrase) < POLICY.even_confidence:
                result.words = self.without(result.words, phrase, "it seems to be in a language that the model lacks")
                result.nonsense += phrase
                result.unrecognized.append((phrase[0].start, phrase[-1].end))
        result.foreign_seconds = sum(self.speech.seconds(*span) for span in merged(spans + result.unrecognized))
