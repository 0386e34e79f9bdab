"""Judges a chunk's words against the VAD: what to drop, what to retry, and what stays unrecognized.

These are pure functions. `Speech` runs the VAD only where a verdict depends on it, so clear speech never pays for it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from ..arrays import Array
from ..audio import SAMPLE_RATE
from ..audio.tones import without_tones
from ..nn.silero import WINDOW
from ..text.detokenize import bare, has_letters
from ..text.languages import text_language
from ..transcript import Word, joined
from .chunks import Chunk, Span
from .policy import POLICY
from .words import Segmenter

WINDOW_SECONDS = WINDOW / SAMPLE_RATE
OPEN_CAPTION = re.compile(r"[(\[][^)\]]*$")


class Speech:
    """The VAD's probability for each window of a chunk, measured on demand. One that is not yet known counts as 1."""

    def __init__(self, chunk: Chunk, vad: Callable[[Chunk], Array]) -> None:
        self.chunk, self.vad, (self.start, self.end) = chunk, vad, chunk.span
        size = round((self.end - self.start) / WINDOW_SECONDS)
        self.probabilities, self.known = np.ones(size), np.zeros(size, bool)

    def windows(self, start: float, end: float) -> slice:
        first, stop = (min(max(0, round((t - self.start) / WINDOW_SECONDS)), self.known.size) for t in (start, end))
        return slice(first, stop)

    def span(self, first: int, stop: int) -> Span:
        return self.start + first * WINDOW_SECONDS, min(self.end, self.start + stop * WINDOW_SECONDS)

    def exclude(self, start: float, end: float) -> None:
        self.probabilities[self.windows(start, end)], self.known[self.windows(start, end)] = 0, True

    def measured(self, start: float, end: float) -> Array:
        return self.measure(self.windows(start, end))

    def measure(self, part: slice) -> Array:
        if (unknown := ~self.known[part]).any():
            found = self.vad(self.chunk.between(*self.span(part.start, part.stop)))[: unknown.size]
            self.probabilities[part][unknown] = np.pad(found, (0, unknown.size - found.size))[unknown]
            self.known[part] = True
        return self.probabilities[part]

    def seconds(self, start: float, end: float) -> float:
        return np.count_nonzero(self.measured(start, end) > POLICY.speech) * WINDOW_SECONDS

    def share_without_tones(self, start: float, end: float) -> float:
        """Loud hum or music deafens the VAD. Without them it finds more speech, but takes a violin for some."""
        part = self.chunk.between(start, end)
        return float(np.mean(self.vad(part._replace(samples=without_tones(part.samples))) > POLICY.speech))


def confidence(words: Sequence[Word]) -> float:
    return sum(word.confidence for word in words) / max(1, len(words))


def size(word: Word) -> int:
    """In bytes, as it is spoken."""
    return len(word.text.encode()) + word.spaced + POLICY.digit_bytes * sum(map(str.isdigit, word.text))


def longest_seconds(word: Word) -> float:
    """Of speech that it can account for by its size."""
    return size(word) / (POLICY.least_bytes_per_second if word.timed else POLICY.least_untimed_bytes_per_second)


def confident_text(words: Sequence[Word]) -> float:
    """In bytes, of which an unsure word's count little."""
    return sum(size(word) * word.confidence**POLICY.confidence_power for word in words)


def is_within(word: Word, start: float, end: float) -> bool:
    """A word without times of its own may be anywhere in its segment."""
    return start <= (word.start + word.end) / 2 <= end if word.timed else start < word.end and word.start < end


def speech_extent(speech: Speech, start: float, end: float) -> Span:
    """From the first speech between these times to the last, if there is any."""
    if not (times := start + np.flatnonzero(speech.measured(start, end) > POLICY.no_speech) * WINDOW_SECONDS).size:
        return start, end
    return max(start, float(times[0]) - POLICY.word_edge), min(end, float(times[-1]) + POLICY.word_edge)


def phrases(words: Sequence[Word]) -> list[Sequence[Word]]:
    return [segment.words for segment in Segmenter().feed(words, last=True)]


