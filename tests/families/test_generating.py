"""Cohere, Canary, Fun-ASR-Nano and Granite 4: their prompts, every step's logits, and their publishers' layouts."""

import io
import json
import shutil
import tarfile
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import sentencepiece
import tokenizers
import torch
import transcribe_cpp
import yaml
from conftest import relative_error, run
from huggingface_hub import errors
from hypothesis import given
from hypothesis import strategies as st
from references import GENERATING, Canary, Cohere, FunAsrNano, Granite4, sentencepiece_model
from references.generating import ANSWER
from references.multitask import TASKS
from speech import SENTENCES, babble, speak

import transcribe_ggml as tg
from transcribe_ggml import ggml
from transcribe_ggml.checkpoints import hub
from transcribe_ggml.decoding import DecodedToken
from transcribe_ggml.decoding.vocabulary import Vocabulary
from transcribe_ggml.families import generating
from transcribe_ggml.families.audio_llm import MOST_TERM_TOKENS
from transcribe_ggml.families.base import Options

TERMS = ("Kowloon", "O'Neil", "语音 2512")
PREPROCESSOR = {
    "sample_rate": 16_000,
    "features": 128,
    "n_fft": 512,
    "window_size": 0.025,
    "window_stride": 0.01,
    "normalize": "per_feature",
}
NEMO_CONFIG = {
    "preprocessor": PREPROCESSOR,
    "encoder": {"xscaling": False},
    "transf_encoder": {"num_layers": 0},
    "transf_decoder": {"config_dict": {"num_attention_heads": 4, "hidden_act": "relu", "pre_ln": True}},
}


def steps(model, samples, **options):
    """The logits of each step, after those that tell the language."""
    backend, logits = model._family.backend, []

    def recorded(function, *arrays, compute=backend.run):
        with ggml.recording("logits") as taps:
            results = compute(function, *arrays)
        logits.extend(taps.values() if function.__name__ != "distribution" else ())
        return results

    with mock.patch.object(backend, "run", recorded):
        model._family.recognize([samples], Options(decoding=tg.Decoding(temperature_step=0), **options))
    return np.concatenate(logits)[:, 0]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (Cohere, {"language": "en"}),
        (Cohere, {"language": "ja", "itn": False}),
        (Canary, {"language": "fr"}),
        (Canary, {"language": "en", "translate": "de", "itn": False}),
        (FunAsrNano, {}),
        (FunAsrNano, {"language": "en", "itn": False, "terms": TERMS}),
        (Granite4, {"terms": TERMS}),
        (Granite4, {"translate": "de"}),
    ],
    ids=lambda value: getattr(value, "name", None) or "-".join(value),
)
def test_the_prompt_and_the_logits_of_every_step_match(built, family, options):
    reference, samples, options = built(family), babble(2.5), dict(options)
    reference.run(samples, **options)
    model = tg.load(reference.path, quant="f32")
    ours = model._family
    options["vocabulary"] = Vocabulary(options.pop("terms", ()), ours.tokenizer) or None
    if family in (Cohere, Canary):
        assert ours.prompt(options["language"], Options(**options)) == reference.prompt
    else:
        before, after = ours.prompt(ours.terms(Options(**options)), Options(**options))
        assert before + after == reference.prompt
    found = steps(model, samples, **options)
    assert len(found) == ANSWER + 1
    assert max(map(relative_error, found, reference.logits, strict=False)) < 1e-4


@pytest.mark.parametrize("family", GENERATING, ids=lambda family: family.name)
def test_the_tuned_decoder_stays_near_and_the_words_follow_the_audio(built, family):
    reference, samples = built(family), babble(2.5)
    tokens = reference.run(samples)[1]
    model = tg.load(reference.path)
    found = steps(model, samples)
    agreed = np.append(found[:-1].argmax(1) == tokens, False).argmin()  # after a near tie, the steps differ
    assert max(map(relative_error, found[: agreed + 1], reference.logits, strict=False)) < 0.06
    assert len({tuple(run(model, babble(2.5, seed))[1][0]) for seed in range(4)}) > 1


