"""Live transcription: samples in as they come, settled text and a draft out."""

import math
from dataclasses import replace
from typing import Protocol

import numpy as np

from ..arrays import Array
from ..audio import SAMPLE_RATE
from ..audio.levels import STEP, pause_levels
from ..audio.samples import ArrayReader, mono
from ..errors import TranscribeError
from ..families.base import Family, StreamingDecoder
from ..nn.silero import WINDOW
from ..text.detokenize import DecodedToken, bare, detokenize
from ..transcript import Transcript, Update, Word, joined
from .builder import TranscriptBuilder
from .chunks import Chunk, best_pause, quietest
from .overlap import SAME_TIME, splice
from .policy import POLICY
from .recognizer import Recognizer
from .words import timed

# In seconds.
USUAL_LATENCY = 0.6  # between two passes over the window
HISTORY = 4.0  # of settled speech that a pass decodes again
LONGEST_HISTORY = 12.0  # with the draft, however long its words
AGREED_AGE, OLDEST_DRAFT = 1.6, 4.0  # at which a word settles: if two passes agree on it, and regardless
LONGEST_STEP = 15.0  # of a large block that an engine gets at once
PHRASE_PAUSE = 0.6

DRAFT_GROWTH = 1.4  # of a phrase between two drafts, so that all of them cost no more than 3.5 passes over it


class Engine(Protocol):
    def feed(self, samples: Array, now: float, last: bool, more: bool) -> tuple[list[Word], list[Word]]:
        """The newly settled words and the draft, given the samples up to `now`. If `more` wait, it needs no draft."""


def words_in(chunk: Chunk, recognizer: Recognizer, builder: TranscriptBuilder, settled_to: float) -> list[Word]:
    """What is unrecognized before `settled_to` stays so, since no later pass will give its words."""
    ((_, result),) = recognizer.recognize([chunk], [builder.expected])
    builder.note(result)
    builder.signals[0].unrecognized += [
        (start, min(end, settled_to)) for start, end in result.unrecognized if start < settled_to
    ]
    return result.words


class NativeEngine:
    """For a model that streams by itself. Its tokens are final, but the last word may get more of them."""

    def __init__(self, family: Family, decoder: StreamingDecoder) -> None:
        self.family, self.decoder = family, decoder
        self.tokens: list[DecodedToken] = []
        self.begun = False

    def feed(self, samples: Array, now: float, last: bool, more: bool) -> tuple[list[Word], list[Word]]:
        self.family.backend.check_files()
        self.tokens += self.decoder.feed(samples, last)
        decoded = detokenize(self.tokens, self.family.tokenizer)
        words = timed(decoded, 0, self.family.frame_seconds, np.empty(0), now)
        if words and self.begun and not self.family.tokenizer.token_bytes(self.tokens[0].id).startswith(b" "):
            words[0] = replace(words[0], spaced=False)
        settled = len(words) - (bool(words) and not last and now - words[-1].end < OLDEST_DRAFT)
        if settled:
            self.tokens, self.begun = self.tokens[decoded[settled - 1].end :], True
        return words[:settled], words[settled:]


class WindowEngine:
    """For any model: decodes the last few seconds again and again, and settles words once they are old enough."""

    def __init__(self, recognizer: Recognizer, latency: float, builder: TranscriptBuilder) -> None:
        self.recognizer, self.latency, self.builder = recognizer, latency, builder
        self.window = Chunk(0, np.empty(0, np.float32))
        self.decoded_to = self.settled_to = 0.0
        self.recent: list[Word] = []  # the last settled words
        self.draft: list[Word] = []

    def feed(self, samples: Array, now: float, last: bool, more: bool) -> tuple[list[Word], list[Word]]:
        self.window = Chunk(self.window.start, np.concatenate([self.window.samples, samples]))
        settled, longest = [], round(max(self.recognizer.family.traits.chunk_seconds, LONGEST_STEP) * SAMPLE_RATE)
        while self.window.samples.size > longest:
            settled += self.catch_up(Chunk(self.window.start, self.window.samples[:longest]))
        if last or (not more and now - self.decoded_to >= self.latency - 1e-6):
            settled += self.slide(self.window, now, last)
        return settled, self.draft

    def catch_up(self, head: Chunk) -> list[Word]:
        """As in a recording, what comes before a pause is decoded only once."""
        level, undecoded = pause_levels(head.samples), round(self.settled_to * SAMPLE_RATE - head.start) // STEP
        if not (pause := STEP * best_pause(level, level.size, self.recognizer.family.traits.pads_clips, undecoded)):
            return self.slide(head, head.end / SAMPLE_RATE, last=False)
        words = self.unsettled(
            words_in(Chunk(head.start, head.samples[:pause]), self.recognizer, self.builder, math.inf)
        )
        self.window, self.recent, self.draft = Chunk(head.start + pause, self.window.samples[pause:]), [], []
        self.decoded_to = self.settled_to = self.window.start / SAMPLE_RATE
        return words

    def slide(self, head: Chunk, now: float, last: bool) -> list[Word]:
        words = self.unsettled(words_in(head, self.recognizer, self.builder, now if last else now - OLDEST_DRAFT))
        count = (
            len(words) if last else next((i for i, word in enumerate(words) if not self.settles(word, now)), len(words))
        )
        settled, self.draft, self.decoded_to = words[:count], words[count:], now
        self.recent = (self.recent + settled)[-20:]
        self.settled_to = max(
            self.recent[-1].end if self.recent else 0, min(now - OLDEST_DRAFT, *(w.start for w in self.draft), now)
        )
        # The window opens between two words, where it cuts none in half.
        opening = self.settled_to - HISTORY
        opening = next(
            (word.start - 0.1 for word in self.recent if word.start <= opening + 0.1 < word.end + 0.1), opening
        )
        self.window = self.window.between(max(opening, now - LONGEST_HISTORY), self.window.end / SAMPLE_RATE)
        return settled

    def unsettled(self, words: list[Word]) -> list[Word]:
        if not self.recent:
            return words
        last = self.recent[-1]
        _, start = splice([last], words, last.start + 1e-3, SAME_TIME)
        return [replace(word, start=max(word.start, last.end), end=max(word.end, last.end)) for word in words[start:]]

    def settles(self, word: Word, now: float) -> bool:
        agreed = any(
            bare(old.text) == bare(word.text) and abs(old.start - word.start) <= SAME_TIME for old in self.draft
        )
        return now - word.end >= (AGREED_AGE if agreed else OLDEST_DRAFT)


