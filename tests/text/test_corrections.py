"""A correction anywhere in a JSON transcript reaches every format."""

import json
import re
import unicodedata
from dataclasses import replace
from itertools import combinations, pairwise
from pathlib import Path
from random import Random

import pytest
from fuzzing import ROUNDS, SNIPPETS, capped, damaged
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import CALL

import transcribe_ggml as tg
from transcribe_ggml.formats import FORMATS, from_json, render, to_json
from transcribe_ggml.text import merge
from transcribe_ggml.transcript import joined

RELEASED = Path(__file__).parents[1] / "archives/released/memo.json"
COPIES = ("text", "segment", "word")
ANY_COPIES = [chosen for count in (1, 2, 3) for chosen in combinations(COPIES, count)]


def transcript_of(*sentences, spaced=True, timed=True):
    """A word each half second, and a second between sentences."""
    segments, time = [], 0.0
    for sentence in sentences:
        texts = sentence.split()
        spans = [
            (time + i / 2, time + i / 2 + 0.5) if timed else (time, time + len(texts) / 2) for i in range(len(texts))
        ]
        words = tuple(tg.Word(text, *span, 0.5, spaced, timed=timed) for text, span in zip(texts, spans, strict=True))
        segments.append(tg.Segment(joined(words), time, words[-1].end, words))
        time = words[-1].end + 1
    return tg.Transcript(joined(word for x in segments for word in x.words), None, time, tuple(segments))


TALK = transcript_of("We met Katelyn at the station.", "She had the the tickets.", "Then we left.")
JAPANESE = transcript_of("今日 は 会議 が ある。", "明日 は 休み だ。", spaced=False)
THAI = transcript_of("วันนี้อากาศดี ไปเที่ยวกัน")
UNTIMED = transcript_of("We met Katelyn at the station.", "Then we left.", timed=False)


def correct(saved, old, new, copies):
    """As a search and replace within those copies would."""
    parts = {
        "text": [saved],
        "segment": saved["segments"],
        "word": [w for x in saved["segments"] for w in x.get("words", ())],
    }
    for copy in copies:
        assert any(old in part["text"] for part in parts[copy])
        for part in parts[copy]:
            part["text"] = part["text"].replace(old, new)


def edited(transcript, *corrections):
    saved = json.loads(transcript if isinstance(transcript, bytes) else to_json(transcript))
    for correction in corrections:
        correction(saved) if callable(correction) else correct(saved, *correction)
    return from_json(json.dumps(saved, indent=1))


def check(transcript, text):
    """Every copy and format has the text, and the times are in order."""
    assert transcript.text == text
    spoken = "".join(text.split())
    assert "".join(render(transcript, "txt").split()) == spoken
    assert (
        "".join("".join(row.split("\t")[2:]) for row in render(transcript, "tsv").splitlines()[1:]).replace(" ", "")
        == spoken
    )
    for format in "srt", "vtt":
        lines = [
            line for line in render(transcript, format).splitlines() if not re.fullmatch(r"WEBVTT|\d+|.*-->.*", line)
        ]
        assert sorted("".join(lines).replace(" ", "")) == sorted(spoken)  # channels may interleave
    for segment in transcript.segments:
        assert joined(segment.words) == segment.text
        assert (segment.start, segment.end) == (segment.words[0].start, segment.words[-1].end)
        assert all(word.start <= word.end and word.channel == segment.channel for word in segment.words)
        assert all(a.end <= b.start or not a.timed for a, b in pairwise(segment.words))
    assert from_json(to_json(transcript)) == transcript


@pytest.mark.parametrize("copies", ANY_COPIES, ids="+".join)
@pytest.mark.parametrize(
    ("transcript", "old", "new"),
    [
        (TALK, "Katelyn", "Caitlin"),
        (TALK, "station.", "station?"),
        (JAPANESE, "会議", "会見"),
        (JAPANESE, "だ。", "か?"),
        (THAI, "อากาศ", "อาหาร"),
        (UNTIMED, "Katelyn", "Caitlin"),
        (CALL, "gerne", "gern"),
    ],
)
def test_a_correction_in_any_copies_reaches_every_format(transcript, old, new, copies, caplog):
    result = edited(transcript, (old, new, copies))
    check(result, transcript.text.replace(old, new))
    assert [(x.start, x.end, x.timed) for x in result.words] == [(x.start, x.end, x.timed) for x in transcript.words]
    assert not caplog.records


