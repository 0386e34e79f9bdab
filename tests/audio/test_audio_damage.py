"""Lost sound is reported with its true span, and the sound after it keeps its time."""

import logging
import subprocess
import sys

import numpy as np
import pytest
from recordings import SECONDS, Pipe, delay, encoded, read
from speech import RATE, ffmpeg

import transcribe_ggml as tg
from transcribe_ggml.audio.recording import Recording

pytestmark = pytest.mark.slow

FRAGMENTED = "mp4 -movflags empty_moov -frag_duration 1000000"
DASH = "mp4 -frag_duration 1000000 -movflags dash"
LIVE_FLV = "flv -c:a aac -flvflags no_duration_filesize"
WEBM, LIVE_WEBM = "webm -cluster_time_limit 1000", "webm -cluster_time_limit 1000 -live 1"
BARE_MP3, VBR_MP3 = "mp3 -write_xing 0", "mp3 -q:a 4"
FLV, AC3, M4A = "flv -ar 22050", "ac3 -ar 44100", "m4a -movflags faststart"
DECLARED = [
    WEBM,
    "wma",
    FLV,
    "mp3",
    VBR_MP3,
    M4A,
    "flac",
    "webm -c:v libvpx",
    DASH + "+global_sidx",
]  # these say how long they are
UNDECLARED = [LIVE_WEBM, "ogg", "opus", AC3, "eac3 -ar 48000", "mpg", "ts", BARE_MP3, "aac", FRAGMENTED, DASH, LIVE_FLV]
PCM = ["wav", "wav -rf64 always", "aiff", "caf", "w64", "wav -c:a libmp3lame"]
ID3V1 = b"TAG" + b"A title".ljust(125, b"\0")
APE = b"APETAGEX" + np.random.default_rng(0).bytes(20_000) + b"APETAGEX" + bytes(24)


def overwritten(data, fill, *spans):
    data = bytearray(data)
    for start, end in spans:
        start, end = int(start * len(data)), int(end * len(data))
        data[start:end] = np.random.default_rng(1).bytes(end - start) if fill == "random" else bytes(end - start)
    return bytes(data)


def differing(samples, whole):
    """The times of the tenths of a second that are not as in the whole file."""
    size = min(len(samples), len(whole)) // 1600 * 1600
    power = [np.square(x[:size]).reshape(-1, 1600).mean(1) ** 0.5 for x in (samples, whole)]
    return np.flatnonzero(abs(power[0] - power[1]) > 0.9 * power[1]) / 10


@pytest.mark.parametrize("spec", DECLARED + UNDECLARED + PCM)
def test_a_whole_file_has_no_damage_and_a_pipe_gives_the_same(spec):
    recording = Recording(encoded(spec))
    next(recording.read())
    assert recording.expected == (
        None if spec == LIVE_WEBM else pytest.approx(SECONDS, abs=3.1 if "-c:v" in spec else 1)
    )
    (samples, damage), (piped, piped_damage) = read(encoded(spec)), read(Pipe(encoded(spec)))
    assert samples.shape[1] / RATE == pytest.approx(SECONDS, abs=0.15)
    assert damage == piped_damage == []
    np.testing.assert_array_equal(samples, piped)


def test_an_mp3_loses_its_encoders_padding():
    assert read(encoded("mp3"))[0].shape == (1, SECONDS * RATE)


@pytest.mark.parametrize("fill", ["random", "zeros"])
@pytest.mark.parametrize("spec", DECLARED + UNDECLARED)
def test_an_overwritten_middle_has_its_true_span(spec, fill, caplog):
    caplog.set_level(logging.INFO, "transcribe_ggml")
    (whole,), _ = read(encoded(spec))
    data = overwritten(encoded(spec), fill, (0.35, 0.65))
    for source in data, Pipe(data):
        (samples,), ((start, end),) = read(source)
        assert 5.5 < start < 8.2
        assert 12.5 < end < 16
        assert not samples[round((start + 0.2) * RATE) : round((end - 0.2) * RATE)].any()
        error = 0.15 if spec == "aac" else 0.04  # raw AAC has only its mean bit rate to go by
        for time in start - 1.5, end + 0.2, SECONDS - 1.5:
            assert delay(samples, time) == pytest.approx(delay(whole, time), abs=error)
    assert "the audio is damaged from" in caplog.text


@pytest.mark.parametrize("spec", ["mp3", VBR_MP3, "opus", WEBM, FRAGMENTED])
def test_two_damaged_places_are_two_spans(spec):
    (samples,), damage = read(overwritten(encoded(spec), "random", (0.2, 0.25), (0.6, 0.7)))
    assert np.array(damage) == pytest.approx(np.array([(4, 5), (12, 14)]), abs=1.5)
    assert delay(samples, 18) == pytest.approx(delay(read(encoded(spec))[0][0], 18), abs=0.04)


