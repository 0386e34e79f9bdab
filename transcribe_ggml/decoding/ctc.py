"""Greedy CTC."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from weakref import WeakMethod

import numpy as np

from .. import ggml
from ..arrays import Array
from ..ggml import Backend, Tensor, tap
from . import DecodedToken, Rescorer, Substitution

SLACK = 4  # frames by which other tokens may lie outside those that they replace


class CtcDecoder:
    """`network` gives the logits for a padded batch."""

    def __init__(self, network: Callable[..., Tensor], blank: int) -> None:
        self.network, self.blank = WeakMethod(network), blank  # it must not keep its model alive

    def _with_logits(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        network = self.network()
        assert network
        logits = tap("logits", network(*inputs))
        return ggml.likeliest(logits), logits

    def _labels(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self._with_logits(*inputs)[:1]

    def decode(
        self, backend: Backend, inputs: Sequence[Array], frames: Iterable[slice], rescores: bool
    ) -> Iterator[tuple[list[DecodedToken], Rescorer | None, Array]]:
        """For each clip, the tokens in its `frames`, their rescorer if asked for, and the label of every frame."""
        best, *logits = backend.run(self._with_logits if rescores else self._labels, *inputs)
        for index, kept in enumerate(frames):
            tokens = greedy(best[index, kept], self.blank)
            yield tokens, rescorer(logits[0][index, kept], tokens, self.blank) if logits else None, best[index, :, 0]


def greedy(likeliest: Array, blank: int) -> list[DecodedToken]:
    """One token for each run of a label, from [frames, 2] of label and probability."""
    labels, probabilities = likeliest[:, 0].astype(int), likeliest[:, 1]
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    ends = np.flatnonzero(np.diff(labels, append=-1)) + 1
    runs = (labels[starts], starts, ends, np.maximum.reduceat(probabilities, starts))
    return [DecodedToken(*run) for run in zip(*(column.tolist() for column in runs), strict=True) if run[0] != blank]


def rescorer(logits: Array, tokens: Sequence[DecodedToken], blank: int) -> Rescorer:
    """Scores the best alignment of other tokens to the frames that some of `tokens` leave."""

    def score(substitution: Substitution) -> float:
        start = tokens[substitution.first - 1].end if substitution.first else 0
        end = tokens[substitution.end].start if substitution.end < len(tokens) else len(logits)
        start, end = (
            max(start, tokens[substitution.first].start - SLACK),
            min(end, tokens[substitution.end - 1].end + SLACK),
        )
        gains = logits[start:end, substitution.tokens].T - logits[start:end, blank]
        before = np.zeros(end - start + 1)  # the best score of the tokens so far within the first n frames
        for gain in gains:
            total = np.concatenate([[0], gain.cumsum()])  # a token may hold a run of frames
            before = np.maximum.accumulate(
                np.concatenate([[-np.inf], np.maximum.accumulate(before - total)[:-1] + total[1:]])
            )
        return float(before[-1])

    return lambda substitutions: np.array([score(substitution) for substitution in substitutions])
