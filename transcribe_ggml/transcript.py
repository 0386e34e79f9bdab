"""Results. Times are seconds on the recording's own timeline."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Token:
    """Part of a word. Tokens that share a character count as one, and so do those that a vocabulary replaced.

    Attributes:
        id: In the model's vocabulary.
        text: Without a leading space.
        start: In seconds, on the recording's own timeline.
        end: Likewise.
        probability: The model's.
    """

    id: int
    text: str
    start: float
    end: float
    probability: float


@dataclass(frozen=True, slots=True)
class Word:
    """With its punctuation. `tokens`, `language` and `no_speech` are left out of equality and of JSON.

    Attributes:
        text: Without a leading space.
        start: In seconds, on the recording's own timeline.
        end: Likewise.
        confidence: Its least likely token's probability.
        spaced: False where no space comes before it, as within Chinese and Japanese.
        tokens: Its parts.
        timed: False where the model gives no word times: it then has those of its whole segment.
        channel: Counted through the recording's tracks; None where all speech is in one signal.
        language: As the model reports it.
        no_speech: Whisper's probability that its chunk has no speech.
    """

    text: str
    start: float
    end: float
    confidence: float
    spaced: bool = True
    tokens: tuple[Token, ...] = field(default=(), compare=False, repr=False)
    timed: bool = True
    channel: int | None = None
    language: str | None = field(default=None, compare=False, repr=False)
    no_speech: float = field(default=0.0, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Segment:
    """A sentence, or the words between two pauses.

    Attributes:
        text: Its words, joined.
        start: In seconds, on the recording's own timeline.
        end: Likewise.
        words: In order.
        channel: As its words'.
        language: A code, or None where it is unknown.
    """

    text: str
    start: float
    end: float
    words: tuple[Word, ...]
    channel: int | None = None
    language: str | None = None

    @property
    def no_speech(self) -> float:
        """The mean of its words', which may come from several passes."""
        return sum(word.no_speech for word in self.words) / max(1, len(self.words))


@dataclass(frozen=True, slots=True)
class Transcript:
    """What is said in one recording. `str()` gives its text.

    Attributes:
        text: All of it, on one line.
        language: The code of most of the text, or None where it is unknown.
        duration: Of the recording, in seconds.
        segments: By their starts. Those of different channels may overlap.
        emotion: SenseVoice's tag.
        event: Likewise.
        damage: The start and end of each span that could not be decoded.
        unrecognized: The same for speech for which no attempt gave words.
        words: Those of all segments.
        has_word_times: Whether each word is `timed`.
    """

    text: str
    language: str | None
    duration: float
    segments: tuple[Segment, ...]
    emotion: str | None = None
    event: str | None = None
    damage: tuple[tuple[float, float], ...] = ()
    unrecognized: tuple[tuple[float, float], ...] = ()

    @property
    def words(self) -> list[Word]:
        return [word for segment in self.segments for word in segment.words]

    @property
    def has_word_times(self) -> bool:
        return all(word.timed for word in self.words)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Progress:
    """What a `progress` callback gets.

    Attributes:
        index: Of the source, in a batch.
        done: Its seconds so far.
        total: Its length, or None where the source does not say.
        segments: New since the last report.
    """

    index: int
    done: float
    total: float | None
    segments: tuple[Segment, ...]


@dataclass(frozen=True, slots=True)
class Update:
    """What `Stream.feed` gives. Both texts carry the space that joins them to what came before.

    Attributes:
        final: Newly settled text, which never changes.
        draft: What follows it so far.
        words: Those of `final`, with their times.
    """

    final: str
    draft: str
    words: tuple[Word, ...] = field(default=(), compare=False, repr=False)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C. `transcripts` has the text so far of each source that was begun."""

    def __init__(self, transcripts: list[Transcript]) -> None:
        super().__init__()
        self.transcripts = transcripts


def joined(words: Iterable[Word], continuing: bool = False) -> str:
    text = "".join(" " * word.spaced + word.text for word in words)
    return text if continuing else text.removeprefix(" ")