@pytest.mark.parametrize("family", GENERATING, ids=lambda family: family.name)
@pytest.mark.usefixtures("nonsense_is_kept")
def test_the_pipeline_takes_beams_a_vocabulary_and_streams(built, family):
    model, samples = tg.load(built(family).path), speak(SENTENCES[0])
    decoding = tg.Decoding(beam_size=3, temperature_step=0)
    plain = model.transcribe(samples, decoding=decoding)
    assert plain.words
    assert not plain.has_word_times
    with mock.patch.object(generating, "rescore", wraps=generating.rescore) as rescore:
        model.transcribe(samples, decoding=decoding, vocabulary=[f"{word.text}x" for word in plain.words])
    assert rescore.called
    with model.stream(decoding=decoding) as stream:
        stream.feed(samples)
        assert stream.finish().text == plain.text


@pytest.mark.parametrize("family", [FunAsrNano, Granite4], ids=lambda family: family.name)
def test_terms_are_split_as_the_reference_does_and_never_become_control_tokens(built, family):
    path = built(family).path
    ours, theirs = tg.load(path)._family, tokenizers.Tokenizer.from_file(str(next(path.rglob("tokenizer.json"))))
    controls = {token: added.content for token, added in theirs.get_added_tokens_decoder().items()}
    theirs.encode_special_tokens = True

    def controls_in(terms):
        return [token for part in ours.prompt(terms, Options()) for token in part if token in controls]

    @given(st.lists(st.sampled_from([*controls.values(), *TERMS, *"<|>_ \n'sé🙂，9", " assistant"]), max_size=9))  # noqa: RUF001
    def check(parts):
        text = "".join(parts)
        assert ours.tokenizer.encode_text(text) == theirs.encode(text).ids
        assert controls_in(text) == controls_in("")

    check()
    many = Options(vocabulary=Vocabulary([f"term {n}" for n in range(50_000)], ours.tokenizer))
    assert 0.9 * MOST_TERM_TOKENS < len(ours.tokenizer.encode_text(ours.terms(many))) <= MOST_TERM_TOKENS


def test_fun_asr_leaves_out_its_mark_for_silence(built):
    family = tg.load(built(FunAsrNano).path)._family
    tokens = [DecodedToken(token, 0, 0, 1) for token in family.tokenizer.encode_text("ba /sil ko/sil /silk")]
    kept = family.without_silences(tokens)
    assert (b"".join(family.tokenizer.token_bytes(token.id) for token in kept), len(kept)) == (
        b"ba ko /silk",
        len(tokens),
    )


def test_granite4_asks_for_punctuation_from_version_4_1_on(built, tmp_path):
    family = tg.load(shutil.copytree(built(Granite4).path, tmp_path / "granite-speech-4.1-2b"))._family
    asked = [
        b"".join(map(family.tokenizer.token_bytes, family.prompt("", Options(itn=itn))[1])) for itn in (True, False)
    ]
    assert [b"punctuation" in request for request in asked] == [True, False]


def test_translation_takes_a_language_that_the_model_has(built):
    canary, samples = tg.load(built(Canary).path), babble(1)
    with mock.patch.object(canary._family, "prompt", wraps=canary._family.prompt) as prompt:
        for translate, target in (True, "en"), ("DE-at", "de"), (False, None):
            canary.transcribe(samples, language="en", translate=translate)
            assert prompt.call_args.args[1].translate == target
    for model, language, target, message in [
        (canary, "en", "ja", "cannot translate into 'ja'"),
        (canary, "fr", "de", "only from English and into it"),
        (tg.load(built(Cohere).path), "en", "de", "cannot translate"),
    ]:
        with pytest.raises(tg.ModelError, match=message):
            model.transcribe(samples, language=language, translate=target)


@pytest.mark.parametrize("family", [Cohere, Canary], ids=lambda family: family.name)
def test_the_language_is_detected_only_by_a_model_that_names_one(built, family, tmp_path):
    reference, samples = built(family), babble(1)
    untaught = tg.load(reference.path)
    assert untaught.transcribe(samples).language == "en"
    with pytest.raises(tg.ModelError, match="no probabilities"):
        untaught.detect_language(samples)

    file = shutil.copytree(reference.path, tmp_path / "taught") / "model.safetensors"
    weights = safetensors.torch.load_file(file)
    (bias,) = (values for name, values in weights.items() if name.endswith(("proj_out.bias", "layer0.bias")))
    bias[reference.pieces.index("<|fr|>")] = 1e4
    safetensors.torch.save_file({name: values.clone() for name, values in weights.items()}, file.with_name("new"))
    file.with_name("new").replace(file)
    taught = tg.load(file.parent)
    assert taught.transcribe(samples).language == next(iter(taught.detect_language(samples))) == "fr"
    with pytest.raises(tg.ModelError, match=r"not from fr into de|cannot translate"):
        taught.transcribe(samples, translate="de")


