"""Whisper on OpenAI's weights."""

import json
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import transcribe_cpp
from click.testing import CliRunner
from huggingface_hub import hf_hub_download
from speech import RATE, SENTENCES, hiss, music, save, silence, speak, words
from tokenizers import Tokenizer

import transcribe_ggml as tg
from transcribe_ggml.checkpoints.quantize import QUANTS
from transcribe_ggml.checkpoints.resolve import open_gguf
from transcribe_ggml.cli import main
from transcribe_ggml.decoding import search
from transcribe_ggml.families import generating
from transcribe_ggml.families.whisper import non_speech_tokens
from transcribe_ggml.text.detokenize import DecodedToken, detokenize

pytestmark = pytest.mark.slow
GERMAN = "Guten Morgen, ich möchte heute mit dem Zug nach Berlin fahren"


@pytest.fixture(scope="module")
def base():
    return tg.load("whisper-base")


@pytest.mark.parametrize("name", ["whisper-base", "whisper-tiny.en"])
def test_the_words_are_right_here_and_in_transcribe_cpp(name):
    model, clip = tg.load(name), speak(SENTENCES[1])
    for beams in (1, 5):
        result = model.transcribe(clip, decoding=tg.Decoding(beam_size=beams))
        assert (words(result.text), result.language) == (words(SENTENCES[1]), "en")
    with transcribe_cpp.Model(open_gguf(name).path) as peer, peer.session() as session:
        assert words(session.run(clip).text) == words(SENTENCES[1])


@pytest.mark.parametrize("quant", [quant for quant in QUANTS if quant != "q8_0"])
def test_transcribe_cpp_gives_the_right_words_from_the_other_quants(quant, tmp_path):
    tg.convert("whisper-base", path := tmp_path / "model.gguf", quant)
    with transcribe_cpp.Model(path) as peer, peer.session() as session:
        assert words(session.run(speak(SENTENCES[1]), language="en").text) == words(SENTENCES[1])


def test_a_long_recording_keeps_every_word_at_its_time(base):
    clips = [speak(sentence) for sentence in SENTENCES[1:] * 3]
    result = base.transcribe(np.concatenate([part for clip in clips for part in (hiss(1.5, -70), clip)]))
    assert words(result.text) == words(" ".join(SENTENCES[1:] * 3))
    found, start = iter(result.words), 0
    for sentence, clip in zip(SENTENCES[1:] * 3, clips, strict=True):
        own, start = [next(found) for _ in sentence.split()], start + 1.5
        end = start + np.flatnonzero(abs(clip) > 0.01)[-1] / RATE
        assert (own[0].start, own[-1].end) == pytest.approx((start, end), abs=0.35)
        assert all(word.start < word.end for word in own)
        start += len(clip) / RATE


def test_language_detection_and_translation(base, granite):
    clip = speak(GERMAN, "de")
    odds = base.detect_language(np.concatenate([silence(40), clip]))
    assert next(iter(odds)) == "de" and len(odds) == 99 and sum(odds.values()) == pytest.approx(1)
    original, english = base.transcribe(clip), base.transcribe(clip, translate=True)
    assert original.language == english.language == "de"
    assert "morgen" in words(original.text) and "morning" in words(english.text)
    with pytest.raises(tg.ModelError, match="cannot translate"):
        granite.transcribe(clip, translate=True)


@pytest.mark.parametrize("samples", [silence(40), hiss(3), music(3), music(40)], ids=len)
def test_no_speech_gives_no_text(base, samples):
    assert base.transcribe(samples).text == ""
    captioned = base.transcribe(samples, language="en", decoding=tg.Decoding(suppress_non_speech=False))
    assert re.fullmatch(r"( ?[(\[][\w ]+[)\]])*", captioned.text)


def test_words_that_really_are_repeated_stay(base):
    """The network writes the sentence once and ends. The review finds the rest missing, and retries it in halves."""
    said = words(base.transcribe(np.concatenate([speak("Open the window"), hiss(0.4, -70)] * 14)).text)
    assert said.count("window") == 14


def test_reaching_the_bound_on_tokens_cuts_the_chunk_and_loses_nothing(base, monkeypatch):
    monkeypatch.setattr(generating, "most_tokens", lambda clip: 25)
    assert words(base.transcribe(np.concatenate([*map(speak, SENTENCES[1:])])).text) == words(" ".join(SENTENCES[1:]))


def test_a_prompt_and_a_vocabulary_each_spell_a_name(base):
    clip = speak("Please send the report to Katelyn and call me")
    assert "Katelyn" not in base.transcribe(clip).text
    assert "Katelyn" in base.transcribe(clip, vocabulary=["Katelyn"]).text
    assert "Katelyn" in base.transcribe(clip, prompt="My colleague Katelyn reads reports.").text


def test_a_character_split_over_tokens_stays_whole(base):
    tokenizer, text = base._family.tokenizer, "鬱蒼とした森 🙂 မြန်မာ"
    ids = tokenizer.encode_text(text, 99)
    assert len(ids) > len(text)
    for count in range(len(ids) + 1):
        decoded = detokenize([DecodedToken(token, 0, 0, 1) for token in ids[:count]], tokenizer)
        assert text.startswith(said := "".join(" " * word.spaced + word.text for word in decoded))
    assert said == text


def test_prompts_are_encoded_as_openai_does(base):
    text = " Dr. O'Neil's 2,048 GPUs aren't in Köln (yet)..."
    published = Tokenizer.from_file(hf_hub_download("openai/whisper-base", "tokenizer.json"))
    assert base._family.tokenizer.encode_text(text, 99) == published.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize("name", ["whisper-base", "whisper-tiny.en"])
def test_the_rule_for_non_speech_tokens_gives_the_published_list(name):
    family = tg.load(name)._family
    settings = json.loads(Path(hf_hub_download(f"openai/{name}", "generation_config.json")).read_bytes())
    published = [token for token in settings["suppress_tokens"] if token < family.end]
    assert set(map(family.tokenizer.token_bytes, set(non_speech_tokens(family.tokenizer)) ^ set(published))) <= {b"}}}"}


def test_the_command_translates_with_a_beam_and_a_prompt(base, tmp_path):
    path, prompt = save(speak(GERMAN, "de"), tmp_path / "rede.wav"), "A trip."
    arguments = ["-m", "whisper-base", "--translate", "en", "--beam-size", "3", "--prompt", prompt, "-f", "json"]
    with mock.patch.object(search.Search, "advance", autospec=True, side_effect=search.Search.advance) as advance:
        result = CliRunner().invoke(main, [*arguments, str(path)])
    assert result.exit_code == 0
    assert max(len(call.args[1]) for call in advance.call_args_list) == 3  # the rows of a step
    prompted, bare = (
        base.transcribe(path, translate=True, prompt=text, decoding=tg.Decoding(beam_size=3)) for text in (prompt, None)
    )
    assert "morning" in words(prompted.text)
    assert result.stdout == tg.formats.render(prompted, "json") != tg.formats.render(bare, "json")
