"""Channels to signals. Those that hold the same sound are mixed, and those that hold different speech stay apart.

One voice keeps one level difference between two channels, whatever its delay, polarity or room. Two channels are apart
where that difference swings, or where one has speech and the other has something else.
No sound is left out: a signal is muted only where another has the same sound.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..audio import levels as lv
from ..audio.levels import STEP, STEP_SECONDS, SYLLABLE
from ..audio.samples import Gap, mono
from ..nn.silero import WINDOW
from .chunks import Chunk, log_span, quietest


@dataclass(frozen=True)
class Thresholds:
    # In steps of 20 ms.
    window: int = 500  # judged at a time
    lookahead: int = 100  # beyond its end, so that a voice is apart from its first sound
    context: int = 31  # over which two channels are compared; a room's echo evens out in it
    memory: int = 6  # windows with sound, after which channels that agree again are mixed again

    # In dB.
    above_floor: float = 6  # by which sound must rise over its channel's noise,
    below_speech: float = 15  # and how near to its speaking level, for its level difference to count
    widest: float = 30  # level difference that counts; beyond it, the quieter channel has only its own noise
    swing: float = 12  # of the difference, from which two channels are apart; one voice in a room swings less
    steady: float = 6  # a swing from syllable to syllable, below which two channels need no closer look
    masking: float = 12  # below a channel's speech, from which another's sound would spoil it in a mix
    preference: float = 3  # for the earlier channel, so that speech that both have alike stays in one
    quieter: float = 10  # than another channel, at which one no longer names their mix

    # The correlation of two spectrograms: below the first they have different sounds, and above the second the same.
    unlike: float = 0.35
    alike: float = 0.8
    reverberation: float = 0.7  # seconds in which the sound of a usual room falls by 60 dB
    speech: float = 0.5  # the VAD's probability


LIMITS = Thresholds()


class Signals(NamedTuple):
    """A stretch of a recording. A signal goes by the number of its loudest channel; one that is absent is silent."""

    size: int  # in samples
    samples: dict[int, Array]
    ends_chunks: bool = False  # as the end of the recording does, and a restart with another layout


class Differences(NamedTuple):
    """What windows say of each pair [a, b] of channels."""

    lowest: Array  # dB by which a's level falls below b's, negated; infinity where neither sounds
    clashes: Array  # whether b has another sound that would spoil the speech of a

    def plus(self, others: Iterable[Differences]) -> Differences:
        lowest, clashes = zip(self, *others, strict=True)
        return Differences(np.min(lowest, 0), np.any(clashes, 0))

    @property
    def is_apart(self) -> Array:
        return np.asarray((self.lowest + self.lowest.T <= -LIMITS.swing) | self.clashes | self.clashes.T)


class Spectra:
    """The spectra of [channels, samples]. Arrays are [steps, channels, ...]."""

    def __init__(self, block: Array) -> None:
        self.powers = np.stack([lv.band_powers(channel) for channel in block], 1)
        self.syllables = lv.moving_average(self.powers.sum(2), SYLLABLE)
        self.floor = np.sort(self.syllables, 0)[len(self.syllables) // 20]
        self.total = lv.moving_average(self.powers.sum(2), LIMITS.context)
        self.level = lv.decibels(self.syllables)
        self.speaking = np.array([lv.speaking_level(level) for level in self.level.T])
        least = np.maximum(lv.decibels(self.floor) + LIMITS.above_floor, self.speaking - LIMITS.below_speech)
        self.active = self.level > least

    def lowest(self, power: Array, speech: Array) -> Array:
        """Nothing shows how far a sound is below its channel's noise, so a counts with its noise and b without."""
        differences = lv.decibels(power)[:, :, None] - lv.decibels(power - self.floor)[:, None]
        counted = np.where(
            speech[:, :, None] | speech[:, None], differences.clip(-LIMITS.widest, LIMITS.widest), np.inf
        )
        return np.asarray(np.sort(counted, 0)[min(SYLLABLE, len(counted) - 1)])

    def differences(self, speech: Array) -> Differences:
        brief = self.lowest(self.syllables, speech)
        clashes = np.zeros(brief.shape, bool)
        is_noisy = lv.decibels(self.floor) > self.speaking[:, None] - LIMITS.masking
        for a, b in np.argwhere((brief + brief.T <= -LIMITS.steady) | is_noisy & np.any(speech.T, 1, keepdims=True)):
            masked = speech[:, a] & (self.total[:, b] > self.total[:, a] / 10 ** (LIMITS.masking / 10))
            if a != b and np.count_nonzero(masked) >= LIMITS.context:
                is_unlike = correlation(self.powers[:, a], self.powers[:, b]) < LIMITS.unlike
                clashes[a, b] = np.count_nonzero(masked & is_unlike) >= LIMITS.context
        return Differences(self.lowest(self.total, speech), clashes)

    def bleed(self, leaders: list[int], lowest: Array) -> dict[int, Array]:
        """For each leader, the steps in which it is a weaker copy of others that are not such copies themselves."""
        order, lowest = np.arange(len(lowest)), np.minimum(lowest, LIMITS.widest)
        middle = (lowest - lowest.T) / 2 + LIMITS.preference * np.sign(order[:, None] - order)  # between their voices
        sound, copied = np.maximum(self.total - self.floor, 0), np.zeros(self.total.shape, bool)
        for a in sorted(leaders, key=lambda a: -lowest[a, leaders].sum()):  # first a mix, which is never the weaker
            sources = ~copied & np.isin(order, leaders) & (order != a)
            is_weaker = sound[:, a] <= (sound * sources) @ 10 ** (middle[a] / 10)
            leak = np.einsum("scb,sc->sb", self.powers, sources * 10 ** (lowest[a] / 10))
            noise = np.sort(self.powers[:, a], 0)[len(leak) // 10]
            likeness = np.max([correlation(self.powers[:, a], x + noise) for x in (leak, reverberant(leak))], 0)
            is_copy = is_weaker & (likeness >= LIMITS.alike)
            copied[:, a] = lv.moving_average(is_copy.astype(float), LIMITS.context) > 0.5
        return {a: copied[:, a] for a in leaders}


def reverberant(powers: Array) -> Array:
    """[steps, bands] as a microphone across a room has them."""
    decay = 10 ** (-6 * STEP_SECONDS * np.arange(LIMITS.context)[::-1] / LIMITS.reverberation)
    return np.asarray(
        np.einsum(
            "sbw,w->sb", lv.windows(np.pad(powers, ((decay.size - 1, 0), (0, 0))), decay.size), decay / decay.sum()
        )
    )


def correlation(a: Array, b: Array) -> Array:
    """Of two [steps, bands] of power, around each step. Each band's mean is left out, as all speech has one tilt."""

    def mean(values: Array) -> Array:
        return lv.moving_average(values, LIMITS.context)

    a, b = (lv.moving_average(x.astype(np.float64), 3) ** 0.25 for x in (a, b))
    ab, aa, bb = ((mean(x * y) - mean(x) * mean(y)).sum(1) for x, y in ((a, b), (a, a), (b, b)))
    return np.asarray(ab / np.sqrt(np.maximum(aa * bb, 1e-40)))


class Splitter:
    """`vad` gives the probability of speech in each of its windows."""

    def __init__(self, vad: Callable[[Chunk], Array]) -> None:
        self.vad, self.position = vad, 0  # in samples
        self.leaders: list[int] = []
        self.history: deque[Differences] = deque(maxlen=LIMITS.memory)

    def split(self, blocks: Iterable[Array | Gap]) -> Iterator[Signals]:
        held: list[Array] = []
        channels = 0
        for block in blocks:
            if isinstance(block, Gap) and held and block < LIMITS.lookahead * STEP:
                block = np.zeros((len(held[0]), block), np.float32)
            if held and (isinstance(block, Gap) or len(block) != len(held[0])):
                yield self.judged(np.concatenate(held, 1), last=True)
                held = []
            if not isinstance(block, Gap) and len(block) != channels:
                channels = len(block)
                yield Signals(0, {}, ends_chunks=True)
            if isinstance(block, Gap):
                yield self.passed(Signals(block, {}))
            elif len(block) == 1:
                yield self.passed(Signals(block.size, {min(self.leaders, default=0): block[0]}))
            else:
                held.append(block)
            while sum(part.shape[1] for part in held) >= (size := (LIMITS.window + LIMITS.lookahead) * STEP):
                whole = np.concatenate(held, 1)
                yield (signals := self.judged(whole[:, :size], last=False))
                held = [whole[:, signals.size :]]
        if held:
            yield self.judged(np.concatenate(held, 1), last=True)
        yield Signals(0, {}, ends_chunks=True)

    def passed(self, signals: Signals) -> Signals:
        self.position += signals.size
        return signals

    def judged(self, block: Array, last: bool) -> Signals:
        window = Spectra(block)
        if self.history and len(self.history[0].lowest) != len(block):
            self.history.clear()
        own = window.differences(window.active)
        known = self.history[0].plus(self.history).is_apart if self.history else np.zeros_like(own.clashes)
        if (unsure := (own.plus(self.history).is_apart & ~known).any(0)).any():  # music differs between channels too
            speech = window.active.copy()
            for channel in np.flatnonzero(unsure & speech.any(0)):
                is_speech = self.vad(Chunk(0, block[channel])) > LIMITS.speech
                speech[:, channel] &= is_speech.take(np.arange(len(speech)) * STEP // WINDOW, mode="clip")
            own = window.differences(speech)
        differences = own.plus(self.history)
        groups = self.groups(window, differences.is_apart)
        if np.isfinite(own.lowest).any():
            self.history.append(own)
            self.leaders = list(groups)
        # A pause is where a voice can pass from one signal to another.
        end = len(window.level) if last else quietest(window.level.max(1), LIMITS.window // 2, LIMITS.window)
        mixes = {leader: mono(block[group, : end * STEP]) for leader, group in groups.items()}
        for leader, mask in window.bleed(list(groups), differences.lowest).items() if len(groups) > 1 else ():
            signal = Chunk(self.position, mixes[leader].copy())
            for first, stop in lv.runs(mask[:end]):
                part = signal.between(signal.span[0] + first * STEP_SECONDS, signal.span[0] + stop * STEP_SECONDS)
                part.samples[:] = 0
                log_span(leader, part.span, "muted, as another channel has the same sound better")
            mixes[leader] = signal.samples
        return self.passed(Signals(min(block.shape[1], end * STEP), mixes))

    def groups(self, window: Spectra, is_apart: Array) -> dict[int, list[int]]:
        """The channels of each signal, under its leader. One that led before goes on doing so."""
        loudness = np.where(window.active.any(0), window.speaking, lv.SILENT)
        groups: dict[int, list[int]] = {}
        for channel in sorted(range(len(is_apart)), key=lambda c: -loudness[c] - LIMITS.quieter * (c in self.leaders)):
            leader = next((a for a, group in groups.items() if not is_apart[channel, group].any()), channel)
            groups.setdefault(leader, []).append(channel)
        return groups
