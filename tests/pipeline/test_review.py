"""The review, on a scripted model and VAD: what it retries, drops and reports, and that it ends."""

import logging
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from speech import RATE, babble, silence

import transcribe_ggml as tg
from transcribe_ggml.families.base import Options, Recognition, Traits
from transcribe_ggml.families.generating import first_change, likeliest_language
from transcribe_ggml.ggml.hardware.tuning import TUNINGS
from transcribe_ggml.pipeline import review
from transcribe_ggml.pipeline.builder import TranscriptBuilder
from transcribe_ggml.pipeline.chunks import Chunk
from transcribe_ggml.pipeline.policy import POLICY
from transcribe_ggml.pipeline.recognizer import ChunkResult, Recognizer
from transcribe_ggml.text.detokenize import DecodedToken
from transcribe_ggml.text.languages import text_language

ENGLISH, GERMAN = "please remember to call your mother", "ich möchte heute mit dem Zug fahren"


def spoken(start, end, confidence=0.95, text="word"):
    """Three words a second."""
    return [tg.Word(text, t, t + 0.3, confidence) for t in np.arange(start, end - 0.2, 1 / 3).round(3).tolist()]


def said(text, start, confidence=0.95):
    return [tg.Word(x, start + i / 3, start + i / 3 + 0.3, confidence) for i, x in enumerate(text.split())]


def speech_in(seconds, *spans):
    calls = []

    def vad(chunk):
        calls.append(chunk.span)
        times = np.arange(*chunk.span, review.WINDOW_SECONDS)
        return sum(((start <= times) & (times < end) for start, end in spans), 0 * times)

    return review.Speech(Chunk(0, silence(seconds)), vad), calls


def test_fluent_speech_never_asks_the_vad():
    speech, calls = speech_in(20, (0, 20))
    assert not review.missed_speech(spoken(0.3, 9) + spoken(9.8, 20), speech, 3)
    assert not calls


@pytest.mark.parametrize(
    ("middle", "missed"),
    [([], True), (spoken(9, 9.4), True), (spoken(5, 15, 0.4), True), (spoken(5, 15), False)],
    ids=["gap", "stray-word", "garbled", "whole"],
)
def test_too_few_confident_words_are_one_missed_span(middle, missed):
    found = review.missed_speech(spoken(0, 5) + middle + spoken(15, 20), speech_in(20, (0, 20))[0], 3)
    assert found == ([pytest.approx((5, 15), abs=0.3)] if missed else [])


def test_a_pause_is_not_missed_speech_and_divides_two_spans():
    speech, _ = speech_in(20, (0, 7), (14, 20))
    assert not review.missed_speech(spoken(0, 7) + spoken(14, 20), speech, 3)
    found = review.missed_speech(spoken(0, 5) + spoken(16, 20), speech, 3)
    assert found == [pytest.approx((5, 7), abs=0.3), pytest.approx((14, 16), abs=0.3)]


@given(st.lists(st.integers(-3, 2), max_size=30), st.integers(1, 4))
def test_excesses_are_disjoint_and_include_the_largest(values, least):
    found = review.excesses(np.array(values, float), least)
    sums = [sum(values[a:b]) for a, b in found]
    best = max((sum(values[a:b]) for b in range(len(values) + 1) for a in range(b)), default=0)
    assert max(sums, default=0) == (best if best >= least else 0)
    assert all(total >= least for total in sums) and all(a[1] <= b[0] for a, b in pairwise(found))


def test_a_better_retry_keeps_the_words_that_it_lacks():
    old, new = spoken(0, 6, 0.5, "old"), spoken(0, 4, 0.95, "new")
    best = review.better_of(old, new, skips_speech=False)
    assert best == new + [word for word in old if word.start > 4.2]
    assert review.better_of(new, spoken(0, 4, 0.5), skips_speech=False) == new
    assert review.better_of([], spoken(0, 4, 0.3), skips_speech=False) == []


@pytest.mark.parametrize(
    ("text", "confidence", "is_nonsense"),
    [
        ("She ten.", 0.28, True),
        ("Huko dorokuni tajsur dibelar hagarana hihandewa", 0.45, True),
        ("cho ya chj jing kong showomi kaiai a i and bayo vang kong tanji", 0.39, True),
        ("this person like a had pickup his half again", 0.3, False),
        ("perdeu o contro educal e acabou com ida", 0.55, False),
        ("Mister Gurr", 0.55, False),
    ],
)
def test_an_accent_is_not_a_foreign_language(text, confidence, is_nonsense):
    assert review.is_nonsense(said(text, 0, confidence), ("en", "pt")) == is_nonsense