def word_groups(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Runs of words without a long gap. A caption, such as [Door closes], stays in one, and a stray stop is alone."""
    starts = [i for i, word in enumerate(words) if not i or word.start - words[i - 1].end > POLICY.group_gap]
    starts = sorted({*starts, *(i + 1 for i in starts if words[i].text in (".", ",") and words[i + 1 :])})
    starts = [i for i in starts if not OPEN_CAPTION.search(joined(words[max(0, i - POLICY.sure_words) : i]))]
    return (words[start:end] for start, end in pairwise([*starts, len(words)]))


def is_hallucination(group: Sequence[Word], speech: Speech, suspects_silence: bool, generates: bool) -> bool:
    if not any(has_letters(word.text) for word in group):  # a model may give a full stop for silence
        return True
    if len(group) >= POLICY.sure_words and confidence(group) >= POLICY.sure_confidence and not suspects_silence:
        return False
    around = group[0].start - POLICY.group_gap, group[-1].end + POLICY.margin
    if generates:
        guessed = sum(map(size, group)) if confidence(group) < POLICY.guess_confidence else 0
        least, opening = max(POLICY.syllable, guessed / POLICY.most_bytes_per_second), group[0].start + POLICY.group_gap
        is_silent = all(speech.seconds(around[0], end) < least for end in (min(opening, around[1]), around[1]))
    else:
        is_silent = bool(speech.measured(*around).max(initial=0) <= POLICY.no_speech)
    if is_silent and len(group) >= POLICY.telling_words:
        return speech.share_without_tones(group[0].start, group[-1].end) < POLICY.toneless_share
    return is_silent


def guesses(words: Sequence[Word], generates: bool) -> list[Word]:
    """Sentences of one very unsure word amid sure speech. Models make these of a breath or a hesitation."""
    lone = [word for word, *others in phrases(words) if not others and word.confidence < POLICY.guess_confidence]
    return lone if confidence(words) >= (POLICY.least_confidence if generates else POLICY.sure_confidence) else []


def excesses(excess: Array, least: float) -> list[tuple[int, int]]:
    """The ranges with the largest sums, down to `least`, in order."""
    excess, found = excess.copy(), list[tuple[int, int]]()
    while True:
        totals = np.concatenate([[0], excess.cumsum()])
        stop = int((totals - np.minimum.accumulate(totals)).argmax())
        first = stop - int(totals[stop::-1].argmin())
        if totals[stop] - totals[first] < least:
            return sorted(found)
        found.append((first, stop))
        excess[first:stop] = -excess.size


def missed_speech(words: Sequence[Word], speech: Speech, confidence_power: float | None) -> list[Span]:
    """Where there are too few confident words for the seconds of speech. A stray word does not end such a span.

    A word counts as its confidence to `confidence_power`. Without that, only spans with no word at all are given.
    """
    accounted = np.zeros(speech.known.size)
    for word in words:
        part = speech.windows(word.start - POLICY.word_edge, word.end + POLICY.word_edge)
        count, seconds = max(1, part.stop - part.start), longest_seconds(word)
        if word.timed:  # however slowly it is spoken
            seconds = max(seconds, count * WINDOW_SECONDS)
        accounted[part] += (
            accounted.size if confidence_power is None else seconds * word.confidence**confidence_power / count
        )
    while True:
        spoken = np.where(speech.probabilities > POLICY.speech, 1, -POLICY.pause_weight) * WINDOW_SECONDS
        ranges = excesses(spoken - accounted, POLICY.least_missed if words else POLICY.least_speech)
        if not (unknown := [part for part in ranges if not speech.known[slice(*part)].all()]):
            return [speech.span(*part) for part in ranges]
        for first, stop in unknown:
            speech.measure(slice(first, stop))


def phrases_in(words: Sequence[Word], missed: Span) -> list[Word]:
    """All words of the phrases that reach into a span: a few words out of one can be neither retried nor judged."""
    return [word for phrase in phrases(words) if any(is_within(word, *missed) for word in phrase) for word in phrase]


def retry_span(words: Sequence[Word], missed: Span, whole: Span) -> Span:
    """With its phrases, and a margin that reaches no other word."""
    inside = phrases_in(words, missed)
    start, end = min([missed[0], *(word.start for word in inside)]), max([missed[1], *(word.end for word in inside)])
    before = [word.end for word in words if word not in inside and word.start < start]
    after = [word.start for word in words if word not in inside and word.start >= start]
    return max([whole[0], start - POLICY.margin, *before]), min([whole[1], end + POLICY.margin, *after])


def retry_spans(words: Sequence[Word], speech: Speech, confidence_power: float) -> list[Span]:
    """They do not overlap."""
    spans: list[Span] = []
    for missed in missed_speech(words, speech, confidence_power):
        start, end = retry_span(words, missed, (speech.start, speech.end))
        spans.append((spans.pop()[0] if spans and start < spans[-1][1] else start, end))
    return spans


def is_same_attempt(a: tuple[Span, float], b: tuple[Span, float]) -> bool:
    """Of two spans, each with the level at which the model gets it."""
    (starts, ends), apart = zip(a[0], b[0], strict=True), abs(a[1] - b[1])
    return apart < POLICY.same_level and min(ends) - max(starts) >= POLICY.same_span * (max(ends) - min(starts))


def is_echo(a: Word, b: Word) -> bool:
    """Whether two passes gave one spoken word."""
    return bare(a.text) == bare(b.text) and max(a.start, b.start) - min(a.end, b.end) < POLICY.word_edge


def has_enough_text(words: Sequence[Word], seconds: float) -> bool:
    """For so much speech, whatever its confidence."""
    return bool(words) and sum(map(longest_seconds, words)) >= seconds


def better_of(old: Sequence[Word], new: Sequence[Word], skips_speech: bool) -> list[Word]:
    """The better attempt's words, and the other's for any speech that it leaves out."""

    def is_credible(words: Sequence[Word]) -> bool:
        is_sentence = skips_speech and len(words) >= POLICY.sure_words
        return confidence(words) >= (POLICY.even_confidence if is_sentence else POLICY.least_confidence)

    def beyond(words: Sequence[Word], others: Sequence[Word]) -> list[Word]:
        edge = POLICY.word_edge
        return [x for x in words if not any(is_within(x, y.start - edge, y.end + edge) for y in others)]

    if is_credible(new) and confident_text(new) > POLICY.least_gain * confident_text(old):
        kept, added = new, beyond(old, new)
    else:
        kept, added = old, more if is_credible(more := beyond(new, old)) else []
    return sorted([*kept, *(added if len(added) >= POLICY.telling_words else [])], key=lambda word: word.start)


def is_nonsense(words: Sequence[Word], languages: Sequence[str]) -> bool:
    """A strong accent gives unsure words too, but they read as the speaker's language."""
    if confidence(words) < POLICY.guess_confidence and len(words) < POLICY.sentence_words:
        return True
    least = POLICY.least_confidence if len(words) >= POLICY.telling_words else POLICY.even_confidence
    return confidence(words) < least and not text_language(joined(words), languages)
