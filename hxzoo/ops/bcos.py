"""The B-cos transform: y · |y / ‖patch‖|^(B − 1), where y is a unit kernel's response.

Automatic differentiation would keep five activations a layer and route MaxOut with comparisons,
which are slow on a CPU. So the two element-wise steps carry their own derivatives.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import keras
from keras import ops

from hxzoo.ops import epsilon
from hxzoo.ops.linear import Window, convolve
from hxzoo.typing import Tensor

Gradient = Literal["true", "linear", "none"]
"""The derivative that a pass needs. "linear" holds every factor that depends on the input."""


def unit_kernel(kernel: Tensor, max_out: int, groups: int, dtype: str) -> Tensor:
    """Scale each column to unit norm, and put a group's MaxOut rivals in blocks of columns.

    The maximum is then one of whole blocks, which is far quicker than one of neighbours.
    """
    columns = ops.reshape(kernel, (-1, kernel.shape[-1]))
    columns = columns * ops.rsqrt(ops.sum(columns * columns, axis=0) + epsilon.KERNEL)
    columns = ops.cast(columns, dtype)
    if max_out > 1:
        rivals = ops.reshape(columns, (columns.shape[0] * groups, -1, max_out))
        columns = ops.transpose(rivals, (0, 2, 1))
    return ops.reshape(columns, kernel.shape)


def bcos(
    x: Tensor,
    kernel: Tensor,
    window: Window,
    b: float = 2,
    max_out: int = 1,
    scale: float = 1,
    gradient: Gradient = "true",
) -> Tensor:
    """Apply a `unit_kernel` with F · max_out columns to `x` (B, *spatial, C), giving F channels."""
    y = convolve(x, kernel, window)
    shape = (*ops.shape(y)[:-1], y.shape[-1] // max_out)
    y = ops.reshape(y, (-1, y.shape[-1] // window.groups))  # a row for each patch
    tail = _Tail(b, max_out, scale)
    if b == 1:
        inverse_norm = ops.ones((1, 1), y.dtype)
    else:
        squares = patch_squares(
            ops.stop_gradient(x) if gradient == "linear" else x, window, gradient
        )
        inverse_norm = ops.rsqrt(ops.reshape(squares, (-1, 1)) + epsilon.PATCH)
        inverse_norm = ops.cast(inverse_norm, y.dtype)
    if gradient == "linear":
        out = tail.linear(y, inverse_norm)
    else:
        out = _with_derivative(tail.forward, tail.backward, gradient)(y, inverse_norm)
    return ops.reshape(out, shape)


def partly_bcos(
    x: Tensor, kernel: Tensor, window: Window, b: float, scale: float, share: Tensor
) -> Tensor:
    """`bcos` with its factor raised to the power `share`: at 0 it is a plain convolution."""
    y = convolve(x, kernel, window)
    rows = ops.reshape(y, (-1, y.shape[-1] // window.groups))
    inverse_norm = ops.rsqrt(ops.reshape(patch_squares(x, window), (-1, 1)) + epsilon.PATCH)
    factor = _Tail(b, 1, scale).factor(rows, ops.cast(inverse_norm, y.dtype))
    return ops.reshape(rows * ops.exp(share * ops.log(factor + epsilon.COSINE)), ops.shape(y))


def patch_squares(x: Tensor, window: Window, gradient: Gradient = "true") -> Tensor:
    """‖patch‖² for each window and group, in float32 at least: (B, *windows, groups)."""
    dtype = keras.backend.standardize_dtype(x.dtype)
    wide = "float64" if dtype == "float64" else "float32"
    rows = ops.reshape(x, (-1, x.shape[-1] // window.groups))
    rows = ops.cast(rows, wide) if dtype == "float16" else rows  # squares would overflow
    squares = _with_derivative(_squares, _squares_backward, gradient)(rows)
    squares = ops.reshape(ops.cast(squares, wide), (*ops.shape(x)[:-1], window.groups))
    if math.prod(window.size + window.strides) == 1 and not any(map(any, window.margins)):
        return squares
    return convolve(squares, ops.ones((*window.size, 1, window.groups), wide), window)


def _squares(rows: Tensor) -> Tensor:
    return ops.sum(rows * rows, axis=1, keepdims=True)


def _squares_backward(upstream: Tensor, rows: Tensor) -> Tensor:
    return rows * (2 * upstream)


class _Tail:
    """MaxOut, then the cosine factor, on responses y (P, max_out · F) and 1/‖patch‖ (P, 1)."""

    def __init__(self, b: float, max_out: int, scale: float) -> None:
        self.b, self.max_out, self.scale = b, max_out, scale

    def forward(self, y: Tensor, inverse_norm: Tensor) -> Tensor:
        best = functools.reduce(ops.maximum, self.rivals(y))
        return best * self.factor(best, inverse_norm)

    def linear(self, y: Tensor, inverse_norm: Tensor) -> Tensor:
        """The same value, as y times constants."""
        rivals = self.rivals(ops.stop_gradient(y))
        factor = self.factor(functools.reduce(ops.maximum, rivals), inverse_norm)
        out = y * self.route(factor, rivals)
        if self.max_out == 1:
            return out
        return ops.sum(ops.reshape(out, (-1, self.max_out, y.shape[1] // self.max_out)), axis=1)

    def backward(self, upstream: Tensor, y: Tensor, inverse_norm: Tensor) -> tuple[Tensor, Tensor]:
        """out is homogeneous: of degree B in the best response, and B − 1 in 1/‖patch‖."""
        rivals = self.rivals(y)
        best = functools.reduce(ops.maximum, rivals)
        to_best = upstream * self.factor(best, inverse_norm, times=self.b)
        if self.b == 1:
            return self.route(to_best, rivals), ops.zeros_like(inverse_norm)
        to_norm = ops.sum(to_best * best, axis=1, keepdims=True) * (1 - 1 / self.b) / inverse_norm
        return self.route(to_best, rivals), to_norm

    def rivals(self, y: Tensor) -> list[Tensor]:
        return ops.split(y, self.max_out, axis=1) if self.max_out > 1 else [y]

    def factor(self, best: Tensor, inverse_norm: Tensor, times: float = 1) -> Tensor:
        scale = self.scale * times
        if self.b == 1:
            return inverse_norm * scale
        if self.b == 2:
            return ops.abs(best) * (inverse_norm if scale == 1 else inverse_norm * scale)
        return (ops.abs(best) * inverse_norm + epsilon.COSINE) ** (self.b - 1) * scale

    def route(self, values: Tensor, rivals: list[Tensor]) -> Tensor:
        """Give each of `values` (P, F) to the first of the largest rivals: (P, max_out · F)."""
        if len(rivals) == 1:
            return values
        lead = ops.stop_gradient(rivals[-1] - functools.reduce(ops.maximum, rivals[:-1]))
        steep = 1 / epsilon.TIE[keras.backend.standardize_dtype(lead.dtype)]
        won = values * ops.clip(lead * steep, 0, 1)
        return ops.concatenate([self.route(values - won, rivals[:-1]), won], axis=1)


def _with_derivative(
    forward: Callable[..., Tensor], backward: Callable[..., Any], gradient: Gradient
) -> Callable[..., Tensor]:
    if gradient != "true":
        return forward

    @ops.custom_gradient
    def function(*inputs: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        def derivative(*args: Tensor, upstream: Tensor = None) -> Any:
            # Keras passes the inputs again on torch, and only the upstream gradient elsewhere.
            return backward(args[0], *inputs) if upstream is None else backward(upstream, *args)

        return forward(*inputs), derivative

    return function
