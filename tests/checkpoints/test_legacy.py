"""whisper.cpp's .bin files."""

import json
import subprocess

import numpy as np
import pytest
import transformers
from conftest import program, relative_error
from legacy_writer import MAGIC, integers, write_bin
from references import randomize
from safetensors.numpy import load_file
from speech import SENTENCES, speak, words

import transcribe_ggml as tg
from transcribe_ggml.checkpoints.legacy import LegacyFile
from transcribe_ggml.ggml import GgufFile
from transcribe_ggml.text.tokenizer import Tokenizer, describe_tokenizer

FILE_TYPE, FILTERS, TOKEN_COUNT = 44, 48, 56 + 4 * 80 * 201  # offsets
FIRST_TENSOR = b"decoder.positional_embedding"
TOLERANCES = {
    "q4_0": 0.1, "q4_1": 0.1, "q5_0": 0.05, "q5_1": 0.05, "q8_0": 0.007,
    "q2_k": 0.35, "q3_k": 0.18, "q4_k": 0.09, "q5_k": 0.045, "q6_k": 0.022,
}  # fmt: skip


def random_bin(folder, whisper_folder, width, vocab_size=51865):
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_layers": 1, "decoder_layers": 1}
    config = transformers.WhisperConfig(
        vocab_size=vocab_size, d_model=width, encoder_ffn_dim=4 * width, decoder_ffn_dim=4 * width, **heads
    )
    randomize(transformers.WhisperForConditionalGeneration(config)).save_pretrained(folder)
    (folder / "tokenizer.json").symlink_to(whisper_folder / "tokenizer.json")
    return write_bin(folder, folder / "ggml-random.bin")


@pytest.fixture(scope="module")
def wide(tmp_path_factory, whisper_folder):
    """Its rows hold the largest blocks."""
    return random_bin(tmp_path_factory.mktemp("wide"), whisper_folder, 256)


@pytest.fixture(scope="module")
def narrow(tmp_path_factory, whisper_folder):
    return random_bin(tmp_path_factory.mktemp("narrow"), whisper_folder, 32).read_bytes()


def quantised(source, kind, path):
    subprocess.run([program("whisper-quantize"), source, path, kind], check=True, capture_output=True)
    return path


def patched(data, offset, *values):
    return data[:offset] + integers(*values) + data[offset + 4 * len(values) :]


def test_a_file_presents_the_checkpoint_that_it_was_made_from(whisper_folder, whisper_bin):
    file, original = LegacyFile(whisper_bin), load_file(whisper_folder / "model.safetensors")
    assert file.tensors.keys() == original.keys()
    for name, values in original.items():
        np.testing.assert_allclose(file.tensors[name].read(), values, rtol=1e-3, atol=1e-7, strict=True)
    config = json.loads((whisper_folder / "config.json").read_bytes())
    assert file.config == {key: config[key] for key in file.config}
    ours, theirs = (
        Tokenizer(describe_tokenizer(json.loads(data)))
        for data in (file.read("tokenizer.json"), (whisper_folder / "tokenizer.json").read_bytes())
    )
    assert ours.pieces == [piece.replace("<|nocaptions|>", "<|nospeech|>") for piece in theirs.pieces]
    assert ours.types == theirs.types


@pytest.mark.parametrize(("size", "end", "transcribe"), [(51864, 50256, 50358), (51866, 50257, 50360)])
def test_english_only_and_v3_files_have_their_own_special_tokens(tmp_path, whisper_folder, size, end, transcribe):
    file = LegacyFile(random_bin(tmp_path, whisper_folder, 32, size))
    pieces = Tokenizer(describe_tokenizer(json.loads(file.read("tokenizer.json")))).pieces
    assert (len(pieces), pieces[end], pieces[transcribe]) == (size, "<|endoftext|>", "<|transcribe|>")
    assert pieces[-1] == "<|30.00|>"


def test_repeated_tokens_keep_their_places(narrow, tmp_path):
    (tmp_path / "old.bin").write_bytes(narrow.replace(integers(1) + b"#", integers(1) + b"!", 1))
    pieces = describe_tokenizer(json.loads(LegacyFile(tmp_path / "old.bin").read("tokenizer.json")))
    assert pieces["tokenizer.ggml.tokens"][:4] == ["!", '"', "!", "$"]


