"""The N-D convolution. A dense layer is its case N = 0."""

import math
from dataclasses import dataclass

from keras import ops

from hxzoo.backend import hooks
from hxzoo.typing import Shape, Tensor

_FEW = 4  # bytes of each channel, for each filter
_THIN = 8  # channels, up to which the copies of `_patches` are small


@dataclass(frozen=True)
class Window:
    """How a kernel slides over channels-last inputs.

    `padding` is "valid", "same", "causal", or the zeros to add on both sides of each axis.

    Attributes:
        size, strides, dilation: one number for each spatial axis.
        groups: the parts into which the channels are split, each with kernels of its own.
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

    @property
    def even_margins(self) -> list[int] | None:
        """The zeros on each side of each axis, if both sides have as many for any input."""
        if self.padding != "same":
            return None if self.padding == "causal" else [before for before, _ in self.margins]
        even = max(self.strides) == 1 and not any(reach % 2 for reach in self.reach)
        return [reach // 2 for reach in self.reach] if even else None

    def output_shape(self, spatial: Shape) -> Shape:
        """The number of windows along each axis of an input whose sizes are `spatial`."""
        spare = [sum(m) - r for m, r in zip(self.margins, self.reach, strict=True)]
        return tuple(
            size and (size + extra * (self.padding != "same") - 1) // stride + 1
            for size, extra, stride in zip(spatial, spare, self.strides, strict=True)
        )


_PLAIN_3X3 = [Window((3, 3), (1, 1), (1, 1), padding) for padding in ("same", (1, 1))]


def convolve(x: Tensor, kernel: Tensor, window: Window, direct: bool = False) -> Tensor:
    """Slide `kernel` (*window.size, C / groups, F) over `x` (B, *spatial, C).

    Only a `direct` convolution is sure to give whole numbers for whole numbers.
    """
    if not direct and window in _PLAIN_3X3 and (y := hooks.quick_3x3(x, kernel)) is not None:
        return y
    planar = hooks.NAME == "torch" and len(window.size) == 2 and math.prod(window.size) > 1
    few = planar and window in _PLAIN_3X3 and _has_few_patches(x, kernel)
    if planar and not few and (zeros := window.even_margins) is not None:
        how = window.strides, zeros, window.dilation, window.groups
        return hooks.torch_products.convolve(x, kernel, *how)
    if any(map(any, window.margins)):
        x = hooks.pad(x, [(0, 0), *window.margins, (0, 0)])
    if math.prod(window.size) == 1 and window.groups == 1:
        if math.prod(window.strides) > 1:
            x = x[(slice(None), *(slice(None, None, stride) for stride in window.strides))]
        own = ops if direct else hooks
        return own.matmul(x, own.reshape(kernel, kernel.shape[-2:]))
    thin = x.shape[-1] <= _THIN and window.groups == 1 and math.prod(kernel.shape[-2:]) > 1
    if few or (thin and max(window.strides) > 1 and hooks.strides_are_slow()):
        return hooks.matmul(_patches(x, window), hooks.reshape(kernel, (-1, kernel.shape[-1])))
    padding = "same" if window.padding == "same" else "valid"
    return ops.conv(x, kernel, window.strides, padding, "channels_last", window.dilation)


def window_sums(x: Tensor, window: Window) -> Tensor:
    """The sum over each window, for each of the `window.groups` channels of `x`."""
    if window in _PLAIN_3X3:  # libraries are slow to convolve one channel
        x = hooks.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        x = x[:, :-2] + x[:, 1:-1] + x[:, 2:]
        return x[:, :, :-2] + x[:, :, 1:-1] + x[:, :, 2:]
    if math.prod(window.size + window.strides) == 1 and not any(map(any, window.margins)):
        return x
    return convolve(x, ops.ones((*window.size, 1, window.groups), x.dtype), window)


def _has_few_patches(x: Tensor, kernel: Tensor) -> bool:
    """Whether copying them costs less than torch's changes to a trained kernel's layout."""
    copies = math.prod(x.shape[:-1]) * x.itemsize
    return x.is_cpu and kernel.requires_grad and copies <= _FEW * kernel.shape[-1]


def _patches(x: Tensor, window: Window) -> Tensor:
    """Each window's values as channels, in the kernel's order. `x` has its `margins` already."""
    for axis in range(len(window.size), 0, -1):
        size, stride, length = window.size[axis - 1], window.strides[axis - 1], x.shape[axis]
        if window.padding == "same":
            zeros = max((length - 1) // stride * stride + size - length, 0)
            margin = zeros // 2, zeros - zeros // 2
            x = hooks.pad(x, [margin if a == axis else (0, 0) for a in range(x.ndim)])
        stop = x.shape[axis] - size + 1
        taps = [x[(*[slice(None)] * axis, slice(i, stop + i, stride))] for i in range(size)]
        x = hooks.concatenate(taps, -1)
    return x
