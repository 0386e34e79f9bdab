import itertools

import numpy as np
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from transcribe_ggml.decoding import DecodedToken, Substitution, ctc
from transcribe_ggml.pipeline.words import Segmenter
from transcribe_ggml.text.detokenize import bare, detokenize
from transcribe_ggml.text.tokenizer import Tokenizer
from transcribe_ggml.transcript import Word


def tokenizer_of(pieces, model="bpe"):
    return Tokenizer({"tokenizer.ggml.model": model, "tokenizer.ggml.tokens": pieces})


def texts_of(*pieces):
    tokens = [DecodedToken(i, i, i + 1, 1) for i in range(len(pieces))]
    return [" " * word.spaced + word.text for word in detokenize(tokens, tokenizer_of(list(pieces)))]


def test_ctc_keeps_each_tokens_frames_and_probability():
    best = np.array([[0, 0.9], [5, 0.5], [5, 0.75], [0, 0.9], [5, 0.25], [7, 1]])
    assert ctc.greedy(best, blank=0) == [
        DecodedToken(5, 1, 3, 0.75),
        DecodedToken(5, 4, 5, 0.25),
        DecodedToken(7, 5, 6, 1),
    ]


@given(st.lists(st.integers(0, 3), min_size=1))
def test_ctc_merges_runs_then_drops_blanks(labels):
    tokens = ctc.greedy(np.array([[label, 1] for label in labels]), blank=0)
    assert [token.id for token in tokens] == [label for label, _ in itertools.groupby(labels) if label]


def test_control_tokens_never_reach_the_text():
    assert texts_of("<|nospeech|>", "▁he", "<|en|>", "llo", "<unk>", "<pad>") == [" hello"]


def test_a_character_split_over_tokens_is_whole():
    assert texts_of("▁caf", "<0xC3>", "<0xA9>", "▁", "<0xE4>", "<0xBC>", "<0x9A>") == [" café", " 会"]


def test_without_spaces_each_token_is_a_word():
    assert texts_of("会議", "は", "、", "10", "時", "▁in", "side") == ["会議", "は、", "10", "時", " inside"]


def test_no_text_encodes_to_a_control_token():
    tokenizer = tokenizer_of(["<|en|>", "en", "▁e", *"<|>en▁", "<0xC3>", "<0xA9>"])
    assert [tokenizer.pieces[token] for token in tokenizer.encode("<|en|> é")] == [
        *"<|",
        "en",
        *"|>▁",
        "<0xC3>",
        "<0xA9>",
    ]
    assert tokenizer.encode("x") == ()


@given(st.text(st.characters(codec="utf-8"), min_size=1))
def test_byte_level_pieces_spell_their_bytes(text):
    ((piece, _),) = tokenizers.pre_tokenizers.ByteLevel(False, use_regex=False).pre_tokenize_str(text)
    tokenizer = tokenizer_of(list(piece), "gpt2")
    assert b"".join(map(tokenizer.token_bytes, range(len(piece)))) == text.encode()


def test_segments_break_at_sentences_and_pauses():
    starts = [0, 0.5, 1, 1.5, 2, 4, 4.5]
    words = [
        Word(text, start, start + 0.4, 1)
        for text, start in zip(["Ask", "Dr.", "Lee.", "She", "knows", "or", "not"], starts, strict=True)
    ]
    assert [segment.text for segment in Segmenter().feed(words, last=True)] == ["Ask Dr. Lee.", "She knows", "or not"]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=4), st.integers(4, 7))
def test_ctc_evidence_is_the_best_alignment(asked, frames):
    logits = np.random.default_rng(frames).standard_normal((frames, 5))
    score = ctc.rescorer(logits, [DecodedToken(1, 0, frames, 1)], blank=4)([Substitution(0, 1, tuple(asked))])[0]
    gains = logits - logits[:, 4:]
    cuts = itertools.combinations_with_replacement(range(frames + 1), 2 * len(asked))
    runs = (list(zip(asked, cut[::2], cut[1::2], strict=True)) for cut in cuts)
    assert np.isclose(
        score, max(sum(gains[a:b, t].sum() for t, a, b in run) for run in runs if all(a < b for _, a, b in run))
    )


def test_words_compare_with_their_combining_marks():
    assert bare("राम,") == "राम" != bare("रोम")
    assert bare("Zoe\u0308") == bare("zoë") != bare("Zoe")
