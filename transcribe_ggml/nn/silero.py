"""Silero's voice activity detector."""

from functools import cached_property

import numpy as np
from xxhash import xxh3_64_hexdigest

from .. import ggml
from ..errors import ModelError
from ..ggml import Array, Backend, Tensor, Weights
from .layers import linear, lstm

WINDOW = 512  # samples for each probability
CONTEXT, FRAME, HOP = 64, 256, 128
WINDOWS_PER_RUN = 32
STRIDES = (1, 2, 2, 1)
WEIGHTS_DIGEST = "055cf0073578dad2"  # of the file that vendor/silero/pin.json names


def convolution(w: Weights, x: Tensor, stride: int) -> Tensor:
    frames, x = x.shape[1], ggml.pad(x, 1, 1, 1)
    before, present, after = (x[:, tap : tap + frames : stride] for tap in range(3))
    return ggml.relu(linear(w, ggml.concat(ggml.concat(before, present), after)))


class Vad:
    def __init__(self) -> None:
        self.backend = Backend(threads=1)  # its hundreds of tiny steps would only keep more threads waiting

    @cached_property
    def w(self) -> Weights:
        from importlib import resources

        from safetensors.numpy import load

        data = (file := resources.files("_transcribe_ggml") / "silero_vad_16k.safetensors").read_bytes()
        if xxh3_64_hexdigest(data) != WEIGHTS_DIGEST:
            raise ModelError(f"{file} is damaged; install transcribe-ggml again")
        saved = load(data)
        saved = {name: x.swapaxes(1, 2).reshape(len(x), -1) if x.ndim == 3 else x for name, x in saved.items()}
        saved["lstm.Wx"], saved["lstm.Wh"] = saved["lstm_cell.weight_ih"], saved["lstm_cell.weight_hh"]
        saved["lstm.bias"] = saved["lstm_cell.bias_ih"] + saved["lstm_cell.bias_hh"]
        return Weights({name: ggml.constant(x) for name, x in saved.items()})

    def network(self, frames: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        spectrum = linear(self.w.stft_conv, frames)
        squares, bins = spectrum * spectrum, spectrum.shape[-1] // 2
        x = ggml.sqrt(squares[..., :bins] + squares[..., bins:])
        for index, stride in enumerate(STRIDES, 1):
            x = convolution(self.w[f"conv{index}"], x, stride)
        outputs = None
        for step in range(x.shape[0]):
            hidden, cell = lstm(self.w.lstm, x[step], hidden, cell)
            outputs = ggml.concat(outputs, hidden, 0) if outputs else hidden
        assert outputs
        return ggml.sigmoid(linear(self.w.final_conv, ggml.relu(outputs))), hidden, cell

    def __call__(self, samples: Array) -> Array:
        """The probability of speech in each window."""
        padded = np.pad(samples, (CONTEXT, -samples.size % (WINDOW * WINDOWS_PER_RUN)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, CONTEXT + WINDOW)[::WINDOW]
        mirrored = np.pad(windows, ((0, 0), (0, CONTEXT)), "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(mirrored, FRAME, 1)[:, ::HOP]
        state, count = [np.zeros((1, self.w.lstm.tensor("Wh").shape[1]))] * 2, -(-samples.size // WINDOW)
        blocks = []
        for start in range(0, len(frames), WINDOWS_PER_RUN):
            probabilities, *state = self.backend.run(self.network, frames[start : start + WINDOWS_PER_RUN], *state)
            blocks.append(probabilities[:, 0])
        return np.concatenate(blocks)[:count]
