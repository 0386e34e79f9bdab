"""Greedy transducer decoding. RNN-T is TDT without durations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import ggml
from ..ggml import Array, Backend, Tensor, Weights
from ..nn.layers import linear, lstm
from . import Question, Token

# A prediction holds until the next token, so one pass of the joint network tries it on this many frames.
WINDOW = 6


@dataclass
class Hypothesis:
    """Where decoding stands, so that it can go on when more frames come."""

    state: Array  # [2 * layers + 1, width]: each layer's hidden and cell state, then the prediction
    last: int | None  # a token that the predictor has yet to see
    frame: int = 0
    symbols: int = 0  # emitted at this frame
    trail: list[Array] | None = None  # if kept, the state before each token


class Transducer:
    def __init__(self, w: Weights, layers: int, durations: Sequence[int], most_symbols: int) -> None:
        self.w, self.layers, self.durations, self.most_symbols = w, layers, durations, most_symbols
        self.classes, self.width = w.pred.embed.weight.shape
        self.blank = self.classes - 1
        if w.joint.out.weight.shape[0] != self.classes + len(durations) or min(durations, default=0) < 0:
            raise ValueError("its joint network does not fit its tokens and durations")

    def start(self, keep_trail: bool = False) -> Hypothesis:
        return Hypothesis(
            np.zeros((2 * self.layers + 1, self.width), np.float32), self.blank, trail=[] if keep_trail else None
        )

    def project(self, encoded: Tensor) -> Tensor:
        """The encoder's share of the joint network, which is the same at every step."""
        return linear(self.w.joint.enc, encoded)

    def predict(self, x: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        updated: list[Tensor] = []
        for layer in range(self.layers):
            x, cell = lstm(self.w.pred.lstm[layer], x, state[:, 2 * layer], state[:, 2 * layer + 1])
            updated += [x, cell]
        return *updated, linear(self.w.joint.pred, x)

    def after(self, backend: Backend, states: Sequence[Array], tokens: Sequence[int]) -> Array:
        return np.stack(backend.run(self.predict, self.w.pred.embed.weight.rows(tokens), np.array(states)), 1)

    def logits(self, frames: Tensor, prediction: Tensor) -> Tensor:
        return linear(self.w.joint.out, ggml.relu(frames + prediction[:, None]))

    def join(self, frames: Tensor, prediction: Tensor) -> Tensor:
        """[clips, window, 2 or 4]: the likeliest token and its probability, then the same for the duration."""
        logits = self.logits(frames, prediction)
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
                states = self.after(backend, [h.state for h in behind], [h.last for h in behind if h.last is not None])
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
                if h.trail is not None:
                    h.trail.append(h.state)
                return [Token(h.last, frame, frame + max(1, step), probability)]
        return []

    def weigh(
        self, backend: Backend, frames: Array, tokens: Sequence[Token], h: Hypothesis, questions: Sequence[Question]
    ) -> Array:
        """The evidence for other tokens: their likelihood at their best frames, and then that of the token after."""
        assert h.trail is not None
        spans = [
            range(max(0, tokens[q.first].start - 1), min(len(frames), tokens[q.end - 1].end + 1)) for q in questions
        ]
        states = [h.trail[q.first] for q in questions]
        before = [np.zeros(len(span)) for span in spans]  # the best score so far, up to each frame
        scores = np.zeros(len(questions))
        for step in range(1 + max(len(q.tokens) for q in questions)):
            rows, asked = [], []
            for i, q in enumerate(questions):
                if step < len(q.tokens):
                    rows.append(frames[spans[i]] + states[i][-1])
                    asked.append((i, q.tokens[step]))
                elif step == len(q.tokens) and q.end < len(tokens):
                    rows.append(frames[tokens[q.end].start][None] + states[i][-1])
                    asked.append((i, tokens[q.end].id))
            for (i, _), likelihood in zip(asked, self.likelihoods(backend, rows, [t for _, t in asked]), strict=True):
                if step < len(questions[i].tokens):
                    before[i] = np.maximum.accumulate(before[i] + likelihood)
                else:
                    scores[i] = likelihood[0]
            if going := [(i, token) for i, token in asked if step < len(questions[i].tokens)]:
                for (i, _), state in zip(
                    going, self.after(backend, [states[i] for i, _ in going], [t for _, t in going]), strict=True
                ):
                    states[i] = state
        return np.asarray(scores + [best[-1] for best in before])

    def normalizer(self, hidden: Tensor) -> tuple[Tensor, ...]:
        return (ggml.likeliest(linear(self.w.joint.out, hidden)[:, : self.classes]),)

    def likelihoods(self, backend: Backend, rows: Sequence[Array], tokens: Sequence[int]) -> list[Array]:
        """The log-probability of each token at its rows. The likeliest one's probability gives the softmax's scale."""
        if not rows:
            return []
        counts, hidden = [len(part) for part in rows], np.maximum(np.concatenate(rows), 0)
        (best,) = backend.run(self.normalizer, np.pad(hidden, ((0, -len(hidden) % 24), (0, 0))))
        out = self.w.joint.out

        def logit(labels: Array) -> Array:
            return np.asarray(
                np.einsum("rw,rw->r", hidden, out.weight.rows(labels)) + out.tensor("bias").numpy()[labels]
            )

        best = best[: len(hidden)]
        values = logit(np.repeat(tokens, counts)) - logit(best[:, 0].astype(int)) + np.log(best[:, 1])
        return np.split(values, np.cumsum(counts)[:-1])
