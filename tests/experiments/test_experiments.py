import io
import json
import math
import shutil
import tracemalloc

import gguf
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from references import FAMILIES, Granite5, Whisper
from speech import SENTENCES, babble, save, speak

import transcribe_ggml as tg
from transcribe_ggml.checkpoints.verify import digest_entry
from transcribe_ggml.cli import main
from transcribe_ggml.experiments import report
from transcribe_ggml.experiments.layers import first_to_diverge
from transcribe_ggml.experiments.variants import parse_settings
from transcribe_ggml.experiments.words import Difference, differences, word_error_rate
from transcribe_ggml.ggml.runtime.profile import Profile

CLIP = babble(2.5)
ONCE = {"repeats": 1, "decoding": tg.Decoding(temperature_step=0)}


def with_a_fault(folder, tmp_path, tensor, change):
    """An F32 GGUF file, and a copy with one tensor changed, whose digest follows it."""
    good, bad = tmp_path / "good.gguf", tmp_path / "bad.gguf"
    tg.convert(folder, good, "f32")
    reader = gguf.GGUFReader(shutil.copy(good, bad), "r+")
    (values,) = (x.data for x in reader.tensors if x.name == tensor)
    old = digest_entry(tensor, "f32", values)
    values[:] = change(values)
    bad.write_bytes(bytes(reader.data).replace(old.encode(), digest_entry(tensor, "f32", values).encode()))
    return good, bad


def command(*arguments, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    return result.exit_code, result.stdout, result.stderr


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return save(CLIP, tmp_path_factory.mktemp("clip") / "clip.wav")


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_equal_variants_do_not_differ(family, built):
    result = tg.compare(CLIP, built(family).path, built(family).path, **ONCE)
    assert (result.differences, result.diverges, result.a.text) == ([], None, result.b.text)
    assert len(result.layers) > 3
    assert not any(result.layers.values())
    stages = {name: spread.median for name, spread in result.a.seconds.items()}
    assert min(stages.values()) > 0
    assert 2 * stages["total"] == pytest.approx(sum(stages.values()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "tensor", "layer"),
    [
        (Granite5, "enc.blocks.0.ff1.linear2.weight", "enc.blocks.0.ff1"),
        (Granite5, "enc.blocks.2.attn.out.weight", "enc.blocks.2.attn"),
        (Whisper, "enc.blocks.1.ffn.fc1.weight", "enc.blocks.1.out"),
        (Whisper, "dec.blocks.1.cross_attn.v.weight", "dec.blocks.1.out"),
    ],
)
@pytest.mark.parametrize("factor", [1.001, -1, math.nan])
def test_a_planted_fault_is_found_in_its_layer(family, tensor, layer, factor, built, tmp_path):
    result = tg.compare(CLIP, *with_a_fault(built(family).path, tmp_path, tensor, lambda x: x * factor), **ONCE)
    assert result.diverges == layer
    assert json.loads(report.to_json(result), parse_constant=pytest.fail)["diverges"] == layer
    assert f"first diverges at {layer}" in report.comparison_text(result)


def test_a_fault_stands_out_from_rounding(tiny_folder, tmp_path):
    good, bad = with_a_fault(tiny_folder, tmp_path, "enc.blocks.2.attn.out.weight", np.negative)
    sound = tg.compare(CLIP, good, {"model": good, "quant": "q8_0"}, **ONCE)
    assert (sound.diverges, 1e-3 < sound.layers["enc.out"] < 0.06) == (None, True)
    assert tg.compare(CLIP, good, {"model": bad, "quant": "q8_0"}, **ONCE).diverges == "enc.blocks.2.attn"


def test_decoders_that_choose_other_tokens_are_compared_on_the_same_ones(built, tmp_path):
    variants = with_a_fault(built(Whisper).path, tmp_path, "dec.final_norm.weight", np.negative)
    result = tg.compare(CLIP, *variants, **ONCE)
    assert (result.diverges, result.layers["dec.blocks.1.out"]) == ("logits", 0)


def test_an_override_takes_effect(tiny_folder):
    result = tg.compare(CLIP, f"{tiny_folder},f32", f"{tiny_folder},f32,attention=flash,kv-type=f16", **ONCE)
    assert (result.layers["enc.blocks.0.ff1"], result.layers["enc.blocks.0.attn"] > 0) == (0, True)
    assert report.labels(result) == ["attention=plain, kv_type=f32", "attention=flash, kv_type=f16"]


@pytest.mark.slow
def test_taps_take_no_more_memory_for_a_longer_recording(tiny_gguf, tmp_path):
    peaks = []
    for seconds in (2, 80, 200):
        path = save(np.tile(babble(2), seconds // 2), tmp_path / "long.wav")
        tracemalloc.start()
        tg.compare(path, tiny_gguf, tiny_gguf, repeats=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_two_real_models_on_a_file_that_can_be_read_once(granite, tmp_path):
    source = io.BytesIO(save(speak(SENTENCES[1]), tmp_path / "clip.wav").read_bytes())
    result = tg.compare(source, "granite-5", "whisper-tiny", reference=f"{SENTENCES[1]} tonight.", repeats=1)
    assert (result.layers, result.diverges) == ({}, None)
    assert result.word_error_rates[0] == pytest.approx(1 / 11)
    assert result.word_error_rates[1] < 0.5


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("", {}),
        ("cuda:1", {"device": "cuda:1"}),
        ("parakeet-v3, F16,stock,", {"model": "parakeet-v3", "quant": "F16", "kernels": "stock"}),
        ("model=cpu,threads = 2,KV-type=f16", {"model": "cpu", "threads": 2, "kv_type": "f16"}),
    ],
)
def test_sides_are_named_in_few_words(text, settings):
    assert parse_settings(text) == settings


@given(st.text("ab=, -\n²2") | st.text().map("threads={}".format) | st.text())
def test_any_side_is_parsed_or_refused(text):
    try:
        assert all(isinstance(value, str | int) for value in parse_settings(text).values())
    except tg.ModelError as error:
        assert ";" in str(error)


def words(text):
    return [tg.Word(word, start, start + 1, 1) for start, word in enumerate(text.split())]


def test_the_words_that_differ():
    a, b = words("Well, the well-known cat sat on a mat"), words("well the well known bat and sat on mat!")
    assert differences(a, b) == [Difference(3, "cat", "bat and"), Difference(6, "a", "")]
    assert word_error_rate("It's a well-known cat.", "its a well known bat") == 1 / 5
    assert word_error_rate("今天 天气好。ＯＫ", "今天天汽好 ok") == 1 / 6  # noqa: RUF001


def test_errors_that_only_add_up_are_no_divergence():
    assert first_to_diverge({"a": 0, "b": 0.02, "c": 0.05, "d": 0.1}, 0.03) is None
    assert first_to_diverge({"a": 0, "b": 0.02, "c": 0.2, "d": 0.9}, 0.03) == "c"
    assert first_to_diverge({"a": 0.02, "b": 0.08, "c": 0.2, "d": 0.4}, 0.03) == "d"


@pytest.mark.slow
@pytest.mark.parametrize(("variant", "suffix"), [("tuned", "svg"), ("f32", "PNG")])
def test_the_compare_command(variant, suffix, tiny_folder, clip, tmp_path):
    (reference := tmp_path / "said.txt").write_text("ba de\r\nku", "utf-8-sig")
    arguments = ["compare", "-", variant, "", "-m", tiny_folder, "-n", 2, "--reference", reference]
    status, out, _ = command(*arguments, "--plot", tmp_path / f"plot.{suffix}", input=clip.read_bytes())
    assert (status, "word error rate" in out, "identical" in out) == (0, True, variant == "tuned")
    assert (tmp_path / f"plot.{suffix}").read_bytes()[1:4] == {"svg": b"?xm", "PNG": b"PNG"}[suffix]
    data = json.loads(command(*arguments, "--json", input=clip.read_bytes())[1])
    assert (data["duration"], data["b"]["settings"]["quant"], data["diverges"]) == (2.5, "q8_0", None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["qant=f16", ""], "no setting 'qant'"),
        (["", "attention=fast"], "flash, plain"),
        (["f16,f32", ""], "both 'f16' and 'f32'"),
        (["threads=many", ""], "give a number"),
        (["", "", "--plot", "plot.txt"], ".png"),
        (["", "", "--plot", "absent/plot.png"], "no folder"),
        (["", "", "--reference", "utf-16"], "UTF-8"),
        (["", "", "--reference", "said.srt"], "has times"),
        (["", "", "--reference", "empty"], "no words"),
    ],
)
def test_a_mistake_is_named(arguments, cause, tiny_gguf, clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "utf-16").write_text("hello", "utf-16")
    (tmp_path / "said.srt").write_text("1\n00:00:00,000 --> 00:00:01,000\nhello\n")
    (tmp_path / "empty").touch()
    status, out, errors = command("compare", clip, *arguments, "-m", tiny_gguf)
    assert (bool(status), out, cause in errors) == (True, "", True)