def test_the_frame_count_measures_damage_where_the_bit_rate_would_mislead():
    data = encoded("mp3 -q:a 4 -af volume=0:enable=between(t\\,6\\,14)")  # silence takes few bytes
    data = overwritten(data, "zeros", (0.45, 0.55))
    for source in data, Pipe(data):
        (samples,), ((start, end),) = read(source)
        assert end - start > 4
        assert delay(samples, 18) == pytest.approx(0, abs=0.04)


@pytest.mark.parametrize("fill", ["random", "zeros"])
@pytest.mark.parametrize("spec", ["ogg", "opus", WEBM, "ts", "flac", FLV])
def test_damage_longer_than_ffmpeg_searches(spec, fill):
    data, junk = encoded(spec), overwritten(bytes(3_000_000), fill, (0, 1))
    (samples,), ((start, end),) = read(data[: len(data) // 3] + junk + data[len(data) // 2 :])
    assert (start, end) == pytest.approx((6.7, 10), abs=1.5)
    assert delay(samples, 18) == pytest.approx(delay(read(data)[0][0], 18), abs=0.04)


@pytest.mark.parametrize("spec", DECLARED + UNDECLARED + PCM)
def test_a_cut_file_lacks_its_declared_rest_or_an_unknown_one(spec):
    (whole, _), data = read(encoded(spec)), encoded(spec)[: len(encoded(spec)) // 2 + 7]
    for source in data, Pipe(data):
        samples, ((start, end),) = read(source)
        assert start == pytest.approx(samples.shape[1] / RATE, abs=0.1)
        assert start == pytest.approx(SECONDS / 2, abs=1.5)
        assert end == (start if spec in UNDECLARED else pytest.approx(whole.shape[1] / RATE, abs=0.1))


@pytest.mark.parametrize("spec", ["ogg", "opus", BARE_MP3, "aac", LIVE_WEBM, FRAGMENTED, "mp3", "flac"])
@pytest.mark.parametrize("span", [(0.8, 1), (0.88, 0.93), (0.97, 0.985)])
def test_damage_near_the_end_is_reported(spec, span):
    _, damage = read(overwritten(encoded(spec), "zeros", span))
    assert damage[0][0] == pytest.approx(span[0] * SECONDS, abs=1.5)


@pytest.mark.parametrize(
    ("spec", "span"),
    [
        ("flv -c:v flv1 -c:a aac", (0.35, 0.6)),
        ("flv -c:a aac", (0.4556, 0.5356)),
    ],
)
def test_garbage_adds_no_channels_and_hides_no_later_sound(spec, span):
    (samples,), damage = read(overwritten(encoded(spec), "random", span))
    assert len(damage) == 1
    assert delay(samples, 18) == pytest.approx(delay(read(encoded(spec))[0][0], 18), abs=0.04)


@pytest.mark.parametrize("spec", ["ts -c:a aac", "ts"])
def test_a_few_frames_with_other_channels_are_damage(spec):
    first, odd = encoded(spec, seconds=4), encoded(f"{spec} -ac 2 -t 0.15", seconds=4)
    (samples,), damage = read(first + odd + encoded(spec, 1, seconds=4))
    assert damage == [pytest.approx((4, 4.25), abs=0.15)]
    assert delay(samples, 1, 1, 4) == pytest.approx(damage[0][1], abs=0.1)


def test_a_broken_index_does_not_hide_sound_in_silence():
    data = encoded(FRAGMENTED)
    samples, damage = read(data[: len(data) // 2] + data[len(data) // 2 :].replace(b"trun", b"none"))
    assert damage == [pytest.approx((samples.shape[1] / RATE,) * 2, abs=0.001)]
    recording = Recording(encoded(M4A).replace(b"stsz", b"none"))
    assert not list(recording.read())
    assert recording.damage == [(0, 0)]


def test_the_first_fragments_may_be_lost():
    data = encoded(FRAGMENTED)
    at = data.index(b"moof") - 4
    (samples,), damage = read(data[:at] + bytes(20_000) + data[at + 20_000 :])
    assert damage == [pytest.approx((0, 3), abs=0.2)]
    assert delay(samples, 18) == pytest.approx(delay(read(data)[0][0], 18), abs=0.01)


@pytest.mark.parametrize("spec", ["wav", "flac", "aiff"])
def test_a_recording_of_no_length_is_not_damaged(spec):
    recording = Recording(encoded(f"{spec} -t 0"))
    assert (list(recording.read()), recording.damage) == ([], [])


def test_a_cut_through_several_tracks_is_one_place():
    data = encoded("ogg", 0, 1)
    samples, damage = read(data[: len(data) // 2])
    assert damage == [pytest.approx((samples.shape[1] / RATE,) * 2, abs=0.001)]


def test_an_mp3_without_its_start_says_so():
    samples, damage = read(overwritten(encoded("mp3"), "random", (0, 0.25)))
    assert samples.shape[1] / RATE == pytest.approx(15, abs=0.2)
    assert damage == [(0, 0)]


@pytest.mark.parametrize("spec", ["mp3", BARE_MP3, "aac", AC3, "flac", "ogg", "wav"])
@pytest.mark.parametrize("tail", [ID3V1, APE + ID3V1], ids=["ID3v1", "APE"])
def test_tags_are_neither_sound_nor_damage(spec, tail):
    picture = b"ID3\3\0\0\0\4\0\0" + np.random.default_rng(2).bytes(1 << 16)
    samples, damage = read(picture + encoded(spec) + tail)
    np.testing.assert_array_equal(samples, read(encoded(spec))[0])
    assert not damage


@pytest.mark.parametrize("name", ["a.mp3", "a.flac", "a.m4a"])
def test_cover_art_is_no_damage(name, tmp_path):
    cover = "-f lavfi -i testsrc=size=640x480:duration=1:rate=1 -map 0 -map 1 -c:v png -disposition:v attached_pic"
    ffmpeg("-i", "-", *cover.split(), tmp_path / name, data=encoded("wav"))
    samples, damage = read(tmp_path / name)
    assert samples.shape[1] / RATE == pytest.approx(SECONDS, abs=0.1)
    assert not damage


@pytest.mark.parametrize("spec", ["webm", LIVE_WEBM, "ts", "ts -c:v mpeg2video", "mkv -c:a flac -c:v mpeg4", FLV, M4A])
def test_holes_that_a_recorder_left_are_no_damage(spec):
    (samples,), damage = read(encoded(f"{spec} -af asetpts=PTS+(gte(T\\,5)*0.3+gte(T\\,10)*4)/TB"))
    assert delay(samples, 15) - delay(samples, 1) == pytest.approx(4.3, abs=0.06)
    assert not damage


@pytest.mark.parametrize("spec", ["mkv -c:v mpeg4", "ts -c:v mpeg2video", "mp4 -c:v mpeg4", "wmv -c:v wmv2"])
def test_sound_may_start_late_and_end_early(spec):
    (samples,), damage = read(encoded(spec, (0, 8, 5)))
    assert delay(samples, 1, length=5) == pytest.approx(8, abs=0.15)
    assert not damage


def test_bytes_put_into_an_mp3_take_no_time():
    data = encoded("mp3")
    (samples,), _ = read(data[:30_000] + bytes(30_000) + data[30_000:])
    assert delay(samples, 18) == pytest.approx(0, abs=0.04)


MEMORY = """
import resource, sys
from transcribe_ggml.audio.recording import Recording
for path in sys.argv[1:]:
    recording = Recording(path)
    list(recording.read())
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024, len(recording.damage))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the unit of ru_maxrss")
def test_a_long_run_of_zeros_takes_no_memory(tmp_path):
    paths = [tmp_path / name for name in ("short.flac", "a.mp3", "a.flac")]
    for path, size in zip(paths, (0, 300_000_000, 300_000_000), strict=True):
        with path.open("wb") as file:
            file.truncate(file.write(encoded(path.suffix[1:])[:30_000]) + size)
    # Through a shell, since a direct child inherits this process's peak.
    command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", MEMORY, *paths]
    rows = np.array(subprocess.check_output(command).split(), int).reshape(-1, 2)
    assert rows[-1, 0] - rows[0, 0] < 20
    assert list(rows[:, 1]) == [1, 1, 1]


def test_an_interrupt_in_a_pipe_is_raised_and_is_no_damage():
    class Interrupted(Pipe):
        def read(self, size):
            if not (data := super().read(size)):
                raise KeyboardInterrupt
            return data

    recording, blocks = Recording(Interrupted(encoded(WEBM)[:100_000])), []
    with pytest.raises(KeyboardInterrupt):
        blocks.extend(recording.read())
    assert blocks
    assert not recording.damage


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 5)):
        at = rng.integers(min(len(data), rng.choice([64, 1000, len(data)])) + 1)
        size, source = rng.choice([1, 4, 50, 2000]), rng.integers(len(data) + 1)
        fills = [rng.bytes(size), bytes(size), b"\xff" * size, b"", data[:size], data[source : source + size]]
        data[at : at + rng.choice([0, size, size, size, len(data)])] = fills[rng.integers(len(fills))]
    return bytes(data)


@pytest.mark.parametrize("spec", [*PCM, WEBM, LIVE_WEBM, "opus", "flac", "mp3", "aac", AC3, "ts", FRAGMENTED, FLV])
def test_mutated_files_give_sound_or_an_audio_error(spec, rounds=30):
    rng, read_some = np.random.default_rng(0), 0
    for index in range(rounds):
        data = mutated(encoded(spec, seconds=3) * (1 + index % 2), rng)
        recording = Recording(Pipe(data) if index % 3 else data)
        try:
            assert all(block > 0 if isinstance(block, int) else block.size for block in recording.read())
        except tg.AudioError:
            continue
        edges, read_some = [edge for span in recording.damage for edge in span], read_some + 1
        assert edges == sorted(edges)
        assert min(edges, default=0) >= 0
    assert read_some
