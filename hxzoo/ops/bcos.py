"""The B-cos transform: y · |y / ‖patch‖|^(B − 1), where y is a unit kernel's response.

On a CPU, each pass over the activations counts. So the element-wise steps carry their own
derivatives, which keep one activation where automatic differentiation would keep five.
"""

import functools
from collections.abc import Callable
from typing import Literal

import keras
from keras import ops

from hxzoo.backend import hooks
from hxzoo.ops import epsilon
from hxzoo.ops.linear import Window, convolve, window_sums
from hxzoo.typing import Tensor

Gradient = Literal["true", "linear", "nested", "none"]
"""The derivative that a pass needs. "linear" holds every factor that depends on the input, and so
does "nested", whose result will be differentiated again."""


def plain_bcos(
    x: Tensor, kernel: Tensor, window: Window, b: float = 2, max_out: int = 1, scale: float = 1
) -> Tensor:
    """The transform as the papers write it: the specification of `unit_kernel` and `bcos`.

    `kernel` is (*window.size, C / groups, F · max_out), with MaxOut's candidates side by side.
    """
    fan_in = tuple(range(len(kernel.shape) - 1))
    unit = kernel / ops.sqrt(ops.sum(kernel**2, fan_in) + epsilon.KERNEL)
    y = convolve(x, unit, window, direct=True)
    y = ops.max(ops.reshape(y, (*y.shape[:-1], -1, max_out)), axis=-1)
    ones = ops.ones_like(kernel[..., ::max_out])
    patch_norm = ops.sqrt(convolve(x**2, ones, window, direct=True) + epsilon.PATCH)
    cosine = ops.abs(y) / patch_norm + (0 if b == 2 else epsilon.COSINE)
    return scale * y * cosine ** (b - 1)


def unit_kernel(kernel: Tensor, max_out: int, groups: int, dtype: str) -> Tensor:
    """Scale each column to unit norm, and put a group's MaxOut candidates in blocks of columns.

    MaxOut then compares contiguous blocks, which is far quicker than comparing adjacent columns.
    """
    columns = hooks.reshape(kernel, (-1, kernel.shape[-1]))
    squares = hooks.with_derivative(_column_squares, _squares_derivative)(columns)
    scaled = hooks.with_derivative(_scaled, _unit_derivative, dtype)
    columns = scaled(columns, hooks.rsqrt(squares + epsilon.KERNEL))
    if max_out > 1:
        candidates = hooks.reshape(columns, (columns.shape[0] * groups, -1, max_out))
        columns = hooks.swapaxes(candidates, 1, 2)
    return hooks.reshape(columns, kernel.shape)


