"""Whether a model is dynamic linear: each layer gives M(x) · x for some matrix M, and adds nothing.

A layer is judged by its rule in `hxzoo.graph`, or else by its attribute `dynamic_linear`. One with
neither is accepted as long as the contributions add up.
"""

import keras
import numpy as np

from hxzoo.graph import rules
from hxzoo.graph.lowering import Graph, describe, rule_of
from hxzoo.graph.walk import operations
from hxzoo.layers import PixelEncoding


def encoding_of(model: keras.Model) -> PixelEncoding | None:
    """The `PixelEncoding` that a model starts with, if it has one. It may stand nowhere else."""
    working = [x for x in operations(model) if rule_of(x) is not rules.idle]
    for layer in working[1:]:
        if isinstance(layer, PixelEncoding):
            raise ValueError(
                f"{layer.name!r} must be the model's first layer, but {working[0].name!r} comes "
                "before it. Apply that to the images first, and explain the rest."
            )
    return working[0] if working and isinstance(working[0], PixelEncoding) else None


def check_model(model: keras.Model) -> PixelEncoding | None:
    """Refuse a model that is surely not dynamic linear; return its encoding, if any."""
    encoding = encoding_of(model)
    _refuse(model, linear=False)
    return encoding


def explains_pixels(model: keras.Model) -> bool:
    """Whether a model passes `check_model`, and starts with an encoding."""
    try:
        return check_model(model) is not None
    except ValueError:
        return False


def check_totals(model: keras.Model, contributions: np.ndarray, expected: np.ndarray) -> None:
    """Refuse contributions (B, T, ...) that miss `expected` (B, T) by more than rounding could."""
    flat = contributions.reshape(*expected.shape, -1)
    if not np.isfinite(expected).all():
        raise ValueError("The model's outputs are not finite, so there is nothing to explain.")
    short = any("16" in getattr(layer, "compute_dtype", "") for layer in operations(model))
    allowed = (0.1 if short else 1e-3) * (np.abs(flat).sum(-1) + np.abs(expected)) + 1e-5
    if (np.abs(flat.sum(-1) - expected) > allowed).any():
        _refuse(model, linear=None)
        raise ValueError(
            "The contributions do not add up to the output, so the model is not dynamic linear. "
            "Look for a bias, a LogitLayer that is not last, or a factor without `mode.held`."
        )


def _refuse(model: keras.Model, linear: bool | None) -> None:
    """Name the first layer on an explanation's way whose linearity is `linear`."""
    unsure = False
    for value in Graph(model).explained() if Graph.can_read(model) else ():
        unsure |= value.linear is None  # such a layer may hold a factor of a later product
        if value.linear is linear and not (unsure and value.kind in ("multiply", "matmul")):
            raise ValueError(
                f"{describe(value.layer)} is not dynamic linear, so the model has no exact "
                "explanation. A bias, batch normalisation or an activation other than ReLU breaks "
                "that; `hxzoo.convert` turns an ordinary network into one without them."
            )
