"""Tracks that sound together are stacked on one timeline; alternatives are named and left out."""

import numpy as np
import pytest
from recordings import Pipe, delay, encoded, read, sound
from speech import RATE

import transcribe_ggml as tg
from transcribe_ggml.audio.recording import Recording
from transcribe_ggml.audio.tracks import LONGEST_WAIT, Stacker

pytestmark = pytest.mark.slow
MKV = "mkv -c:a pcm_f32le"


def seeds_in(samples):
    return [next(seed for seed in range(4) if np.allclose(row, sound(seed, 2), atol=1e-4)) for row in samples]


@pytest.mark.parametrize("spec", ["mkv -c:a flac", "mp4", "ts", "ogg", "mpg"])
def test_tracks_share_a_timeline(spec):
    data = encoded(f"{spec} -ac:1 2 -ar:1 48000", 0, 1, seconds=6)
    for source in data, Pipe(data):
        samples, damage = read(source)
        assert [delay(row, 3, seed, 6) for row, seed in zip(samples, [0, 1, 1], strict=True)] == pytest.approx(
            [0] * 3, abs=0.05
        )
        assert not damage


def test_a_track_may_start_late_pause_or_end_early():
    pause = "-filter:a:2 asetpts=PTS+gte(T\\,3)*50/TB"
    data = encoded(f"mkv -c:a flac {pause}", (0, 0, 70), (1, 45, 5), (2, 0, 7), (3, 0, 5))
    assert {len(block) for block in Recording(data).read()} == {4}
    samples, damage = read(data)
    assert samples.shape[1] == 70 * RATE
    places = [(1, 5, 0, 45), (1, 5, 4, 45), (2, 7, 2, 0), (2, 7, 6, 50), (3, 5, 4, 0)]
    for seed, length, time, expected in places:
        assert delay(samples[seed], time, seed, length) == pytest.approx(expected, abs=0.002)
    assert not samples[1, : 44 * RATE].any()
    assert not samples[2, 4 * RATE : 52 * RATE].any()
    assert not samples[3, 5 * RATE + 100 :].any()
    assert not damage


def test_a_hole_in_all_tracks_is_a_gap():
    data = encoded(f"{MKV} -af asetpts=PTS+gte(T\\,1)*3600/TB", 0, 1, seconds=2)
    gaps = [block for block in Recording(data).read() if isinstance(block, int)]
    assert gaps == [pytest.approx(3600 * RATE, abs=20)]


def test_tracks_stay_together_when_the_clock_restarts():
    samples, _ = read(encoded("ts", (0, 0, 6), (1, 0, 3)) + encoded("ts", 2, 3, seconds=4))
    assert [delay(samples[0], 2, 2, 4), delay(samples[1], 2, 3, 4)] == pytest.approx([6, 6], abs=0.15)


@pytest.mark.parametrize("seed", range(5))
def test_the_stacker_keeps_every_sample_and_few_at_a_time(seed):
    rng, stacker, ends, fed, given = (
        np.random.default_rng(seed),
        Stacker([1, 2, 1]),
        [0, 0, 0],
        np.zeros(4),
        np.zeros(4),
    )
    for step in range(100):
        track, size = rng.choice(3, p=[0.8, 0.15, 0.05]), int(rng.integers(1, 2 * RATE))
        ends[track] += size + int(rng.choice([0, 0, RATE]))
        stacker.feed(track, ends[track] - size, np.ones((1 + (track == 1), size), np.float32))
        fed[[[0], [1, 2], [3]][track]] += size
        given += sum(block.sum(1) for block in stacker.blocks(last=step == 99) if not isinstance(block, int))
        assert max(fed - given) <= LONGEST_WAIT
    np.testing.assert_array_equal(fed, given)


