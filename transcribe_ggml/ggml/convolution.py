"""Depthwise convolution as one operation, and the two forms that ggml's own operations give it."""

from ..errors import GraphError
from .ops import linear, pad, require_shape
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


def stock_conv(
    out: Tensor, x: Tensor, kernel: Tensor, bias: Tensor | None, stride: int, padding: tuple[int, int], *, im2col: bool
) -> Tensor:
    """Built from ggml's 2-D operations in F32, since its 1-D convolutions round their input to F16."""
    batch, *extent, channels = out.shape
    both = min(padding)  # ggml's operations pad both ends alike
    rest, edges = (padding[0] - both, padding[1] - both), (both * (x.ndim == 4), both)
    if x.ndim == 3:
        x, kernel, extent = x[:, None], kernel[None], [1, *extent]
    _, height, width, planes = x.shape

    def filled(image: Tensor, rows: int) -> Tensor:
        return pad(pad(image, rows, *rest) if out.ndim == 4 else image, rows + 1, *rest)

    if not im2col and min(width, planes) > 1:  # with one column or channel, ggml cannot tell that channels come last
        result = Tensor("direct_conv", (batch, *extent, channels), (filled(x, 1), kernel), stride, *edges)
    else:
        by_plane = x.reshape(batch, height * width, planes).mT if planes > 1 else x
        image, taps = filled(by_plane.reshape(batch * planes, 1, height, width), 2), kernel.size // channels
        filters = kernel.reshape(taps, channels).mT.reshape(channels, 1, *kernel.shape[:2])
        patches = Tensor("im2col", (batch * planes, *extent, taps), (image, filters), stride, *edges)
        if planes == 1:
            return linear(patches, filters.reshape(channels, taps), bias).reshape(*out.shape)
        convolved = patches.reshape(batch, channels, -1, taps) @ filters.reshape(channels, taps, 1)
        result = convolved.reshape(batch, channels, -1).mT
    return result.reshape(*out.shape) if bias is None else result.reshape(*out.shape) + bias
