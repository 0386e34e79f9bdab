"""Depthwise convolution as one operation, so that a backend can choose its form."""

from ...errors import GraphError
from .ops import require_shape
from .tensor import Constant, Tensor


class Pointwise(Constant):
    """The matrix of a convolution with one tap."""

    __slots__ = ()


def depthwise_conv(
    x: Tensor, kernel: Tensor, bias: Tensor | None = None, stride: int = 1, padding: tuple[int, int] = (0, 0)
) -> Tensor:
    """Convolves each channel of [batch, time, channels] with its part of a [taps, channels] kernel.

    With [batch, time, bins, channels] and [taps, taps, channels], the stride and the padding apply to both axes.
    An input of one channel feeds every channel of the kernel.
    """
    if x.ndim not in (3, 4) or kernel.ndim != x.ndim - 1 or stride < 1 or min(padding) < 0:
        raise GraphError(f"depthwise_conv cannot take {x} and {kernel} with stride {stride} and padding {padding}")
    *taps, channels = kernel.shape
    if x.shape[-1] != 1:
        require_shape("depthwise_conv", "kernel", kernel, *taps, x.shape[-1])
    require_shape("depthwise_conv", "bias", bias, channels)
    extent = ((n + sum(padding) - size) // stride + 1 for n, size in zip(x.shape[1:-1], taps, strict=True))
    return Tensor("depthwise_conv", (x.shape[0], *extent, channels), (x, kernel, bias), stride, padding)
