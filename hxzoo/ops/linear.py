"""The N-D convolution. A dense layer is its case N = 0."""

import math
from dataclasses import dataclass

from keras import ops

from hxzoo.typing import Shape, Tensor


@dataclass(frozen=True)
class Window:
    """How a kernel slides over channels-last inputs.

    `padding` is "valid", "same", "causal", or the zeros to add on both sides of each axis.
    """

    size: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()
    padding: str | tuple[int, ...] = "valid"
    groups: int = 1

    @property
    def reach(self) -> list[int]:
        """The distance from a window's first pixel to its last, along each axis."""
        return [(k - 1) * d for k, d in zip(self.size, self.dilation, strict=True)]

    @property
    def margins(self) -> list[tuple[int, int]]:
        """The zeros before and after each axis, where `padding` is not "same"."""
        if isinstance(self.padding, tuple):
            return [(p, p) for p in self.padding]
        return [(reach * (self.padding == "causal"), 0) for reach in self.reach]

    def output_shape(self, spatial: Shape) -> Shape:
        """The number of windows along each axis."""
        spare = [sum(m) - r for m, r in zip(self.margins, self.reach, strict=True)]
        return tuple(
            size and (size + extra * (self.padding != "same") - 1) // stride + 1
            for size, extra, stride in zip(spatial, spare, self.strides, strict=True)
        )


def convolve(x: Tensor, kernel: Tensor, window: Window) -> Tensor:
    """Slide `kernel` (*window.size, C / groups, F) over `x` (B, *spatial, C)."""
    if any(map(any, window.margins)):
        x = ops.pad(x, [(0, 0), *window.margins, (0, 0)])
    if math.prod(window.size) == 1 and window.groups == 1:
        if math.prod(window.strides) > 1:
            x = x[(slice(None), *(slice(None, None, stride) for stride in window.strides))]
        return ops.matmul(x, ops.reshape(kernel, kernel.shape[-2:]))
    padding = "same" if window.padding == "same" else "valid"
    return ops.conv(x, kernel, window.strides, padding, "channels_last", window.dilation)