def bcos(
    x: Tensor,
    kernel: Tensor,
    window: Window,
    b: float = 2,
    max_out: int = 1,
    scale: float = 1,
    gradient: Gradient = "true",
    hold: Callable[[Tensor], Tensor] = ops.stop_gradient,
) -> Tensor:
    """Apply a `unit_kernel` with F · max_out columns to `x` (B, *spatial, C), giving F channels."""
    y = convolve(x, kernel, window)
    shape = (*hooks.shape(y)[:-1], y.shape[-1] // max_out)
    y = hooks.reshape(y, (-1, y.shape[-1] // window.groups))  # a row for each patch
    if b == 1:
        return hooks.reshape(_best(y, max_out) * scale, shape)
    inverse_norm = _inverse_norms(x, window, gradient)
    if b == 2:  # the scale then costs no pass, and one compiled function serves all layers
        inverse_norm, scale = inverse_norm * scale, 1
    if gradient == "nested":
        held = hold(_held(y, inverse_norm, b, max_out, scale))
        return hooks.reshape(_total(y * held, max_out), shape)
    if gradient == "linear" and keras.backend.standardize_dtype(y.dtype) != "bfloat16":
        # Worked out once for all classes. Bfloat16 keeps to the steps that torch fuses.
        held = _held(ops.stop_gradient(y), inverse_norm, b, max_out, scale)
        return hooks.reshape(_total(y * held, max_out), shape)
    derivative = {"true": _true_derivative, "linear": _held_derivative, "none": None}[gradient]
    tail = hooks.with_derivative(_tail, derivative, b, max_out, scale)
    return hooks.reshape(tail(y, inverse_norm), shape)


def partly_bcos(
    x: Tensor, kernel: Tensor, window: Window, b: float, scale: float, share: Tensor
) -> Tensor:
    """`bcos` with its factor raised to the power `share`: at 0 it is a plain convolution."""
    y = convolve(x, kernel, window)
    rows = hooks.reshape(y, (-1, y.shape[-1] // window.groups))
    factor = _factor(rows, _inverse_norms(x, window, "true"), b, scale)
    return hooks.reshape(rows * ops.exp(share * ops.log(factor + epsilon.COSINE)), hooks.shape(y))


def _inverse_norms(x: Tensor, window: Window, gradient: Gradient) -> Tensor:
    """1/‖patch‖ for each window and group, in float32 at least: (P, 1)."""
    dtype = keras.backend.standardize_dtype(x.dtype)
    wide = "float64" if dtype == "float64" else "float32"
    rows = hooks.reshape(x, (-1, x.shape[-1] // window.groups))
    rows = hooks.cast(rows, wide) if dtype == "float16" else rows  # squares would overflow
    if gradient in ("true", "nested"):
        squares = hooks.with_derivative(_row_squares, _squares_derivative, fuse=False)(rows)
    else:
        squares = _row_squares(ops.stop_gradient(rows))
    squares = hooks.reshape(hooks.cast(squares, wide), (*hooks.shape(x)[:-1], window.groups))
    return hooks.rsqrt(hooks.reshape(window_sums(squares, window), (-1, 1)) + epsilon.PATCH)


def _row_squares(x: Tensor) -> Tensor:
    return hooks.norm(x, axis=1, keepdims=True) ** 2  # one pass, where a product and a sum are two


def _column_squares(x: Tensor) -> Tensor:
    return hooks.total(x * x, 0, True)  # `norm` is slow across rows


def _squares_derivative(upstream: Tensor, x: Tensor) -> Tensor:
    return x * (2 * upstream)


def _scaled(columns: Tensor, inverse_norm: Tensor, dtype: str) -> Tensor:
    return hooks.cast(columns * inverse_norm, dtype)


def _unit_derivative(
    upstream: Tensor, columns: Tensor, inverse_norm: Tensor, dtype: str
) -> tuple[Tensor, None]:
    """The part of `upstream` across each column. That includes what flows through the norm."""
    to_columns = hooks.cast(upstream, columns.dtype) * inverse_norm
    along = hooks.total(to_columns * columns, 0, True) * inverse_norm * inverse_norm
    return to_columns - columns * along, None


# The tail takes responses y (P, max_out · F) and 1/‖patch‖ (P, 1) to outputs (P, F).


def _tail(y: Tensor, inverse_norm: Tensor, b: float, max_out: int, scale: float) -> Tensor:
    best = _best(y, max_out)
    outputs = _factor(best, inverse_norm, b, scale)
    outputs *= best  # in place on torch, where fresh memory costs more than the product
    return outputs


def _true_derivative(
    upstream: Tensor, y: Tensor, inverse_norm: Tensor, b: float, max_out: int, scale: float
) -> tuple[Tensor, Tensor]:
    """The tail is homogeneous: of degree b in the best response, and b − 1 in 1/‖patch‖."""
    best = _best(y, max_out)
    to_best = upstream * _factor(best, inverse_norm, b, scale * b)
    total = hooks.cast(hooks.total(to_best * best, 1, True), inverse_norm.dtype)
    return _route(to_best, y, max_out), total * (1 - 1 / b) / inverse_norm


def _held_derivative(
    upstream: Tensor, y: Tensor, inverse_norm: Tensor, b: float, max_out: int, scale: float
) -> tuple[Tensor, None]:
    return _route(upstream * _factor(_best(y, max_out), inverse_norm, b, scale), y, max_out), None


def _held(y: Tensor, inverse_norm: Tensor, b: float, max_out: int, scale: float) -> Tensor:
    """The constants (P, max_out · F) that make the tail a linear map of y."""
    return _route(_factor(_best(y, max_out), inverse_norm, b, scale), y, max_out)


def _total(y: Tensor, max_out: int) -> Tensor:
    return (
        hooks.total(hooks.reshape(y, (-1, max_out, y.shape[1] // max_out)), 1) if max_out > 1 else y
    )


def _factor(y: Tensor, inverse_norm: Tensor, b: float, scale: float) -> Tensor:
    """scale · |cos|^(b − 1)."""
    if b == 2:
        factor = abs(y)
        factor *= hooks.cast(inverse_norm if scale == 1 else inverse_norm * scale, y.dtype)
        return factor
    return (ops.abs(y) * hooks.cast(inverse_norm, y.dtype) + epsilon.COSINE) ** (b - 1) * scale


def _candidates(y: Tensor, max_out: int) -> list[Tensor]:
    width = y.shape[1] // max_out
    return [y[:, i * width : (i + 1) * width] for i in range(max_out)]


def _best(y: Tensor, max_out: int) -> Tensor:
    return functools.reduce(hooks.maximum, _candidates(y, max_out)) if max_out > 1 else y


def _route(values: Tensor, y: Tensor, max_out: int) -> Tensor:
    """Give each of `values` (P, F) to the first of its best candidates in y: (P, max_out · F)."""
    candidates, shares = _candidates(y, max_out), []
    while len(candidates) > 1:
        last = candidates.pop()
        shares.append(
            values * hooks.cast(last > functools.reduce(hooks.maximum, candidates), y.dtype)
        )
        values = values - shares[-1]
    return hooks.concatenate([values, *shares[::-1]], 1) if shares else values
