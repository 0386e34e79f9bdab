"""Operations on tensors. Each checks its shapes here, because ggml aborts the process on a bad one."""

from ...errors import GraphError
from .tensor import Tensor


def require_shape(op: str, role: str, x: Tensor | None, *shape: int) -> None:
    if x is not None and x.shape != shape:
        raise GraphError(f"{op}: the {role} should be {list(shape)}, not {list(x.shape)}")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, with a weight of any storage type."""
    require_shape("linear", "weight", weight, weight.shape[0], x.shape[-1])
    require_shape("linear", "bias", bias, weight.shape[0])
    return Tensor("linear", (*x.shape[:-1], weight.shape[0]), (x, weight, bias))


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None = None, epsilon: float = 1e-5) -> Tensor:
    require_shape("layer_norm", "weight", weight, x.shape[-1])
    require_shape("layer_norm", "bias", bias, x.shape[-1])
    if not epsilon >= 0:
        raise GraphError(f"layer_norm: epsilon cannot be {epsilon}")
    return Tensor("layer_norm", x.shape, (x, weight, bias), epsilon)


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    require_shape("rms_norm", "weight", weight, x.shape[-1])
    if not epsilon >= 0:
        raise GraphError(f"rms_norm: epsilon cannot be {epsilon}")
    return Tensor("rms_norm", x.shape, (x, weight), epsilon)


def rotary(x: Tensor, positions: Tensor, base: float) -> Tensor:
    """Turns each head of [batch, rows, heads, width] by its row's position. Its two halves hold the pairs."""
    if x.ndim != 4 or x.shape[-1] % 2 or not base > 0:
        raise GraphError(f"rotary cannot turn {x} with a base of {base}")
    require_shape("rotary", "positions", positions, *x.shape[:2])
    return Tensor("rotary", x.shape, (x, positions), base)


def relu(x: Tensor) -> Tensor:
    return Tensor("relu", x.shape, (x,))


def silu(x: Tensor) -> Tensor:
    return Tensor("silu", x.shape, (x,))


def gelu(x: Tensor) -> Tensor:
    return Tensor("gelu", x.shape, (x,))


def sigmoid(x: Tensor) -> Tensor:
    return Tensor("sigmoid", x.shape, (x,))


def tanh(x: Tensor) -> Tensor:
    return Tensor("tanh", x.shape, (x,))


def sqrt(x: Tensor) -> Tensor:
    return Tensor("sqrt", x.shape, (x,))


def floor(x: Tensor) -> Tensor:
    return Tensor("floor", x.shape, (x,))


def is_positive(x: Tensor) -> Tensor:
    """1 where `x > 0`, else 0."""
    return Tensor("step", x.shape, (x,))


def glu(x: Tensor) -> Tensor:
    """The first half of the last axis, gated by the sigmoid of the second."""
    if x.shape[-1] % 2:
        raise GraphError(f"glu cannot halve the last axis of {x}")
    return Tensor("glu", (*x.shape[:-1], x.shape[-1] // 2), (x,))


def softmax(x: Tensor) -> Tensor:
    return Tensor("softmax", x.shape, (x,))


def likeliest(logits: Tensor, count: int = 1) -> Tensor:
    """[..., classes] to [..., 2 * count]: the index and the softmax probability of each largest logit, in any order."""
    if count > logits.shape[-1]:
        raise GraphError(f"{logits} has fewer than {count} classes")
    return Tensor("likeliest", (*logits.shape[:-1], 2 * count), (logits,))


def pick(x: Tensor, indices: Tensor) -> Tensor:
    """One value from each row of [..., classes], given [...] of indices."""
    require_shape("pick", "indices", indices, *x.shape[:-1])
    return Tensor("pick", indices.shape, (x, indices))


def windows(x: Tensor, size: int, stride: int) -> Tensor:
    """[batch, time, channels] to [batch, windows, size * channels]: what a convolution multiplies."""
    if x.ndim != 3 or stride < 1:
        raise GraphError(f"cannot take windows of {x} at a stride of {stride}")
    batch, time, channels = x.shape
    return Tensor("windows", (batch, (time - size) // stride + 1, size * channels), (x,), stride)


def concat(first: Tensor, second: Tensor, axis: int = -1) -> Tensor:
    axis = first.axis(axis)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    added = second.shape[second.axis(axis)]
    require_shape("concat", "second tensor", second, *before, added, *after)
    return Tensor("concat", (*before, first.shape[axis] + added, *after), (first, second), axis)


def pad(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """Adds zeros at both ends of one axis."""
    axis = x.axis(axis)
    if min(before, after) < 0:
        raise GraphError(f"cannot pad by {before} and {after}")
    shape = (*x.shape[:axis], before + x.shape[axis] + after, *x.shape[axis + 1 :])
    return x if shape == x.shape else Tensor("pad", shape, (x,), axis, before, after)