@pytest.mark.parametrize(("kernels", "product"), [("tuned", "linear"), ("stock", "MUL_MAT")])
def test_the_bench_command(kernels, product, tiny_gguf, clip):
    data = json.loads(command("bench", clip, kernels, "-m", tiny_gguf, "-n", 1, "--json")[1])
    assert data["operations"][product]["nodes"] > 20
    assert data["operations"][product]["seconds"] > 0
    assert data["peak_memory"] > data["device_memory"] > tiny_gguf.stat().st_size / 2
    assert product in command("bench", clip, "-m", tiny_gguf, "--kernels", kernels, "-n", 1)[1]


def test_timing_each_node_changes_no_result(built):
    model = tg.load(built(Whisper).path)
    expected = model.transcribe(CLIP, decoding=ONCE["decoding"])
    model._family.backend.profile = profile = Profile()
    assert model.transcribe(CLIP, decoding=ONCE["decoding"]) == expected
    assert profile["attend"].nodes > 10


def test_the_layers_are_compared_with_the_prompt_and_the_beams(built):
    path = built(Whisper).path
    decoding = tg.Decoding(beam_size=2, temperature_step=0)
    plain, prompted, searched = (
        tg.compare(CLIP, f"{path},f32", f"{path},q8_0", **ONCE | keywords).layers
        for keywords in ({}, {"prompt": "a b c"}, {"decoding": decoding})
    )
    assert plain.keys() == prompted.keys() == searched.keys()
    assert prompted != plain != searched
