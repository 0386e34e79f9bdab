"""Which channels are mixed, which stay apart, and what is muted as bleed."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from speech import RATE, SENTENCES, at_level, babble, channels, hiss, in_a_room, music, silence, speak, tone

from transcribe_ggml.audio.levels import levelled, levels, speaking_level
from transcribe_ggml.audio.samples import Gap
from transcribe_ggml.families.base import Traits
from transcribe_ggml.nn.silero import Vad
from transcribe_ggml.pipeline.signals import Splitter
from transcribe_ggml.pipeline.source import cuts

VAD = Vad.bundled()


def vad(chunk):
    return VAD(chunk.samples)


def signals_of(block):
    """Each signal's samples, by its channel."""
    found, position = {}, 0
    for part in Splitter(vad).split(np.split(block, range(2 * RATE, block.shape[1], 2 * RATE), 1)):
        for channel, samples in part.samples.items():
            found.setdefault(channel, np.zeros(block.shape[1], np.float32))[position : position + part.size] = samples
        position += part.size
    assert position == block.shape[1]
    return found


def share(signal, voice):
    return float(signal @ voice / (voice @ voice))


@pytest.fixture(scope="module")
def voices():
    """Two people who take turns for half a minute."""
    turns = [
        at_level(speak(text, ("en-us", "en-gb+f3")[i % 2]), -24) for i, text in enumerate([*SENTENCES, *SENTENCES])
    ]
    return [np.concatenate([turn * (i % 2 == side) for i, turn in enumerate(turns)]) for side in (0, 1)]


ONE_SIGNAL = {
    "dual-mono": lambda a, b: (a + b, a + b),
    "inverted": lambda a, b: (a + b, -a - b),
    "one-side": lambda a, b: (0 * a, a + b),
    "noise-floor-on-the-other": lambda a, b: (hiss(len(a) / RATE, -70), a + b),
    "seated-apart": lambda a, b: (a + 0.6 * b, 0.6 * a + b),
    "spaced-microphones": lambda a, b: (in_a_room(a + b), in_a_room(a + b, 1)),
    "lapel-and-room": lambda a, b: (a + b, 0.3 * in_a_room(a + b)),
    "stereo-music-bed": lambda a, b: (a + b + music(60)[: len(a)] / 4, a + b + music(60)[-len(a) - 999 : -999] / 4),
}


@pytest.mark.slow
@pytest.mark.parametrize("layout", ONE_SIGNAL)
def test_ordinary_stereo_is_one_signal(voices, layout):
    assert len(signals_of(channels(*ONE_SIGNAL[layout](*voices)))) == 1


@pytest.mark.parametrize("leak", [0, 0.05, 0.3])
@pytest.mark.parametrize("gain", [1, 0.1])
def test_each_microphone_keeps_its_own_voice_and_loses_its_bleed(voices, leak, gain):
    a, b = voices
    found = signals_of(channels(a + leak * b, gain * (b + leak * a)))
    assert share(found[0], a) > 0.98 < share(found[1], gain * b)
    assert share(found[0], b) <= 0.1 * leak >= share(found[1], gain * a)


def test_a_mix_gives_way_to_its_parts(voices):
    a, b = voices
    found = signals_of(channels(a + b, a, 0.5 * b))
    assert share(found[1], a) > 0.98 < share(found[2], 0.5 * b)
    assert share(found[0], a + b) < 0.05


def test_people_who_talk_at_once_throughout_stay_whole():
    a, b = (
        np.trim_zeros(speak(text, voice))[: 2 * RATE]
        for text, voice in zip(SENTENCES, ("en-us", "en-gb+f3"), strict=False)
    )
    found = signals_of(channels(a, b))
    np.testing.assert_array_equal(found[0], a)
    np.testing.assert_array_equal(found[1], b)


def test_a_voice_that_joins_late_is_apart_from_its_first_sound(voices):
    a, late = voices[0] + voices[1], np.concatenate([silence(19.9), speak(SENTENCES[2], "en-gb+f3")])
    block = channels(late, a)
    found = signals_of(block)
    assert share(found[0], block[0]) > 0.99 < share(found[1], a)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 3), st.floats(0.001, 14), st.booleans()), max_size=5))
def test_chunks_of_any_layouts_come_after_their_horizon(script):
    blocks = [
        channels(*(babble(seconds, c * differs) for c in range(count))) if count else round(seconds * RATE)
        for count, seconds, differs in script
    ]
    *found, last = cuts(blocks, Traits(), lambda chunk: np.ones(chunk.samples.size // 512 + 1))
    assert last.chunk.start == last.horizon == sum(b if isinstance(b, Gap) else b.shape[1] for b in blocks)
    for index, cut in enumerate(found):
        assert all(later.chunk.start >= cut.horizon for later in found[index + 1 :])
        assert np.isfinite(cut.chunk.samples).all()


@pytest.mark.parametrize("hertz", [50, 60, 1000, 7000])
def test_a_tone_does_not_count_as_the_speaking_level(hertz):
    voice = at_level(speak(SENTENCES[0]), -40)
    level = levels(voice + tone(len(voice) / RATE, hertz, -25))
    assert speaking_level(level) == pytest.approx(speaking_level(levels(voice)), abs=3)
    assert level[-10:-1].max() < speaking_level(level) - 18  # so that the pause at its end is one


def test_a_quiet_voice_is_raised_and_a_pause_is_not():
    loud, quiet = at_level(speak(SENTENCES[0]), -20), at_level(speak(SENTENCES[1]), -48)
    voices = np.concatenate([loud, silence(0.3), quiet])
    voices += hiss(len(voices) / RATE, -85)
    raised = levelled(voices, levels(voices))
    assert speaking_level(levels(raised[-len(quiet) :])) == pytest.approx(speaking_level(levels(loud)), abs=2)
    paused = np.concatenate([loud, hiss(4, -55), loud])
    assert levelled(paused, levels(paused)) is paused
