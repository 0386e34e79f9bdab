"""Each front end's choices, as the record that the model gets."""

import json

import numpy as np
import pytest
import scripted
from click.testing import CliRunner
from serving import TRANSCRIPTIONS, running, sentence

import transcribe_ggml as tg
from transcribe_ggml.archives import Transcriber, job, manifest
from transcribe_ggml.cli import main
from transcribe_ggml.options import LoadOptions, TranscribeOptions

CLIP = np.zeros(1600, np.float32)
CALLS = {
    "transcribe": lambda path, **keywords: tg.load(path).transcribe(CLIP, **keywords),
    "transcribe_batch": lambda path, **keywords: tg.load(path).transcribe_batch([CLIP], **keywords),
    "Transcriber": lambda path, **keywords: Transcriber(path, **keywords)({"audio": [CLIP]}),
    "compare": lambda path, **keywords: tg.compare(CLIP, path, path, repeats=1, **keywords),
}


@pytest.fixture
def records(monkeypatch):
    seen, original = set(), tg.Model._family_options
    monkeypatch.setattr(tg.Model, "_family_options", lambda self, options: seen.add(options) or original(self, options))
    return seen


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_keywords_become_the_record(call, tiny_gguf, records):
    call(tiny_gguf, language="en", vocabulary=iter(["Zoë"]), itn=False, prompt="Hi", decoding=None, track=0, channel=0)
    assert records == {TranscribeOptions("en", ("Zoë",), itn=False, prompt="Hi", track=0, channel=0)}
    with pytest.raises(tg.VocabularyError, match="not one string"):
        call(tiny_gguf, vocabulary="Zoë")
    with pytest.raises(tg.AudioError, match="no channel -1"):
        call(tiny_gguf, channel=-1)


@pytest.mark.parametrize("line", ["in/a.wav", "in -o out", "bench in/a.wav -n 1", "compare in/a.wav cpu cpu -n 1"])
def test_flags_become_the_record(line, tiny_gguf, records, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.wav").write_bytes(sentence())
    flags = f"{line} -m {tiny_gguf} --track 0 --channel 0 --beam-size 3 --no-itn -l en"
    assert CliRunner().invoke(main, flags.split(), catch_exceptions=False).exit_code == 0
    assert records == {TranscribeOptions("en", itn=False, decoding=tg.Decoding(3), track=0, channel=0)}


def test_fields_become_the_record_over_the_servers_flags(built, tmp_path):
    from references import Canary

    flags = ["-m", built(Canary).path, "-v", "-l", "en", "--beam-size", 5, "--translate", "de", "--track", 1]
    with running(tmp_path, *flags, command=[*scripted.COMMAND, "serve"]) as server:

        def record(route, **fields):
            assert server.post(sentence(), route, **fields).is_success
            return (tmp_path / "log").read_text().splitlines()[-1]

        for route in TRANSCRIPTIONS, "/inference", "/transcribe":
            assert all(part in record(route) for part in ("beam_size=5", "translate='de'", "track=1, channel=None"))
            assert "track=0, channel=2" in record(route, track=0, channel=2)
            assert "track=None, channel=0" in record(route, channel=0)
            assert "translate=True" in record(route, translate="true")
            for value in "-1", "1.5", "left", "9" * 5000:
                refusal = server.post(sentence(), route, track=value)
                assert refusal.status_code == 400 and "counted from 0" in refusal.text


def test_a_folders_digest_is_that_of_the_first_release():
    def digest(load_options, **keywords):
        return manifest.digest(json.dumps(job.settings(load_options, TranscribeOptions(**keywords))).encode())

    assert digest(LoadOptions()) == digest(LoadOptions(), prompt="", translate=None) == "8133888aed4f3489"
    chosen = {"language": "de", "vocabulary": ("Kowloon", "Zoë"), "itn": False, "prompt": "Hi.", "translate": "en"}
    assert digest(LoadOptions("whisper-small", quant="f16"), **chosen, decoding=tg.Decoding(5)) == "5e56145dcc78bace"
    signals = [{}, {"track": 0}, {"channel": 0}, {"track": 1}, {"track": 0, "channel": 0}]
    assert len({digest(LoadOptions(), **signal) for signal in signals}) == len(signals)
