"""Greedy transducer decoding. RNN-T is TDT without durations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

import numpy as np

from .. import ggml
from ..ggml import Array, Backend, Tensor, Weights
from ..nn.layers import linear, lstm
from . import Question, Token

# A prediction holds until the next token, so one pass of the joint network tries it on this many frames.
WINDOW = 6
SKIPPING_WINDOW = 2  # on the CPU, for a model whose durations mostly lead straight to its next token
ROWS_WEIGHED_TOGETHER = 24
EVIDENCE_WEIGHT = 1.35  # it leaves out the blanks, and so tells words apart less sharply than CTC's

Row = TypeVar("Row")


@dataclass
class Hypothesis:
    """Where decoding stands, so that it can go on when more frames come."""

    state: Array  # [2 * layers + 1, width]: each layer's hidden and cell state, then the prediction
    last: int  # the newest token
    before: Array  # the state before the predictor sees it; `state` too, until it has
    trail: list[Array] | None = None  # if kept, the state before each token
    frame: int = 0
    symbols: int = 0  # emitted at this frame


def bucketed(backend: Backend, rows: Sequence[Row]) -> list[Row]:
    """With the last row repeated up to a number for which the backend has a plan."""
    return [*rows, *[rows[-1]] * (backend.bucket(len(rows), steps=1) - len(rows))]


class Transducer:
    def __init__(self, w: Weights, layers: int, durations: Sequence[int], most_symbols: int) -> None:
        self.w, self.layers, self.durations, self.most_symbols = w, layers, durations, most_symbols
        self.classes, self.width = w.pred.embed.weight.shape
        self.blank = self.classes - 1
        if w.joint.out.weight.shape[0] != self.classes + len(durations) or min(durations, default=0) < 0:
            raise ValueError("its joint network does not fit its tokens and durations")

    def start(self, keeps_trail: bool = False) -> Hypothesis:
        state = np.zeros((2 * self.layers + 1, self.width), np.float32)
        return Hypothesis(state, self.blank, state, [] if keeps_trail else None)

    def project(self, encoded: Tensor) -> Tensor:
        """The encoder's share of the joint network, which is the same at every step."""
        return linear(self.w.joint.enc, encoded)

    def predict(self, x: Tensor, state: Tensor) -> Tensor:
        updated: list[Tensor] = []
        for layer in range(self.layers):
            x, cell = lstm(self.w.pred.lstm[layer], x, state[:, 2 * layer], state[:, 2 * layer + 1])
            updated += [x, cell]
        return reduce(ggml.concat, [*updated, linear(self.w.joint.pred, x)]).reshape(*state.shape)

    def after(self, backend: Backend, states: Sequence[Array], tokens: Sequence[int]) -> Array:
        embedded = self.w.pred.embed.weight.rows(bucketed(backend, tokens))
        return backend.run(self.predict, embedded, bucketed(backend, states))[: len(tokens)]

    def join(self, summed: Tensor) -> Tensor:
        """From the sum of both shares: the likeliest token and its probability, then the same for the duration."""
        logits = linear(self.w.joint.out, ggml.relu(summed))
        tokens = ggml.likeliest(logits[..., : self.classes])
        return ggml.concat(tokens, ggml.likeliest(logits[..., self.classes :])) if self.durations else tokens

    def step(self, x: Tensor, before: Tensor, windows: Tensor) -> tuple[Tensor, ...]:
        state = self.predict(x, before)
        return state, self.join(windows + state[:, -1:])

    def decode(
        self, backend: Backend, hypotheses: Sequence[Hypothesis], clips: Sequence[Array], first: int = 0
    ) -> list[list[Token]]:
        """The tokens in each clip of projected frames, which start at frame `first`."""
        found: list[list[Token]] = [[] for _ in clips]
        ends = [first + len(clip) for clip in clips]
        size = SKIPPING_WINDOW if self.durations and not backend.device.is_gpu else WINDOW
        filled = [np.pad(clip, ((0, size), (0, 0))) for clip in clips]
        while active := [(i, h) for i, h in enumerate(hypotheses) if h.frame < ends[i]]:
            rows = bucketed(backend, active)
            windows = [filled[i][h.frame - first : h.frame - first + size] for i, h in rows]
            if any(h.state is h.before for _, h in active):  # one run serves all: the others get their states again
                embedded = self.w.pred.embed.weight.rows([h.last for _, h in rows])
                states, choices = backend.run(self.step, embedded, [h.before for _, h in rows], windows)
                for (_, h), state in zip(active, states, strict=False):
                    h.state = state
            else:
                choices = backend.run(self.join, np.add(windows, [h.state[-1:] for _, h in rows]))
            for (i, h), window in zip(active, choices.tolist(), strict=False):
                found[i] += self.advance(h, window[: ends[i] - h.frame])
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
                h.last, h.before = int(label), h.state
                if h.trail is not None:
                    h.trail.append(h.state)
                return [Token(h.last, frame, frame + max(1, step), probability)]
        return []

    def weigh(
        self,
        backend: Backend,
        frames: Array,
        tokens: Sequence[Token],
        trail: Sequence[Array],
        questions: Sequence[Question],
    ) -> Array:
        """The evidence for other tokens: their likelihood at their best frames, and then that of the token after."""
        steps: list[list[tuple[int, Array]]] = []  # for each question, its tokens with the frames that each may take
        for first, end, asked in questions:
            span = frames[max(0, tokens[first].start - 1) : tokens[end - 1].end + 1]
            steps.append(
                [*((token, span) for token in asked), *((t.id, frames[t.start][None]) for t in tokens[end : end + 1])]
            )
        states = {i: trail[question.first] for i, question in enumerate(questions)}
        best = [np.zeros(1) for _ in questions]  # the best score so far, up to each frame
        for n in range(max(map(len, steps))):
            labels = [steps[i][n][0] for i in states]
            rows = [steps[i][n][1] + state[-1] for i, state in states.items()]
            for i, likelihood in zip(states, self.likelihoods(backend, rows, labels), strict=True):
                best[i] = np.maximum.accumulate(best[i] + likelihood)
            if going := [i for i in states if n + 1 < len(steps[i])]:
                following = self.after(backend, [states[i] for i in going], [steps[i][n][0] for i in going])
                states = dict(zip(going, following, strict=True))
        return np.array([EVIDENCE_WEIGHT * scores[-1] for scores in best])

    def likelihoods(self, backend: Backend, rows: Sequence[Array], tokens: Sequence[int]) -> list[Array]:
        """The log-probability of each token at its rows. The likeliest one's probability gives the softmax's scale."""
        counts, summed, out = [len(part) for part in rows], np.concatenate(rows), self.w.joint.out
        best = backend.run(self.join, np.pad(summed, ((0, -len(summed) % ROWS_WEIGHED_TOGETHER), (0, 0))))[
            : len(summed)
        ]
        wanted, top = np.repeat(tokens, counts), best[:, 0].astype(int)
        bias, difference = out.tensor("bias").numpy(), out.weight.rows(wanted) - out.weight.rows(top)
        values = (
            np.einsum("rw,rw->r", np.maximum(summed, 0), difference) + bias[wanted] - bias[top] + np.log(best[:, 1])
        )
        return np.split(values, np.cumsum(counts)[:-1])
