import csv
import io
import itertools
import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import CALL
from speech import ffmpeg

import transcribe_ggml as tg
from transcribe_ggml import formats
from transcribe_ggml.pipeline.words import Segmenter
from transcribe_ggml.text.subtitles import cues, width
from transcribe_ggml.transcript import joined

TEXTS = [
    "a",
    "the",
    "meeting,",
    "today.",
    "incomprehensibility",
    "x" * 100,
    "会議",
    "は、",
    "語" * 30,
    "-->",
    "<b>",
    "=1+1",
]
timed_words = st.lists(
    st.tuples(st.sampled_from(TEXTS), st.sampled_from([0, 0, 0, 0.1, 0.7, 3]), st.sampled_from([0, 0.08, 0.3, 2, 9]))
)


def transcript_of(script):
    words, time = [], 0
    for text, pause, length in script:
        words.append(tg.Word(text, round(time + pause, 3), round(time + pause + length, 3), 0.5, text.isascii()))
        time += pause + length
    return tg.Transcript(
        joined(words), "en", time, tuple(Segmenter().feed(words, last=True)), None, "speech", ((1, 2.5),)
    )


def spoken(text):
    return transcript_of([(word, 0, 0.3) for word in text.split(" ")])


@settings(max_examples=300)
@given(timed_words)
def test_cues_keep_every_word_within_the_limits(script):
    transcript = transcript_of(script)
    found = cues(transcript.segments)
    assert "".join(line for cue in found for line in cue.lines).replace(" ", "") == transcript.text.replace(" ", "")
    for cue in found:
        assert 0 < round(cue.end - cue.start, 3) <= 7
        assert 1 <= len(cue.lines) <= 2 and all(0 < width(line) <= 42 for line in cue.lines)
    assert all(a.end <= b.start for a, b in itertools.pairwise(found))
    for before, after in itertools.pairwise(transcript.words):
        if after.start - before.end >= 0.8:
            assert not any(cue.start < (before.end + after.start) / 2 < cue.end for cue in found)


def test_channels_that_overlap_keep_their_own_times():
    assert [cue[:3] for cue in cues(CALL.segments)] == [
        (1, 6.9, ("We should meet on Monday morning.",)),
        (2.5, 4.4, ("Ja, gerne.",)),
    ]


@given(timed_words, timed_words)
def test_another_channel_changes_no_cue(left, right):
    sides = [[replace(x, channel=n) for x in transcript_of(script).segments] for n, script in enumerate((left, right))]
    found = cues(sorted(sides[0] + sides[1], key=lambda part: part.start))
    assert sorted(found) == sorted(cues(sides[0]) + cues(sides[1]))
    assert all(a.start <= b.start for a, b in itertools.pairwise(found))


def test_lines_break_where_a_reader_would():
    (cue,) = cues(spoken("When the meeting was over, we walked back to the old station").segments)
    assert cue.lines == ("When the meeting was over,", "we walked back to the old station")
    (cue,) = cues(spoken("真っ 昼間 な の に キャンプ の 外れ の 電柱 に 電球 が ともっ て い た。").segments)
    assert cue.lines == ("真っ昼間なのにキャンプの外れの", "電柱に電球がともっていた。")


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_ffmpeg_reads_the_subtitles_back_as_text(format, tmp_path):
    text = "a --> b <i>c</i> &amp; 1<2 {\\an8} d"
    transcript = transcript_of([(text, 3661.5, 2), ("Next.", 1, 1)])
    (tmp_path / f"in.{format}").write_text(formats.render(transcript, format), "utf-8")
    events = re.findall(
        r"Dialogue: 0,([^,]*),([^,]*),.*?,,0,0,0,,(.*)",
        ffmpeg("-i", tmp_path / f"in.{format}", "-f", "ass", "-").decode(),
    )
    assert [event[:2] for event in events] == [("1:01:01.50", "1:01:03.50"), ("1:01:04.50", "1:01:05.50")]
    assert re.sub(r"[\u2060\\\r]", "", events[0][2]) == text.replace("\\", "")


def test_a_table_holds_text_and_no_formula():
    transcript = transcript_of([("=SUM(A1)", 0, 1), ('"a\tb\nc', 1, 1)])
    rows = list(csv.reader(io.StringIO(formats.to_tsv(transcript)), delimiter="\t"))
    assert rows == [["start", "end", "text"], ["0.000", "1.000", "'=SUM(A1)"], ["2.000", "3.000", '"a b c']]


@given(timed_words)
def test_json_reads_back_whole(script):
    transcript = transcript_of(script)
    assert formats.from_json(formats.to_json(transcript).encode("utf-8-sig")) == transcript


def test_json_keeps_channels_languages_and_unrecognized_spans():
    assert formats.from_json(formats.to_json(CALL)) == CALL
    for good, bad in ('"channel": 1', '"channel": "1"'), ('"language": "de"', '"language": 1'), ("19.25", "19.25, 20"):
        with pytest.raises(tg.FormatError):
            formats.from_json(formats.to_json(CALL).replace(good, bad))


