"""Vector algebra on the last axis, with finite gradients at zero. Results keep that axis."""

import keras
import numpy as np
from keras import ops

from hxzoo.ops import epsilon
from hxzoo.typing import Tensor

_MANY_PAIRS = 2**17
_MAX_UNROLLED = 64


def dtype_of(x: Tensor) -> str:
    """The name of x's dtype. Python numbers and lists count as float32."""
    return keras.backend.standardize_dtype(getattr(x, "dtype", "float32"))


def widen(x: Tensor) -> Tensor:
    """Return x as a tensor of float32, unless it is float64. Half precision cannot do geometry."""
    return _cast(x, keras.backend.result_type(dtype_of(x), "float32"))


def cast_like(value: float | Tensor, like: Tensor) -> Tensor:
    """`value` in the dtype of `like`. JAX rounds a bare number to float32, even beside float64."""
    exact = np.asarray(value, dtype_of(like)) if isinstance(value, float) else value
    return _cast(exact, dtype_of(like))


def _cast(x: Tensor, dtype: str) -> Tensor:
    return ops.cast(x, dtype) if ops.is_tensor(x) else ops.convert_to_tensor(x, dtype)


def dot(x: Tensor, y: Tensor) -> Tensor:
    return ops.sum(x * y, axis=-1, keepdims=True)


def floor(square: Tensor) -> Tensor:
    """Keep a squared length off zero, where its root has an infinite slope."""
    return ops.maximum(square, epsilon.SQUARED_NORM[dtype_of(square)])


def root(square: Tensor) -> Tensor:
    return ops.sqrt(floor(square))


def norm(x: Tensor) -> Tensor:
    return root(dot(x, x))


def clip_norm(x: Tensor, limit: float) -> Tensor:
    """Shorten x to `limit` where it is longer."""
    return x / ops.maximum(norm(x) / cast_like(limit, x), 1.0)


def squared_gaps(x: Tensor, y: Tensor) -> Tensor:
    """‖xᵢ − yⱼ‖² for all pairs: (..., N, d), (..., M, d) -> (..., N, M).

    The usual ‖x‖² + ‖y‖² − 2x·y cancels for close points, and the conformal factors near the rim
    magnify that error a hundred million times. So this subtracts first.
    """
    if min(len(x.shape), len(y.shape)) < 2 or x.shape[-1] != y.shape[-1]:
        raise ValueError(
            "Expected shapes (..., N, D) and (..., M, D), with the same number of coordinates. "
            f"Received points of shapes {tuple(x.shape)} and {tuple(y.shape)}."
        )
    pairs = (x.shape[-2] or 1) * (y.shape[-2] or 1)
    if pairs < _MANY_PAIRS or x.shape[-1] > _MAX_UNROLLED:
        return ops.sum(ops.square(x[..., :, None, :] - y[..., None, :, :]), axis=-1)
    # One coordinate at a time, to spare an (N, M, d) array. Stacking makes each row contiguous.
    rows = ops.stack(ops.unstack(y, axis=-1))
    total: Tensor = 0
    for column, row in zip(ops.unstack(x, axis=-1), ops.unstack(rows), strict=True):
        gaps = column[..., :, None] - row[..., None, :]
        gaps **= 2  # in place on PyTorch, where allocation costs more than arithmetic
        total += gaps
    return total