@pytest.mark.parametrize("copies", [["text"], ["segment"], ["text", "segment"]], ids="+".join)
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("the station", "the old station", {"the": (2, 2.25), "old": (2.25, 2.5), "station.": (2.5, 3)}),
        ("We met", "So we met", {"So": (0, 0.25), "we": (0.25, 0.5)}),
        ("we left.", "we left too.", {"left": (8.5, 8.75), "too.": (8.75, 9)}),
        ("the the", "the", {"had": (4.5, 5), "tickets.": (6, 6.5)}),
        ("Then we", "We", {"left.": (8.5, 9)}),
        ("Katelyn at", "Kate", {"Kate": (1, 2)}),
        ("Katelyn", "Kate Lynn", {"Kate": (1, 1.25), "Lynn": (1.25, 1.5)}),
        ("She had", "And she had", {"And": (4, 4.25), "station.": (2.5, 3)}),
        ("station.", "station. Good.", {"Good.": (2.808, 3), "She": (4, 4.5)}),
    ],
)
def test_inserted_deleted_and_merged_words_get_the_times_around_them(old, new, expected, copies):
    result = edited(TALK, (old, new, copies))
    check(result, TALK.text.replace(old, new))
    assert {x.text: (x.start, x.end) for x in reversed(result.words)}.items() >= expected.items()


def test_an_inserted_word_takes_the_pause_that_it_was_lost_in():
    segment = TALK.segments[0]
    words = segment.words[:2] + segment.words[3:]
    gap = tg.Transcript(joined(words), None, 3, (replace(segment, text=joined(words), words=words),))
    assert edited(gap, ("met at", "met Zoë at", ["text"])).words[2] == tg.Word("Zoë", 1, 1.5, 1.0)


def test_untimed_words_keep_their_segments_times():
    result = edited(
        UNTIMED, ("Then we left.", "And then, we all left at once.", ["text"]), ("We met ", "", ["segment"])
    )
    check(result, "Katelyn at the station. And then, we all left at once.")
    assert {(x.start, x.end, x.timed) for x in result.words} == {(0, 3, False), (4, 5.5, False)}


@pytest.mark.parametrize("others", [[], ["segment"], ["text"]])
def test_corrections_of_different_words_all_hold(others, caplog):
    corrections = [("Katelyn", "Caitlin", ["word", *others]), ("met", "saw", ["text"]), (" at ", " by ", ["segment"])]
    result = edited(TALK, ("left", "went", COPIES), *corrections, ("had", "has", ["segment", "word"]))
    check(result, "We saw Caitlin by the station. She has the the tickets. Then we went.")
    assert not caplog.records


@pytest.mark.parametrize("corrections", [[], [("left", "went", ["text"])], [("met", "saw", COPIES)]])
def test_segments_and_words_can_be_deleted(corrections):
    def expected(text):
        return text.replace(*corrections[0][:2]) if corrections else text

    without = expected("We met Katelyn at the station. Then we left.")
    check(edited(TALK, *corrections, lambda saved: saved["segments"].pop(1)), without)
    check(edited(TALK, *corrections, lambda saved: saved["segments"][1].update(text="")), without)
    result = edited(TALK, *corrections, (" She had the the tickets.", "", ["text"]))
    check(result, without)
    assert [(x.start, x.end) for x in result.segments] == [(0, 3), (7.5, 9)]
    result = edited(TALK, *corrections, lambda saved: saved["segments"][1]["words"].pop(0))
    check(result, expected(TALK.text.replace("She ", "")))
    assert result.segments[1].start == 4.5


def test_a_segment_whose_only_word_is_deleted_goes_but_one_stripped_of_words_stays():
    talk = transcript_of("Um.", "We met.")
    check(edited(talk, lambda saved: saved["segments"][0]["words"].clear()), "We met.")
    stripped = edited(talk, lambda saved: [x.pop("words") for x in saved["segments"]])
    assert (stripped.text, render(stripped, "srt")) == (talk.text, render(talk, "srt"))


def test_a_segment_can_be_typed_in():
    new = {
        "text": "A long remark that the model missed, and that needs more than two lines of a cue.",
        "start": 3,
        "end": 4,
    }
    result = edited(TALK, lambda saved: saved["segments"].insert(1, new), ("left", "went", ["text"]))
    assert result.text == TALK.text.replace("She", f"{new['text']} She").replace("left", "went")
    assert " ".join(re.findall(r"(?m)^[A-Za-z].*", render(result, "srt"))) == result.text


@pytest.mark.parametrize(
    ("part", "times", "cue"),
    [
        (lambda segment: segment, {"end": 9.75}, "07,500 --> 00:00:09,750"),
        (lambda segment: segment, {"start": 20, "end": 23}, "20,000 --> 00:00:23,000"),
        (lambda segment: segment["words"][0], {"start": 7.25}, "07,250 --> 00:00:09,000"),
    ],
)
def test_a_corrected_time_reaches_every_format(part, times, cue):
    result = edited(TALK, lambda saved: part(saved["segments"][2]).update(times))
    check(result, TALK.text)
    assert cue in render(result, "srt") and result.segments[:2] == TALK.segments[:2]


