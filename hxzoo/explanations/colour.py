"""The colour picture of a linear map of the six-channel encoding."""

import numpy as np
from scipy import ndimage

from hxzoo.ops import epsilon


def smoothing_for(shape: tuple[int, ...]) -> int:
    """The side of the box filter for pictures of this height and width: 15 at 224, 9 at 160."""
    return max(min(shape) // 28 * 2 - 1, 1)


def to_rgba(
    weights: np.ndarray,
    contributions: np.ndarray,
    smooth: int | None = None,
    percentile: float = 99.5,
) -> np.ndarray:
    """Turn weights (..., H, W, 6) and contributions (..., H, W) into RGBA (..., H, W, 4) in 0–1.

    The colour is w_rgb / (w_rgb + w_inverse), of the weights clipped at 0. The opacity is the norm
    of the weights where the contribution is not negative, box-smoothed, over its `percentile`.
    """
    rgba = np.empty((*weights.shape[:-1], 4), "float32")
    smooth = smoothing_for(weights.shape[-3:-1]) if smooth is None else max(smooth, 1)
    for index in np.ndindex(weights.shape[:-3]):  # one at a time stays in the cache
        planes = np.moveaxis(weights[index], -1, 0).astype("float32", order="C")
        planes /= np.abs(planes).max() or 1
        alpha = np.sqrt(np.einsum("chw,chw->hw", planes, planes)) * (contributions[index] >= 0)
        alpha = ndimage.uniform_filter(alpha, smooth, mode="constant")
        alpha /= np.percentile(alpha, percentile) + epsilon.DIVISOR
        rgba[index][..., 3] = alpha.clip(0, 1)
        np.maximum(planes, 0, out=planes)
        colour = planes[:3] / (planes[:3] + planes[3:] + epsilon.KERNEL)
        rgba[index][..., :3] = np.moveaxis(colour, 0, -1)
    return rgba
