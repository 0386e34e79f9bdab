import io
import os
import threading

import numpy as np
import pytest
from conftest import relative_error
from speech import RATE, ffmpeg, save

import transcribe_ggml as tg
from transcribe_ggml.audio.recording import Recording
from transcribe_ggml.audio.samples import ArrayReader, mono


def tone(rate=RATE, seconds=5):
    time = np.arange(rate * seconds) / rate
    return (0.5 * np.sin(2 * np.pi * 440 * time) * np.sin(np.pi * time / seconds)).astype(np.float32)


def decoded(source, sample_rate=RATE):
    recording = source if isinstance(source, Recording) else Recording(source, sample_rate)
    return np.concatenate([np.zeros(b) if isinstance(b, int) else mono(b) for b in recording.read()])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain.wav", ""),
        ("Réunion 会議 #1: 100%.WAV", "-f wav"),
        ("http:studio.flac", "-ar 96000"),
        ("right.wav", "-af pan=stereo|c1=c0"),
        ("inverted.wav", "-af pan=stereo|c0=c0|c1=-1*c0"),
        ("centre.flac", "-af pan=5.1|FC=c0"),
        ("surround.wav", "-af pan=7.1|FC=c0"),
    ],
)
def test_files_give_their_samples(name, options, tmp_path):
    path = save(tone(), tmp_path / name, options)
    for source in (path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes())):
        assert relative_error(decoded(source), tone()) < 0.001


@pytest.mark.parametrize(
    ("array", "rate"),
    [
        (tone().astype(np.float64), RATE),
        ((tone() * 2**15).astype(np.int16), RATE),
        ((tone() * 2**31).astype(np.int32), RATE),
        (np.array((tone() * 2**15).astype(np.int16).tolist()), RATE),
        ((tone() * 2**15).astype(np.int32), RATE),
        ((tone() * 2**23).astype(np.int32), RATE),
        ((tone() * 2**23).astype(np.int64), RATE),
        ((tone() * 2**31).astype(np.int64), RATE),
        ((tone() * 2**15 + 2**15).astype(np.uint32), RATE),
        ((tone() * 128 + 128.5).astype(np.uint8), RATE),
        (tone()[:, None], RATE),
        (np.stack([tone(), -tone()]), RATE),
        (np.stack([tone(44_100)] * 2, 1), 44_100),
        (tone(8000), 8000),
    ],
)
def test_arrays_give_their_samples(array, rate):
    assert relative_error(decoded(array, rate), tone()) < 0.02


def test_quiet_pcm_in_the_upper_bits_stays_quiet():
    pcm = (tone() * 100).astype(np.int32)
    np.testing.assert_array_equal(decoded(pcm << 16), pcm / 2**15)


@pytest.mark.parametrize("bits", [16, 24, 32])
def test_the_scale_of_a_stream_does_not_jump(bits):
    pcm, reader = np.r_[np.zeros(800), tone() * 2 ** (bits - 1)].astype(np.int64), ArrayReader(RATE)
    (samples,) = np.hstack([block for part in np.split(pcm, 101) for block in reader.feed(part, last=False)])
    np.testing.assert_allclose(samples / samples.max(), pcm / pcm.max(), atol=1e-6)


@pytest.mark.parametrize("channels", [2, 3, 9])
def test_a_stream_keeps_its_channels_in_blocks_of_any_size(channels):
    gains, reader = np.arange(1, channels + 1) / channels, ArrayReader(48_000)
    parts = np.split(np.outer(tone(48_000), gains), [4800, 4801, 4801, 4801 + channels, 9000])
    samples = np.hstack([block for part in parts for block in reader.feed(part, last=part is parts[-1])])
    assert relative_error(samples, np.outer(gains, tone())) < 0.001


def test_tags_need_not_be_utf8(tmp_path):
    data = save(tone(), tmp_path / "tagged.wav", "-metadata title=Reunion").read_bytes()
    assert relative_error(decoded(data.replace(b"Reunion", "Réunion".encode("cp1252"))), tone()) < 0.001


