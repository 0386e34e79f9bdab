"""Results. Times are seconds on the recording's own timeline."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Token:
    """Part of a word. Tokens that share a character count as one, and so do those that a vocabulary respelled."""

    id: int
    text: str
    start: float
    end: float
    probability: float


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    start: float
    end: float
    confidence: float
    spaced: bool = True  # False where no space comes before it, as within Chinese and Japanese
    tokens: tuple[Token, ...] = field(default=(), compare=False, repr=False)  # not kept in JSON
    timed: bool = True  # False where the model gives no word times: it then has those of its whole segment
    channel: int | None = None  # counted through the recording's tracks; None where all speech is in one signal
    language: str | None = field(default=None, compare=False, repr=False)  # as the model reports it; not kept in JSON
    no_speech: float = field(default=0.0, compare=False, repr=False)  # Whisper's probability for its chunk; nor is this


@dataclass(frozen=True, slots=True)
class Segment:
    text: str
    start: float
    end: float
    words: tuple[Word, ...]
    channel: int | None = None  # as its words'
    language: str | None = None

    @property
    def no_speech(self) -> float:
        """The mean of its words', which may come from several passes."""
        return sum(word.no_speech for word in self.words) / max(1, len(self.words))


@dataclass(frozen=True, slots=True)
class Transcript:
    text: str
    language: str | None
    duration: float
    segments: tuple[Segment, ...]
    emotion: str | None = None
    event: str | None = None
    damage: tuple[tuple[float, float], ...] = ()  # from start to end, what could not be decoded
    unrecognized: tuple[tuple[float, float], ...] = ()  # speech for which no attempt gave words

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
    index: int  # of the source, in a batch
    done: float
    total: float | None  # where the source says
    segments: tuple[Segment, ...]  # new since the last report


@dataclass(frozen=True, slots=True)
class Update:
    """Both texts carry the space that joins them to what came before."""

    final: str  # newly settled
    draft: str  # may still change
    words: tuple[Word, ...] = field(default=(), compare=False, repr=False)  # those of `final`, with their times


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the transcript so far of each source that was begun."""

    def __init__(self, transcripts: list[Transcript]) -> None:
        super().__init__()
        self.transcripts = transcripts


def joined(words: Iterable[Word], continuing: bool = False) -> str:
    text = "".join(" " * word.spaced + word.text for word in words)
    return text if continuing else text.removeprefix(" ")
