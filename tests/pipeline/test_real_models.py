"""The publishers' checkpoints on synthesised speech, in the shapes that real recordings come in."""

from dataclasses import replace
from threading import get_ident
from unittest import mock

import numpy as np
import pytest
import transcribe_cpp
from speech import RATE, SENTENCES, at_level, ffmpeg, hiss, music, save, silence, speak, words

import transcribe_ggml as tg
from transcribe_ggml.checkpoints.resolve import open_gguf
from transcribe_ggml.ggml.hardware import cpus
from transcribe_ggml.pipeline import chunks

pytestmark = pytest.mark.slow
SPEECH = SENTENCES[1]
NAMES = "Please send the report to Katelyn and ask about the Kubernetes cluster"


def said(model, *parts, **options):
    return words(model.transcribe(np.concatenate(parts), **options).text)


@pytest.mark.parametrize("sentence", SENTENCES)
def test_the_words_are_right(real, sentence):
    result = real.transcribe(speak(sentence))
    assert words(result.text) == words(sentence)
    assert " ".join(word.text for word in result.words) == result.text
    assert result.duration == len(speak(sentence)) / RATE
    assert all(0 <= word.start < word.end <= result.duration and 0 < word.confidence <= 1 for word in result.words)


@pytest.mark.parametrize("name", ["granite-5", "parakeet-v3", "parakeet-ctc"])
def test_stock_kernels_and_transcribe_cpp_give_the_same_words(name):
    assert said(tg.load(name, kernels="stock"), speak(SPEECH)) == words(SPEECH)
    with transcribe_cpp.Model(open_gguf(name).path) as peer, peer.session() as session:
        assert words(session.run(speak(SPEECH)).text) == words(SPEECH)


def test_a_batch_gives_what_its_clips_give_alone(real):
    clips = [*map(speak, SENTENCES), silence(0), speak(SENTENCES[0])[:-3000], speak("Yes"), speak(". ".join(SENTENCES))]
    alone = [real.transcribe(clip) for clip in clips]
    assert real.transcribe_batch(clips) == alone
    assert real.transcribe_batch(clips[::-1]) == alone[::-1]


@pytest.mark.parametrize(
    "samples", [silence(0), np.zeros(1), np.zeros(160), silence(70), hiss(1), hiss(40), music(3), music(40)], ids=len
)
def test_no_speech_gives_no_text(real, samples):
    result = real.transcribe(samples)
    assert (result.text, result.segments, result.duration) == ("", (), len(samples) / RATE)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: at_level(x, -60),
        lambda x: np.concatenate([np.ones(8), silence(0.5), at_level(x, -55)]),
        lambda x: 0.3 * x + 0.4,
        lambda x: np.clip(5 * x, -1, 1),
        lambda x: x * 2**15,
        lambda x: np.concatenate([silence(0.4), x, silence(25)]),
        lambda x: np.concatenate([hiss(30), x + hiss(len(x) / RATE), hiss(30)]),
        lambda x: x[: np.flatnonzero(np.abs(x) > 0.01)[-1]],
    ],
    ids=["quiet", "click", "offset", "clipped", "integer-scale", "zeros", "hiss", "ends-on-a-word"],
)
def test_level_and_surroundings_change_no_word(real, change):
    assert said(real, change(speak(SPEECH))) == words(SPEECH)


def test_a_quieter_voice_and_sparse_speech_are_kept(real):
    voices = [at_level(speak(sentence), -42 if index % 2 else -22) for index, sentence in enumerate(SENTENCES)]
    assert said(real, *voices) == words(" ".join(SENTENCES))
    assert said(real, *(part for voice in voices[:3] for part in (music(8), voice, hiss(3, -60)))) == words(
        " ".join(SENTENCES[:3])
    )


def test_a_long_recording_is_transcribed_to_its_end_and_reported_early(real):
    script, reports = SENTENCES * 6, []
    result = real.transcribe(np.concatenate([speak(sentence) for sentence in script]), progress=reports.append)
    assert words(result.text) == words(" ".join(script))
    assert reports[0].done < result.duration / 2 and reports[0].segments
    assert reports[-1].done == reports[-1].total == result.duration > 90
    assert tuple(segment for report in reports for segment in report.segments) == result.segments


def test_no_word_is_lost_or_doubled_in_an_overlap(granite, monkeypatch):
    text = "We should finish the very very long report before the end of the week and then call your mother"
    monkeypatch.setattr(chunks, "PAUSE_DEPTH", 1000)  # as if there were no pause anywhere
    samples = np.concatenate([speak(SENTENCES[0]), speak(text), speak(SENTENCES[2])])
    for seconds in np.arange(7, 8.2, 0.08):
        monkeypatch.setattr(granite._family, "traits", replace(granite._family.traits, chunk_seconds=seconds))
        assert said(granite, samples) == words(f"{SENTENCES[0]} {text} {SENTENCES[2]}")


def times(result):
    return np.array([(word.start, word.end) for word in result.words])


