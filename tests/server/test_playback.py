"""The sound and the timed words that /transcribe and /live give a player."""

import base64
from io import BytesIO

import av
import numpy as np
import pytest
from serving import messages, running, talk
from speech import RATE, babble, ffmpeg
from websockets.sync.client import connect

from transcribe_ggml.server.playback import encoding

FRAME_BYTES, FRAME_SAMPLES = 180, 576


@pytest.fixture(scope="module")
def server(tiny_gguf, tmp_path_factory):
    with running(tmp_path_factory.mktemp("server"), "-m", tiny_gguf) as server:
        yield server


def decoded(data):
    with av.open(BytesIO(data), format="mp3") as container:
        return np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])


def test_the_sound_has_the_recordings_timeline_in_frames_of_one_size():
    first, second, written = babble(1), babble(1, seed=1), []
    blocks = [first[None, :100], first[None, 100:], 5 * RATE + 7, np.stack([second, -second])]
    assert all(a is b for a, b in zip(encoding(blocks, written.append), blocks, strict=True))

    expected, played = np.concatenate([first, np.zeros(5 * RATE + 7), second]), decoded(data := b"".join(written))
    assert len(data) / FRAME_BYTES == played.size / FRAME_SAMPLES and 0 <= played.size - expected.size < 0.1 * RATE
    assert abs(np.corrcoef(played[2000:RATE], expected[2000:RATE])[0, 1]) > 0.95
    assert abs(np.corrcoef(played[6 * RATE : expected.size], expected[6 * RATE :])[0, 1]) > 0.95


@pytest.mark.slow
def test_sound_comes_before_its_words_and_damage_with_them(server):
    data = bytearray(ffmpeg("-i", "-", "-f", "flac", "-", data=talk(2)))
    data[len(data) // 10 : len(data) // 5] = bytes(len(data) // 5 - len(data) // 10)
    with server.events(bytes(data)) as events:
        *plain, done = events
    assert done["transcript"]["damage"] and plain[-1]["damage"] == done["transcript"]["damage"]

    sound, others = b"", []
    with server.events(bytes(data), playback="true") as events:
        for event in events:
            if event["type"] == "playback":
                sound += base64.b64decode(event["data"])
            else:
                others.append(event)
                assert len(sound) / FRAME_BYTES * FRAME_SAMPLES / RATE > event.get("done", 0) - 0.2
    assert others == [*plain, done]
    assert decoded(sound).size / RATE == pytest.approx(done["transcript"]["duration"], abs=0.1)


@pytest.mark.slow
def test_updates_carry_each_word_once_with_its_times(server):
    with connect(server.live, max_size=None, proxy=None) as live:
        live.send(talk()[44:])
        live.send("end")
        _, *updates, done = messages(live)
    words = [word for segment in done["transcript"]["segments"] for word in segment["words"]]
    assert updates[0]["words"] and [word for update in updates for word in update["words"]] == words
