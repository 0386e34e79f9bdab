"""The autoregressive decoder and its searches, on a small Whisper with random weights."""

import copy
import gc
import itertools
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from conftest import run
from hypothesis import given
from hypothesis import strategies as st
from references import Whisper
from speech import babble

import transcribe_ggml as tg
from transcribe_ggml.decoding import Substitution, search
from transcribe_ggml.decoding.alignment import align, boundaries
from transcribe_ggml.decoding.search import Hypothesis, Task, before_repeating, is_looping
from transcribe_ggml.decoding.vocabulary import Vocabulary, terms_in
from transcribe_ggml.families.base import Options

CLIP = babble(2)


@pytest.fixture(scope="module")
def reference(built):
    return built(Whisper)


@pytest.fixture(scope="module")
def model(reference):
    return tg.load(reference.path, quant="f32")


@torch.no_grad()
def log_probabilities(reference, tokens):
    """Of every token after each of these, with English given."""
    prompt = [reference.ids[name] for name in ("startoftranscript", "en", "transcribe", "notimestamps")]
    features = reference.extractor(CLIP, sampling_rate=16_000, return_tensors="pt").input_features
    logits = reference.model(features, decoder_input_ids=torch.tensor([prompt + list(tokens)])).logits
    return logits[0, len(prompt) - 1 :].log_softmax(-1).numpy()


@pytest.mark.parametrize("beams", [2, 5])
def test_beam_search_finds_what_transformers_finds(reference, model, beams):
    _, (tokens,) = run(model, CLIP, language="en", decoding=tg.Decoding(beam_size=beams, temperature_step=0))
    assert tokens == reference.run(CLIP, language="en", num_beams=beams, early_stopping=True)[1]
    assert tokens != run(model, CLIP, language="en")[1][0]


def test_language_task_and_prompt_reach_the_decoder_as_in_transformers(reference, model):
    context = model._family.tokenizer.encode_text(" ba go", 99)
    prompt_ids = torch.tensor([reference.ids["startofprev"], *context])
    expected = reference.run(CLIP, language="de", task="translate", prompt_ids=prompt_ids)[1]
    assert run(model, CLIP, language="de", translate=True, prompt="ba go")[1] == [expected]


@given(st.text() | st.sampled_from(["<|endoftext|>", "a<|de|>b", "x" * 100_000, "\ud800"]))
def test_no_prompt_gives_a_control_token_or_overflows(reference, model, text):
    tokens = model._family.tokenizer.encode_text(text, 223)
    assert len(tokens) <= 223 and all(token < reference.ids["endoftext"] for token in tokens)
    assert text.encode(errors="replace").endswith(b"".join(map(model._family.tokenizer.token_bytes, tokens)))


def test_questions_get_the_references_likelihoods(reference, model):
    options = Options(
        "en", vocabulary=Vocabulary(["ba"], model._family.tokenizer), decoding=tg.Decoding(temperature_step=0)
    )
    _, result = model._family.recognize([babble(1, 1), CLIP], options)
    own = [*(token.id for token in result.tokens), reference.ids["endoftext"]]
    spans = [(0, 1, 2), (3, 5, 1), (4, 5, 30), (9, 12, 20), (len(own) - 2, len(own) - 1, 3)]
    substitutions = [Substitution(first, end, tuple(range(260, 260 + count))) for first, end, count in spans]
    for (first, end, asked), score in zip(substitutions, result.rescorer(substitutions), strict=True):
        targets = [*asked, own[end]]
        table = log_probabilities(reference, own[:first] + list(asked))
        assert score == pytest.approx(table[first + np.arange(len(targets)), targets].sum(), abs=0.01)


def test_samples_are_repeatable_and_the_same_in_a_batch(model):
    options = {"language": "en", "decoding": tg.Decoding(temperature=0.9, temperature_step=0, best_of=3)}
    (alone,) = run(model, CLIP, **options)[1]
    assert run(model, babble(1, 1), CLIP, **options)[1][1] == alone != run(model, CLIP, language="en")[1][0]


def test_suppressed_tokens_do_not_come(model):
    def text(**settings):
        tokens = run(model, CLIP, decoding=tg.Decoding(temperature_step=0, **settings))[1][0]
        return b"".join(map(model._family.tokenizer.token_bytes, tokens)).decode()

    assert set(text()) & set("ao") and not set(text(suppress=".*[ao]")) & set("ao")


