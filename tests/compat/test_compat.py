"""whisper.cpp's parameters and segments, and the pywhispercpp module."""

import csv
import io
import json
import math
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from speech import RATE, SENTENCES, babble, ffmpeg, save, silence, speak, words

import transcribe_ggml as tg
from transcribe_ggml.audio.recording import Gap, Recording
from transcribe_ggml.checkpoints.resolve import aliases
from transcribe_ggml.compat import outputs
from transcribe_ggml.compat.excerpt import Excerpt
from transcribe_ggml.compat.flags import parse
from transcribe_ggml.compat.parameters import Parameters
from transcribe_ggml.compat.pywhispercpp import constants, utils
from transcribe_ggml.compat.pywhispercpp.model import Model, Segment
from transcribe_ggml.compat.run import transcribe
from transcribe_ggml.compat.segments import WhisperSegment, WhisperToken, wrapped
from transcribe_ggml.compat.whisper_cli import FLAGS
from transcribe_ggml.errors import ParameterError


def spoken(*indices):
    """Each sentence starts at a multiple of 6 s."""
    return np.concatenate([np.append(speak(SENTENCES[i]), silence(6))[: 6 * RATE] for i in indices])


def text_of(segments):
    return words(" ".join(segment.text for segment in segments))


@pytest.fixture(scope="module")
def transcript(granite):
    return granite.transcribe(np.append(spoken(0, 1), speak("Send it to Katelyn on Monday")), vocabulary=["Caitlynn"])


def test_a_word_s_tokens_spell_it_and_share_its_time(transcript):
    assert "Caitlynn" in transcript.text
    for word in transcript.words:
        assert "".join(token.text for token in word.tokens) == word.text
        times = [time for token in word.tokens for time in (token.start, token.end)]
        assert times == sorted(times) and (times[0], times[-1]) == (word.start, word.end)
    stored = tg.formats.to_json(transcript)
    assert " ".join(json.loads(stored)["segments"][0]["words"][0]) == "text start end confidence spaced timed channel"
    assert tg.formats.from_json(stored) == transcript


@given(st.integers(-1, 50), st.integers(0, 9), st.booleans())
def test_wrapping_keeps_the_text_within_the_limits(transcript, max_len, max_tokens, split_on_word):
    parameters = Parameters(max_len=max_len, max_tokens=max_tokens, split_on_word=split_on_word)
    segments = list(wrapped(transcript.segments, parameters))
    assert "".join(segment.text for segment in segments) == f" {transcript.text}"
    times = [time for segment in segments for time in (segment.t0, segment.t1)]
    assert times == sorted(times)
    for segment in segments:
        if (len(segment.text.split()) if split_on_word else len(segment.tokens)) > 1:
            assert not 0 < max_len < len(segment.text) and not 0 < max_tokens < len(segment.tokens)
        assert segment.text.startswith(" ") or not split_on_word


class Blocks(Recording):
    def read(self, track=None, channel=None):
        return iter(self.source)


@given(st.lists(st.integers(-40, 40), max_size=6), st.integers(0, 12), st.integers(0, 12))
def test_an_excerpt_is_its_span_in_place(sizes, offset, duration):
    blocks = [-size if size < 0 else babble(1)[None, :size] + 1 for size in sizes]

    def joined(blocks):
        return np.concatenate([[], *(np.zeros(block) if isinstance(block, Gap) else block[0] for block in blocks)])

    expected = joined(blocks)[: 16 * (offset + duration) if duration else None]
    expected[: 16 * offset] = 0
    actual = joined(Excerpt(Blocks(blocks), Parameters(offset_t=offset, duration=duration)).read())
    np.testing.assert_array_equal(actual, expected if expected.size > 16 * offset else [])


def test_offset_and_duration_keep_the_timeline_and_hold_little(granite, tmp_path):
    path = save(np.concatenate([np.tile(spoken(0), 100), spoken(1, 2, 3)]), tmp_path / "long.wav")
    tracemalloc.start()
    result = transcribe(granite, path, Parameters(offset_t=606_000, duration=5500))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert text_of(result.segments) == words(SENTENCES[2])
    assert result.segments[0].t0 == pytest.approx(60_600, abs=30)
    assert peak < path.stat().st_size / 2
    assert not transcribe(granite, spoken(0), Parameters(offset_t=7000)).segments


def test_the_louder_channel_is_the_speaker(granite):
    gains = np.repeat([[1, 0.1], [0.1, 1], [1, 1]], 6 * RATE, axis=0)
    stereo = (spoken(1, 2, 3)[:, None] * gains).astype(np.float32).tobytes()
    wav = ffmpeg("-f", "f32le", "-ar", RATE, "-ac", 2, "-i", "-", "-f", "wav", "-", data=stereo)
    for source in (wav, Recording(wav)):
        assert [s.speaker for s in transcribe(granite, source, Parameters(diarize=True)).segments] == ["0", "1", "?"]


def test_text_stays_text_in_every_format():
    segments = [WhisperSegment((WhisperToken(0, text, 0, 366_101, 1),)) for text in ('=1+"2"', " <b> R&D --> 会")]
    assert [row[2] for row in csv.reader(io.StringIO(outputs.to_csv(segments)))][1:] == [' =1+"2"', " <b> R&D --> 会"]
    assert outputs.to_vtt(segments).endswith("00:00:00.000 --> 01:01:01.010\n &lt;b> R&D --&gt; 会\n\n")
    assert "<b>" not in outputs.to_srt(segments) and outputs.to_srt(segments).count("-->") == 2


