"""The pieces that the builders and the head share, for B-cos and plain networks alike."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import keras
import numpy as np

from hxzoo import layers
from hxzoo.arguments import one_of
from hxzoo.typing import Ints, Tensor

Algebra: TypeAlias = str | np.ndarray
DType: TypeAlias = str | keras.DTypePolicy | None

_NORMS = {
    None: None,
    "batch": layers.UncenteredBatchNorm,
    "position": layers.UncenteredPositionNorm,
    "layer": layers.UncenteredLayerNorm,
}


@dataclass(frozen=True)
class Blocks:
    """Applies layers of one kind. `b=None` is a plain network: batch norm, ReLU, and no MaxOut."""

    n: int = 1
    algebra: Algebra = "learned"
    b: float | None = 2
    max_out: int = 1
    norm_name: str | None = None
    dtype: DType = None

    def encode(self, image_size: Ints | None) -> tuple[Tensor, Tensor]:
        """The input, RGB of any size, and its six channels."""
        images = keras.Input((None, None, 3), name="images")
        return images, layers.PixelEncoding(image_size, dtype=self.dtype, name="encoding")(images)

    def conv(
        self, x: Tensor, filters: int, size: int, name: str, gain: float | None = None, **more: Any
    ) -> Tensor:
        """A convolution. A B-cos one multiplies its output by `gain` / √(size² · channels)."""
        options = {"padding": "same", "n": self.n, "algebra": self.algebra, "dtype": self.dtype}
        options |= more | {"name": name, "data_format": "channels_last"}
        if self.b is None:
            options.setdefault("use_bias", False)
            return layers.PHConv2D(filters, size, **options)(x)
        scale = 1 if gain is None else gain / (size * math.sqrt(x.shape[-1]))
        options |= {"b": self.b, "max_out": self.max_out, "scale": scale}
        return layers.PHBcosConv2D(filters, size, **options)(x)

    def norm(self, x: Tensor, name: str) -> Tensor:
        if self.b is None:
            norm = keras.layers.BatchNormalization
            return norm(momentum=0.9, epsilon=1e-5, dtype=self.dtype, name=name)(x)
        kind = _NORMS[one_of("norm", self.norm_name, _NORMS)]
        return x if kind is None else kind(dtype=self.dtype, name=name)(x)

    def activate(self, x: Tensor, name: str) -> Tensor:
        return keras.layers.ReLU(dtype=self.dtype, name=name)(x) if self.b is None else x

    def pool(self, x: Tensor, size: int, strides: int, name: str, padding: str = "same") -> Tensor:
        options = {"data_format": "channels_last", "dtype": self.dtype, "name": name}
        return keras.layers.AveragePooling2D(size, strides, padding, **options)(x)
