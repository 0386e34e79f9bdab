"""Terms in place of constructed words, whose scores a test chooses, and of synthesised speech."""

import csv
import io
import itertools
import string

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from references import ParakeetRnnt, ParakeetTdt
from speech import speak

import transcribe_ggml as tg
from transcribe_ggml.decoding import DecodedToken, Substitution
from transcribe_ggml.decoding.transducer import SLACK
from transcribe_ggml.decoding.vocabulary import Vocabulary
from transcribe_ggml.text.detokenize import detokenize
from transcribe_ggml.text.terms import parse_terms
from transcribe_ggml.text.tokenizer import Tokenizer

KNOWN = "when she returned that evening the cottage was quiet and an envelope lay on floor it will may us shell id bill"
KNOWN += " billing labor take mg i in to of new york part apart plan sharp git hub team die der wagen von report रोम"


def tokenizer_knowing(words):
    """Each of the words is one token. Any other takes one for every two letters."""
    starts = [f"▁{word}"[:end] for word in words for end in range(2, len(word) + 2)]
    pairs = map("".join, itertools.product("▁" + string.ascii_lowercase, string.ascii_lowercase))
    pieces = dict.fromkeys([*starts, *pairs, "▁", *string.printable, *"रामोМмоскваеéö"])
    return Tokenizer({"tokenizer.ggml.model": "bpe", "tokenizer.ggml.tokens": list(pieces)})


TOKENIZER = tokenizer_knowing([*KNOWN.split(), *KNOWN.title().split()])


def applied(terms, text, confidence=0.99, loss=0):
    """The text after the vocabulary, if the model finds any other tokens less likely than its own by `loss`."""
    ids = [token for word in text.split() for token in TOKENIZER.encode(f" {word}")]
    tokens = [DecodedToken(token, index, index + 1, confidence) for index, token in enumerate(ids)]

    def rescorer(substitutions):
        return np.array([-loss * (list(asked) != ids[first:end]) for first, end, asked in substitutions])

    words = detokenize(tokens, TOKENIZER)
    assert " ".join(word.text for word in words) == text
    return " ".join(word.text for word in Vocabulary(terms, TOKENIZER).apply(words, tokens, rescorer))


@pytest.mark.parametrize(
    ("terms", "text"),
    [
        (["1.5"], "Take 15 mg"),
        (["15"], "Take 1.5 mg"),
        (["1.5 mg", "1.5mg"], "Take 15 mg"),
        (["1.5", "$15", "15%"], "Take 1,5 mg, 1/5 mg and 15 mg"),
        (["COVID-19"], "The COVID nineteen report"),
        (["COVID-19"], "The COVID-18 report"),
        (["Shell", "ID"], "She'll take it, and I'd plan"),
        (["Shell", "ID"], "The shell, she'll, i'd"),
        (["Labor"], "The Labour's plan"),
        (["Will", "May", "US", "IT"], "It will take us, and it may"),
        (["TEAM"], "The Team plan"),
        (["US"], "The U.S. plan"),
        (["Bill"], "The billing plan"),
        (["राम"], "रोम"),
        (["Apart"], "Take an part in a part"),
        (["C#"], "Plan c."),
        (["New York"], "The new, york"),
        (["Wagner", "Waggen"], "Die von der Wagen"),
    ],
)
def test_what_was_heard_well_stays_even_if_the_term_is_as_likely(terms, text):
    assert applied(terms, text) == text


@pytest.mark.parametrize(
    ("terms", "text"), [(["1.5"], "Take 15 mg"), (["Shell", "ID"], "She'll, I'd"), (["COVID-19"], "The COVID nineteen")]
)
def test_a_number_or_a_contraction_stays_however_unsure(terms, text):
    assert applied(terms, text, confidence=0.2) == text


@pytest.mark.parametrize(
    ("terms", "text", "expected"),
    [
        (["C#"], "In c sharp,", "In C#,"),
        (["New York"], "in (new york)", "in (New York)"),
        (["COVID-19"], "The covid 19 report", "The COVID-19 report"),
        (["KUBERNETES"], "The Kubernetes plan", "The KUBERNETES plan"),
        (["Kubernetes"], "The kubernetes plan", "The Kubernetes plan"),
        (["PyTorch"], "In pytorch.", "In PyTorch."),
        (["GitHub"], "On git hub", "On GitHub"),
    ],
)
def test_words_that_are_a_rare_term_take_its_spelling(terms, text, expected):
    assert applied(terms, text) == expected


# The confidences and losses are about those of the real models on recorded speech.
@pytest.mark.parametrize(
    ("term", "text", "expected", "confidence", "loss"),
    [
        ("Kowloon", "Die der von Kowlun.", "Die der von Kowloon.", 0.95, 12),
        ("Carpanedo", "Carpaneo was quiet", "Carpanedo was quiet", 0.99, 13),
        ("apomorphine", "Epimorphine was in it", "apomorphine was in it", 0.93, 11),
        ("Nuzhat al-Zaman", "When Nusat al Zaman returned", "When Nuzhat al-Zaman returned", 0.72, 12),
        ("Carpanedo", "The Carpaneo's plan", "The Carpanedo's plan", 0.8, 5),
        ("Epinal", "The plan d'Epinnal", "The plan d'Epinal", 0.8, 5),
    ],
)
def test_a_misspelled_rare_term_is_put_right_unless_the_sound_is_against_it(term, text, expected, confidence, loss):
    assert applied([term], text, confidence, loss) == expected
    assert applied([term], text, confidence, loss=30) == text