def test_bad_sources_name_their_cause(tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "notes.mp3").write_text("Dear diary,\n" * 100)
    ffmpeg("-f", "lavfi", "-i", "color=size=32x32:duration=1", tmp_path / "mute.mp4")
    for source, message in [
        (tmp_path / "gone.wav", "gone.wav: No such file"),
        (tmp_path, "Is a directory"),
        (tmp_path / "empty.wav", "is empty"),
        (tmp_path / "notes.mp3", "is not audio"),
        (tmp_path / "mute.mp4", "no sound track"),
        (save(tone() * np.nan, tmp_path / "nan.wav", "-c:a pcm_f32le"), "NaN"),
        (np.array([0, np.inf]), "NaN or infinite"),
        (np.zeros((2, 2, 2)), "cannot take"),
        (None, "cannot take NoneType"),
        (io.StringIO("text"), "cannot take StringIO"),
    ]:
        with pytest.raises(tg.AudioError, match=message) as caught:
            decoded(source)
        assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "playlist"),
    [
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:5\n#EXTINF:5,\n{folder}/secret.mp3\n#EXT-X-ENDLIST\n"),
        ("list.ffconcat", "ffconcat version 1.0\nfile secret.mp3\n"),
    ],
)
def test_a_playlist_opens_no_other_file(name, playlist, tmp_path):
    save(tone(), tmp_path / "secret.mp3")
    (tmp_path / name).write_text(playlist.format(folder=tmp_path))
    assert ffmpeg("-i", tmp_path / name, "-f", "f32le", "-")
    with pytest.raises(tg.AudioError):
        decoded(tmp_path / name)


@pytest.mark.parametrize("name", ["index-at-the-end.m4a", "talk.wav", "talk.ogg"])
def test_a_fifo_gives_what_the_file_does(name, tmp_path):
    path, fifo = save(tone(seconds=60), tmp_path / name), tmp_path / "fifo"
    os.mkfifo(fifo)
    threading.Thread(target=fifo.write_bytes, args=(path.read_bytes(),)).start()
    recording = Recording(fifo)
    assert relative_error(decoded(recording)[: 60 * RATE], decoded(path)[: 60 * RATE]) < 1e-6
    assert not recording.damage


@pytest.mark.parametrize("size", [bytes(4), b"\xff" * 4])
def test_a_wav_saved_from_a_pipe_has_no_sizes(size, tmp_path):
    data = save(tone(), tmp_path / "tone.wav").read_bytes()
    place = data.index(b"data") + 4
    recording = Recording(data[:4] + size + data[8:place] + size + data[place + 4 :])
    assert relative_error(decoded(recording), tone()) < 0.001
    assert not recording.damage


def test_two_voices_on_two_channels_both_survive():
    other = np.sin(np.arange(5 * RATE) * 0.41) * 0.01
    mixed = decoded(np.stack([tone(), other]))
    assert abs(mixed @ other / (other @ other)) > 0.45
    assert abs(mixed @ tone() / (tone() @ tone())) > 0.45


def test_joined_files_may_change_their_rate(tmp_path):
    parts = [
        save(tone(), tmp_path / f"{rate}.mp3", f"-ar {rate} -write_xing 0 -id3v2_version 0")
        for rate in (44_100, 22_050)
    ]
    assert len(decoded(b"".join(part.read_bytes() for part in parts))) / RATE == pytest.approx(10, abs=0.2)


@pytest.mark.parametrize(
    ("name", "options"), [("a.flac", ""), ("a.m4a", "-movflags faststart"), ("a.wav", ""), ("a.mkv", "")]
)
def test_a_cut_off_file_gives_what_is_there_and_says_where_it_ends(name, options, tmp_path):
    data = save(np.random.default_rng(0).normal(0, 0.1, 20 * RATE), tmp_path / name, options).read_bytes()
    whole, recording = Recording(data), Recording(data[: len(data) // 2])
    assert len(decoded(recording)) / RATE == pytest.approx(10, abs=1.2)
    assert recording.damage[-1][0] == pytest.approx(10, abs=1.2)
    assert list(whole.read())
    assert not whole.damage


@pytest.mark.parametrize(("name", "options"), [("a.flac", ""), ("a.m4a", "-movflags faststart"), ("a.mp3", "")])
def test_damage_in_the_middle_costs_only_its_own_sound(name, options, tmp_path):
    data = bytearray(save(np.random.default_rng(0).normal(0, 0.1, 20 * RATE), tmp_path / name, options).read_bytes())
    start, size = len(data) // 2, len(data) // 40
    data[start : start + size] = np.random.default_rng(1).bytes(size)
    recording = Recording(bytes(data))
    assert len(decoded(recording)) / RATE == pytest.approx(20, abs=0.8)
    assert recording.damage[0][0] == pytest.approx(10, abs=1)
