"""transcribe-whisper-cli, alone and beside whisper.cpp's own program."""

import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import program
from speech import SENTENCES, ffmpeg, save, silence, speak, words

import transcribe_ggml as tg
from transcribe_ggml.compat import whisper_cli
from transcribe_ggml.compat.flags import NO_EFFECT, REFUSED

SENTENCE = SENTENCES[1]
COMMAND = [sys.executable, "-c", "from transcribe_ggml.compat.whisper_cli import main; raise SystemExit(main())"]
CLIENTS = {
    "Buzz": "--model M --language en --print-progress --suppress-nst --max-context 0 --entropy-thold 2.8"
    " --output-json-full --threads 2 -f a.wav --no-gpu",
    "Remotion": "-f a.wav --output-file out --output-json --max-len 1 -ojf --dtw tiny -m M",
    "nodejs-whisper": "-otxt -osrt -ovtt -ocsv -olrc -ml 20 -sow true -l en -m M -f a.wav",
    "whisper.el": "--print-progress --language en --model M --no-timestamps --file a.wav",
    "speakers": "-m M a.wav -di -otxt -osrt -ovtt -ocsv -olrc -oj -ls -on 7 --print-confidence",
}


@pytest.fixture(autouse=True)
def in_a_folder_with_speech(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(speak(SENTENCE), "a.wav")


@pytest.fixture
def command(capsys, whisper_bin):
    def run(line, *more):
        status = whisper_cli.main([str(whisper_bin) if part == "M" else part for part in line.split()] + list(more))
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def quantised_bin(whisper_bin):
    """conda-forge's build is several times slower on 16-bit floats."""
    path = whisper_bin.with_name("ggml-tiny-q8_0.bin")
    subprocess.run([program("whisper-quantize"), whisper_bin, path, "q8_0"], check=True, capture_output=True)
    return path


def line_shapes(text):
    """The kinds of line, in the order that they first come, whatever their numbers and words."""
    text = re.sub(r"(\033\[\dm[^\033]*\033\[0m(\(speaker .\))?)+", "marked", text)
    text = re.sub(r"\[_\w+\]\t.*\n", "", text)  # we list no special tokens
    text = re.sub(r"(?m)^ ?\S+\t[\d.e-]+$", "score", text)
    text = re.sub(
        r"(?m)(?<=\]  ) ?[^\s(]*$", " w", text
    )  # a single token, or the empty one that whisper.cpp starts with
    text = re.sub(r"(?m)(?<![\w>])(?<!\(speaker)( [A-Za-z][\w']*[.,!?]?)+(?=\"?$)|(?<=[>)])( [\w'.,!?]+)+$", " w", text)
    text = re.sub(r"(?m)\d+(?=,)(?<![:\d]\d\d)|(?<=,)\d+(?=,)|^\d+(?=,|$)", "n", text)
    return list(dict.fromkeys(re.sub(r"\d", "0", text).splitlines(keepends=True)))


def json_shape(value):
    if isinstance(value, dict):
        return tuple((key, json_shape(item)) for key, item in value.items())
    return (
        frozenset(map(json_shape, value)) if isinstance(value, list) else type(value).__name__.replace("float", "int")
    )


def take_files():
    written = {path.name: path.read_text() for path in Path().iterdir() if path.name != "a.wav"}
    for name in written:
        Path(name).unlink()
    return written


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_gets_what_the_real_program_gives(command, quantised_bin, client):
    Path("a.wav").write_bytes(ffmpeg("-i", "a.wav", "-af", "pan=stereo|c0=0.2*c0|c1=c0", "-f", "wav", "-"))
    line = CLIENTS[client].replace(" M", f" {quantised_bin}") + " -ac 256 -bs 1 -nf"  # to spare its time
    real = subprocess.run([program("whisper-cli"), *line.split()], capture_output=True, text=True)
    expected = take_files()
    status, out, err = command(line)
    written = take_files()

    assert status == real.returncode == 0
    assert line_shapes(out) == line_shapes(real.stdout)
    reports = r"whisper_print_progress_callback: .*100%|output_\w+: .*|error: input.*"
    assert set(re.findall(reports, real.stderr)) <= set(re.findall(reports, err))
    assert written.keys() == expected.keys()
    for name, text in written.items():
        if name.endswith(".json"):
            ours, theirs = json.loads(text), json.loads(expected[name])
            assert json_shape(ours) == json_shape(theirs)
            assert all(ours[part] == theirs[part] for part in ("model", "params", "result"))
            assert (
                text.partition('"transcription"')[0].splitlines()[2:]
                == (expected[name].partition('"transcription"')[0].splitlines()[2:])
            )
        else:
            assert line_shapes(text) == line_shapes(expected[name]), name


def test_every_flag_of_the_real_program_is_known():
    shown = subprocess.run([program("whisper-cli"), "--help"], capture_output=True, text=True).stderr
    theirs = {flag for line in shown.splitlines() for flag in re.findall(r"(?<= )--?[a-z-]+", line.partition("[")[0])}
    assert len(theirs) > 100
    assert theirs <= {spelling for flag in whisper_cli.FLAGS for spelling in flag.spellings.split()}


def test_the_docs_put_every_flag_under_its_heading():
    page = (Path(__file__).parents[2] / "docs/whisper-cpp.md").read_text()
    sections = dict(re.findall(r"### (.+)\n\n((?:.+\n)+)", page))
    for flag in whisper_cli.FLAGS:
        heading = {NO_EFFECT: "Flags with no effect", REFUSED: "Flags that are refused"}.get(flag.help, "Flags")
        assert f"`{flag.spellings}`" in sections[heading]


@pytest.mark.parametrize("model", ["M", "granite-5", "tiny"])
def test_the_defaults_suit_any_model(command, model):
    status, out, _ = command(f"-m {model} a.wav --vad -vm absent.bin -mc 0 -ojf")
    assert re.fullmatch(r"\n\[00:00:00\.\d\d0 --> 00:00:0[23]\.\d\d0\]   \w.*\n", out)
    assert (status, words(out.partition("]")[2])) == (0, words(SENTENCE))
    document = json.loads(Path("a.wav.json").read_text())
    (segment,) = document["transcription"]
    assert "".join(token["text"] for token in segment["tokens"]) == segment["text"]
    assert all(0 < token["p"] <= 1 and token["t_dtw"] == -1 for token in segment["tokens"])
    assert document["result"] == {"language": "en"}


def test_paths_and_text_stay_utf8_in_any_locale(whisper_bin):
    name = os.fsdecode("réunion 会議 ".encode() + b"\xff.wav")
    Path(name).write_bytes(subprocess.check_output(["espeak-ng", "-v", "cmn", "--stdout", "ni3 hao3, xie4 xie4 ni3"]))
    arguments = ["-m", str(whisper_bin), name, "-l", "chinese", "-ml", "1", "-ojf", "--suppress-regex", ".*[!-~].*"]
    Path("arguments").write_bytes(b"\xef\xbb\xbf" + os.fsencode(" \r\n".join(arguments)))
    plain = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    direct, indirect = (subprocess.check_output([*COMMAND, *given], env=plain) for given in (arguments, ["@arguments"]))
    assert direct == indirect and not direct.decode().isascii()
    written = Path(f"{name}.json").read_text("utf-8")
    assert not written.isascii() and "\\u" not in written and "\ufffd" not in written


def test_standard_input_to_standard_output(command, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(ffmpeg("-i", "a.wav", "-f", "wav", "-"))))
    status, out, err = command("-m M - -np -osrt -olrc")
    assert (status, out[:9], words(out)[-3:]) == (0, "1\n00:00:0", words(SENTENCE)[-3:])
    assert "Not appending" in err and not take_files()


