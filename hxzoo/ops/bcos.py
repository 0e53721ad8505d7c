"""The B-cos transform: y · |y / ‖patch‖|^(B − 1), where y is a unit kernel's response.

On a CPU, each pass over the activations counts. So MaxOut is written as a + relu(b − a), whose
derivative needs no comparison, and the element-wise steps carry their own derivatives, which keep
one activation where automatic differentiation would keep four.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import keras
from keras import ops

from hxzoo.backend import hooks
from hxzoo.ops import epsilon
from hxzoo.ops.linear import Window, convolve
from hxzoo.typing import Tensor

Gradient = Literal["true", "linear", "none"]
"""The derivative that a pass needs. "linear" holds every factor that depends on the input."""


def unit_kernel(kernel: Tensor, max_out: int, groups: int, dtype: str) -> Tensor:
    """Scale each column to unit norm, and arrange a kernel (..., F · max_out) for `bcos`.

    A group's columns become `max_out` blocks: the first of each set of adjacent rivals, and then
    each other rival less that first one.
    """
    columns = ops.reshape(kernel, (-1, kernel.shape[-1]))
    columns = columns * ops.rsqrt(_with_derivative(_squares, axis=0)(columns) + epsilon.KERNEL)
    if max_out > 1:
        rivals = ops.reshape(columns, (columns.shape[0] * groups, -1, max_out))
        first, *others = ops.unstack(rivals, axis=2)
        columns = ops.concatenate([first, *(other - first for other in others)], axis=1)
    return ops.reshape(ops.cast(columns, dtype), kernel.shape)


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
    if max_out > 1:
        first, *leads = ops.split(y, max_out, axis=1)
        y = first + ops.relu(functools.reduce(ops.maximum, leads))
    if b == 1:
        return ops.reshape(y * scale, shape)
    inverse_norm = _inverse_norms(x, window, gradient)
    if gradient == "true":
        y = _with_derivative(_aligned, b=b, scale=scale)(y, inverse_norm)
    else:
        y = y * _factor(ops.stop_gradient(y), inverse_norm, b, scale)
    return ops.reshape(y, shape)


def partly_bcos(
    x: Tensor, kernel: Tensor, window: Window, b: float, scale: float, share: Tensor
) -> Tensor:
    """`bcos` with its factor raised to the power `share`: at 0 it is a plain convolution."""
    y = convolve(x, kernel, window)
    rows = ops.reshape(y, (-1, y.shape[-1] // window.groups))
    factor = _factor(rows, _inverse_norms(x, window, "true"), b, scale)
    return ops.reshape(rows * ops.exp(share * ops.log(factor + epsilon.COSINE)), ops.shape(y))


def _inverse_norms(x: Tensor, window: Window, gradient: Gradient) -> Tensor:
    """1/‖patch‖ for each window and group, in float32 at least: (P, 1)."""
    dtype = keras.backend.standardize_dtype(x.dtype)
    wide = "float64" if dtype == "float64" else "float32"
    rows = ops.reshape(x, (-1, x.shape[-1] // window.groups))
    rows = ops.cast(rows, wide) if dtype == "float16" else rows  # squares would overflow
    if gradient == "true":
        squares = _with_derivative(_squares, axis=1)(rows)
    else:
        squares, _ = _squares(ops.stop_gradient(rows), axis=1)
    squares = ops.reshape(ops.cast(squares, wide), (*ops.shape(x)[:-1], window.groups))
    if math.prod(window.size + window.strides) > 1 or any(map(any, window.margins)):
        squares = convolve(squares, ops.ones((*window.size, 1, window.groups), wide), window)
    return ops.rsqrt(ops.reshape(squares, (-1, 1)) + epsilon.PATCH)


def _factor(y: Tensor, inverse_norm: Tensor, b: float, scale: float) -> Tensor:
    """scale · |cos|^(b − 1), for responses (P, F) and 1/‖patch‖ (P, 1)."""
    if b == 2:
        return ops.abs(y) * ops.cast(inverse_norm * scale, y.dtype)
    return (ops.abs(y) * ops.cast(inverse_norm, y.dtype) + epsilon.COSINE) ** (b - 1) * scale


# Each of these returns its value, and its derivative as a function of (upstream, *inputs).


def _squares(x: Tensor, axis: int) -> tuple[Tensor, Callable[..., Any]]:
    # `norm` makes one pass where a product and a sum make two, but only along a row.
    squares = ops.norm(x, axis=1, keepdims=True) ** 2 if axis else ops.sum(x * x, 0, keepdims=True)
    return squares, lambda upstream, x: x * (2 * upstream)


def _aligned(
    y: Tensor, inverse_norm: Tensor, b: float, scale: float
) -> tuple[Tensor, Callable[..., Any]]:
    def derivative(upstream: Tensor, y: Tensor, inverse_norm: Tensor) -> tuple[Tensor, Tensor]:
        # The output is homogeneous: of degree b in y, and b − 1 in 1/‖patch‖.
        to_y = upstream * _factor(y, inverse_norm, b, scale * b)
        total = ops.cast(ops.sum(to_y * y, axis=1, keepdims=True), inverse_norm.dtype)
        return to_y, total * (1 - 1 / b) / inverse_norm

    return y * _factor(y, inverse_norm, b, scale), derivative


def _with_derivative(function: Callable[..., Any], **options: Any) -> Callable[..., Tensor]:
    @ops.custom_gradient
    def differentiable(*inputs: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        value, derivative = function(*inputs, **options)
        return value, hooks.as_gradient(derivative, inputs)

    return differentiable