@pytest.mark.parametrize(
    ("corrections", "message"),
    [
        (
            [("tickets", "keys", ["text"]), ("tickets", "maps", ["word"])],
            "in segments[1], at 4.00 s, 'tickets' became 'maps' in the words but 'keys' in the text",
        ),
        ([("Katelyn ", "", ["segment"]), ("Katelyn", "Zoë", ["word"])], "'Katelyn' became nothing in the segments but"),
        ([("we left", "we all left", ["text"]), ("we left", "we two left", ["segment"])], "segments[2], at 7.50 s"),
        ([lambda x: x["segments"].pop(1), ("tickets", "keys", ["text"])], "the segment at 4.00 s was deleted"),
        (
            [lambda x: x["segments"][0].update(end=4), lambda x: x["segments"][0]["words"][-1].update(end=3.5)],
            "segments[0], at 0.00 s, the end became 4.0 in the segment but 3.5 in its words",
        ),
        ([lambda x: x["segments"][1].update(end=1)], "segments[1], at 4.00 s, the end comes before the start"),
        ([lambda x: x["segments"][1]["words"].insert(2, {"text": "all"})], "segments[1].words[2] lacks 'start'"),
        ([lambda x: x["segments"][2].update(start="0:07")], 'segments[2].start is "0:07", not a number'),
    ],
)
def test_an_error_says_where(corrections, message):
    with pytest.raises(tg.FormatError, match=re.escape(message)):
        edited(TALK, *corrections)


@pytest.mark.parametrize("transcript", [TALK, JAPANESE, THAI, UNTIMED, CALL, replace(TALK, text="A summary.")])
def test_an_unedited_file_round_trips_exactly(transcript):
    text = to_json(transcript)
    assert from_json(text) == from_json("\ufeff" + text) == transcript and json.loads(
        to_json(from_json(text))
    ) == json.loads(text)


def test_a_file_reads_the_same_however_it_is_saved_again():
    talk = transcript_of("Zoë déjà éprouvé à côté où était né André.", "Then we left.")
    saved = json.loads(to_json(talk), parse_int=float)
    correct(saved, "left", "went", ["word"])
    text = json.dumps(saved, indent="\t", sort_keys=True, ensure_ascii=False).replace("\n", "\r\n")
    expected = render(edited(talk, ("left", "went", ["word"])), "srt")
    for data in text.encode("utf-8-sig"), text.encode("utf-16"), unicodedata.normalize("NFD", text):
        assert unicodedata.normalize("NFC", render(from_json(data), "srt")) == expected
    with pytest.raises(tg.FormatError, match="UTF-8"):
        from_json(text.encode("cp1252"))


def test_a_file_of_the_first_release_opens_whole_and_takes_corrections(caplog):
    data = RELEASED.read_bytes()
    saved, transcript = json.loads(data), from_json(data)
    fields = ("text", "start", "end", "confidence", "spaced", "timed")
    assert [{name: getattr(x, name) for name in fields} for x in transcript.words] == [
        word for segment in saved["segments"] for word in segment["words"]
    ]
    assert (transcript.text, transcript.duration, caplog.records) == (saved["text"], saved["duration"], [])
    assert all(render(transcript, x) == RELEASED.with_suffix(f".{x}").read_text("utf-8") for x in ("txt", "srt"))
    for copies in ["text"], ["segment"], ["text", "segment"], COPIES:
        check(edited(data, ("mother", "brother", copies)), transcript.text.replace("mother", "brother"))
    assert len(caplog.records) == 3  # it has no checksums to tell the last of these from a correction of the word
    assert caplog.messages[0].startswith("in segments[0], at 0.24 s, nothing tells which was corrected, so 'brother'")
    check(edited(data, lambda saved: saved["segments"].pop(0)), transcript.segments[1].text)


def random_talk(random, segments, spaced=True):
    words = re.findall(r"\w+", "the the a of no no we they met left again") if spaced else list("我我的是不了人在有")
    sentences = (" ".join(random.choices(words, k=random.randint(3, 14))) + "." for _ in range(segments))
    return transcript_of(*sentences, spaced=spaced)


def correct_at_random(talk, random, share=0.5):
    """At most one correction in each segment, in any of its copies. Gives the file and each segment's right text."""
    saved, texts, right = json.loads(to_json(talk)), [], []
    for segment in saved["segments"]:
        words, old = [dict(word) for word in segment["words"]], segment["text"]
        spaced, at = words[0]["spaced"], random.randrange(1, len(words) - 1)
        if random.random() < share:
            new = words[at] | {"text": "new" if spaced else "新"}
            middle = new["start"] + 0.25
            words[at : at + 1] = random.choice([[new], [], [words[at] | {"end": middle}, new | {"start": middle}]])
        text, copies = (" " * spaced).join(word["text"] for word in words), random.choice(ANY_COPIES)
        segment.update(text=text if "segment" in copies else old, words=words if "word" in copies else segment["words"])
        texts.append(text if "text" in copies else old)
        right.append(text)
    return json.dumps(saved | {"text": (" " * spaced).join(texts)}), right


