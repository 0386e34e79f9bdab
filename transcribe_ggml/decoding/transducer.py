"""Greedy transducer decoding. RNN-T is TDT without durations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import ggml
from ..ggml import Array, Backend, Tensor, Weights
from ..nn.layers import linear, lstm
from . import Token

# A prediction holds until the next token, so one pass of the joint network tries it on this many frames.
WINDOW = 6


@dataclass
class Hypothesis:
    """Where decoding stands, so that it can go on when more frames come."""

    state: Array  # [2 * layers + 1, width]: each layer's hidden and cell state, then the prediction
    last: int | None  # a token that the predictor has yet to see
    frame: int = 0
    symbols: int = 0  # emitted at this frame


class Transducer:
    def __init__(self, w: Weights, layers: int, durations: Sequence[int], most_symbols: int) -> None:
        self.w, self.layers, self.durations, self.most_symbols = w, layers, durations, most_symbols
        self.classes, self.width = w.pred.embed.weight.shape
        self.blank = self.classes - 1
        if w.joint.out.weight.shape[0] != self.classes + len(durations) or min(durations, default=0) < 0:
            raise ValueError("its joint network does not fit its tokens and durations")

    def start(self) -> Hypothesis:
        return Hypothesis(np.zeros((2 * self.layers + 1, self.width), np.float32), self.blank)

    def project(self, encoded: Tensor) -> Tensor:
        """The encoder's share of the joint network, which is the same at every step."""
        return linear(self.w.joint.enc, encoded)

    def predict(self, x: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        updated: list[Tensor] = []
        for layer in range(self.layers):
            x, cell = lstm(self.w.pred.lstm[layer], x, state[:, 2 * layer], state[:, 2 * layer + 1])
            updated += [x, cell]
        return *updated, linear(self.w.joint.pred, x)

    def join(self, frames: Tensor, prediction: Tensor) -> Tensor:
        """[clips, window, 2 or 4]: the likeliest token and its probability, then the same for the duration."""
        logits = linear(self.w.joint.out, ggml.relu(frames + prediction[:, None]))
        tokens = ggml.likeliest(logits[..., : self.classes])
        return ggml.concat(tokens, ggml.likeliest(logits[..., self.classes :])) if self.durations else tokens

    def decode(
        self, backend: Backend, hypotheses: Sequence[Hypothesis], clips: Sequence[Array], first: int = 0
    ) -> list[list[Token]]:
        """The tokens in each clip of projected frames, which start at frame `first`."""
        found: list[list[Token]] = [[] for _ in clips]
        ends = [first + len(clip) for clip in clips]
        filled = [np.pad(clip, ((0, WINDOW), (0, 0))) for clip in clips]
        while active := [i for i, h in enumerate(hypotheses) if h.frame < ends[i]]:
            if behind := [hypotheses[i] for i in active if hypotheses[i].last is not None]:
                embedded = self.w.pred.embed.weight.rows([h.last for h in behind if h.last is not None])
                states = np.stack(backend.run(self.predict, embedded, [h.state for h in behind]), 1)
                for h, state in zip(behind, states, strict=True):
                    h.state, h.last = state, None
            windows = [filled[i][hypotheses[i].frame - first :][:WINDOW] for i in active]
            choices = backend.run(self.join, windows, [hypotheses[i].state[-1] for i in active])
            for i, window in zip(active, choices.tolist(), strict=True):
                found[i] += self.advance(hypotheses[i], window[: ends[i] - hypotheses[i].frame])
        return found

    def advance(self, h: Hypothesis, window: list[list[float]]) -> list[Token]:
        """Steps over blanks up to the first token, or else past the window."""
        start = h.frame
        while h.frame < start + len(window):
            label, probability, *timing = window[h.frame - start]
            frame, step = h.frame, self.durations[int(timing[0])] if timing else 0
            h.symbols += 1
            if step or label == self.blank or h.symbols >= self.most_symbols:
                h.frame, h.symbols = frame + max(1, step), 0
            if label != self.blank:
                h.last = int(label)
                return [Token(h.last, frame, frame + max(1, step), probability)]
        return []
