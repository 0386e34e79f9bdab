"""The chunker, the overlap merge, batching and the VAD."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import run
from hypothesis import given, settings
from hypothesis import strategies as st
from references import Nemotron, silero
from speech import RATE, SENTENCES, babble, hiss, music, silence, speak

import transcribe_ggml as tg
from transcribe_ggml.audio.samples import Gap
from transcribe_ggml.families.base import TOO_SHORT, Traits
from transcribe_ggml.ggml.hardware.tuning import TUNINGS
from transcribe_ggml.nn.silero import WINDOW, Vad
from transcribe_ggml.pipeline.batching import batch_samples, batches
from transcribe_ggml.pipeline.builder import TranscriptBuilder
from transcribe_ggml.pipeline.chunks import Chunk
from transcribe_ggml.pipeline.recognizer import ChunkResult
from transcribe_ggml.pipeline.source import cuts

CHUNK_SECONDS = 15


def unbroken(seconds):
    """Sound that moves like speech and never pauses."""
    return hiss(seconds, -20) * (1 + 0.6 * np.sin(np.arange(round(seconds * RATE)) / 700, dtype=np.float32))


def chunks_of(blocks):
    """Of one channel's samples and gaps. An empty chunk ends them."""
    blocks = [block if isinstance(block, Gap) else block[None] for block in blocks]
    return [cut.chunk for cut in cuts(blocks, Traits(CHUNK_SECONDS), vad=None)]


PARTS = {
    "talk": babble,
    "whisper": lambda s: babble(s) / 300,
    "unbroken": unbroken,
    "zeros": silence,
    "hiss": hiss,
    "gap": silence,
}


@pytest.mark.slow
@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(list(PARTS)), st.floats(0.3, 45)), max_size=6), st.integers(1000, 400_000))
def test_the_chunker_keeps_all_sound_in_order_within_its_limits(script, block):
    parts = [(kind, PARTS[kind](seconds)) for kind, seconds in script]
    whole = np.concatenate([silence(0), *(part for _, part in parts)])
    blocks = [
        b
        for kind, part in parts
        for b in ([len(part)] if kind == "gap" else np.split(part, range(block, len(part), block)))
    ]
    *chunks, last = chunks_of(blocks)
    assert (last.start, last.samples.size) == (len(whole), 0)
    covered = np.zeros(len(whole), bool)
    for chunk, following in itertools.pairwise([*chunks, last]):
        assert 0 < chunk.samples.size <= CHUNK_SECONDS * RATE
        np.testing.assert_array_equal(chunk.samples, whole[chunk.start : chunk.end])
        assert max(0, chunk.end - following.start) <= chunk.shared
        covered[chunk.start : chunk.end] = True
    sounding = np.concatenate(
        [np.zeros(0, bool), *(np.full(len(part), kind not in ("zeros", "gap")) for kind, part in parts)]
    )
    assert covered[sounding].all()


def test_the_chunker_cuts_in_pauses_and_overlaps_only_without_them():
    phrases = np.concatenate([part for _ in range(12) for part in (unbroken(6.6), hiss(0.4, -70))])
    *chunks, _, _ = chunks_of([phrases])
    assert all(chunk.end / RATE % 7 > 6.6 and not chunk.shared for chunk in chunks)
    *chunks, _, _ = chunks_of([unbroken(80)])
    assert {chunk.shared for chunk in chunks} == {4 * RATE}


def test_a_gap_of_days_costs_nothing():
    *_, last, end = chunks_of([babble(1), 10**11, babble(1)])
    assert last.end == end.start == 10**11 + 2 * RATE


@given(st.lists(st.sampled_from(["no", "no", "well", "yes"]), min_size=80, max_size=80), st.integers(0, 2**32 - 1))
def test_an_overlap_merge_loses_and_doubles_nothing_even_among_repeats(texts, seed):
    rng = np.random.default_rng(seed)
    starts, builder = np.cumsum(rng.uniform(0.25, 0.5, len(texts))), TranscriptBuilder()
    for start in range(0, 44, 6):
        words = []
        for text, time in zip(texts, starts + rng.uniform(-0.04, 0.04, len(texts)), strict=True):
            if start <= time < start + 10:  # a word at either edge is cut, and comes out wrong
                is_cut = (start and time < start + 0.3) or time > start + 9.7
                words.append(tg.Word("garbled" if is_cut else text, time, time + 0.2, 1))
        builder.add(Chunk(start * RATE, silence(10), 4 * RATE), ChunkResult(words), horizon=(start + 6) * RATE)
    assert builder.finish().text.split() == texts


@pytest.mark.parametrize("name", ["cpu", "cuda:0"])
@given(st.lists(st.integers(0, 70 * RATE)), st.booleans(), st.booleans())
def test_every_clip_is_in_one_bounded_batch(name, sizes, pads, autoregressive):
    backend = SimpleNamespace(
        device=tg.Device(name, "", 2**35), free_bytes=2**34, tuning=TUNINGS[name.partition(":")[0]]
    )
    family = SimpleNamespace(backend=backend, traits=Traits(pads_clips=pads, autoregressive=autoregressive))
    found = list(batches(sizes, family))
    assert sorted(index for batch in found for index in batch) == [
        i for i, size in enumerate(sizes) if size >= TOO_SHORT
    ]
    assert all(len(batch) == 1 or len(batch) * sizes[batch[0]] <= batch_samples(family) for batch in found)


def test_the_vad_matches_its_makers():
    samples, reference = np.concatenate([music(1), speak(SENTENCES[0]), hiss(1)]), silero()
    samples = samples[: len(samples) // WINDOW * WINDOW]
    expected = [reference(window, RATE).item() for window in torch.tensor(samples).split(WINDOW)]
    np.testing.assert_allclose(Vad.bundled()(samples), expected, atol=1e-3)
    assert min(expected) < 0.1 < 0.9 < max(expected)


def test_nemotron_streams_natively_through_the_model(built):
    model, samples = tg.load(built(Nemotron).path), babble(9)
    with model.stream() as stream:
        settled = "".join(stream.feed(block).final for block in np.split(samples, 90))
        result = stream.finish()
    assert result.text == b"".join(map(model._family.tokenizer.token_bytes, run(model, samples)[1][0])).decode().strip()
    assert settled and result.text.startswith(settled)
    with pytest.raises(tg.TranscribeError, match="has ended"):
        stream.feed(samples)


def test_a_stream_takes_other_rates(tiny):
    with tiny.stream(sample_rate=48_000) as stream:
        for block in np.split((babble(9) * 2**15).astype(np.int16), 30):
            stream.feed(block)
        assert stream.finish().duration == pytest.approx(3, abs=0.001)


def test_a_bad_source_does_not_cost_a_batch_its_other_transcripts(tiny):
    clip = speak(SENTENCES[0])
    with pytest.raises(tg.BatchError, match=r"1 of 3 sources failed.*gone\.wav") as caught:
        tiny.transcribe_batch([clip, "gone.wav", clip])
    first, error, last = caught.value.results
    assert first == last == tiny.transcribe(clip)
    assert isinstance(error, tg.AudioError)
