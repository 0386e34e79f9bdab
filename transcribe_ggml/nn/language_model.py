"""The decoder-only language model: RMSNorm, rotary positions, grouped queries and a gated feed-forward layer."""

from collections.abc import Sequence
from dataclasses import dataclass

from .. import ggml
from ..arrays import Array
from ..ggml import Tensor, Weights, tap
from .layers import linear
from .transformer import Step


@dataclass(frozen=True)
class LanguageModelConfig:
    layers: int
    head_width: int
    positions: int
    epsilon: float
    rotary_base: float
    # Granite's multipliers.
    input_scale: float = 1
    query_scale: float = 1  # on top of the usual one
    branch_scale: float = 1
    logit_scale: float = 1


def scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


def rms_norm(w: Weights, x: Tensor, cfg: LanguageModelConfig) -> Tensor:
    return ggml.rms_norm(x, w.weight, cfg.epsilon)


def rotated(norm: Weights, x: Tensor, positions: Tensor, cfg: LanguageModelConfig) -> Tensor:
    """Queries or keys at their positions. Qwen3 first normalises each head."""
    heads = x.reshape(*x.shape[:2], -1, cfg.head_width)
    heads = rms_norm(norm, heads, cfg) if "weight" in norm else heads
    return ggml.rotary(heads, positions, cfg.rotary_base).reshape(*x.shape)


def attention(w: Weights, x: Tensor, positions: Tensor, step: Step, layer: int, cfg: LanguageModelConfig) -> Tensor:
    q = rotated(w.q_norm, scaled(linear(w.q, x), cfg.query_scale), positions, cfg)
    cache = step.caches[layer].storing(rotated(w.k_norm, linear(w.k, x), positions, cfg), linear(w.v, x), step.slots)
    return linear(w.o, ggml.attend(q, cache, step.mask))


def feed_forward(w: Weights, x: Tensor) -> Tensor:
    return linear(w.down, ggml.silu(linear(w.gate, x)) * linear(w.up, x))


def block(w: Weights, x: Tensor, positions: Tensor, step: Step, layer: int, cfg: LanguageModelConfig) -> Tensor:
    x = x + scaled(attention(w.attn, rms_norm(w.norm_attn, x, cfg), positions, step, layer, cfg), cfg.branch_scale)
    return tap(f"{w}.out", x + scaled(feed_forward(w.ffn, rms_norm(w.norm_ffn, x, cfg)), cfg.branch_scale))


class LanguageModel:
    def __init__(self, w: Weights, cfg: LanguageModelConfig) -> None:
        self.w, self.config, self.layers, self.positions = w, cfg, cfg.layers, cfg.positions
        self.classes, self.channels = w.token_embd.weight.shape[0], w.blocks[0].attn.k.weight.shape[0]
        self.heads = self.channels // cfg.head_width

    def embed(self, tokens: Sequence[int] | Array) -> Array:
        return self.w.token_embd.weight.rows(tokens)

    def with_positions(self, x: Array, positions: Array) -> tuple[Array, ...]:
        return x * self.config.input_scale, positions

    def sources(self, encoded: Tensor) -> list[tuple[Tensor, Tensor]]:
        return []  # the audio is in its prompt

    def hidden(self, step: Step, *inputs: Tensor) -> Tensor:
        x, positions = inputs
        for layer in range(self.layers):
            x = block(self.w.blocks[layer], x, positions, step, layer, self.config)
        return x

    def logits(self, hidden: Tensor) -> Tensor:
        head = self.w.output if "output.weight" in self.w else self.w.token_embd
        return scaled(linear(head, rms_norm(self.w.output_norm, hidden, self.config)), self.config.logit_scale)