SPELLINGS = [spelling for flag in FLAGS for spelling in flag.spellings.split()]


@given(
    st.lists(st.sampled_from([*SPELLINGS, "nan", "inf", "1e999", "-1", "2.5", "-", "", "@\0"]) | st.text(max_size=4))
)
def test_fuzzed_arguments_parse_or_are_refused(arguments):
    with suppress(ParameterError):
        parameters = Parameters().updated(parse(arguments, FLAGS))
        assert type(parameters.max_len) is int and not math.isnan(parameters.temperature)


@pytest.fixture
def model(whisper_bin):
    return Model("tiny", whisper_bin.parent, print_progress=False, n_threads=2)


def test_the_module_transcribes_and_keeps_its_parameters(model, whisper_bin, tmp_path):
    assert model.model_path == str(whisper_bin)
    path, seen = str(save(spoken(1), tmp_path / "é.wav")), []
    (segment,) = model.transcribe(path, new_segment_callback=seen.append, extract_probability=True, max_len=1)
    assert segment.text == segment.text.strip() == seen[0].text and words(segment.text) == words(SENTENCES[1])
    assert segment.t0 < 30 < 250 < segment.t1 < 400 and 0.3 < segment.probability <= 1

    split = model.transcribe(spoken(1), token_timestamps=True, split_on_word=True)
    assert [part.text for part in split] == segment.text.split() and math.isnan(split[0].probability)
    assert [part.text for part in model.transcribe(path, single_segment=True)] == [segment.text]
    assert (model.get_params()["max_len"], model.get_params()["entropy_thold"]) == (1, 2.4)

    (language, probability), probabilities = model.auto_detect_language(path)
    assert (language, probability) == ("en", max(probabilities.values()))
    assert list(probabilities) == Model.available_languages() and len(probabilities) == Model.lang_max_id() + 1


def test_the_module_s_strategies_and_context(whisper_bin, monkeypatch):
    calls, original = [], tg.Model._transcribe
    monkeypatch.setattr(tg.Model, "_transcribe", lambda *args: calls.append(args[2]) or original(*args))
    Model(whisper_bin, language="", beam_search={"beam_size": 4, "patience": -1}).transcribe(spoken(1))
    searching = Model(whisper_bin, params_sampling_strategy=1, no_context=False, initial_prompt="Notes.")
    (first,), _ = searching.transcribe(spoken(1)), searching.transcribe(spoken(2))
    assert [(call.decoding.beam_size, call.language, call.prompt) for call in calls] == [
        (1, "auto", None), (5, "en", "Notes."), (5, "en", f"Notes. {first.text}")
    ]  # fmt: skip


@pytest.mark.usefixtures("granite")
def test_an_abort_returns_the_segments_so_far(capsys):
    seen = []
    kept = Model("granite-5").transcribe(spoken(*[1, 2] * 8), None, seen.append, abort_callback=lambda: bool(seen))
    assert 0 < len(kept) == len(seen) < 8 and text_of(kept[:1]) == words(SENTENCES[1])
    assert capsys.readouterr().err.startswith("Progress:   0%\nProgress:  ")


def test_the_module_refuses_by_name_and_forgets_what_it_refused(model):
    with pytest.raises(FileNotFoundError):
        model.transcribe("absent.wav")
    with pytest.raises(AttributeError, match="beam_width"):
        model.transcribe(silence(1), beam_width=3)
    for name, value in {"tdrz_enable": True, "prompt_tokens": [1], "suppress_blank": False, "max_len": "x"}.items():
        with pytest.raises(ValueError, match=name):
            model.transcribe(silence(1), token_timestamps=True, **{name: value})
    assert model.transcribe(silence(1), prompt_tokens=None, suppress_blank=True, suppress_non_speech_tokens=True) == []
    assert model.get_params() == constants.DEFAULTS | {
        "print_progress": False, "n_threads": 2, "prompt_tokens": None, "suppress_nst": True
    }  # fmt: skip


def test_every_model_name_of_pywhispercpp_is_known(tmp_path):
    found = {name: utils.resolve_model_path(name, tmp_path) for name in constants.AVAILABLE_MODELS}
    assert len(found) == 33 and found["base.en-q5_1"] == "whisper-base.en"
    assert set(found.values()) <= aliases().keys()


def test_the_helpers_write_pywhispercpp_s_files(tmp_path):
    segments = [Segment(5, 376, "Grüß dich")]
    expected = {
        "txt": "Grüß dich\n",
        "vtt": "WEBVTT\n\n00:00:00.050 --> 00:00:03.760\nGrüß dich\n\n",
        "srt": "1\n00:00:00,050 --> 00:00:03,760\nGrüß dich\n\n",
        "csv": '50, 3760, "Grüß dich"\n',
    }
    for extension, text in expected.items():
        for name in ("out", f"out.{extension}"):
            path = getattr(utils, f"output_{extension}")(segments, str(tmp_path / name))
            assert (path, path.read_text("utf-8")) == (tmp_path / f"out.{extension}", text)
