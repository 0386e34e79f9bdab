import pytest
from conftest import relative_error, run
from references import SenseVoice
from speech import SENTENCES, babble, speak

import transcribe_ggml as tg


@pytest.mark.parametrize("options", [{"language": "ja"}, {"language": "yue", "itn": False}])
def test_language_and_text_style_choose_the_prefix(built, options):
    model, clip = tg.load(built(SenseVoice).path, quant="f32"), babble(1)
    expected = built(SenseVoice).run(clip, **options)[0]["logits"]
    assert relative_error(run(model, clip, **options)[0]["logits"], expected) < 1e-4
    assert relative_error(run(model, clip)[0]["logits"], expected) > 0.01


def test_a_shifted_memory_window(tmp_path):
    reference = SenseVoice(tmp_path, shift=3)
    taps, _ = run(tg.load(tmp_path, quant="f32"), babble(2))
    assert relative_error(taps["enc.out"], reference.run(babble(2))[0]["enc.out"]) < 1e-4


@pytest.mark.usefixtures("nonsense_is_kept")
def test_tags_are_fields_and_never_text(built):
    result = tg.load(built(SenseVoice).path).transcribe(speak(SENTENCES[0]))
    assert (result.language, result.emotion, result.event) == ("en", "happy", "speech")
    assert result.text
    assert "<" not in result.text
