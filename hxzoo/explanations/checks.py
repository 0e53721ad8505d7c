"""Whether a model is dynamic linear: each layer gives M(x) · x for some matrix M, and adds nothing.

Keras's layers are judged by their settings. Other code says so with `dynamic_linear = True`, or is
given the benefit of the doubt until its contributions fail to add up.
"""

from typing import Any

import keras
import numpy as np

from hxzoo import layers
from hxzoo.graph.walk import operations

_STOCK = keras.layers
_KERNELS = (
    *(_STOCK.Dense, _STOCK.EinsumDense, _STOCK.Conv1D, _STOCK.Conv2D, _STOCK.Conv3D),
    *(_STOCK.DepthwiseConv1D, _STOCK.DepthwiseConv2D, _STOCK.SeparableConv1D),
    *(_STOCK.SeparableConv2D, _STOCK.Conv1DTranspose, _STOCK.Conv2DTranspose),
    *(_STOCK.Conv3DTranspose, layers.PHDense, layers.PHConv1D, layers.PHConv2D, layers.PHConv3D),
)
_IDLE = ("InputLayer", "Identity", "Dropout", "GaussianNoise", "Random", "RandAugment")
_LINEAR = (
    *("Pooling", "Padding", "Cropping", "UpSampling", "Resizing", "CenterCrop", "Flatten"),
    *("Reshape", "Permute", "RepeatVector", "Add", "Subtract", "Average", "Concatenate"),
    *("Maximum", "Minimum", "LeakyReLU", "PReLU"),
)
_ACTIVATIONS = (keras.activations.linear, keras.activations.relu, keras.activations.leaky_relu)


def _is_stock(layer: Any, words: tuple[str, ...] = ("",)) -> bool:
    kind = type(layer)
    stock = isinstance(layer, _STOCK.Layer) and kind.__module__.startswith("keras.")
    return stock and any(word in kind.__name__ for word in words)


def _is_linear(layer: Any) -> bool | None:
    """None where only running it can tell."""
    if hasattr(layer, "dynamic_linear"):
        return layer.dynamic_linear
    if isinstance(layer, (*_KERNELS, _STOCK.Activation)):
        return getattr(layer, "bias", None) is None and layer.activation in _ACTIVATIONS
    if isinstance(layer, _STOCK.ReLU):
        return layer.max_value is None
    if isinstance(layer, _STOCK.Rescaling):
        return not np.any(layer.offset)
    if isinstance(layer, _STOCK.Lambda) or not _is_stock(layer):
        return None
    return _is_stock(layer, _IDLE + _LINEAR) and not _is_stock(layer, ("Attention",))


def _refusal(layer: Any) -> ValueError:
    return ValueError(
        f"Layer {layer.name!r} ({type(layer).__name__}) is not dynamic linear, so the model has no "
        "exact explanation. A bias, a centred norm or an activation other than ReLU breaks that; "
        "`hxzoo.convert` turns an ordinary network into one without them."
    )


def check_layers(leaves: list[Any]) -> layers.PixelEncoding | None:
    """Refuse the first layer that is surely not dynamic linear; return the encoding, if any."""
    working = [layer for layer in leaves if not _is_stock(layer, _IDLE)]
    for index, layer in enumerate(working):
        if _is_linear(layer) is False:
            raise _refusal(layer)
        if index and isinstance(layer, layers.PixelEncoding):
            raise ValueError(
                f"{layer.name!r} must be the model's first layer, but {working[0].name!r} comes "
                "before it. Apply that to the pictures first, and explain the rest."
            )
    return working[0] if working and isinstance(working[0], layers.PixelEncoding) else None


def has_pixel_maps(leaves: list[Any]) -> bool:
    """Whether these layers pass `check_layers`, and start with an encoding."""
    try:
        return check_layers(leaves) is not None
    except ValueError:
        return False


def check_sums(leaves: list[Any], contributions: np.ndarray, expected: np.ndarray) -> None:
    """Refuse contributions (B, T, ...) that miss `expected` (B, T) by more than rounding could."""
    flat = contributions.reshape(*expected.shape, -1)
    if not np.isfinite(expected).all():
        raise ValueError("The model's outputs are not finite, so there is nothing to explain.")
    short = any("16" in getattr(layer, "compute_dtype", "") for layer in leaves)
    allowed = (0.1 if short else 1e-3) * (np.abs(flat).sum(-1) + np.abs(expected)) + 1e-5
    if (np.abs(flat.sum(-1) - expected) > allowed).any():
        for layer in leaves:
            if _is_linear(layer) is None:
                raise _refusal(layer)
        raise ValueError(
            "The contributions do not add up to the output, so the model is not dynamic linear. "
            "Look for a LogitLayer that is not last, or for an operation between its layers."
        )


def check_model(model: keras.Model) -> layers.PixelEncoding | None:
    """Refuse a model that is surely not dynamic linear; return its encoding, if any."""
    return check_layers(operations(model))


def explains_pixels(model: keras.Model) -> bool:
    """Whether a model passes `check_model`, and starts with an encoding."""
    return has_pixel_maps(operations(model))


def check_totals(model: keras.Model, contributions: np.ndarray, expected: np.ndarray) -> None:
    """Refuse contributions (B, T, ...) that miss `expected` (B, T) by more than rounding could."""
    check_sums(operations(model), contributions, expected)
