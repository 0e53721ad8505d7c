"""The pieces that the builders and the head share, for B-cos and plain networks alike."""

import math
from dataclasses import dataclass, replace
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
    "centered_position": layers.CenteredPositionNorm,
    "centered_layer": layers.CenteredLayerNorm,
}


@dataclass(frozen=True)
class Blocks:
    """Applies layers of one kind. `b=None` is a plain network, which has no MaxOut.

    A plain network has `activation`, and batch norm, or layer norm for "centered_position".
    """

    n: int = 1
    algebra: Algebra = "learned"
    b: float | None = 2
    max_out: int = 1
    norm_name: str | None = None
    dtype: DType = None
    activation: str = "relu"
    epsilon: float = 1e-5

    @property
    def real(self) -> "Blocks":
        """The same with real-valued kernels."""
        return replace(self, n=1, algebra="learned")

    def encode(self, image_size: Ints | None) -> tuple[Tensor, Tensor]:
        """The input, RGB of any size, and its six channels."""
        images = keras.Input((None, None, 3), name="images")
        return images, layers.PixelEncoding(image_size, dtype=self.dtype, name="encoding")(images)

    def conv(
        self, x: Tensor, filters: int, size: int, name: str, gain: float | None = None, **more: Any
    ) -> Tensor:
        """A convolution. A B-cos one multiplies its output by `gain` / √(size² · channels)."""
        options: dict[str, Any] = {"padding": "same", "n": self.n, "algebra": self.algebra}
        options |= {"dtype": self.dtype} | more | {"name": name, "data_format": "channels_last"}
        if self.b is None:
            options.setdefault("use_bias", False)
            return layers.PHConv2D(filters, size, **options)(x)
        scale = 1 if gain is None else gain / (size * math.sqrt(x.shape[-1]))
        options |= {"b": self.b, "max_out": self.max_out, "scale": scale}
        return layers.PHBcosConv2D(filters, size, **options)(x)

    def norm(self, x: Tensor, name: str) -> Tensor:
        kind: Any = _NORMS[one_of("norm", self.norm_name, _NORMS)]
        options = {"epsilon": self.epsilon, "dtype": self.dtype, "name": name}
        if self.b is not None:
            return x if kind is None else kind(**options)(x)
        if kind is layers.CenteredPositionNorm:
            return keras.layers.LayerNormalization(**options)(x)
        return keras.layers.BatchNormalization(momentum=0.9, **options)(x)

    def activate(self, x: Tensor, name: str) -> Tensor:
        if self.b is not None:
            return x
        if self.activation == "relu":
            return keras.layers.ReLU(dtype=self.dtype, name=name)(x)
        return keras.layers.Activation(self.activation, dtype=self.dtype, name=name)(x)

    def pool(self, x: Tensor, size: int, strides: int, name: str, padding: str = "same") -> Tensor:
        options = {"data_format": "channels_last", "dtype": self.dtype, "name": name}
        return keras.layers.AveragePooling2D(size, strides, padding, **options)(x)

    def halve(self, x: Tensor, size: int, name: str) -> Tensor:
        """Pooling of stride 2 without padding: the maximum in a plain network, or else the mean."""
        kind = keras.layers.MaxPooling2D if self.b is None else keras.layers.AveragePooling2D
        return kind(size, 2, data_format="channels_last", dtype=self.dtype, name=name)(x)

    def add(self, x: Tensor, y: Tensor, name: str) -> Tensor:
        return keras.layers.Add(dtype=self.dtype, name=name)([x, y])

    def stem(self, x: Tensor, filters: int, gain: float | None = None) -> Tensor:
        """The 7×7 convolution and the pooling with which ResNet and DenseNet quarter an image."""
        x = self.conv(x, filters, 7, "stem_conv", gain, strides=2, padding=3)
        x = self.activate(self.norm(x, "stem_norm"), "stem_relu")
        x = keras.layers.ZeroPadding2D(1, "channels_last", dtype=self.dtype, name="stem_pad")(x)
        return self.halve(x, 3, "stem_pool")

    def mlp(self, x: Tensor, hidden: int, name: str, rescale: bool) -> Tensor:
        """Two 1×1 convolutions. `rescale` makes up for B-cos ones' fading at random weights."""
        width = x.shape[-1]
        x = self.activate(self.conv(x, hidden, 1, f"{name}_expand"), f"{name}_activation")
        gain = hidden * math.sqrt(width) / 8 if rescale else None
        return self.conv(x, width, 1, f"{name}_project", gain)
