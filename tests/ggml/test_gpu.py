"""Each GPU against the CPU. Lavapipe will do; docs/gpu.md has its settings."""

import fnmatch
import os
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from conftest import OTHER_FORMS, relative_error, run
from rapidfuzz.distance import Levenshtein
from references import FAMILIES, Nemotron, ParakeetTdt, Whisper
from speech import RATE, SENTENCES, babble, silence, speak, words

import transcribe_ggml as tg
from transcribe_ggml import ggml
from transcribe_ggml.experiments.bench import bench
from transcribe_ggml.experiments.layers import tap_errors
from transcribe_ggml.families.base import Options
from transcribe_ggml.ggml.lowering import stock
from transcribe_ggml.ggml.runtime import selfcheck
from transcribe_ggml.ggml.runtime.profile import Profile
from transcribe_ggml.nn.silero import WINDOW, Vad
from transcribe_ggml.options import LoadOptions, TranscribeOptions
from transcribe_ggml.pipeline import review

# Naming them makes their absence a failure, and not a reason to skip.
GPUS = os.environ.get("TEST_GPUS", "").split() or [device.name for device in tg.devices() if device.is_gpu]
FLOAT_ERROR, QUANT_ERROR = 0.01, 0.08  # GPUs multiply in 16 bits or little more
GREEDY = Options(decoding=tg.Decoding(temperature_step=0))


@pytest.fixture(params=GPUS)
def gpu(request):
    return request.param


def both(model, gpu, **options):
    """On ggml's kernels, since the tuned ones round in a way of their own, and skip the rows that pad a prompt."""
    cpu = tg.load(model, device="cpu", quant=options.get("quant"), kernels="stock")
    return tg.load(model, device=gpu, **options), cpu


def likeness(first, second):
    return Levenshtein.normalized_similarity(first, second)


def check_against_the_cpu(gpu, path, quant, forms=None):
    clips = [babble(2.7), babble(1.9, 1)]
    ours, cpu = both(path, gpu, quant=quant, forms=forms)
    (taps, _), (expected, tokens) = run(ours, *clips), run(cpu, *clips)
    tolerance = QUANT_ERROR if "q" in quant else FLOAT_ERROR
    has_decoder = bool(fnmatch.filter(expected, "dec.*"))
    for name in fnmatch.filter(expected, "enc.*" if has_decoder else "*"):
        assert relative_error(taps[name][0], expected[name][0]) < tolerance, name
    if has_decoder:  # the GPU is handed the CPU's tokens, so that every step can be compared
        errors = tap_errors(cpu._family, ours._family, clips[1:], GREEDY)
        assert errors.keys() == expected.keys()
        assert {name: error for name, error in errors.items() if not error < tolerance} == {}
    if quant == "f32":  # without taps, lengths are rounded up. Random weights leave near ties.
        found = [[token.id for token in result.tokens] for result in ours._family.recognize(clips, Options())]
        assert min(map(likeness, found, tokens, strict=False)) > 0.8
    assert ours._family.backend.fallbacks == set()


@pytest.mark.parametrize("quant", ["f32", "q8_0"])
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_every_family_runs_whole_and_agrees_with_the_cpu(gpu, built, family, quant):
    check_against_the_cpu(gpu, built(family).path, quant)


@pytest.mark.parametrize(
    ("family", "quant", "forms"),
    [
        (ParakeetTdt, "f16", OTHER_FORMS),
        (ParakeetTdt, "q4_k_m", tg.Forms(kv_type="f32", products="bf16")),
        (Whisper, "f32", tg.Forms(attention="plain", kv_type="f32")),
    ],
    ids=["im2col", "bf16", "plain"],
)
def test_other_forms_agree_with_the_cpu(gpu, built, family, quant, forms):
    check_against_the_cpu(gpu, built(family).path, quant, forms)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["granite-5", "parakeet-v3", "whisper-tiny"])
def test_real_weights_give_the_cpus_words(gpu, name):
    clip = speak(SENTENCES[0])[: 4 * RATE]
    ours, cpu = (words(model.transcribe(clip).text) for model in both(name, gpu))
    assert len(cpu) >= 8
    assert Levenshtein.distance(ours, cpu) <= 1


def test_like_lengths_share_a_plan(gpu, tiny_gguf):
    family = tg.load(tiny_gguf, device=gpu)._family
    for seconds in (2.6, 2.77, 3.1):
        family.recognize([babble(seconds)], Options())
    assert len(family.backend._plans) == 1


def test_a_plan_outlives_the_growth_of_the_working_memory(gpu):
    backend, small = ggml.Backend(ggml.choose_device(gpu)), np.linspace(-1, 1, 64)
    for values in (small, small, small, np.ones(1 << 22), small, small, small):
        np.testing.assert_array_equal(backend.run(ggml.relu, values), np.maximum(values, 0).astype(np.float32))
    assert len(backend._plans) == 2