def test_times_follow_the_containers_timeline(real, tmp_path):
    first, second = speak(SENTENCES[0]), speak(SPEECH)
    samples, count = np.concatenate([first, silence(1.5), second]), len(words(SENTENCES[0]))
    plain, path = times(real.transcribe(samples)), save(samples, tmp_path / "talk.wav")
    np.testing.assert_allclose(times(real.transcribe(np.concatenate([silence(30), samples]))), plain + 30, atol=0.17)

    ffmpeg("-f", "lavfi", "-i", "color=size=32x32:duration=15", "-itsoffset", 4, "-i", path, tmp_path / "late.mkv")
    np.testing.assert_allclose(times(real.transcribe(tmp_path / "late.mkv")), plain + 4, atol=0.17)

    ffmpeg(
        "-i", path, "-af", f"asetpts=PTS+5*gte(T\\,{len(first) / RATE + 0.7})/TB", "-c:a", "flac", tmp_path / "hole.mkv"
    )
    holed = real.transcribe(tmp_path / "hole.mkv")
    np.testing.assert_allclose(times(holed), plain + 5 * (np.arange(len(plain)) >= count)[:, None], atol=0.17)
    assert not holed.damage


def test_words_and_cues_stay_out_of_a_pause(real):
    clause = speak("When you get home")
    clause = clause[: np.flatnonzero(np.abs(clause) > 0.01)[-1]]
    result, end = real.transcribe(np.concatenate([clause, hiss(2, -70), speak(SPEECH)])), len(clause) / RATE
    assert result.words[3].end == pytest.approx(end, abs=0.25)
    assert result.words[4].start == pytest.approx(end + 2, abs=0.25)
    assert tg.formats.to_vtt(result).count("-->") == 2


def test_a_term_comes_out_as_given_and_an_unspoken_one_does_not(real):
    unaided = real.transcribe(speak(NAMES)).text
    boosted = real.transcribe(
        speak(NAMES), vocabulary=["Caitlynn", "KUBERNETES", "Reporter", "Zanzibar", "<|en|>"]
    ).text
    assert "Caitlynn" not in unaided
    assert boosted.rstrip(".").replace(",", "") == NAMES.replace("Katelyn", "Caitlynn").replace(
        "Kubernetes", "KUBERNETES"
    )
    near = ["Windows", "Roam", "Warn", "Worm", "Bechus", "Opener"]
    assert real.transcribe(speak(SENTENCES[2]), vocabulary=near) == real.transcribe(speak(SENTENCES[2]))


@pytest.mark.parametrize("block", [0.1, 3.7, 100])
def test_a_stream_settles_its_words_and_never_takes_them_back(real, block):
    samples = np.concatenate([*map(speak, SENTENCES[:3]), silence(6), speak(SENTENCES[3])])
    with real.stream() as stream:
        updates = [
            stream.feed(samples[start : start + round(block * RATE)])
            for start in range(0, len(samples), round(block * RATE))
        ]
        result = stream.finish()
    settled = "".join(update.final for update in updates)
    assert words(result.text) == words(" ".join(SENTENCES[:4]))
    assert result.text.startswith(settled)
    assert len(words(settled)) >= len(words(" ".join(SENTENCES[:2])))
    assert block > 1 or "meeting" in words(updates[14].draft)
    np.testing.assert_allclose(times(result)[:, 0], times(real.transcribe(samples))[:, 0], atol=0.3)


def test_a_stream_that_is_behind_decodes_everything_once(granite, monkeypatch):
    samples = np.concatenate([part for text in SENTENCES * 3 for part in (speak(text), hiss(0.4, -70))])
    family = granite._family
    monkeypatch.setattr(family, "traits", replace(family.traits, chunk_seconds=15))  # so much may stay unsettled
    with granite.stream() as stream, mock.patch.object(family, "recognize", wraps=family.recognize) as recognize:
        settled = "".join(stream.feed(block, more=True).final for block in np.array_split(samples, 4))
        result = stream.finish()
    assert words(result.text) == words(" ".join(SENTENCES * 3))
    assert result.text.startswith(settled)
    assert result.words[len(settled.split())].start >= result.duration - family.traits.chunk_seconds
    assert sum(clip.size for call in recognize.call_args_list for clip in call.args[0]) <= samples.size
    np.testing.assert_allclose(times(result)[:, 0], times(granite.transcribe(samples))[:, 0], atol=0.3)


def test_a_stream_catches_up_where_there_is_no_pause(granite):
    samples = np.concatenate([*map(speak, SENTENCES * 2)])
    with granite.stream() as stream, mock.patch.object(chunks, "PAUSE_DEPTH", 999):
        stream.feed(samples[: 5 * RATE])
        stream.feed(samples[5 * RATE :], more=True)
        assert words(stream.finish().text) == words(" ".join(SENTENCES * 2))


def test_a_spare_cpu_reads_ahead_and_changes_nothing(granite):
    samples = np.concatenate([part for text in SENTENCES * 4 for part in (speak(text), hiss(0.4, -70))])
    family, results, threads = granite._family, [], []
    recognize = family.recognize
    for spare in 0, 1:
        threads.append(set())
        with (
            mock.patch.object(cpus, "usable", return_value=family.backend.threads + spare),
            mock.patch.object(family, "recognize", lambda *job: threads[-1].add(get_ident()) or recognize(*job)),
        ):
            results.append(granite.transcribe(samples))
    assert results[0] == results[1]
    assert [*map(len, threads)] == [1, 2]


def test_a_language_that_the_model_lacks_names_one_that_has_it(granite):
    assert granite.transcribe(silence(0), language="de-AT").language == "de"
    with pytest.raises(tg.ModelError, match="'ru'; use parakeet-v3"):
        granite.transcribe(silence(1), language="ru")
