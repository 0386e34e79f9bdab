"""Models that give no word times, played by one that does: its words are real, and its times are the truth."""

import copy
import json
from dataclasses import replace
from itertools import pairwise

import jiwer
import numpy as np
import pytest
from speech import SENTENCES, speak

import transcribe_ggml as tg
from transcribe_ggml.audio import SAMPLE_RATE
from transcribe_ggml.compat.parameters import Parameters
from transcribe_ggml.compat.segments import wrapped
from transcribe_ggml.families.base import Traits
from transcribe_ggml.options import TranscribeOptions
from transcribe_ggml.pipeline.chunks import Chunker
from transcribe_ggml.server.openai import verbose
from transcribe_ggml.text.subtitles import LINE_WIDTH, cues


def without_times(model, kept=lambda clip, tokens: tokens, chunk_seconds=9):
    family = copy.copy(model._family)
    family.traits = replace(family.traits, word_times=False, chunk_seconds=chunk_seconds)

    def recognize(clips, options):
        results = model._family.recognize(clips, options)
        return [
            replace(result, tokens=[token._replace(start=0, end=0) for token in kept(clip, result.tokens)])
            for clip, result in zip(clips, results, strict=True)
        ]

    family.recognize = recognize
    return tg.Model(family)


@pytest.fixture(scope="module")
def talk():
    pause = np.random.default_rng(0).normal(0, 1e-4, SAMPLE_RATE).astype(np.float32)
    return np.concatenate([pause, pause, *(part for text in SENTENCES for part in (speak(text), pause)), pause])


@pytest.fixture(scope="module")
def truth(granite, talk):
    return granite.transcribe(talk)


@pytest.fixture(scope="module")
def result(granite, talk):
    return without_times(granite).transcribe(talk)


def assert_true_to(truth, result):
    """Each segment has the words that are spoken between its times, and no word claims more."""
    assert (truth.has_word_times, result.has_word_times) == (True, False)
    assert len(result.segments) > 1
    assert jiwer.wer(truth.text, result.text) < 0.1
    assert all(earlier.end <= later.start for earlier, later in pairwise(result.segments))
    for segment in result.segments:
        inside = [word for word in truth.words if segment.start <= (word.start + word.end) / 2 <= segment.end]
        assert abs(len(inside) - len(segment.words)) <= 1
        assert abs(segment.start - inside[0].start) < 0.5 > abs(segment.end - inside[-1].end)
        spans = {(part.start, part.end) for word in segment.words for part in (word, *word.tokens)}
        assert spans == {(segment.start, segment.end)}


def test_segments_have_true_times_and_words_none_of_their_own(truth, result):
    assert_true_to(truth, result)


@pytest.mark.parametrize("block", [SAMPLE_RATE // 10, 20 * SAMPLE_RATE])
def test_a_stream_settles_each_phrase_at_its_pause(granite, talk, truth, block):
    with without_times(granite).stream() as stream:
        updates = [stream.feed(talk[start : start + block]) for start in range(0, talk.size, block)]
        result = stream.finish()
    assert_true_to(truth, result)
    assert "".join(update.final for update in updates) == result.text
    assert block > SAMPLE_RATE or any(update.draft for update in updates)


def test_a_stream_without_pauses_settles_too(granite):
    speech = np.concatenate([np.trim_zeros(speak(text)) for text in SENTENCES])
    with without_times(granite).stream() as stream:
        settled = stream.feed(speech).final
        result = stream.finish()
    assert settled
    assert max(segment.end - segment.start for segment in result.segments) <= 9
    assert jiwer.wer(granite.transcribe(speech).text, result.text) < 0.15


def test_a_skipped_sentence_is_retried(granite, talk):
    clip, sizes = talk[: 12 * SAMPLE_RATE], []

    def kept(given, tokens):
        sizes.append(given.size)
        return tokens[:5] if given.size == clip.size else tokens

    skipping = without_times(granite, kept, chunk_seconds=12)
    assert jiwer.wer(granite.transcribe(clip).text, skipping.transcribe(clip).text) < 0.15
    assert sizes[0] == clip.size


def test_chunks_never_overlap(rng):
    samples = (rng.standard_normal(60 * SAMPLE_RATE) * np.repeat(rng.uniform(0.05, 0.1, 300), 3200)).astype(np.float32)
    assert any(chunk.shared for chunk in Chunker(Traits(9)).feed(samples, last=True))
    chunks = list(Chunker(Traits(9, word_times=False)).feed(samples, last=True))
    assert np.array_equal(np.concatenate([chunk.samples for chunk in chunks]), samples)
    assert max(chunk.samples.size for chunk in chunks) <= 9 * SAMPLE_RATE


def test_a_cue_is_a_whole_segment():
    words = tuple(tg.Word(text, 1, 13, 1, timed=False) for text in ("Word and another. " * 12 + "x" * 90).split())
    (cue,) = cues([tg.Segment("", 1, 13, words)])
    assert (cue.start, cue.end) == (1, 13)
    assert max(map(len, cue.lines)) <= LINE_WIDTH
    assert "".join(cue.lines).replace(" ", "") == "".join(word.text for word in words)


def test_every_output_says_so(result, truth):
    assert tg.formats.from_json(tg.formats.to_json(result)) == result
    older = json.loads(tg.formats.to_json(truth).replace(', "timed": true', ""))
    assert tg.formats.from_json(json.dumps(older)) == truth

    answer = verbose(result, TranscribeOptions(), with_words=True)
    assert (answer["words"], answer["has_word_times"]) == ([], False)
    theirs = list(wrapped(result.segments, Parameters(max_len=1)))
    assert [(s.t0, s.t1) for s in theirs] == [(round(100 * s.start), round(100 * s.end)) for s in result.segments]
    assert not any(token.timed for segment in theirs for token in segment.tokens)