@pytest.mark.parametrize(
    ("languages", "options", "used", "left_out"),
    [
        ("und und und", "", [0, 1, 2], None),
        ("ger deu und", "", [0, 1, 2], None),
        ("en eng en-GB", "", [0, 1, 2], None),
        ("eng ger fre", "", [0], "track 1 (ger), track 2 (fre)"),
        ("eng ger und", "-disposition:0 0 -disposition:1 default", [1, 2], "track 0 (eng)"),
        ("fra ger fre", "-disposition:0 0", [0, 2], "track 1 (ger)"),
        ("eng eng eng", "-disposition:1 comment", [0, 2], "track 1 (eng, commentary)"),
        ("eng eng eng", "-disposition:0 visual_impaired", [1, 2], "track 0 (eng, audio description)"),
        ("eng eng eng", "-disposition comment", [0, 1, 2], None),
    ],
)
def test_alternatives_are_left_out_and_named(languages, options, used, left_out, caplog):
    tags = " ".join(f"-metadata:s:{index} language={code}" for index, code in enumerate(languages.split()))
    data = encoded(f"{MKV} {tags} {options}", 0, 1, 2, seconds=2)
    assert seeds_in(read(data)[0]) == used
    warning = f"the audio has alternative tracks; left out {left_out}; --track chooses one"
    assert caplog.messages == ([warning] if left_out else [])
    caplog.clear()
    assert [seeds_in(read(data, track=track)[0]) for track in range(3)] == [[0], [1], [2]]
    assert not caplog.messages


def test_a_track_without_a_decoder_is_left_out_and_named(caplog):
    data = encoded(f"{MKV} -c:a:0 flac", 0, 1, seconds=2).replace(b"A_FLAC", b"A_NONE")
    samples, damage = read(data)
    assert (seeds_in(samples), damage) == ([1], [])
    assert caplog.messages == ["the audio has sound that FFmpeg cannot decode; left out track 0 (und)"]
    with pytest.raises(tg.AudioError, match="no decoder"):
        read(data, track=0)


def test_a_track_whose_every_packet_fails_is_silent_and_named(caplog):
    data = encoded(f"{MKV} -c:a:0 ac3 -ar:0 48000", 0, 1, seconds=2).replace(b"A_AC3", b"A_DTS")
    samples, damage = read(data)
    assert delay(samples[-1], 0.5, 1, 2) == pytest.approx(0, abs=0.01)
    assert not damage
    assert caplog.messages == ["the audio has sound that FFmpeg cannot decode; track 0 is silent"]


def test_a_channel_is_a_row_of_what_would_be_given():
    data, array = encoded(MKV, 0, 1, 2, seconds=2), np.stack([sound(0, 2), sound(1, 2)], 1)
    assert seeds_in(read(data, channel=2)[0]) == [2]
    assert seeds_in(read(data, track=1, channel=0)[0]) == seeds_in(read(array, channel=1)[0]) == [1]
    for source, choice, message in [
        (data, {"track": 3}, "has 3 audio tracks, so there is no track 3"),
        (data, {"track": -1}, "has 3 audio tracks"),
        (data, {"channel": 3}, "has 3 channels, so there is no channel 3"),
        (data, {"track": 1, "channel": 1}, "has 1 channel,"),
        (array, {"track": 1}, "has 1 audio track,"),
        (array, {"channel": -1}, "has 2 channels"),
    ]:
        with pytest.raises(tg.AudioError, match=message):
            read(source, **choice)


def test_a_part_that_lacks_the_choice_is_a_gap():
    data = encoded(MKV, 0, 1, seconds=2) + encoded(MKV, 2, seconds=2)
    for choice in {"track": 1}, {"channel": 1}:
        np.testing.assert_array_equal(read(data, **choice)[0][0], np.r_[sound(1, 2), np.zeros(2 * RATE)])


def test_channels_have_a_limit():
    data = encoded("mkv -c:a pcm_s16le -ac 8", *[0] * 9, seconds=1)
    with pytest.raises(tg.AudioError, match="72 channels, over the limit of 64"):
        read(data)
    assert read(data, track=8)[0].shape == (8, RATE)
