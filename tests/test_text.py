import itertools

import numpy as np
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from transcribe_ggml.decoding import Token, ctc
from transcribe_ggml.pipeline.words import segments
from transcribe_ggml.text.tokenizer import Tokenizer


def tokenizer_of(pieces, model="bpe"):
    return Tokenizer({"tokenizer.ggml.model": model, "tokenizer.ggml.tokens": pieces})


def segments_of(*pieces, model="bpe"):
    tokens = [Token(i, i, i + 1, 1 - i / 100) for i in range(len(pieces))]
    return list(segments(tokens, tokenizer_of(list(pieces), model), 10.0, 0.1))


def test_ctc_keeps_each_tokens_frames_and_probability():
    best = np.array([[0, 0.9], [5, 0.5], [5, 0.75], [0, 0.9], [5, 0.25], [7, 1]])
    assert ctc.greedy(best, blank=0) == [Token(5, 1, 3, 0.75), Token(5, 4, 5, 0.25), Token(7, 5, 6, 1)]


@given(st.lists(st.integers(0, 3), min_size=1))
def test_ctc_merges_runs_then_drops_blanks(labels):
    tokens = ctc.greedy(np.array([[label, 1] for label in labels]), blank=0)
    assert [token.id for token in tokens] == [label for label, _ in itertools.groupby(labels) if label]


def test_control_tokens_never_reach_the_text():
    assert [s.text for s in segments_of("<|nospeech|>", "▁he", "<|en|>", "llo", "<unk>", "<pad>")] == ["hello"]
    assert segments_of("<|nospeech|>", ".") == []


def test_a_character_split_over_tokens_is_whole():
    assert segments_of("▁caf", "<0xC3>", "<0xA9>")[0].text == "café"


@given(st.text(st.characters(codec="utf-8"), min_size=1))
def test_byte_level_pieces_spell_their_bytes(text):
    ((piece, _),) = tokenizers.pre_tokenizers.ByteLevel(False, use_regex=False).pre_tokenize_str(text)
    tokenizer = tokenizer_of(list(piece), "gpt2")
    assert b"".join(map(tokenizer.spelling, range(len(piece)))) == text.encode()


def test_sentences_become_segments_of_timed_words():
    first, second = segments_of("▁Go", "od", ".", "▁", "Yes")
    assert (first.text, first.start, second.text) == ("Good.", 10.0, "Yes")
    assert first.end <= second.start