def test_a_file_transcribes_as_its_checkpoint_does(whisper_bin, tmp_path):
    speech = speak(SENTENCES[1])
    expected = tg.load("whisper-tiny").transcribe(speech)
    assert words(expected.text) == words(SENTENCES[1])
    tg.convert(whisper_bin, tmp_path / "ggml-tiny.bin")  # what a file holds counts, not what it is called
    assert GgufFile(tmp_path / "ggml-tiny.bin").metadata["general.architecture"] == "whisper"
    for model in (whisper_bin, tmp_path / "ggml-tiny.bin"):
        result = tg.load(model).transcribe(speech)
        assert (result.text, result.language) == (expected.text, "en")
        np.testing.assert_allclose([w.start for w in result.words], [w.start for w in expected.words], atol=0.05)


def test_a_file_that_whisper_cpp_quantised_transcribes(whisper_bin, tmp_path):
    model = tg.load(quantised(whisper_bin, "q5_1", tmp_path / "ggml-tiny-q5_1.bin"))
    assert words(model.transcribe(speak(SENTENCES[1])).text) == words(SENTENCES[1])


@pytest.mark.parametrize(("kind", "tolerance"), TOLERANCES.items())
def test_every_type_that_whisper_quantize_writes_is_read(wide, tmp_path, kind, tolerance):
    file, plain = LegacyFile(quantised(wide, kind, tmp_path / "model.bin")), LegacyFile(wide)
    errors = [relative_error(file.tensors[name].read(), tensor.read()) for name, tensor in plain.tensors.items()]
    assert tolerance / 2 < max(errors) < tolerance
    file.path.unlink()


def retyped(data, code, version=2):
    name = data.index(FIRST_TENSOR)
    return patched(patched(data, name - 12, code), FILE_TYPE, 1000 * version + 2)


REFUSALS = {
    "Silero's VAD": lambda _: MAGIC + integers(10) + b"silero-16k" + integers(6, 2, 0, 512, 64),
    "a Parakeet model": lambda _: (
        MAGIC + integers(8192, 5000, 1024, 8, 24, 128, 1, 512, 8, 256, 9, 640, 2, 5, 10, 128, 257)
    ),
    "version 1 of ggml's quantisation": lambda data: retyped(data, 2, version=1),
    "version 0 of ggml's quantisation": lambda data: retyped(data, 2, version=0),
    "unknown type 99": lambda data: retyped(data, 99),
    "q4_k blocks of 256 in rows of 32": lambda data: retyped(data, 12),
    "cut off": lambda data: data[:-1],
    "no weights": lambda data: data[: data.index(FIRST_TENSOR) - 20],
    "unknown or repeated": lambda data: data + data[data.index(FIRST_TENSOR) - 20 :],
    "32000 tokens, which no Whisper has": lambda data: patched(data, 4, 32000),
    "encoder_layers is 2147483647": lambda data: patched(data, 20, 2**31 - 1),
    "max_source_positions is 65536": lambda data: patched(data, 8, 1 << 16),
    "lacks encoder.blocks.1": lambda data: patched(data, 20, 2),
    "heads do not fit": lambda data: patched(data, 16, 5),
    "mel filters": lambda data: patched(data, FILTERS, -1),
    "lists -1 of its": lambda data: patched(data, TOKEN_COUNT, -1),
    "4294967295 bytes long": lambda data: patched(data, TOKEN_COUNT + 4, -1),
    "not numbers": lambda data: patched(data, data.index(FIRST_TENSOR) + len(FIRST_TENSOR), -1),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_bad_file_is_refused_with_its_cause(narrow, tmp_path, cause):
    (tmp_path / "model.bin").write_bytes(REFUSALS[cause](narrow))
    with pytest.raises(tg.ModelError, match=cause):
        tg.load(tmp_path / "model.bin")


def test_a_missing_file_is_not_looked_for_on_the_hub():
    with pytest.raises(tg.ModelError, match=r"there is no model 'models/ggml-base\.bin'"):
        tg.load("models/ggml-base.bin")
