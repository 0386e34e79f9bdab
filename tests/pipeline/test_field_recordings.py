"""The publishers' checkpoints on what rooms, recorders and several languages make of speech."""

import subprocess
import sys
from unittest import mock

import jiwer
import numpy as np
import pytest
from speech import (
    RATE,
    SENTENCES,
    at_level,
    channels,
    ffmpeg,
    hiss,
    in_a_room,
    music,
    save,
    silence,
    speak,
    tone,
    words,
)

import transcribe_ggml as tg
from transcribe_ggml.options import TranscribeOptions
from transcribe_ggml.pipeline import review
from transcribe_ggml.pipeline.chunks import Chunk

A, B = SENTENCES[1], SENTENCES[2]
GERMAN = "Guten Morgen, ich möchte heute mit dem Zug nach Berlin fahren und meine Mutter besuchen"
GERMAN_SENTENCES = [
    "Wir sprechen morgen über das neue Projekt",
    "Sie hat das Fenster geöffnet, weil es im Zimmer sehr warm war",
    "Hinter dem alten Haus gibt es einen kleinen Garten",
    "Wir müssen den Bericht vor dem Ende der Woche schreiben",
    "Die Kinder spielen heute mit ihrem Hund",
]
TURKISH = (
    "Toplantı sabah başlayacak ve yeni projeyi konuşacağız. Oda çok sıcak olduğu için pencereyi açtı. "  # noqa: RUF001
    "Eski evin arkasında küçük bir dere var. Raporu hafta sonundan önce bitirmeliyiz. "  # noqa: RUF001
    "Çocuklar bahçede köpekleriyle oynuyor."
)


def voice(text, dbfs=-24):
    return at_level(speak(text), dbfs)


def turns():
    a, b = voice(A), voice(B)
    return np.concatenate([a, 0 * b]), np.concatenate([0 * a, b])


def by_channel(result):
    assert all(word.channel == segment.channel for segment in result.segments for word in segment.words)
    return [(segment.channel, words(segment.text)) for segment in result.segments]


def muxed(path, *tracks, options=""):
    inputs = [x for i, track in enumerate(tracks) for x in ("-i", save(track, path.with_name(f"{i}.wav")))]
    ffmpeg(*inputs, *(x for i in range(len(tracks)) for x in ("-map", i)), *options.split(), path)
    return path


@pytest.fixture(scope="module")
def base():
    return tg.load("whisper-base")


@pytest.mark.parametrize("hertz", [50, 1000, 7000])
def test_speech_under_a_louder_tone_is_transcribed(real, hertz):
    talk = np.concatenate([voice(A, -40), silence(6), voice(B, -40)])
    result = real.transcribe(talk + tone(len(talk) / RATE, hertz, -28))
    assert (words(result.text), result.unrecognized) == (words(f"{A} {B}"), ())


@pytest.mark.parametrize("samples", [tone(25, 60, -25), tone(3, 1000, -20), hiss(20, -80)], ids=len)
def test_a_steady_sound_alone_gives_nothing(real, base, samples):
    for model in real, base:
        result = model.transcribe(samples)
        assert (result.text, result.unrecognized) == ("", ())


def test_an_unsure_phrase_under_hum_or_music_is_no_hallucination(granite):
    vad, talk = granite._recognizer(TranscribeOptions()).probabilities, voice(SENTENCES[0], -42)
    phrase = [tg.Word("word", start, start + 1, 0.5) for start in (0.3, 1.3, 2.3, 3.3)]
    hum = sum(tone(len(talk) / RATE, 60 * n, -26) / n for n in range(1, 30))
    for noise in hum, music(6)[: len(talk)]:
        for samples in talk + noise, noise:
            speech = review.Speech(Chunk(0, samples), vad)
            speech.exclude(0, 6)  # as if it were deafened
            assert review.is_hallucination(phrase, speech, False, generates=True) == (samples is noise)


