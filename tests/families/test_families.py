"""What every family must do, on a small checkpoint with random weights."""

import gguf
import pytest
import transcribe_cpp
from conftest import OTHER_FORMS, relative_error, run
from references import FAMILIES
from speech import babble

import transcribe_ggml as tg
from transcribe_ggml import ggml
from transcribe_ggml.checkpoints.quantize import QUANTS
from transcribe_ggml.checkpoints.resolve import open_gguf
from transcribe_ggml.families.base import Options

QUANT_ERROR = {"f32": 1e-4, "f16": 0.005, "bf16": 0.03, "q8_0": 0.06, "q6_k": 0.12, "q5_k_m": 0.2, "q4_k_m": 0.35}
WEIGHT_ERROR = {"f32": 0, "f16": 5e-4, "bf16": 4e-3, "q8_0": 0.01, "q6_k": 0.03, "q5_k": 0.05, "q4_k": 0.1}
PEER_OPTIONS = {"canary": {"language": "de"}, "fun_asr_nano": {"itn": "on"}}  # where its defaults are not ours


@pytest.fixture(params=FAMILIES, ids=lambda family: family.name)
def reference(request, built):
    return built(request.param)


@pytest.mark.parametrize("seconds", [0.2, 1.28, 2.3137, 3.03])
def test_every_tap_and_token_matches_the_reference(reference, seconds):
    samples = babble(seconds)
    expected_taps, expected_tokens = reference.run(samples)
    taps, (tokens,) = run(tg.load(reference.path, quant="f32"), samples)
    assert taps.keys() == expected_taps.keys()
    for name, values in taps.items():
        assert relative_error(values, expected_taps[name]) < QUANT_ERROR["f32"], name
    assert tokens == expected_tokens
    assert seconds < 2 or len(set(tokens)) > 1


@pytest.mark.slow
@pytest.mark.parametrize("kernels", ggml.KERNELS)
@pytest.mark.parametrize("quant", QUANTS)
def test_each_quant_stays_near_the_reference(reference, quant, kernels):
    samples = babble(2.5)
    taps, _ = run(tg.load(reference.path, quant=quant, kernels=kernels), samples)
    assert relative_error(taps["enc.out"], reference.run(samples)[0]["enc.out"]) < QUANT_ERROR[quant]


@pytest.mark.slow
@pytest.mark.parametrize(("quant", "kernels"), [("f32", "stock"), ("q8_0", "tuned")])
def test_a_batch_of_unequal_lengths_equals_its_clips_alone(reference, quant, kernels):
    model = tg.load(reference.path, quant=quant, kernels=kernels)
    clips = [babble(seconds, seed) for seed, seconds in enumerate([0.31, 3.3, 1.27, 3.29, 2.05])]
    together, tokens = run(model, *clips)
    for index, clip in enumerate(clips):
        alone, (expected,) = run(model, clip)
        frames = alone["enc.out"].shape[1]
        assert relative_error(together["enc.out"][index, :frames], alone["enc.out"][0]) < 1e-4
        assert tokens[index] == expected


@pytest.mark.slow
@pytest.mark.parametrize("quant", QUANTS)
def test_transcribe_cpp_loads_our_gguf(reference, quant, tmp_path):
    path, samples = tmp_path / "model.gguf", babble(3)
    tg.convert(reference.path, path, quant)
    tensors, exact = (gguf.GGUFReader(file).tensors for file in (path, open_gguf(reference.path, "f32").path))
    assert QUANTS[quant].matrices in {tensor.tensor_type.name.lower() for tensor in tensors}
    for tensor, expected in zip(tensors, exact, strict=True):  # as ggml's own Python package reads them
        dtype, values = tensor.tensor_type, gguf.dequantize(tensor.data, tensor.tensor_type)
        assert relative_error(values, expected.data) <= WEIGHT_ERROR[dtype.name.lower()], tensor.name
    with transcribe_cpp.Model(path) as peer, peer.session(n_threads=1) as session:
        greedy = transcribe_cpp.WhisperRunOptions(temperature_inc=0) if reference.name == "whisper" else None
        theirs = session.run(samples, timestamps="none", family=greedy, **PEER_OPTIONS.get(reference.name, {})).text
    assert theirs
    if quant == "f32":  # random weights leave near ties, which coarser rounding decides either way
        model, language = tg.load(path), PEER_OPTIONS.get(reference.name, {}).get("language")
        spellings = map(model._family.tokenizer.token_bytes, run(model, samples, language=language)[1][0])
        assert b"".join(spellings).decode().split() == theirs.split()


def test_flash_attention_and_im2col_agree_with_the_plain_forms(reference):
    clips, plain, other = (
        [babble(2.7), babble(1.9, 1)],
        tg.load(reference.path, quant="f32"),
        tg.load(reference.path, quant="f32", forms=OTHER_FORMS),
    )
    error = relative_error(run(other, *clips)[0]["enc.out"][:, :20], run(plain, *clips)[0]["enc.out"][:, :20])
    assert 0 < error < QUANT_ERROR["f16"]


def test_a_short_clip_that_is_rounded_up_keeps_its_tokens(reference):
    model, clips = tg.load(reference.path), [babble(seconds) for seconds in (2.13, 2.17, 2.22, 2.29)]
    options = Options(decoding=tg.Decoding(temperature_step=0))
    rounded = [[token.id for token in model._family.recognize([clip], options)[0].tokens] for clip in clips]
    assert rounded == [run(model, clip)[1][0] for clip in clips]  # taps keep a clip's own length


def test_short_clips_share_plans(tiny_gguf):
    family = tg.load(tiny_gguf)._family
    for frames in range(100, 148):
        family.recognize([babble(frames / 50)], Options())
    assert len(family.backend._plans) == 5
