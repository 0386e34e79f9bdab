"""Silero's voice activity detector."""

from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import safetensors.numpy
from xxhash import xxh3_64_hexdigest

from .. import ggml
from ..arrays import Array
from ..errors import ModelError
from ..ggml import Backend, Tensor, Weights
from .conversion import Checkpoint, Contents, Stored
from .layers import linear, lstm
from .network import Network

WINDOW = 512  # samples for each probability
CONTEXT, FRAME, HOP = 64, 256, 128
WINDOWS_PER_RUN = 32
STRIDES = (1, 2, 2, 1)
WEIGHTS_FILE = ggml.NATIVE_FOLDER / "silero_vad_16k.safetensors"
WEIGHTS_DIGEST = "055cf0073578dad2"  # of the file that vendor/silero/pin.json names


def convolution(w: Weights, x: Tensor, stride: int) -> Tensor:
    frames, x = x.shape[1], ggml.pad(x, 1, 1, 1)
    before, present, after = (x[:, tap : tap + frames : stride] for tap in range(3))
    return ggml.relu(linear(w, ggml.concat(ggml.concat(before, present), after)))


class BundledCheckpoint:
    """Silero's weights, which the wheel carries."""

    def __init__(self) -> None:
        self.config: dict[str, Any] = {}
        if xxh3_64_hexdigest(data := self.read()) != WEIGHTS_DIGEST:
            raise ModelError(f"{WEIGHTS_FILE} is damaged; install transcribe-ggml again")
        self.tensors = {name: Stored.of(values) for name, values in safetensors.numpy.load(data).items()}

    def read(self, *patterns: str) -> bytes:
        return WEIGHTS_FILE.read_bytes()


class Vad(Network):
    architecture = "silero_vad"

    @staticmethod
    def convert(checkpoint: Checkpoint) -> Contents:
        saved = {name: x.read() for name, x in checkpoint.tensors.items()}
        saved = {name: x.swapaxes(1, 2).reshape(len(x), -1) if x.ndim == 3 else x for name, x in saved.items()}
        saved["lstm.Wx"], saved["lstm.Wh"] = saved["lstm_cell.weight_ih"], saved["lstm_cell.weight_hh"]
        saved["lstm.bias"] = saved["lstm_cell.bias_ih"] + saved["lstm_cell.bias_hh"]
        return Contents({}, {name: Stored.of(values) for name, values in saved.items()})

    @classmethod
    def bundled(cls) -> Self:
        """On one thread, since its hundreds of tiny steps would only keep more of them waiting."""
        tensors = {name: ggml.constant(x.read()) for name, x in cls.convert(BundledCheckpoint()).tensors.items()}
        return cls(SimpleNamespace(metadata={}, tensors=tensors), Backend(threads=1))

    def run_once(self) -> object:
        return self(np.zeros(WINDOW, np.float32))

    def network(self, frames: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        spectrum = linear(self.weights.stft_conv, frames)
        squares, bins = spectrum * spectrum, spectrum.shape[-1] // 2
        x = ggml.sqrt(squares[..., :bins] + squares[..., bins:])
        for index, stride in enumerate(STRIDES, 1):
            x = convolution(self.weights[f"conv{index}"], x, stride)
        outputs = None
        for step in range(x.shape[0]):
            hidden, cell = lstm(self.weights.lstm, x[step], hidden, cell)
            outputs = ggml.concat(outputs, hidden, 0) if outputs else hidden
        assert outputs
        return ggml.sigmoid(linear(self.weights.final_conv, ggml.relu(outputs))), hidden, cell

    def __call__(self, samples: Array) -> Array:
        """The probability of speech in each window."""
        padded = np.pad(samples, (CONTEXT, -samples.size % (WINDOW * WINDOWS_PER_RUN)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, CONTEXT + WINDOW)[::WINDOW]
        mirrored = np.pad(windows, ((0, 0), (0, CONTEXT)), "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(mirrored, FRAME, 1)[:, ::HOP]
        state, count = [np.zeros((1, self.weights.lstm.tensor("Wh").shape[1]))] * 2, -(-samples.size // WINDOW)
        blocks = []
        for start in range(0, len(frames), WINDOWS_PER_RUN):
            probabilities, *state = self.backend.run(self.network, frames[start : start + WINDOWS_PER_RUN], *state)
            blocks.append(probabilities[:, 0])
        return np.concatenate(blocks)[:count]
