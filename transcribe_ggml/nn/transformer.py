"""The pre-norm transformer: an encoder's block, and a decoder that attends to an encoder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from .. import ggml
from ..arrays import Array
from ..ggml import Cache, Tensor, Weights, tap
from .layers import layer_norm, linear

Activation = Callable[[Tensor], Tensor]


@dataclass
class Step:
    """What one pass of a decoder reads besides its tokens. Caches are listed by layer."""

    caches: Sequence[Cache]
    slots: Tensor  # where the new rows go
    mask: Tensor  # the slots that each row sees
    sources: Sequence[Cache] = ()  # the encoder's keys and values
    source_mask: Tensor | None = None  # which of those are real
    queries: list[Tensor] = field(default_factory=list)  # each layer leaves here its cross-attention's queries


def feed_forward(w: Weights, x: Tensor, activation: Activation) -> Tensor:
    return linear(w.fc2, activation(linear(w.fc1, x)))


def encoder_block(
    w: Weights, x: Tensor, heads: int, activation: Activation, counts: Tensor | None = None, epsilon: float = 1e-5
) -> Tensor:
    normal = layer_norm(w.norm_attn, x, epsilon)
    q, k, v = (linear(w.attn[name], normal) for name in "qkv")
    x = tap(f"{w}.attn", x + linear(w.attn.out, ggml.attention(q, k, v, heads, lengths=counts)))
    return tap(f"{w}.out", x + feed_forward(w.ffn, layer_norm(w.norm_ffn, x, epsilon), activation))


def self_attention(w: Weights, x: Tensor, step: Step, layer: int) -> Tensor:
    cache = step.caches[layer].storing(linear(w.k, x), linear(w.v, x), step.slots)
    return linear(w.out, ggml.attend(linear(w.q, x), cache, step.mask))


def cross_attention(w: Weights, x: Tensor, step: Step, layer: int) -> Tensor:
    assert step.source_mask
    step.queries.append(linear(w.q, x))
    return linear(w.out, ggml.attend(step.queries[-1], step.sources[layer], step.source_mask))


def decoder_block(w: Weights, x: Tensor, step: Step, layer: int, activation: Activation) -> Tensor:
    x = x + self_attention(w.self_attn, layer_norm(w.norm_self, x), step, layer)
    x = x + cross_attention(w.cross_attn, layer_norm(w.norm_cross, x), step, layer)
    return tap(f"{w}.out", x + feed_forward(w.ffn, layer_norm(w.norm_ffn, x), activation))


class TextDecoder:
    """With a table of positions, and a head that is its embedding."""

    def __init__(self, w: Weights, layers: int, heads: int, activation: Activation) -> None:
        self.w, self.layers, self.heads, self.activation = w, layers, heads, activation
        self.classes, self.channels = w.token_embd.weight.shape
        self.positions = w.pos_emb.weight.shape[0]

    def embed(self, tokens: Sequence[int] | Array) -> Array:
        return self.w.token_embd.weight.rows(tokens)

    def with_positions(self, x: Array, positions: Array) -> tuple[Array, ...]:
        return (x + self.w.pos_emb.weight.rows(np.minimum(positions, self.positions - 1)),)

    def sources(self, encoded: Tensor) -> list[tuple[Tensor, Tensor]]:
        layers = (self.w.blocks[layer].cross_attn for layer in range(self.layers))
        return [(linear(w.k, encoded), linear(w.v, encoded)) for w in layers]

    def hidden(self, step: Step, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        for layer in range(self.layers):
            x = decoder_block(self.w.blocks[layer], x, step, layer, self.activation)
        return x

    def logits(self, hidden: Tensor) -> Tensor:
        return linear(self.w.token_embd, layer_norm(self.w.final_norm, hidden))


class NemoTextDecoder(TextDecoder):
    """With a norm after its positions, and a head that has a bias and may have a matrix of its own."""

    def hidden(self, step: Step, *inputs: Tensor) -> Tensor:
        return super().hidden(step, layer_norm(self.w.input_norm, inputs[0]))

    def logits(self, hidden: Tensor) -> Tensor:
        matrix = self.w.head if "head.weight" in self.w else self.w.token_embd
        return ggml.linear(layer_norm(self.w.final_norm, hidden), matrix.weight, self.w.head.tensor("bias"))
