"""From chunks to words that can be trusted.

The model hears everything. The speech detector is a second opinion, asked only where the model is unsure of some
words, or gives none for a stretch that has sound. So it cannot remove a speaker, and clear speech never pays for it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from ..audio import SAMPLE_RATE
from ..audio.levels import SILENT, STEP, TARGET_LEVEL, conditioned, is_steady, levels
from ..families.base import Family, Options, Recognition
from ..ggml import Array
from ..nn.silero import WINDOW, SpeechDetector
from ..text.spelling import Spelled, has_letters, spell
from ..transcript import Word, joined
from .batching import TOO_SHORT, batches
from .chunks import Chunk, halves
from .words import timed, untimed

MOST_ZEROS = 0.12  # a larger share of them at its ends upsets a model's normalisation, and is trimmed
# dBFS. Parakeet can give nothing at all for clear speech that has very quiet moments. At the second level those sink
# under its features' floor, and it hears again.
ATTEMPT_LEVELS = (None, -52.0, TARGET_LEVEL)

# In seconds.
ISLAND_GAP = 1.0  # between words that are judged apart
MISSING = 1.0  # without a word
EDGE = 0.25  # around a word, which may still be part of it
LEAST_SPEECH = 0.4
SHORTEST_SKIPPING = 4.0  # of speech, in which a model may skip a sentence

# Speech gives about 15 bytes of UTF-8 a second, in Latin letters or Chinese characters alike.
FEW_BYTES, MORE_TEXT = 9, 1.25

SURE_WORDS, SURE_CONFIDENCE = 4, 0.8
SECOND_TRY_CONFIDENCE = 0.65  # asked often enough, a model finds words in any murmur
NO_SPEECH, SPEECH = 0.2, 0.6  # the detector's probabilities
OPEN_CAPTION = re.compile(r"[(\[][^)\]]*$")
SYLLABLE_WINDOWS = 3  # of the detector's


@dataclass
class Heard:
    words: list[Word] = field(default_factory=list)
    recognition: Recognition | None = None


def prepared(chunk: Chunk, target: float | None) -> tuple[Chunk, Array]:
    """The chunk as the model should get it, which is empty if nothing in it moves, and its levels."""
    level = levels(chunk.samples)
    sounding = np.flatnonzero(level > SILENT + 1)
    if not sounding.size or is_steady(level):
        return Chunk(chunk.start, chunk.samples[:0]), level[:0]
    first, end = sounding[0], sounding[-1] + 1
    if end - first >= (1 - MOST_ZEROS) * level.size:
        first, end = 0, level.size
    samples, level = chunk.samples[first * STEP : end * STEP], level[first:end]
    return Chunk(chunk.start + int(first) * STEP, conditioned(samples, level, target)), level


def between(chunk: Chunk, start: float, end: float) -> Chunk:
    first, last = (max(0, round(time * SAMPLE_RATE) - chunk.start) for time in (start, end))
    return Chunk(chunk.start + first, chunk.samples[first:last])


def confidence(words: Sequence[Word]) -> float:
    return sum(word.confidence for word in words) / len(words)


def islands(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """A caption, such as [Door closes], stays in one."""
    starts = [i for i, word in enumerate(words) if not i or word.start - words[i - 1].end > ISLAND_GAP]
    starts = [i for i in starts if not OPEN_CAPTION.search(joined(words[max(0, i - SURE_WORDS) : i]))]
    return (words[start:end] for start, end in pairwise([*starts, len(words)]))


class Ear:
    def __init__(self, family: Family, detector: SpeechDetector, options: Options) -> None:
        self.family, self.detector, self.options = family, detector, options

    def hear(
        self,
        chunks: Sequence[Chunk],
        expected: Sequence[str | None] = (),
        targets: Sequence[float | None] = ATTEMPT_LEVELS,
    ) -> Iterator[tuple[int, Heard]]:
        """Each chunk's index and words, a batch at a time. `expected` are the languages of their recordings so far."""
        ready = [prepared(chunk, targets[0]) for chunk in chunks]
        sizes = [chunk.samples.size for chunk, _ in ready]
        yield from ((i, Heard()) for i, size in enumerate(sizes) if size < TOO_SHORT)
        if self.family.pads_clips:
            sizes = [round(self.family.longest_seconds * SAMPLE_RATE) * (size >= TOO_SHORT) for size in sizes]
        for batch in batches(sizes, self.family):
            options = replace(self.options, expected=tuple(expected[index] for index in batch) if expected else ())
            results = self.family.recognize([ready[index][0].samples for index in batch], options)
            for index in batch:
                yield index, self.checked(results.pop(0), *ready[index], targets)

    def checked(self, result: Recognition, chunk: Chunk, level: Array, targets: Sequence[float | None]) -> Heard:
        """Without what the model invented. What it missed is tried alone, at the next level."""
        spelled = self.spelled(result)
        result = replace(result, evidence=None)  # which may hold a decoder's memory
        if not result.is_whole:
            return Heard([word for part in self.again(halves(chunk), result, targets) for word in part], result)
        if self.family.times_words:
            words = timed(
                spelled, chunk.start / SAMPLE_RATE, self.family.frame_seconds, level, chunk.samples.size / SAMPLE_RATE
            )
        else:
            words = self.spanning(spelled, result, chunk, targets)
        words = [word for part in islands(words) if self.is_real(part, chunk, result.is_doubtful) for word in part]
        # Words that do not follow the speech, such as a translation's, leave gaps that mean nothing.
        if not (words and (self.options.translate or not self.family.times_words)):
            words += self.recovered(words, result, chunk, targets)
        return Heard(sorted(words, key=lambda word: word.start), result)

    def recovered(
        self, words: Sequence[Word], result: Recognition, chunk: Chunk, targets: Sequence[float | None]
    ) -> list[Word]:
        skips = self.family.skips_speech  # whatever its level, so ask for as long as that brings words
        later = (targets if words else targets[1:][-1:]) if skips else targets[1:]
        attempts = self.again(list(self.missed(words, chunk)), result, later) if later else []
        return [
            word
            for found in filter(None, attempts)
            if confidence(found) >= SECOND_TRY_CONFIDENCE or (skips and len(found) >= SURE_WORDS)
            for word in found
        ]

    def again(self, parts: Sequence[Chunk], whole: Recognition, targets: Sequence[float | None]) -> list[list[Word]]:
        heard = dict(self.hear(parts, [whole.language] * len(parts), targets))
        return [heard[index].words for index in range(len(parts))]

    def spelled(self, result: Recognition) -> list[Spelled]:
        spelled = spell(result.tokens, self.family.tokenizer)
        if self.options.vocabulary and result.evidence:
            spelled = self.options.vocabulary.apply(spelled, result.tokens, result.evidence)
        return spelled

    def spanning(
        self, spelled: Sequence[Spelled], result: Recognition, chunk: Chunk, targets: Sequence[float | None]
    ) -> list[Word]:
        """For a model that gives no word times. They span the chunk's speech, and only their number shows a gap."""
        speech, start, end = self.probabilities(chunk), chunk.start / SAMPLE_RATE, chunk.end / SAMPLE_RATE
        if (times := start + np.flatnonzero(speech > NO_SPEECH) * WINDOW / SAMPLE_RATE).size:
            start, end = max(start, float(times[0]) - EDGE), min(end, float(times[-1]) + EDGE)
        words = untimed(spelled, start, end)
        seconds, size = (speech > SPEECH).sum() * WINDOW / SAMPLE_RATE, len(joined(words).encode())
        if words and seconds >= SHORTEST_SKIPPING and size < FEW_BYTES * seconds:
            again = [word for part in self.again(halves(chunk), result, targets[:1]) for word in part]
            return again if len(joined(again).encode()) > MORE_TEXT * size else words
        return words

    def probabilities(self, chunk: Chunk) -> Array:
        return np.concatenate([*self.speech(chunk)])

    def speech(self, chunk: Chunk) -> Iterable[Array]:
        """The detector's probabilities, in blocks."""
        level = levels(chunk.samples)
        if chunk.samples.size < WINDOW or is_steady(level):
            return [np.zeros(1)]
        return self.detector.blocks(conditioned(chunk.samples, level, TARGET_LEVEL))

    def is_real(self, island: Sequence[Word], chunk: Chunk, is_doubtful: bool) -> bool:
        if not any(has_letters(word.text) for word in island):  # a model may give a full stop for silence
            return False
        if len(island) >= SURE_WORDS and confidence(island) >= SURE_CONFIDENCE and not is_doubtful:
            return True
        around = between(chunk, island[0].start - ISLAND_GAP, island[-1].end + 2 * EDGE)
        if is_doubtful and confidence(island) < SECOND_TRY_CONFIDENCE:
            return any((block > SPEECH).sum() >= SYLLABLE_WINDOWS for block in self.speech(around))
        return any(block.max() > NO_SPEECH for block in self.speech(around))

    def missed(self, words: Sequence[Word], chunk: Chunk) -> Iterator[Chunk]:
        """Stretches that have speech and no words."""
        starts = [chunk.start / SAMPLE_RATE, *(word.end + EDGE for word in words)]
        ends = [*(word.start - EDGE for word in words), chunk.end / SAMPLE_RATE]
        for start, end in zip(starts, ends, strict=True):
            if end - start < (MISSING if words else LEAST_SPEECH):
                continue
            gap = between(chunk, start, end)
            times = start + np.flatnonzero(self.probabilities(gap) > SPEECH) * WINDOW / SAMPLE_RATE
            for run in np.split(times, np.flatnonzero(np.diff(times) > ISLAND_GAP) + 1):
                if run.size * WINDOW >= LEAST_SPEECH * SAMPLE_RATE:
                    yield between(gap, run[0] - 2 * EDGE, run[-1] + 2 * EDGE)