def test_threads_share_a_model_without_sharing_its_caches(model):
    clips = [babble(1, seed) for seed in range(6)]
    expected = [run(model, clip)[1] for clip in clips]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda clip: run(model, clip)[1], clips)) == expected


def test_closing_frees_the_caches_at_once(reference):
    model = tg.load(reference.path)
    model.transcribe(CLIP, vocabulary=["bagoda"])
    memory = weakref.ref(model._family.decoder.idle[-1])
    gc.disable()
    try:
        model.close()
        assert memory() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "settings", [{"beam_size": 0}, {"best_of": 99}, {"temperature": -1}, {"temperature_step": 1e-9}, {"suppress": "("}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(tg.ModelError):
        tg.Decoding(**settings)


LIKELY, UNLIKELY, WORSE = (Hypothesis((n, 9), total=-n * 1.5, ended=True) for n in (1, 2, 3))
LOOP = Hypothesis((7, *(1, 2, 3) * 12), total=-1)


@pytest.mark.parametrize(
    ("attempts", "task", "expected"),
    [
        ([LIKELY], {}, LIKELY.tokens),
        ([UNLIKELY, WORSE, LIKELY], {}, LIKELY.tokens),
        ([LOOP, WORSE, *[UNLIKELY] * 4], {}, WORSE.tokens),
        ([LOOP, LIKELY], {}, LIKELY.tokens),
        ([LOOP] * 6, {}, (7, 1, 2, 3)),
        ([LOOP], {"can_cut": True, "no_speech": 0.9}, None),
        ([UNLIKELY], {"no_speech": 0.9}, ()),
        ([LIKELY], {"no_speech": 0.9}, LIKELY.tokens),
    ],
)
def test_fallback(monkeypatch, attempts, task, expected):
    temperatures = []

    def scripted(session, searches, filters):
        searches[0].done = [attempts[len(temperatures)]]
        temperatures.append(searches[0].temperature)

    monkeypatch.setattr(search, "run", scripted)
    tasks = [Task(None, 99, False)._replace(**task)]
    (found,) = search.generate(None, tasks, search.Filters([9], None, None), tg.Decoding())
    assert (found and found.tokens) == expected
    assert temperatures == pytest.approx([0.2 * n for n in range(len(attempts))])


@given(st.integers(1, 60), st.integers(0, 30))
def test_a_loop_of_any_period_is_caught_and_cut_after_one_round(period, opening):
    said = list(range(opening + period))
    looping = (*said, *said[opening:] * (3 + 100 // period))
    assert not is_looping(said, 2.4) and is_looping(looping, 2.4)
    assert before_repeating(Hypothesis(looping)).tokens == tuple(said)


@given(st.integers(1, 4), st.integers(1, 7), st.integers(0, 999))
def test_the_alignment_is_the_best_of_all_that_keep_order(tokens, frames, seed):
    scores = np.random.default_rng(seed).random((tokens, frames))

    def total(edges):
        return sum(row[start:end].sum() for row, start, end in zip(scores, edges, edges[1:], strict=False))

    inner = itertools.combinations(range(1, frames), tokens - 1)
    if tokens > frames:
        inner = itertools.combinations_with_replacement(range(frames + 1), tokens - 1)
    assert total(boundaries(scores)) == pytest.approx(max(total((0, *cuts, frames)) for cuts in inner))
    assert all(0 <= start <= end - (tokens <= frames) <= frames for start, end in align(scores))


@pytest.mark.parametrize(
    ("prompt", "terms"),
    [
        ("Kubernetes, Katelyn Smith; C#", ["Kubernetes", "Katelyn Smith", "C#"]),
        ("This is a talk about the sea. Glossary: Node.js, and Kowloon.", ["Node.js", "Kowloon"]),
        ("Hello, welcome to my first lecture.", []),
    ],
)
def test_the_lists_in_a_prompt_become_terms(prompt, terms):
    assert terms_in(prompt) == terms


def test_a_pruned_decoder_refuses_to_translate(reference, tmp_path):
    pruned = copy.deepcopy(reference.model)
    pruned.config.decoder_layers = 1
    del pruned.model.decoder.layers[1]
    pruned.save_pretrained(shutil.copytree(reference.path, tmp_path / "pruned"))
    model = tg.load(tmp_path / "pruned")
    assert len(model.detect_language(CLIP)) == 100 and run(model, CLIP)[1][0]
    with pytest.raises(tg.ModelError, match="cannot translate"):
        model.transcribe(CLIP, translate=True)
