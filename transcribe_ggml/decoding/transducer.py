"""Greedy transducer decoding. RNN-T is TDT without durations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from .. import ggml
from ..arrays import Array
from ..ggml import Backend, Tensor, Weights
from ..nn.layers import linear, lstm
from . import DecodedToken, Substitution

# A prediction holds until the next token, so one pass of the joint network tries it on this many frames.
WINDOW = 6
ROWS_RESCORED_TOGETHER = 24
SLACK = 1  # frames by which other tokens may lie outside those that they replace


@dataclass
class TransducerState:
    """Where decoding stands, so that it can go on when more frames come."""

    state: Array  # [2 * layers + 1, width]: each layer's hidden and cell state, then the prediction
    last: int  # the newest token
    before: Array  # the state before the predictor sees it; `state` too, until it has
    trail: list[Array] | None = None  # if kept, the state before each token
    frame: int = 0
    symbols: int = 0  # emitted at this frame


def bucketed[Row](backend: Backend, rows: Sequence[Row]) -> list[Row]:
    """With the last row repeated up to a number for which the backend has a plan."""
    return [*rows, *[rows[-1]] * (backend.bucket(len(rows), steps=1) - len(rows))]


class Transducer:
    def __init__(self, w: Weights, layers: int, durations: Sequence[int], most_symbols: int) -> None:
        self.w, self.layers, self.durations, self.most_symbols = w, layers, durations, most_symbols
        self.classes, self.width = w.pred.embed.weight.shape
        self.blank = self.classes - 1
        if w.joint.out.weight.shape[0] != self.classes + len(durations) or min(durations, default=0) < 0:
            raise ValueError("its joint network does not fit its tokens and durations")

    def start(self, keeps_trail: bool = False) -> TransducerState:
        state = np.zeros((2 * self.layers + 1, self.width), np.float32)
        return TransducerState(state, self.blank, state, [] if keeps_trail else None)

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
        self, backend: Backend, hypotheses: Sequence[TransducerState], clips: Sequence[Array], first: int = 0
    ) -> list[list[DecodedToken]]:
        """The tokens in each clip of projected frames, which start at frame `first`."""
        found: list[list[DecodedToken]] = [[] for _ in clips]
        ends = [first + len(clip) for clip in clips]
        size = backend.tuning.skipping_window if self.durations else WINDOW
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

    def advance(self, h: TransducerState, window: list[list[float]]) -> list[DecodedToken]:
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
                return [DecodedToken(h.last, frame, frame + max(1, step), probability)]
        return []

    def rescore(
        self,
        backend: Backend,
        frames: Array,
        tokens: Sequence[DecodedToken],
        trail: Sequence[Array],
        substitutions: Sequence[Substitution],
    ) -> Array:
        """The log-likelihood of each substitution's tokens and then of the token after them, over all alignments.

        This is the forward algorithm on the frames of the replaced tokens. A last row stands for all later frames.
        """
        rows, labels, forward = [], [], []
        for first, end, ids in substitutions:
            start, stop = max(0, tokens[first].start - SLACK), min(len(frames), tokens[end - 1].end + SLACK)
            following = tokens[end : end + 1]
            last = following[0].start if following else len(frames) - 1
            indices = [*range(start, min(stop, last) if following else stop), last]
            rows.append(frames[indices])
            labels.append([*ids, following[0].id if following else self.blank])
            forward.append((np.arange(start, start + len(indices)) <= tokens[first].start).astype(float))
        scores = np.zeros(len(substitutions))
        states = {i: trail[substitution.first] for i, substitution in enumerate(substitutions)}
        for n in range(max(map(len, labels))):
            summed = [rows[i] + state[-1] for i, state in states.items()]
            found = self.probabilities(backend, summed, [labels[i][n] for i in states])
            for i, (label, blank, durations) in zip(states, found, strict=True):
                by_label, by_blank = self.transitions(len(label))
                waiting = np.einsum("t,td,tdu->ut", blank, durations, by_blank)
                reached = np.linalg.solve(np.eye(len(label)) - waiting, forward[i])
                if n + 1 < len(labels[i]):
                    forward[i] = np.einsum("t,td,tdu->u", reached * label, durations, by_label)
                else:
                    scores[i] = reached[-1] if labels[i][n] == self.blank else reached @ label
            if going := [i for i in states if n + 1 < len(labels[i])]:
                after = self.after(backend, [states[i] for i in going], [labels[i][n] for i in going])
                states = dict(zip(going, after, strict=True))
        return np.log(np.maximum(scores, np.finfo(float).tiny))

    def transitions(self, count: int) -> tuple[Array, Array]:
        """[row, duration, row]: where a token leads, and where a blank does. Nothing leads past the last row."""
        rows, steps = np.arange(count)[:, None], np.array(self.durations or [0])
        by_label, by_blank = (np.eye(count)[np.minimum(rows + step, count - 1)] for step in (steps, steps.clip(1)))
        by_blank[-1] = 0
        return by_label, by_blank

    def probabilities(
        self, backend: Backend, rows: Sequence[Array], tokens: Sequence[int]
    ) -> Iterator[tuple[Array, ...]]:
        """At each token's rows, the probability of that token, of the blank and of each duration.

        The likeliest token's probability gives the softmax's scale, so that the logits stay on the device.
        """
        counts, summed, out = [len(part) for part in rows], np.concatenate(rows), self.w.joint.out
        best = backend.run(self.join, np.pad(summed, ((0, -len(summed) % ROWS_RESCORED_TOGETHER), (0, 0))))
        hidden, best, bias = np.maximum(summed, 0), best[: len(summed)], out.tensor("bias").numpy()

        def logits(labels: Array) -> Array:
            return np.asarray(np.einsum("rw,rw->r", hidden, out.weight.rows(labels)) + bias[labels], float)

        scale = logits(best[:, 0].astype(int)) - np.log(best[:, 1])
        extra = np.arange(self.blank, len(bias))
        blank, timing = np.hsplit((hidden @ out.weight.rows(extra).T + bias[extra]).astype(float), [1])
        durations = np.exp(timing - np.logaddexp.reduce(timing, 1, keepdims=True)) if self.durations else blank**0
        columns = np.exp(logits(np.repeat(tokens, counts)) - scale), np.exp(blank[:, 0] - scale), durations
        return zip(*(np.split(column, np.cumsum(counts)[:-1]) for column in columns), strict=True)