def test_json_of_the_first_release_opens():
    saved = """{"version": 1, "text": "Hi.", "language": "en", "duration": 2.0, "segments": [{"text": "Hi.",
        "start": 0.1, "end": 0.4, "words": [{"text": "Hi.", "start": 0.1, "end": 0.4, "confidence": 0.9,
        "spaced": true, "timed": true}]}], "emotion": null, "event": null, "damage": [[1.5, 2.0]]}"""
    segment = tg.Segment("Hi.", 0.1, 0.4, (tg.Word("Hi.", 0.1, 0.4, 0.9, channel=None),), channel=None, language=None)
    assert formats.from_json(saved) == tg.Transcript("Hi.", "en", 2, (segment,), damage=((1.5, 2),), unrecognized=())


def test_json_of_version_1_opens():
    saved = """{"version": 1, "text": "Hi.", "language": null, "duration": 2, "emotion": "happy", "event": null,
        "damage": [[1.5, 2]], "segments": [{"text": "Hi.", "start": 0.1, "end": 0.4,
        "words": [{"text": "Hi.", "start": 0.1, "end": 0.4, "confidence": 0.9, "spaced": true}]}]}"""
    segment = tg.Segment("Hi.", 0.1, 0.4, (tg.Word("Hi.", 0.1, 0.4, 0.9),))
    assert formats.from_json(saved) == tg.Transcript("Hi.", None, 2, (segment,), "happy", None, ((1.5, 2),))
    with pytest.raises(tg.FormatError, match="upgrade"):
        formats.from_json(saved.replace('"version": 1', '"version": 2'))


@settings(max_examples=400)
@given(st.integers(0, 60), st.sampled_from([None, "", "x", -1, 1e999, True, [], [[]], {}, [{}]]))
def test_damaged_json_is_refused_or_usable(place, value):
    text = formats.to_json(spoken("Hello there. Bye"))
    values = list(re.finditer(r'(?<=: )("[^"]*"|[\w.]+)|\[\[.*\]\]', text))
    start, end = values[place % len(values)].span()
    try:
        transcript = formats.from_json(text[:start] + json.dumps(value) + text[end:])
    except tg.FormatError:
        return
    assert all(formats.render(transcript, format) for format in formats.FORMATS)


TERMS = ["Zoë", "New York", "C#"]


@pytest.mark.parametrize(
    "content",
    [
        "Zoë\nNew York\nC#",
        "\ufeffZoë\r\n\r\n  New\u00a0 York \r\nC#\r\n",
        "Zoë\rNew York\rC#",
        "Zoë, New York, C#",
        '"Zoë";;\n"New York";;\n;;\n"C#";;',
        "Zoë\tNew York\tC#",
        "# names\n- Zoë\n2. New York\n• “C#”",
        "\ufeffsep=;\r\nZoë;New York\r\nC#;\r\n",
        '"sep=,",\r\nZoë,New York,C#',
        'Zoë\r\n"New\nYork"\r\nC#\r\n',
        'Zoë;"New\r\nYork"\r\nC#;\r\n',
        "```csv\nZoë,New York,C#\n```",
    ],
)
def test_a_vocabulary_reads_the_same_however_it_is_saved(content, tmp_path):
    (tmp_path / "terms.txt").write_bytes(content.encode())
    assert formats.read_vocabulary(tmp_path / "terms.txt") == TERMS


@pytest.mark.parametrize(
    ("content", "terms"),
    [
        ("sep=;\nSmith, John\nZoë", ["Smith, John", "Zoë"]),
        ("Smith, John;Zoë\nC#;", ["Smith, John", "Zoë", "C#"]),
        ("Smith, John\tZoë\nC#\t", ["Smith, John", "Zoë", "C#"]),
        ("Smith, John; Zoë\nC#", ["Smith", "John", "Zoë", "C#"]),
        ('"Smith\nZoë\n"C#"', ['"Smith', "Zoë", "C#"]),
    ],
)
def test_a_table_keeps_its_commas_and_a_stray_quote_joins_no_terms(content, terms, tmp_path):
    (tmp_path / "terms.csv").write_bytes(content.encode())
    assert formats.read_vocabulary(tmp_path / "terms.csv") == terms


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_a_vocabulary_in_another_encoding_is_refused_by_name(encoding, tmp_path):
    (tmp_path / "terms.txt").write_bytes("\n".join(TERMS).encode(encoding))
    with pytest.raises(tg.VocabularyError, match="UTF-8"):
        formats.read_vocabulary(tmp_path / "terms.txt")


@given(st.text('a ,;"\t\n-#1.'))
def test_any_vocabulary_text_keeps_its_letters(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzzed.txt"
    path.write_text(text, "utf-8")
    wanted = sum(line.count("a") for line in text.splitlines() if not line.lstrip().startswith("#"))
    assert "".join(formats.read_vocabulary(path)).count("a") == wanted


@pytest.mark.parametrize("terms", ["Kowloon", ["x" * 1000]])
def test_a_vocabulary_that_is_no_list_of_terms_is_refused(tiny, terms):
    with pytest.raises(tg.VocabularyError):
        tiny.stream(vocabulary=terms)