@pytest.mark.parametrize("spaced", [True, False])
def test_any_mix_of_corrections_holds(spaced, caplog):
    for seed in range(150 * ROUNDS):
        random = Random(seed)
        data, right = correct_at_random(random_talk(random, 5, spaced), random)
        result = from_json(data)
        assert [segment.text for segment in result.segments] == right, seed
        check(result, (" " * spaced).join(right))
    assert not caplog.records


@pytest.mark.parametrize("seed", range(5 * ROUNDS))
def test_a_long_passage_is_cut_or_moved_with_its_times(seed):
    talk = random_talk(Random(seed), 60)
    passage, rest = " ".join(x.text for x in talk.segments[10:50]), talk.segments[1:10] + talk.segments[50:]

    def begin_anew(saved):
        saved["text"] = "So " + saved["text"]

    for cut in (
        (f" {passage}", "", ["text"]),
        lambda saved: saved.update(segments=saved["segments"][:10] + saved["segments"][50:]),
    ):
        assert edited(talk, cut, begin_anew).segments[1:] == rest
    assert edited(talk, lambda saved: saved["segments"].reverse()).segments == talk.segments[::-1]


def test_an_hour_with_hundreds_of_corrections():
    random = Random(0)
    data, right = correct_at_random(random_talk(random, 900), random)
    assert [segment.text for segment in from_json(data).segments] == right


def test_copies_that_have_nothing_in_common_are_refused(monkeypatch):
    monkeypatch.setattr(merge, "MOST_CHANGES", 10)
    with pytest.raises(tg.FormatError, match="differ in passages of over"):
        edited(TALK, lambda saved: saved.update(text="x " * 17))


def test_a_segment_of_thousands_of_words_gives_subtitles():
    for talk in TALK, UNTIMED:
        with capped():
            assert render(edited(talk, ("Katelyn", "a, " * 1500, ["text"])), "srt").count("a,") == 1500


def damaged_value(saved, random):
    """Sets, removes or repeats one value, at any depth."""
    parent = saved
    while True:
        key = random.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[key], dict | list) and parent[key] and random.random() < 0.85):
            break
        parent = parent[key]
    value, action = parent[key], random.random()
    if action < 0.2:
        del parent[key]
    elif action < 0.4 and isinstance(parent, list):
        parent.insert(random.randrange(len(parent)), json.loads(json.dumps(value)))
    elif action < 0.8 and isinstance(value, str):
        parent[key] = damaged(value.encode(errors="replace"), random).decode(errors="replace")
    elif action < 0.8 and type(value) in (int, float):
        parent[key] = random.choice([0, 1, 2, value + 1, value * 2, 10**11, -value])
    else:
        parent[key] = json.loads(random.choice(SNIPPETS[:5] + SNIPPETS[6:11]))


def test_damaged_json_gives_a_transcript_or_our_error():
    samples = [*(to_json(x).encode() for x in (TALK, JAPANESE, UNTIMED, CALL)), RELEASED.read_bytes()]
    opened = 0
    for seed in range(600 * ROUNDS):
        random = Random(seed)
        saved = json.loads(data := random.choice(samples))
        for _ in range(random.choice([1, 2, 4])):
            damaged_value(saved, random)
        data = json.dumps(saved).encode() if seed % 4 else damaged(data, random)
        with capped():
            try:
                transcript = from_json(data)
            except tg.FormatError as error:
                assert len(str(error).splitlines()) == 1 and len(str(error)) < 400, seed
                continue
            texts = {format: render(transcript, format).encode() for format in FORMATS}
        assert from_json(texts["json"]) == transcript, seed
        opened += 1
    assert opened > 100


@given(*[st.lists(st.sampled_from("aab."), max_size=30)] * 2, st.sets(st.integers(0, 30)))
@settings(max_examples=200 * ROUNDS)
def test_edits_give_the_edited_list_and_count_once_from_two_sides(old, new, breaks):
    first, second = (merge.edits(old, new, breaks, side) for side in ("text", "words"))
    assert list(merge.applied(old, merge.merged(first + second), 0, len(old))) == new
    kept = set(range(len(old))) - {index for edit in first for index in range(edit.start, edit.stop)}
    assert all(new[merge.positions(len(old), first)[index]] == old[index] for index in kept)
