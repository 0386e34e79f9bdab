"""From chunks to words that can be trusted.

The model hears everything. The speech detector is a second opinion, asked only where the model is unsure of some
words, or gives none for a stretch that has sound. So it cannot remove a speaker, and clear speech never pays for it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from ..audio import SAMPLE_RATE
from ..audio.levels import SILENT, STEP, TARGET_LEVEL, conditioned, is_steady, levels
from ..families.base import Family, Options, Recognition
from ..ggml import Array
from ..nn.silero import WINDOW, SpeechDetector
from ..text.spelling import has_letters, spell
from ..transcript import Word
from .chunks import Chunk
from .words import timed

TOO_SHORT = SAMPLE_RATE // 10  # for a word, and for an encoder's first frame
BATCH_SAMPLES, MOST_PADDING = 30 * SAMPLE_RATE, 0.1
MOST_ZEROS = 0.12  # a larger share of them at its ends upsets a model's normalisation, and is trimmed
# dBFS. Parakeet can give nothing at all for clear speech that has very quiet moments. At the second level those sink
# under its features' floor, and it hears again.
ATTEMPT_LEVELS = (None, -52.0, TARGET_LEVEL)

# In seconds.
ISLAND_GAP = 1.0  # between words that are judged apart
MISSING = 1.0  # without a word
EDGE = 0.25  # around a word, which may still be part of it
LEAST_SPEECH = 0.4

SURE_WORDS, SURE_CONFIDENCE = 4, 0.8
SECOND_TRY_CONFIDENCE = 0.65  # asked often enough, a model finds words in any murmur
NO_SPEECH, SPEECH = 0.2, 0.6  # the detector's probabilities


@dataclass
class Heard:
    words: list[Word] = field(default_factory=list)
    recognition: Recognition | None = None


def batches(sizes: Sequence[int]) -> Iterator[list[int]]:
    """Indices of clips that are alike in length, and together no longer than one chunk."""
    batch: list[int] = []
    for index in sorted(range(len(sizes)), key=lambda i: -sizes[i]):
        longest = sizes[batch[0]] if batch else 0
        if longest * (len(batch) + 1) > BATCH_SAMPLES or sizes[index] < longest * (1 - MOST_PADDING):
            yield batch
            batch = []
        if sizes[index] >= TOO_SHORT:
            batch.append(index)
    if batch:
        yield batch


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
    starts = [i for i, word in enumerate(words) if not i or word.start - words[i - 1].end > ISLAND_GAP]
    return (words[start:end] for start, end in pairwise([*starts, len(words)]))


class Ear:
    def __init__(self, family: Family, detector: SpeechDetector, options: Options) -> None:
        self.family, self.detector, self.options = family, detector, options

    def hear(
        self, chunks: Sequence[Chunk], targets: Sequence[float | None] = ATTEMPT_LEVELS
    ) -> Iterator[tuple[int, Heard]]:
        """Each chunk's index and words, a batch at a time. What the model missed is tried alone at the next level."""
        ready = [prepared(chunk, targets[0]) for chunk in chunks]
        yield from ((i, Heard()) for i, (chunk, _) in enumerate(ready) if chunk.samples.size < TOO_SHORT)
        for batch in batches([chunk.samples.size for chunk, _ in ready]):
            results = self.family.recognize([ready[index][0].samples for index in batch], self.options)
            for index, result in zip(batch, results, strict=True):
                chunk, level = ready[index]
                words = [
                    w
                    for island in islands(self.words(result, chunk, level))
                    if self.is_real(island, chunk)
                    for w in island
                ]
                missed = list(self.missed(words, chunk)) if targets[1:] else []
                for _, heard in self.hear(missed, targets[1:]):
                    if heard.words and confidence(heard.words) >= SECOND_TRY_CONFIDENCE:
                        words += heard.words
                yield index, Heard(sorted(words, key=lambda word: word.start), replace(result, evidence=None))

    def words(self, result: Recognition, chunk: Chunk, level: Array) -> list[Word]:
        spelled = spell(result.tokens, self.family.tokenizer)
        if self.options.vocabulary and result.evidence:
            spelled = self.options.vocabulary.apply(spelled, result.tokens, result.evidence)
        return timed(
            spelled, chunk.start / SAMPLE_RATE, self.family.frame_seconds, level, chunk.samples.size / SAMPLE_RATE
        )

    def speech(self, chunk: Chunk) -> Array:
        level = levels(chunk.samples)
        if chunk.samples.size < WINDOW or is_steady(level):
            return np.zeros(1)
        return self.detector(conditioned(chunk.samples, level, TARGET_LEVEL))

    def is_real(self, island: Sequence[Word], chunk: Chunk) -> bool:
        if not any(has_letters(word.text) for word in island):  # a model may give a full stop for silence
            return False
        if len(island) >= SURE_WORDS and confidence(island) >= SURE_CONFIDENCE:
            return True
        return bool(
            self.speech(between(chunk, island[0].start - ISLAND_GAP, island[-1].end + 2 * EDGE)).max() > NO_SPEECH
        )

    def missed(self, words: Sequence[Word], chunk: Chunk) -> Iterator[Chunk]:
        """Stretches that have speech and no words."""
        starts = [chunk.start / SAMPLE_RATE, *(word.end + EDGE for word in words)]
        ends = [*(word.start - EDGE for word in words), chunk.end / SAMPLE_RATE]
        for start, end in zip(starts, ends, strict=True):
            if end - start < (MISSING if words else LEAST_SPEECH):
                continue
            gap = between(chunk, start, end)
            times = start + np.flatnonzero(self.speech(gap) > SPEECH) * WINDOW / SAMPLE_RATE
            for run in np.split(times, np.flatnonzero(np.diff(times) > ISLAND_GAP) + 1):
                if run.size * WINDOW >= LEAST_SPEECH * SAMPLE_RATE:
                    yield between(gap, run[0] - 2 * EDGE, run[-1] + 2 * EDGE)
