"""PHB-cos layers: each is a linear map of its input, whose rows grow as they align with it."""

import math
from typing import Any

import keras

from hxzoo.arguments import whole
from hxzoo.layers import mode
from hxzoo.layers.hypercomplex import Conv, Dense, Hypercomplex
from hxzoo.ops.bcos import bcos, unit_kernel
from hxzoo.typing import Tensor

register = keras.saving.register_keras_serializable(package="hxzoo")


class PHBcos(Hypercomplex):
    """scale · y · |y / ‖patch‖|^(b − 1), with y = MaxOut(Ŵ ∗ x).

    Ŵ is W = Σᵢ Aᵢ ⊗ Fᵢ with each unit's weights scaled to unit norm. There is no bias.

    Args:
        b: the pressure to align, at least 1. At 1 the layer is linear, but for MaxOut.
        max_out: each output is the largest of this many adjacent units.
        scale: a constant factor on the output.
    """

    dynamic_linear = True

    def __init__(
        self, *args: Any, b: float = 2, max_out: int = 1, scale: float = 1, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        if not 1 <= b < math.inf:
            raise ValueError(f"`b` must be a number of at least 1. Received: {b!r}")
        if not 0 < scale < math.inf:
            raise ValueError(f"`scale` must be a positive number. Received: {scale!r}")
        self.b, self.max_out, self.scale = float(b), whole("max_out", max_out), float(scale)

    def prepare(self) -> Tensor:
        return unit_kernel(self.kernel, self.max_out, self.window.groups, self.compute_dtype)

    def transform(self, x: Tensor) -> Tensor:
        gradient = mode.current().gradient
        return bcos(x, self.prepared(), self.window, self.b, self.max_out, self.scale, gradient)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"b": self.b, "max_out": self.max_out, "scale": self.scale}


@register
class PHBcosDense(Dense, PHBcos):
    """A `PHBcos` layer in the shape of `Dense`: (..., inputs) -> (..., units)."""


@register
class PHBcosConv1D(Conv, PHBcos):
    """A `PHBcos` layer in the shape of `Conv1D`: (B, L, C) -> (B, L', filters)."""

    rank = 1


@register
class PHBcosConv2D(Conv, PHBcos):
    """A `PHBcos` layer in the shape of `Conv2D`: (B, H, W, C) -> (B, H', W', filters)."""

    rank = 2


@register
class PHBcosConv3D(Conv, PHBcos):
    """A `PHBcos` layer in the shape of `Conv3D`: (B, D, H, W, C) -> (B, D', H', W', filters)."""

    rank = 3