def test_each_input_has_its_own_output_and_a_bad_one_costs_only_itself(command):
    Path("bad.wav").write_text("no sound here")
    save(speak(SENTENCES[2]), "b.mp3")
    status, _, err = command("-m M a.wav bad.wav b.mp3 -of first -otxt")
    assert status == 1 and "failed to read audio file 'bad.wav'" in err
    assert words(Path("first.txt").read_text()) == words(SENTENCE)
    assert words(Path("b.mp3.txt").read_text())[:4] == words(SENTENCES[2])[:4]


def test_progress_rises_to_a_hundred(command):
    save(np.concatenate([part for text in SENTENCES * 3 for part in (speak(text), silence(2))]), "long.wav")
    percents = [int(n) for n in re.findall(r"progress = ([ \d]{3})%", command("-m granite-5 -pp -ot 5000 long.wav")[2])]
    assert len(percents) > 3 and percents == sorted(set(percents)) and percents[-1] == 100


def test_the_language_alone(command):
    status, out, err = command("-m M a.wav -dl -oj")
    assert (status, out) == (0, "") and re.search(r"auto-detected language: en \(p = 0\.\d{6}\)", err)
    assert json.loads(Path("a.wav.json").read_text())["transcription"] == []


def test_decoding_flags_reach_the_model(command, monkeypatch):
    calls, transcribe = [], tg.Model._transcribe
    monkeypatch.setattr(tg.Model, "_transcribe", lambda *args: calls.append(args[2]) or transcribe(*args))
    command("-m M a.wav")
    flags = "-bs 2 -bo 3 -tp 0.1 -nf -et 2.8 -lpt -2 -nth 0.5 -sns --suppress-regex x -tr -l DE --prompt"
    command(f"-m M a.wav {flags}", "-Hello there")
    assert calls[0].decoding == tg.Decoding(beam_size=5, best_of=5, suppress_non_speech=False)
    assert calls[1].decoding == tg.Decoding(2, 3, 0.1, 0, -2, 2.8, 0.5, True, "x")
    chosen = [(call.language, call.translate, call.prompt) for call in calls]
    assert chosen == [("en", False, None), ("de", True, "-Hello there")]


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("-m M", 2, "no input files"),
        ("-m M absent.wav", 2, "input file not found 'absent.wav'"),
        ("-m models/ggml-absent.bin a.wav", 3, "there is no model"),
        ("-m a.wav a.wav", 3, "failed to initialize"),
        ("-m granite-5 a.wav -tr", 10, "translat"),
        ("-m M a.wav -otxt -of absent/out", 1, "failed to open 'absent/out.txt'"),
        ("a.wav -foo", 1, "unknown argument: -foo"),
        ("a.wav -l klingon", 1, "unknown language 'klingon'"),
        ("a.wav -l engl", 1, "unknown language 'engl'"),
        ("a.wav -bs many", 1, "-bs cannot be 'many'"),
        ("a.wav -bs 50", 1, "beam size"),
        ("a.wav --suppress-regex (", 1, "regular expression"),
        ("a.wav -ml", 1, "-ml requires a value"),
        ("@absent", 1, "response file"),
        ("a.wav -tdrz", 1, "--tinydiarize is not implemented"),
        ("a.wav -owts", 1, "--output-words is not implemented"),
        ("a.wav -ps", 1, "--print-special is not implemented"),
        ("a.wav --grammar colours.gbnf", 1, "--grammar is not implemented"),
    ],
)
def test_a_failure_has_its_exit_code_and_cause(command, line, status, cause):
    result = command(line)
    assert result[0] == status and cause in result[2]