def test_a_long_word_takes_a_capital_only_if_the_model_was_in_two_minds():
    assert applied(["Cotton"], "The cotton plan", loss=6) == "The cotton plan"
    assert applied(["Lincoln"], "The lincoln plan", 0.6, loss=0.5) == "The Lincoln plan"


def test_a_name_keeps_its_inflection():
    assert applied(["Москва"], "in Москве", loss=5) == "in Москве"
    assert applied(["Carpanedo"], "The Carpanedos returned", loss=5) == "The Carpanedos returned"


def test_a_term_swallows_no_neighbour():
    assert applied(["introducing"], "Plan in introducing it", confidence=0.5) == "Plan in introducing it"


def test_a_term_of_several_words_takes_in_a_shorter_one():
    assert applied(["Zaman", "Nuzhat al-Zaman"], "To Nusat al Zaman", 0.7, loss=5) == "To Nuzhat al-Zaman"


@given(st.lists(st.sampled_from([*KNOWN.split(), "15", "1.5", "she'll"]), min_size=1), st.data())
def test_no_list_of_single_words_changes_ordinary_ones(words, data):
    spellings = [case(word) for word in KNOWN.split() for case in (str.title, str.upper, lambda word: word[:-1] + "x")]
    terms = data.draw(st.lists(st.sampled_from([*spellings, "1,5", "1-5"])))
    assert applied(terms, " ".join(words).capitalize()) == " ".join(words).capitalize()


@given(
    st.lists(st.lists(st.text('ab ,;\t\n"'), min_size=2, max_size=2), min_size=1, max_size=4), st.sampled_from(",;\t")
)
def test_a_table_that_declares_its_separator_gives_its_cells(rows, separator):
    csv.writer(file := io.StringIO(), delimiter=separator).writerows(rows)
    cells = [" ".join(cell.split()) for row in rows for cell in row]
    assert parse_terms(f"sep={separator}\r\n{file.getvalue()}") == [cell for cell in cells if cell]


@pytest.mark.parametrize("kind", [ParakeetRnnt, ParakeetTdt])
def test_a_transducer_s_evidence_sums_over_all_alignments(built, kind, rng):
    family = tg.load(built(kind).path, quant="f32")._family
    transducer, backend, out = family.transducer, family.backend, family.transducer.w.joint.out
    weight, bias = out.weight.rows(np.arange(out.weight.shape[0])), out.tensor("bias").numpy()
    frames = rng.standard_normal((5, weight.shape[1])).astype(np.float32)
    start = transducer.after(backend, [transducer.start().state], [transducer.blank])[0]

    def likelihood(frame, state, labels):
        """Frame 4 is that of the last label, and every longer step lands on it."""
        logits = np.exp(weight @ np.maximum(frames[frame] + state[-1], 0) + bias, dtype=float)
        tokens, timing = (part / part.sum() for part in np.split(logits, [transducer.classes]))
        total = tokens[labels[0]] * (len(labels) == 1)
        for step, share in zip(transducer.durations, timing, strict=True) if transducer.durations else [(0, 1)]:
            if len(labels) > 1:
                after = transducer.after(backend, [state], labels[:1])[0]
                total += share * tokens[labels[0]] * likelihood(min(4, frame + step), after, labels[1:])
            if frame < 4:
                total += share * tokens[-1] * likelihood(min(4, frame + max(1, step)), state, labels)
        return total

    own, asked = [DecodedToken(1, 0, 4 - SLACK, 1), DecodedToken(2, 4, 5, 1)], [(1,), (3, 4)]
    scores = transducer.rescore(backend, frames, own, [start], [Substitution(0, 1, labels) for labels in asked])
    assert scores == pytest.approx([np.log(likelihood(0, start, [*labels, 2])) for labels in asked], abs=0.01)


def test_real_models_leave_ordinary_speech_alone(real):
    clip = speak("She'll say that I'd like it. It will help us, and it may work. The billing of Labour's plan was late")
    plain = real.transcribe(clip).text
    assert all(word in plain for word in ("She'll", "I'd", "will", "us", "may", "billing"))
    assert real.transcribe(clip, vocabulary=["Shell", "ID", "Will", "May", "US", "IT", "Bill", "Labor"]).text == plain


def test_real_models_tell_a_misspelled_name_from_another_name(real):
    clip = speak("Carpanedo took part in two races. We flew to Austria with Mister Johnson and Maria")
    first, rest = real.transcribe(clip).text.split(" ", 1)
    assert first != "Carpanedo"
    assert real.transcribe(clip, vocabulary=["Carpanedo", "Australia", "Mario"]).text == f"Carpanedo {rest}"