class PhraseEngine:
    """For a model that gives no word times: settles a whole phrase at the pause after it."""

    def __init__(self, recognizer: Recognizer, latency: float, builder: TranscriptBuilder) -> None:
        self.recognizer, self.latency, self.builder = recognizer, latency, builder
        self.window = Chunk(0, np.empty(0, np.float32))
        self.looked_to = 0.0
        self.drafted = 0  # samples of the window
        self.draft: list[Word] = []

    def feed(self, samples: Array, now: float, last: bool, more: bool) -> tuple[list[Word], list[Word]]:
        self.window = Chunk(self.window.start, np.concatenate([self.window.samples, samples]))
        if now - self.looked_to < self.latency - 1e-6 and not last:
            return [], self.draft
        self.looked_to, settled = now, []
        while end := self.phrase_end(speech := self.recognizer.probabilities(self.window) > POLICY.no_speech, last):
            start, held = self.window.start, self.window.samples
            settled += words_in(Chunk(start, held[:end]), self.recognizer, self.builder, math.inf)
            self.window, self.drafted, self.draft = Chunk(start + end, held[end:]), 0, []
        if speech.any() and not more and self.window.samples.size >= DRAFT_GROWTH * self.drafted:
            self.draft = words_in(self.window, self.recognizer, self.builder, settled_to=0)
            self.drafted = self.window.samples.size
        return settled, self.draft

    def phrase_end(self, speech: Array, last: bool) -> int:
        """In samples of the window; 0 while it goes on."""
        size, longest = self.window.samples.size, round(self.recognizer.family.traits.chunk_seconds * SAMPLE_RATE)
        pause, spoken = round(PHRASE_PAUSE * SAMPLE_RATE / WINDOW), np.flatnonzero(speech[: longest // WINDOW])
        before_pauses = spoken[np.diff(spoken, append=min(speech.size, longest // WINDOW)) > pause]
        if last and size <= longest:
            return size
        if before_pauses.size:
            return int(before_pauses[-1] + pause // 2) * WINDOW
        if size <= longest:
            return 0
        return STEP * quietest(pause_levels(self.window.samples), longest // STEP // 2, longest // STEP)


class Stream:
    """Live speech, made by `Model.stream`. It mixes its channels, and never raises `LanguageError`."""

    def __init__(self, recognizer: Recognizer, sample_rate: int, latency: float | None) -> None:
        family, options = recognizer.family, recognizer.options
        self._reader, self._builder = ArrayReader(sample_rate), TranscriptBuilder(options.language, family.languages)
        decoder = None if options.vocabulary else family.streaming_decoder(options, latency)
        engine = WindowEngine if family.traits.word_times else PhraseEngine
        self._engine: Engine | None = (
            NativeEngine(family, decoder) if decoder else engine(recognizer, latency or USUAL_LATENCY, self._builder)
        )
        self._samples, self._begun, self._ended = 0, False, False

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        """An error is not kept waiting: the last words are then settled by `finish`, if it is called."""
        self._ended = True
        if error is None:
            self._settle()

    def feed(self, samples: Array, *, more: bool = False) -> Update:
        """Takes the next audio, and gives the text that it settles and a draft of the rest.

        Args:
            samples: An array of any length, at the stream's sample rate.
            more: Further samples already wait. No draft is made then, so it catches up as fast as `transcribe`.
        """
        if self._ended or not self._engine:
            raise TranscribeError("this stream has ended; open another with model.stream()")
        return self._feed(self._engine, samples, last=False, more=more)

    def finish(self) -> Transcript:
        """Settles the rest, also after the `with` block. The result's text starts with every `final` so far."""
        self._settle()
        return self._builder.finish()

    def _settle(self) -> None:
        if self._engine:
            self._feed(self._engine, np.empty(0), last=True, more=False)
        self._engine = None

    def _feed(self, engine: Engine, samples: Array, last: bool, more: bool) -> Update:
        held, final = np.concatenate([np.empty(0, np.float32), *map(mono, self._reader.feed(samples, last))]), ""
        blocks = np.array_split(held, math.ceil(held.size / SAMPLE_RATE / LONGEST_STEP) or 1)
        words: list[Word] = []
        for block in blocks:
            is_newest = block is blocks[-1]
            self._samples += block.size
            self._builder.done = self._samples / SAMPLE_RATE
            settled, draft = engine.feed(block, self._builder.done, last and is_newest, more or not is_newest)
            self._builder.settle(settled)
            final += joined(settled, continuing=self._begun)
            self._begun |= bool(settled)
            words += settled
        return Update(final, joined(draft, continuing=self._begun), tuple(words))
