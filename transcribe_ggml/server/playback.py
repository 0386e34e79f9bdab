"""A recording's sound as it was decoded, for a client to play beside the transcript.

The upload itself will not do. A browser seeks only roughly in a variable bit rate, closes up damaged spans, plays one
track, and lacks many codecs. This MP3 has the transcript's timeline and frames of one size, so a seek in it is exact,
and whatever part of it has arrived can be played.
"""

import base64
from collections.abc import Callable, Iterable, Iterator

import av
import numpy as np

from ..arrays import Array
from ..audio import SAMPLE_RATE
from ..audio.samples import BLOCK_SAMPLES, Gap, mono
from .calls import Call, Upload

BIT_RATE = 40_000  # which makes each frame 180 bytes, with no padding
CODEC_DELAY = 1105  # samples, of LAME's encoder and of any decoder


class PlayedUpload(Upload):
    """Emits its sound as `playback` events while it is read, and so before its words."""

    def __init__(self, call: Call) -> None:
        super().__init__(call.fields.file(), call.service, call.ticket)
        self.emit = call.emit

    def read(self, track: int | None = None, channel: int | None = None) -> Iterator[Array | Gap]:
        return encoding(super().read(track, channel), self.send)

    def send(self, data: bytes) -> None:
        self.emit({"type": "playback", "data": base64.b64encode(data).decode()})
        self.ticket.between_batches(self.seconds)  # a long gap is only one block


def encoding(blocks: Iterable[Array | Gap], write: Callable[[bytes], None]) -> Iterator[Array | Gap]:
    """Passes `blocks` on, each after giving its MP3 frames to `write`."""
    encoder = av.CodecContext.create("libmp3lame", "w")
    assert isinstance(encoder, av.AudioCodecContext)
    encoder.sample_rate, encoder.layout, encoder.format, encoder.bit_rate = SAMPLE_RATE, "mono", "fltp", BIT_RATE
    # The faster search is twice as quick. Without a bit reservoir, the frame that a seek lands on decodes by itself.
    encoder.options = {"compression_level": "7", "reservoir": "0"}

    def encode(frame: av.AudioFrame | None) -> None:
        if data := b"".join(map(bytes, encoder.encode(frame))):
            write(data)

    skipped = 0  # the codec's delay takes the place of the first samples
    for block in blocks:
        for samples in sound_of(block):
            kept = samples[CODEC_DELAY - skipped :]
            skipped += samples.size - kept.size
            if kept.size:
                frame = av.AudioFrame.from_ndarray(kept.clip(-1, 1)[None], "fltp", "mono")
                frame.sample_rate = SAMPLE_RATE
                encode(frame)
        yield block
    encode(None)


def sound_of(block: Array | Gap) -> Iterator[Array]:
    """In pieces, since a gap may last for hours."""
    if not isinstance(block, Gap):
        yield mono(block)
        return
    for start in range(0, block, BLOCK_SAMPLES):
        yield np.zeros(min(BLOCK_SAMPLES, block - start), np.float32)
