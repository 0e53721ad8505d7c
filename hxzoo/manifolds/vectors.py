"""Vector algebra on the last axis, with finite gradients at zero. Results keep that axis."""

import keras
from keras import ops

from hxzoo.ops import epsilon
from hxzoo.typing import Tensor


def dtype_of(x: Tensor) -> str:
    return keras.backend.standardize_dtype(x.dtype)


def widen(x: Tensor) -> Tensor:
    """Return x as a tensor of float32, unless it is float64. Half precision cannot do geometry."""
    x = ops.convert_to_tensor(x)
    return x if dtype_of(x) == "float64" else ops.cast(x, "float32")


def dot(x: Tensor, y: Tensor) -> Tensor:
    return ops.sum(x * y, axis=-1, keepdims=True)


def root(square: Tensor) -> Tensor:
    """√square, with a floor under it."""
    return ops.sqrt(ops.maximum(square, epsilon.SQUARED_NORM[dtype_of(square)]))


def norm(x: Tensor) -> Tensor:
    return root(dot(x, x))


def clip_norm(x: Tensor, limit: float) -> Tensor:
    """Shorten x to `limit` where it is longer."""
    return x / ops.maximum(norm(x) / limit, 1.0)


def squared_gaps(x: Tensor, y: Tensor) -> Tensor:
    """‖xᵢ − yⱼ‖² for all pairs: (..., N, d), (..., M, d) -> (..., N, M)."""
    gaps = x[..., :, None, :] - y[..., None, :, :]
    return ops.sum(gaps * gaps, axis=-1)