@pytest.mark.parametrize("family", [ParakeetTdt, Whisper], ids=lambda family: family.name)
def test_a_long_recording_is_batched_and_keeps_its_order(gpu, built, family):
    samples = np.concatenate([part for seed in range(10) for part in (babble(1 + seed % 3 / 2, seed), silence(1.2))])
    texts, reports = [], []
    for model in both(built(family).path, gpu, quant="f32"):
        model._family.traits = replace(model._family.traits, chunk_seconds=8)
        model._family.backend.tuning = replace(model._family.backend.tuning, batch_seconds=32)
        with (
            # So that nothing is retried or dropped.
            mock.patch.object(Vad, "__call__", lambda _, x: np.zeros(x.size // WINDOW + 1)),
            mock.patch.object(review, "is_hallucination", return_value=False),
            mock.patch.object(model._family, "recognize", wraps=model._family.recognize) as recognize,
        ):
            texts.append(model.transcribe(samples, language="en", progress=reports.append).text.split())
        if model.device.is_gpu:
            assert [report.done for report in reports] == sorted(report.done for report in reports)
            assert len(recognize.call_args_list[0].args[0]) == 4
    assert len(texts[1]) > 20
    assert likeness(*texts) > 0.8


def test_a_stream_keeps_its_caches_on_the_device(gpu, built):
    samples, found = babble(4), []
    for model in both(built(Nemotron).path, gpu, quant="f32"):
        decoder = model._family.streaming_decoder(Options(), None)
        found.append([token.id for token in decoder.feed(samples[:RATE], False) + decoder.feed(samples[RATE:], True)])
        assert model._family.backend.fallbacks == set()
    assert len(found[1]) > 3
    assert likeness(*found) > 0.8


def test_what_a_device_lacks_runs_on_the_cpu_and_is_reported(gpu, rng, monkeypatch):
    monkeypatch.setattr(stock, "FLASH_WIDTHS", (4,))  # which no GPU has kernels for
    x, weight = rng.standard_normal((2, 9, 32)), ggml.constant(rng.standard_normal((32, 32)) / 8)

    def network(x):
        return ggml.linear(ggml.attention(ggml.linear(x, weight), x, x, heads=8), weight)

    backend = ggml.Backend(ggml.choose_device(gpu))
    for _ in range(3):
        assert relative_error(backend.run(network, x), ggml.Backend(kernels="stock").run(network, x)) < FLOAT_ERROR
    assert backend.fallbacks == {"FLASH_ATTN_EXT"}
    backend.profile = Profile()
    assert relative_error(backend.run(network, x), ggml.Backend(kernels="stock").run(network, x)) < FLOAT_ERROR
    assert (backend.profile["FLASH_ATTN_EXT"].nodes, backend.profile["MUL_MAT"].seconds > 0) == (1, True)


def test_compare_and_bench(gpu, built):
    side, decoding = f"{built(Whisper).path},f32,{gpu}", tg.Decoding(temperature_step=0)
    result = tg.compare(babble(1.9), side.replace(f",{gpu}", ",cpu"), side, repeats=1, decoding=decoding)
    assert (result.diverges, 0 < result.layers["logits"] < FLOAT_ERROR) == (None, True)
    costs = bench(babble(1.9), LoadOptions(built(Whisper).path, gpu, "f32"), TranscribeOptions(decoding=decoding), 1)
    assert (costs.variant.fallbacks, costs.operations["MUL_MAT"].seconds > 0) == ([], True)


@pytest.mark.parametrize("quant", ["f32", "q8_0"])
def test_a_decoder_gives_the_same_result_each_time(gpu, built, quant):
    """Kernels that overlap on the device must not race."""
    family = tg.load(built(Whisper).path, device=gpu, quant=quant)._family
    first, *others = (family.recognize([babble(1.9)], GREEDY)[0].tokens for _ in range(4))
    assert len(first) > 10
    assert others == 3 * [first]


def test_a_type_without_gpu_kernels_is_widened(gpu, rng):
    stored = ggml.quants.quantize(rng.standard_normal((64, 256)), "q3_k")
    x, weight = rng.standard_normal((40, 256)), ggml.Constant(stored, (64, 256), "q3_k")
    actual = ggml.Backend(ggml.choose_device(gpu)).run(lambda x: ggml.linear(x, weight), x)
    assert relative_error(actual, x @ weight.numpy().T) < FLOAT_ERROR


def test_the_self_check_notices_a_planted_fault(gpu, monkeypatch):
    device, product = ggml.choose_device(gpu), stock.StockLowering.matmul

    def faulty(self, weight, x):
        node = product(self, weight, x)
        return self.call(stock.lib.ggml_relu, node) if self.device.is_gpu else node

    monkeypatch.setattr(stock.StockLowering, "matmul", faulty)
    assert "matmul" in selfcheck.fault(device)


def test_a_driver_is_refused_if_its_cooperative_matrices_are_wrong(gpu, tiny_gguf):
    if not gpu.startswith("vulkan"):
        pytest.skip("only Vulkan has the setting")
    script = (
        "import sys, numpy as np, transcribe_ggml as tg\n"
        "from transcribe_ggml import ggml\n"
        "x = np.random.default_rng(1).standard_normal((160, 512))\n"
        "weight, backend = ggml.constant(x, 'q8_0'), ggml.Backend(next(ggml.hardware.device.gpus(sys.argv[2])))\n"
        "products = {rows: backend.run(lambda x: ggml.linear(x, weight), x[:rows]) for rows in (75, 91, 138)}\n"
        "print(all(np.allclose(got, x[:rows] @ weight.numpy().T, atol=2) for rows, got in products.items()))\n"
        "try:\n"
        "    print(tg.load(sys.argv[1], device=sys.argv[2]).device.is_gpu)\n"
        "except tg.DeviceError as error:\n"
        "    print('GGML_VK_DISABLE_COOPMAT' not in str(error))\n"
    )
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GGML_VK_DISABLE")}
    is_right, is_used = subprocess.check_output([sys.executable, "-c", script, tiny_gguf, gpu], env=variables).split()
    assert is_right == is_used