def scripted(answer, vad):
    """A model whose `answer` gives the times of its words in a clip of so many seconds."""
    lengths = []

    def recognize(clips, options):
        lengths.extend(clip.size / RATE for clip in clips)
        frames = ([round(50 * time) for time in answer(clip.size / RATE)] for clip in clips)
        return [Recognition([DecodedToken(0, frame, frame + 1, 0.9) for frame in own]) for own in frames]

    backend = SimpleNamespace(
        device=tg.Device("cpu", "", 2**35), free_bytes=2**34, tuning=TUNINGS["cpu"], check_files=lambda: None
    )
    tokenizer = SimpleNamespace(token_bytes=lambda _: b" word")
    family = SimpleNamespace(traits=Traits(), backend=backend, tokenizer=tokenizer, frame_seconds=0.02)
    family.recognize = recognize
    return Recognizer(family, lambda samples: np.full(-(-samples.size // 512), vad), Options()), lengths


def result_of(recognizer, seconds):
    ((_, result),) = recognizer.recognize([Chunk(100 * RATE, babble(seconds))], [None])
    return result


def test_a_chunk_that_gives_one_stray_word_is_retried_in_halves_and_logged(caplog):
    recognizer, _ = scripted(lambda seconds: [9] if seconds > 14 else np.arange(0.1, seconds - 0.1, 0.33), vad=1.0)
    with caplog.at_level(logging.INFO, "transcribe_ggml"):
        result = result_of(recognizer, 18)
    assert len(result.words) in range(52, 57) and not result.unrecognized
    assert "100.00 to 118.00 s: retried in halves" in caplog.text


def test_speech_that_never_gives_words_is_unrecognized_and_other_sound_is_not():
    assert result_of(scripted(lambda _: [], vad=1.0)[0], 8).unrecognized == [pytest.approx((100, 108), abs=0.05)]
    recognizer, lengths = scripted(lambda _: [3], vad=0.0)
    result = result_of(recognizer, 8)
    assert (result.words, result.unrecognized, lengths) == ([], [], [8])


@settings(max_examples=30)
@given(st.floats(0.2, 19), st.integers(0, 2**32 - 1), st.floats(0, 3))
def test_any_answers_end_within_the_budget_with_everything_accounted_for(seconds, seed, rate):
    rng = np.random.default_rng(seed)
    recognizer, lengths = scripted(lambda s: np.sort(rng.uniform(0, s, rng.poisson(rate * s * rng.random()))), vad=1.0)
    result = result_of(recognizer, seconds)
    assert sum(lengths) <= (1 + POLICY.budget) * seconds + 1e-3
    assert all(a.start <= b.start for a, b in pairwise(result.words))
    spans = sorted([*result.unrecognized, *((word.start, word.end) for word in result.words)])
    ends = np.maximum.accumulate([100, *(end for _, end in spans)])
    gaps = np.array([*(start for start, _ in spans), 100 + seconds]) - ends
    assert gaps.max() < POLICY.least_missed + 2 * POLICY.word_edge + 0.1
    assert not any(review.is_within(word, *span) for word in result.words for span in result.unrecognized)


def built(*chunks, language=None):
    """From a channel, a span and a result for each chunk."""
    builder = TranscriptBuilder(language, ("en", "de"))
    for channel, (start, end, shared), result in chunks:
        builder.add(Chunk(start * RATE, silence(end - start), shared * RATE, channel), result, 0)
    return builder.finish()


def test_signals_merge_as_whole_segments_and_shared_words_are_written_once():
    echo = [replace(word, start=word.start + 0.05) for word in said(ENGLISH, 1)[2:]]
    result = built(
        (1, (0, 9, 0), ChunkResult(echo + said(GERMAN, 4))),
        (0, (0, 9, 0), ChunkResult(said(ENGLISH, 1) + said("and then come home again", 5))),
    )
    assert [(x.channel, x.language, x.text) for x in result.segments] == [
        (0, "en", ENGLISH), (1, "de", GERMAN), (0, "en", "and then come home again")
    ]  # fmt: skip
    assert [word.channel for word in result.words] == [0] * 6 + [1] * 7 + [0] * 5


def test_what_the_other_side_of_an_overlap_recognized_is_not_reported():
    first, second = ChunkResult(spoken(0, 2), unrecognized=[(2.2, 10)]), ChunkResult(spoken(6, 16))
    assert built((0, (0, 10, 4), first), (0, (6, 16, 0), second)).unrecognized == (pytest.approx((2.2, 6), abs=0.4),)


@pytest.mark.parametrize("silent", [0, 1])
def test_an_overlap_keeps_the_words_that_only_one_side_has(silent):
    talk = spoken(6.5, 9.5)
    results = [ChunkResult([] if side == silent else talk) for side in (0, 1)]
    assert built((0, (0, 10, 4), results[0]), (0, (6, 16, 0), results[1])).words == talk


def test_the_argument_stands_only_where_the_text_is_too_short_to_tell():
    assert built((0, (0, 9, 0), ChunkResult(said(ENGLISH, 1))), language="de").language == "en"
    assert built((0, (0, 9, 0), ChunkResult(said("okay", 1))), language="de").language == "de"
    assert built((0, (0, 9, 0), ChunkResult(said("okay", 1)))).language is None


@given(st.text(), st.sampled_from([None, "de", "yue"]))
def test_any_text_gives_one_of_the_models_languages_or_none(text, hint):
    assert text_language(text, ("en", "de"), hint) in ("en", "de", None)


def test_a_change_of_language_needs_two_sure_windows_and_a_long_clip_overrules_the_recording():
    english, accent, german = {"en": 0.95, "de": 0.01}, {"en": 0.3, "de": 0.65}, {"en": 0.08, "de": 0.9}
    assert first_change([(0.1, english), (0.3, accent), (0.5, english)]) is None
    assert first_change([(0.1, english), (0.3, english), (0.5, accent), (0.7, {"en": 0.01, "de": 0.9})])[1:3] == (
        0.3,
        0.7,
    )
    assert [likeliest_language(german, "en", seconds * RATE) for seconds in (3, 15)] == ["en", "de"]
    assert likeliest_language(accent, "en", 30 * RATE) == "en"