def nemo_weights(reference):
    """transformers saves Cohere under NeMo's names."""
    weights = safetensors.torch.load_file(reference.path / "model.safetensors")
    weights = {name.removeprefix("model."): values for name, values in weights.items()}
    assert "transf_decoder._decoder.layers.1.second_sub_layer.query_net.bias" in weights
    return weights | {"preprocessor.featurizer.fb": torch.ones(1, 128, 257)}


def test_cohere_converts_from_its_publishers_layout_and_keeps_a_head_of_its_own(built, tmp_path):
    reference, samples, weights = built(Cohere), babble(2), nemo_weights(built(Cohere))
    weights["log_softmax.mlp.layer0.weight"] *= 2
    weights["log_softmax.mlp.layer0.bias"] *= 2
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    config = NEMO_CONFIG | {"model_type": "cohere_asr", "supported_languages": ["en", "ar"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    shutil.copy(reference.path / "tokenizer.json", tmp_path)
    reference.run(samples)
    model = tg.load(tmp_path, quant="f32")
    assert model.languages == ("en", "ar")
    assert relative_error(steps(model, samples), 2 * reference.logits) < 1e-4


def test_canary_converts_from_an_archive_with_a_tokenizer_for_each_language(built, tmp_path):
    """As canary-180m-flash is published, which has Cohere's design down to the projection between its halves."""
    reference, samples, weights = built(Cohere), babble(2), io.BytesIO()
    torch.save(nemo_weights(reference), weights)
    marks = ["<pad>", *(f"<|{name}|>" for name in (*TASKS.split(), "de", "en"))]
    sizes = {"spl_tokens": 40, "en": 41, "de": len(reference.pieces) - 81}
    parts = {code: sentencepiece_model(size, marks if size == 40 else ()) for code, size in sizes.items()}
    files = {code: f"{9 - index}f_tokenizer.model" for index, code in enumerate(parts)}
    config = NEMO_CONFIG | {
        "target": "nemo.collections.asr.models.aed_multitask_models.EncDecMultiTaskModel",
        "prompt_format": "canary2",
        "tokenizer": {"type": "agg", "langs": {code: {"model_path": f"nemo:{name}"} for code, name in files.items()}},
    }
    members = {
        "model_config.yaml": yaml.dump(config, sort_keys=False).encode(),
        "model_weights.ckpt": weights.getvalue(),
        **{files[code]: proto for code, proto in parts.items()},
        "timestamps_asr_model_config.yaml": b"another: model",
        "timestamps_asr_model_weights.ckpt": b"another model",
    }
    with tarfile.open(tmp_path / "canary.nemo", "w") as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    tg.convert(tmp_path / "canary.nemo", tmp_path / "canary.gguf", "f32")
    model = tg.load(tmp_path / "canary.gguf")

    protos = [sentencepiece.SentencePieceProcessor(model_proto=proto) for proto in parts.values()]
    pieces = [proto.id_to_piece(token) for proto in protos for token in range(len(proto))]
    assert (model.languages, model._family.tokenizer.pieces) == (("en", "de"), pieces)
    names = "startofcontext startoftranscript emo:undefined de de pnc noitn notimestamp nodiarize"
    prompt = torch.tensor([[pieces.index(f"<|{name}|>") for name in names.split()]])
    inputs = reference.extractor(samples, sampling_rate=16_000, return_tensors="pt")
    with torch.no_grad():
        expected = reference.model(inputs.input_features, inputs.attention_mask, prompt).logits[0, -1].numpy()
    assert relative_error(steps(model, samples, language="de")[0], expected) < 1e-4
    transcribe_cpp.Model(tmp_path / "canary.gguf").close()


def test_a_gated_checkpoint_says_how_to_get_it():
    refusal = errors.GatedRepoError("401", response=mock.Mock(headers={}))
    with mock.patch.object(hub.hub, "model_info", side_effect=refusal), pytest.raises(tg.ModelError) as raised:
        tg.load("cohere")
    assert "huggingface.co/CohereLabs/cohere-transcribe-03-2026, then sign in with `hf auth login`" in str(raised.value)