def test_a_violin_is_neither_text_nor_unrecognized_speech(real, base):
    time = np.arange(20 * RATE) / RATE
    notes = np.repeat(220 * 2 ** (np.random.default_rng(0).integers(0, 14, 40) / 12), RATE // 2)
    phase = 2 * np.pi * np.cumsum(notes * (1 + 0.02 * np.sin(2 * np.pi * 5.5 * time))) / RATE
    bowing = np.sin(np.pi * np.minimum(1, time % 0.5 / 0.4)) ** 0.5
    violin = at_level(bowing * sum(np.sin(n * phase) / n for n in range(1, 12)), -24)
    for model in real, base:
        result = model.transcribe(violin)
        assert (result.text, result.unrecognized) == ("", ())


@pytest.mark.parametrize(
    "layout",
    [lambda a, b: (a, b), lambda a, b: (a + in_a_room(b) / 5, b + in_a_room(a) / 5)],
    ids=["apart", "bleed"],
)
def test_each_channel_s_voice_is_written_once(real, layout):
    assert by_channel(real.transcribe(channels(*layout(*turns())))) == [(0, words(A)), (1, words(B))]


def test_a_call_with_crosstalk_gives_whole_sentences(real):
    call = channels(voice(A), np.concatenate([silence(0.5), voice(B)]))
    assert by_channel(real.transcribe(call)) == [(0, words(A)), (1, words(B))]
    assert by_channel(real.transcribe(call, channel=1)) == [(None, words(B))]


def test_loud_hiss_on_the_unused_side_costs_no_word(real):
    assert by_channel(real.transcribe(channels(hiss(4, -20), voice(A, -38)))) == [(None, words(A))]


def test_ordinary_stereo_is_recognized_once(granite):
    talk, family = voice(A), granite._family
    with mock.patch.object(family, "recognize", wraps=family.recognize) as recognize:
        assert by_channel(granite.transcribe(channels(talk, in_a_room(talk)))) == [(None, words(A))]
    assert sum(clip.size for call in recognize.call_args_list for clip in call.args[0]) == talk.size


def test_tracks(granite, tmp_path, caplog):
    a, b = turns()
    both = [(1, words(A)), (2, words(B))]
    assert by_channel(granite.transcribe(muxed(tmp_path / "parts.mkv", a + b, a, b))) == both
    assert by_channel(granite.transcribe(muxed(tmp_path / "silent.mp4", 0 * a, a))) == [(None, words(A))]
    dubbed = muxed(tmp_path / "dubbed.mkv", a, b, options="-metadata:s:0 language=eng -metadata:s:1 language=ger")
    assert by_channel(granite.transcribe(dubbed)) == [(None, words(A))]
    assert "track 1 (ger)" in caplog.text
    assert by_channel(granite.transcribe(dubbed, track=1)) == [(None, words(B))]


@pytest.mark.usefixtures("granite")
def test_the_command_prints_both_voices_of_two_tracks_with_hum(tmp_path):
    tracks = [track / 4 + tone(len(track) / RATE, 50, -25) for track in turns()]
    command = [sys.executable, "-m", "transcribe_ggml", "-v", muxed(tmp_path / "memo.m4a", *tracks)]
    assert words(subprocess.check_output(command, text=True)) == words(f"{A} {B}")


def test_a_restarted_stream_and_damage_keep_the_words_true_times(granite, tmp_path):
    parts = [save(voice(A), tmp_path / "a.ogg", "-ar 44100"), save(voice(B), tmp_path / "b.ogg", "-ar 22050 -ac 2")]
    result = granite.transcribe(b"".join(part.read_bytes() for part in parts))
    assert words(result.text) == words(f"{A} {B}") and {word.channel for word in result.words} == {None}

    data = bytearray(save(np.concatenate([voice(A), hiss(16, -60), voice(B)]), tmp_path / "a.mp3").read_bytes())
    whole, third = granite.transcribe(bytes(data)), len(data) // 3
    data[third : 2 * third] = bytes(third)
    damaged = granite.transcribe(bytes(data))
    assert damaged.damage == (pytest.approx((whole.duration / 3, 2 * whole.duration / 3), abs=0.4),)
    assert [word.start for word in damaged.words] == pytest.approx([word.start for word in whole.words], abs=0.2)


def test_a_list_of_pcm_values_is_transcribed(granite):
    assert words(granite.transcribe(np.array((voice(A) * 2**15).astype(np.int16).tolist())).text) == words(A)


def test_voices_at_their_own_levels_give_what_they_give_alone(granite):
    clips = [
        at_level(speak(text, "de"), dbfs)
        for text, dbfs in zip(GERMAN_SENTENCES, (-57, -34, -23, -45, -27), strict=True)
    ]
    joined = granite.transcribe(np.concatenate([part for clip in clips for part in (clip, hiss(0.6, -90))]))
    said = " ".join(words(" ".join(GERMAN_SENTENCES)))
    alone = " ".join(words(" ".join(granite.transcribe(clip).text for clip in clips)))
    assert jiwer.wer(said, " ".join(words(joined.text))) <= jiwer.wer(said, alone) + 0.04 < 0.3
    assert joined.language == "de"


def test_a_recording_that_changes_language_keeps_each_part_in_its_own(real, base):
    german = speak(f"{GERMAN}. {GERMAN}", "de")
    samples = np.concatenate([speak(SENTENCES[0]), speak(A), speak(B), hiss(0.5, -70), german])
    for model in real, base:
        result = model.transcribe(samples)
        english, german = (" ".join(x.text for x in result.segments if x.language == code) for code in ("en", "de"))
        assert f"{english} {german}" == result.text
        assert words(english) == words(f"{SENTENCES[0]} {A} {B}") and {"guten", "morgen", "ich"} <= set(words(german))
        assert result.language == "en"


def test_the_language_is_the_text_s(real):
    assert real.transcribe(speak(A)).language == real.transcribe(speak(A), language="de").language == "en"


def test_whisper_detects_the_language_of_the_first_speech(base):
    assert next(iter(base.detect_language(np.concatenate([hiss(35, -60), speak(GERMAN, "de")])))) == "de"


def test_a_language_that_the_model_lacks_is_refused_or_reported(real):
    foreign = speak(TURKISH, "tr")
    with pytest.raises(tg.LanguageError, match=r"it has en, .*whisper") as caught:
        real.transcribe(foreign)
    assert sum(end - start for start, end in caught.value.transcript.unrecognized) > 0.5 * len(foreign) / RATE
    assert real.transcribe(foreign, language="en").duration == len(foreign) / RATE

    before, after = np.concatenate([speak(SENTENCES[0]), silence(1.2)]), np.concatenate([silence(1.2), speak(A)])
    result = real.transcribe(np.concatenate([before, foreign[: 8 * RATE], after]))
    assert words(result.text) == words(f"{SENTENCES[0]} {A}")
    span = result.unrecognized[0][0], result.unrecognized[-1][1]
    assert span == pytest.approx((len(before) / RATE, len(before) / RATE + 8), abs=0.7)


def test_a_stream_gives_its_whole_text_after_its_block(granite):
    with granite.stream() as stream:
        assert not stream.feed(speak(A)[: 2 * RATE]).final
        stream.feed(speak(A)[2 * RATE :], more=True)
    assert words(stream.finish().text) == words(A)
    with pytest.raises(KeyboardInterrupt), granite.stream() as stream:
        stream.feed(speak(A), more=True)
        raise KeyboardInterrupt
    assert words(stream.finish().text) == words(A)
