"""The publisher's checkpoint, on synthesised speech."""

import subprocess
import sys

import numpy as np
import pytest
from speech import RATE, SENTENCES, save, silence, speak, words

import transcribe_ggml as tg


def command(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "transcribe_ggml", *arguments], capture_output=True, **options)


@pytest.mark.parametrize("sentence", SENTENCES)
def test_the_words_are_right(granite, sentence):
    result = granite.transcribe(speak(sentence))
    assert words(result.text) == words(sentence)
    assert " ".join(word.text for word in result.words) == result.text
    assert result.duration == len(speak(sentence)) / RATE
    assert all(0 <= word.start < word.end <= result.duration and 0 < word.confidence <= 1 for word in result.words)


def test_stock_kernels_give_the_same_words(granite):
    assert words(tg.load(kernels="stock").transcribe(speak(SENTENCES[1])).text) == words(SENTENCES[1])


def test_a_batch_gives_what_its_clips_give_alone(granite):
    clips = [*map(speak, SENTENCES), silence(0), speak(SENTENCES[0])[:-3000]]
    assert granite.transcribe_batch(clips) == [granite.transcribe(clip) for clip in clips]


@pytest.mark.parametrize("samples", [0, 1, 160, 1600, 3 * RATE])
def test_silence_gives_no_text(granite, samples):
    assert granite.transcribe(np.zeros(samples)) == tg.Transcript("", None, samples / RATE, ())


def test_a_long_recording_is_transcribed_to_its_end(granite):
    script = SENTENCES * 8
    result = granite.transcribe(np.concatenate([speak(sentence) for sentence in script]))
    assert result.duration > 130
    assert words(result.text) == words(" ".join(script))


def test_an_unknown_language_is_an_error(granite):
    assert granite.transcribe(silence(0), language="de").language == "de"
    with pytest.raises(tg.ModelError, match="'ru'"):
        granite.transcribe(silence(1), language="ru")


def test_the_command_prints_only_the_words(granite, tmp_path):
    memo = save(speak(SENTENCES[1]), tmp_path / "memo.m4a", "-ar 48000")
    run = command(memo, text=True)
    assert (run.returncode, words(run.stdout), run.stderr) == (0, words(SENTENCES[1]), "")
    piped = command("-", input=save(speak(SENTENCES[1]), tmp_path / "memo.ogg").read_bytes())
    assert words(piped.stdout.decode()) == words(SENTENCES[1])


def test_one_bad_file_does_not_cost_the_others(granite, tmp_path):
    for name, sentence in zip("ac", SENTENCES, strict=False):
        save(speak(sentence), tmp_path / f"{name}.flac")
    run = command("a.flac", "b.flac", "c.flac", cwd=tmp_path, text=True)
    assert run.returncode == 1
    assert words(run.stdout) == words(f"a.flac {SENTENCES[0]} c.flac {SENTENCES[1]}")
    assert run.stderr == "Error: cannot read b.flac: No such file or directory; check the path\n"
