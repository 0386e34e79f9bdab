"""A pass over the graph that finds what a tuned kernel can do to its results as they leave it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..graph.tensor import Tensor
from ..native import lib

ACTIVATIONS = {name: getattr(lib, f"TG_{name.upper()}") for name in ("relu", "silu", "gelu", "sigmoid", "tanh", "glu")}
# What each kernel can add, in the order in which it does so. Each step has a rank, and follows only a lower one.
RANKS = {"activation": 1, "glu": 1, "scale": 2, "gate": 2, "residual": 3}
EPILOGUES = {
    "linear": ("activation", "glu", "scale", "residual"),
    "depthwise_conv": ("activation",),
    "layer_norm": ("activation",),
    "activation": ("gate",),
}


class Epilogue(NamedTuple):
    name: str
    source: Tensor  # whose kernel would do it
    options: Mapping[str, Any] = {}
    operand: Tensor | None = None


class Fusion(NamedTuple):
    head: Tensor
    steps: tuple[Epilogue, ...] = ()


def as_steps(x: Tensor) -> Iterator[Epilogue]:
    """The ways in which `x` could be a step of the kernel that makes one of its inputs."""
    first, second, *_ = (*x.inputs, None, None)
    if first is None:
        return
    if x.op in ACTIVATIONS and (x.op != "glu" or x.shape[-1] % lib.TG_PANEL == 0):
        yield Epilogue("glu" if x.op == "glu" else "activation", first, {"activation": ACTIVATIONS[x.op]})
    elif x.op == "affine" and x.options[1] == 0:
        yield Epilogue("scale", first, {"scale": x.options[0]})
    elif x.op == "mul" and second and first.shape == second.shape:
        yield Epilogue("gate", first, operand=second)
    elif x.op == "add" and second and first.shape == second.shape:
        yield from (Epilogue("residual", second, operand=first), Epilogue("residual", first, operand=second))


def fuse(order: Sequence[Tensor], uses: Mapping[Any, int], kernel: Callable[[Tensor], str]) -> dict[Tensor, Fusion]:
    """Each chain of operations that one kernel can do, under its last. `kernel` names the one that a tensor gets."""
    fusions: dict[Tensor, Fusion] = {}
    for x in order:
        for step in as_steps(x):
            head, steps = fusions.get(step.source) or Fusion(step.source)
            is_next = not steps or RANKS[steps[-1].name] < RANKS[step.name]
            if uses[step.source] == 1 and is_next and step.name in EPILOGUES.get(kernel(head), ()):
                fusions.pop(step.source, None)
                fusions[x] = Fusion(head, (*steps, step))
                break
    return fusions
