"""A stream that restarts, or outgrows its header, is read to its end."""

import numpy as np
import pytest
from recordings import SECONDS, Pipe, delay, encoded, read, sound
from speech import RATE, ffmpeg

from transcribe_ggml.audio.recording import Recording

pytestmark = pytest.mark.slow
LIST = b"LIST\x12\0\0\0INFOINAM\x06\0\0\0Title\0"
ID3 = b"id3 \x14\0\0\0ID3\3\0\0\0\0\0\x0a" + bytes(10)
OTHER_LAYOUT = " -ar 22050 -ac 2"
MANY_LANGUAGES = "ts -metadata:s:a language=" + ",".join(["eng"] * 50)  # so that its table takes two packets


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *((spec, spec + OTHER_LAYOUT) for spec in ("ogg", "wav", "flac", "mp3", "aac", "m4a", "aiff", "caf", "wma")),
        ("ogg", "ogg"),
        ("opus", "opus -ac 2"),
        ("opus", "ogg"),
        ("webm", "webm -c:a libvorbis"),
        ("webm -live 1", "webm -live 1 -ac 2"),
        ("flv -ar 22050", "flv -ar 44100"),
        ("mp4 -movflags empty_moov -frag_duration 1000000",) * 2,
        ("ts", "ts"),
        ("ts", "ts -ac 2"),
        ("ts", "ts -mpegts_start_pid 300"),
        ("ts", "ts -mpegts_start_pid 300 -output_ts_offset 5"),
        ("ts", "ts -mpegts_start_pid 300 -mpegts_pmt_start_pid 99 -mpegts_service_id 7"),
        ("ts", "ts -c:a aac"),
        ("m2ts -c:a ac3 -ar 48000", "m2ts -c:a ac3 -ar 48000 -streamid 0:4400 -mpegts_service_id 7"),
        (MANY_LANGUAGES, MANY_LANGUAGES + " -mpegts_start_pid 300"),
    ],
)
def test_each_part_follows_the_one_before(first, second):
    parts = [encoded(first, 0, seconds=4), encoded(second, 1, seconds=4), encoded(first, 0, seconds=4)]
    lengths = [read(part)[0].shape[1] / RATE for part in parts]
    for source in b"".join(parts), Pipe(b"".join(parts)):
        samples, damage = read(source)
        assert len(samples) == (2 if "-ac 2" in second else 1)
        assert samples.shape[1] / RATE == pytest.approx(sum(lengths), abs=0.01)
        assert delay(samples[0], 1, seed=1, length=4) == pytest.approx(4, abs=0.2)
        assert not damage


def test_a_pid_may_change_minutes_in():
    first = encoded("ts -b:a 32k", 0, seconds=150)
    (samples,), damage = read(first + encoded("ts -mpegts_start_pid 300", 1, seconds=4))
    assert delay(samples[149 * RATE :], 1, seed=1, length=4) == pytest.approx(1, abs=0.15)
    assert not damage


@pytest.mark.parametrize(("spec", "declared"), [("opus", 0), ("webm -live 1", 0), ("webm", 1), ("flac", 1), ("mp3", 1)])
def test_a_recorder_may_restart_after_a_crash(spec, declared):
    data = encoded(spec)
    (samples,), ((start, end),) = read(data[: len(data) // 2] + encoded(spec, 1, seconds=4))
    assert start == pytest.approx(SECONDS / 2, abs=1.2)
    assert end == pytest.approx(SECONDS if declared else start, abs=0.1)
    assert delay(samples, 1, seed=1, length=4) == pytest.approx(end, abs=0.1)


def with_size(data, name, skip, width, order, size):
    at = data.index(name) + skip
    return data[:at] + size.to_bytes(width, order) + data[at + width :]


@pytest.mark.parametrize("size", [0, 2 * RATE])
@pytest.mark.parametrize(
    ("spec", "fields"),
    [
        ("wav", [(b"RIFF", 4, 4, "little", 70), (b"data", 4, 4, "little", 0)]),
        ("wav -c:a pcm_u8", [(b"data", 4, 4, "little", 0)]),
        ("wav -c:a pcm_s24le -ac 2", [(b"data", 4, 4, "little", 0)]),
        ("wav -rf64 always", [(b"ds64", 16, 8, "little", 0)]),
        ("aiff", [(b"FORM", 4, 4, "big", 46), (b"SSND", 4, 4, "big", 8)]),
        ("caf", [(b"data", 4, 8, "big", 4)]),
        ("w64", [(b"riff", 16, 8, "little", 104), (b"data", 16, 8, "little", 24)]),
    ],
)
def test_sound_goes_on_past_a_stale_size(spec, fields, size):
    data = encoded(spec, seconds=4)
    whole, _ = read(data)
    for *field, extra in fields:
        data = with_size(data, *field, size + extra)
    for source in data, Pipe(data):
        samples, damage = read(source)
        np.testing.assert_array_equal(samples, whole)
        assert not damage
    next((recording := Recording(data)).read())
    assert recording.expected == pytest.approx(4, abs=0.01)


@pytest.mark.parametrize("trailer", [LIST, ID3, LIST + ID3], ids=["LIST", "id3", "both"])
@pytest.mark.parametrize("size", [None, 2 * RATE, 2**32 - 1])
def test_chunks_after_the_sound_are_not_sound(trailer, size):
    data = encoded("wav", seconds=4)
    data = (with_size(data, b"data", 4, 4, "little", size) if size else data) + trailer
    for source in data, Pipe(data):
        (samples,), damage = read(source)
        np.testing.assert_allclose(samples, sound(0, 4), atol=1e-4)
        assert not damage


@pytest.mark.parametrize("pad", [b"", b"\0"])
def test_any_chunk_may_follow_an_odd_size(pad):
    data = with_size(encoded("wav -c:a pcm_u8", seconds=4), b"data", 4, 4, "little", 4 * RATE - 1)[:-1]
    data += pad + b"cue \x40\0\0\0" + bytes(64)
    assert read(data)[0].shape == read(Pipe(data))[0].shape == (1, 4 * RATE - 1)


@pytest.mark.parametrize("format", ["wav", "aiff", "caf", "w64", "au", "flac", "mp3", "matroska"])
def test_what_was_written_to_a_pipe_is_whole(format):
    data = ffmpeg("-i", "-", "-f", format, "-", data=encoded("wav", seconds=4))
    for source in data, Pipe(data):
        samples, damage = read(source)
        assert samples.shape[1] / RATE == pytest.approx(4, abs=0.12)
        assert not damage
