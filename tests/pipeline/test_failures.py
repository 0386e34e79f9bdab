"""Whatever one recording causes fails that recording alone."""

import numpy as np
import pytest
from archive import outputs
from click.testing import CliRunner
from references import Canary
from serving import pcm, wav
from speech import RATE, babble

import transcribe_ggml as tg
from transcribe_ggml.archives import Transcriber
from transcribe_ggml.cli import main
from transcribe_ggml.compat import whisper_cli
from transcribe_ggml.families.multitask import Multitask
from transcribe_ggml.pipeline import run
from transcribe_ggml.pipeline.recognizer import Recognizer

pytestmark = pytest.mark.usefixtures("nonsense_is_kept")
CLIPS = [babble(1, 0), babble(1.1, 1), babble(1, 2)]


def is_odd(clip):
    return clip.size > 1.05 * RATE


def breaking(monkeypatch, error):
    """The model raises it for any batch with a clip of over a second."""
    recognize = Recognizer.recognize

    def broken(self, chunks, expected):
        if any(is_odd(chunk.samples) for chunk in chunks):
            raise error
        return recognize(self, chunks, expected)

    monkeypatch.setattr(Recognizer, "recognize", broken)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("error", [tg.ModelError("no"), MemoryError(), IndexError("a bug")], ids=repr)
def test_a_batch_keeps_its_other_results(tiny, monkeypatch, error, workers):
    expected = [tiny.transcribe(clip).text for clip in CLIPS[::2]]
    breaking(monkeypatch, error)
    monkeypatch.setattr(run, "workers", lambda _: workers)
    with pytest.raises(tg.BatchError) as caught:
        tiny.transcribe_batch([CLIPS[0], babble(200), *CLIPS[1:]])
    first, *errors, last = caught.value.results
    assert ([first.text, last.text], errors) == (expected, [error] * 2) and all(expected)
    with pytest.raises(type(error)):
        tiny.transcribe(CLIPS[1])


def test_a_lost_device_ends_the_batch(tiny, monkeypatch):
    breaking(monkeypatch, tg.DeviceError("lost"))
    with pytest.raises(tg.DeviceError):
        tiny.transcribe_batch(CLIPS)


def test_a_french_file_fails_alone_where_canary_translates_into_german(built, tmp_path, monkeypatch):
    spoken = Multitask.spoken

    def detected(self, odds, expected, clip, options):
        return spoken(self, {"fr" if is_odd(clip) else "en": 1.0}, expected, clip, options)

    monkeypatch.setattr(Multitask, "spoken", detected)
    monkeypatch.chdir(tmp_path)
    for name, clip in zip(("a", "french", "b"), CLIPS, strict=True):
        (tmp_path / f"{name}.wav").write_bytes(wav(pcm(clip)))
    model, cause = str(built(Canary).path), "french.wav: this model translates only from English and into it"
    for done in "2 transcribed", "2 already done":
        result = CliRunner().invoke(main, [".", "-o", "out", "-m", model, "--translate", "de"], catch_exceptions=False)
        assert result.exit_code == 1 and done in result.stderr and cause in result.stderr.splitlines()[-1]
    assert outputs(tmp_path / "out") == {"a.txt", "b.txt"}
    rows = Transcriber(model, translate="de")({"path": np.array(["a.wav", "french.wav"])})
    assert rows["error"][0] == "" and cause in rows["error"][1]


def test_whisper_cli_goes_on_to_its_next_file(tiny_gguf, tmp_path, monkeypatch):
    breaking(monkeypatch, MemoryError())
    for name, clip in zip("ab", CLIPS[1:], strict=True):
        (tmp_path / f"{name}.wav").write_bytes(wav(pcm(clip)))
    assert whisper_cli.main(["-m", str(tiny_gguf), "-otxt", f"{tmp_path}/a.wav", f"{tmp_path}/b.wav"]) == 10
    assert [path.name for path in tmp_path.glob("*.txt")] == ["b.wav.txt"]


def test_named_files_share_a_batch(tiny_gguf, tmp_path, monkeypatch):
    sizes, recognize = [], Recognizer.recognize

    def counted(self, chunks, expected):
        sizes.append(sum(bool(chunk.samples.size) for chunk in chunks))
        return recognize(self, chunks, expected)

    monkeypatch.setattr(Recognizer, "recognize", counted)
    for index, clip in enumerate(CLIPS):
        (tmp_path / f"{index}.wav").write_bytes(wav(pcm(clip)))
    for flags in [], ["-o", str(tmp_path / "out")]:
        assert (
            CliRunner().invoke(main, [*map(str, tmp_path.glob("*.wav")), "-m", str(tiny_gguf), *flags]).exit_code == 0
        )
    assert sizes == [3, 3]
