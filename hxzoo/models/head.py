"""A classifier's last layers."""

import math
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from hxzoo import layers
from hxzoo.graph.walk import tap
from hxzoo.typing import Tensor

_FLAT = 1e-3  # of a pixel's value: more than resizing rounds it by, and less than one grey level
_SCALE = 100  # the logit of features of unit size that align fully with a class
_BLANK = 2**-4  # exact in float16 too


@dataclass(frozen=True)
class Head:
    """From a feature map (B, H, W, C) to logits (B, classes).

    Attributes:
        conv: the 1×1 convolution that gives each class's evidence at each place.
        pool: its spatial mean.
        logits: the `LogitLayer`.
    """

    conv: layers.PHBcosConv2D | layers.PHConv2D
    pool: keras.layers.GlobalAveragePooling2D
    logits: layers.LogitLayer

    @staticmethod
    def build(
        channels: int,
        classes: int,
        b: float | None,
        max_out: int,
        linear: bool,
        logits: layers.LogitLayer,
        dtype: str | keras.DTypePolicy | None,
    ) -> "Head":
        """The arguments are those of `Classifier`."""
        options: dict[str, Any] = {"data_format": "channels_last", "dtype": dtype}
        conv: layers.PHBcosConv2D | layers.PHConv2D
        if b is None or linear:
            conv = layers.PHConv2D(classes, 1, use_bias=not linear, name="head_conv", **options)
        else:
            options |= {"b": b, "max_out": max_out, "scale": _SCALE / math.sqrt(channels)}
            conv = layers.PHBcosConv2D(classes, 1, name="head_conv", **options)
        pool = keras.layers.GlobalAveragePooling2D(
            "channels_last", dtype=logits.dtype, name="head_pool"
        )
        return Head(conv, pool, logits)

    def __call__(self, features: Tensor) -> Tensor:
        return self.logits(self.pool(self.conv(features)))

    def tap(self, model: keras.Model, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of the model that it ends, and the `features` of the same pass."""
        maps: list[Tensor] = []
        logits = tap(
            model, images, lambda x, given, _: maps.append(given) if x is self.conv else None
        )
        found = maps[0] if maps else model.backbone(images, training=False)  # its own `call`
        return logits, self.features(found, images)

    def features(self, maps: Tensor, images: Tensor) -> Tensor:
        """(B, C + 1), to tell images apart by.

        They are the spatial mean of the head's input, and a last one that is 0 unless the image is
        blank. A network of photos has seen too much sky for its own features to show that.
        """
        features = ops.mean(ops.cast(maps, self.logits.dtype), axis=(1, 2))
        images = ops.cast(images, self.logits.dtype)
        high, low = ops.max(images, axis=(1, 2)), ops.min(images, axis=(1, 2))
        blank = ops.all(high - low <= _FLAT * ops.abs(high), axis=-1, keepdims=True)
        size = ops.sum(ops.abs(features), axis=-1, keepdims=True)
        return ops.concatenate([features, size * ops.cast(blank, size.dtype)], axis=-1)

    def clear(self) -> None:
        """Mark the head as untrained: keep its random signs, and give all its weights one size."""
        self.conv.components.assign(np.copysign(_BLANK, self.conv.components.numpy()))

    @property
    def is_blank(self) -> bool:
        """Whether it is as `clear` left it. So that state is saved and loaded with the weights."""
        return bool((np.abs(self.conv.components.numpy()) == _BLANK).all())
