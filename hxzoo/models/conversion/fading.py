"""Layers that are the original's at share 0, and our ordinary ones at share 1."""

from typing import Any

import keras
import numpy as np
from keras import ops

from hxzoo import layers
from hxzoo.ops.bcos import partly_bcos
from hxzoo.typing import Shape, Tensor


class Fade(keras.layers.Layer):
    """Holds the one share that all of a network's fading layers read."""

    def __init__(self) -> None:
        super().__init__(dtype="float32", name="fade")
        self.share = self.add_weight((), "zeros", trainable=False, autocast=False, name="share")
        self.built = True


class _Fading(keras.layers.Layer):
    dynamic_linear = False

    def __init__(self, fade: Fade, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fade = fade

    @property
    def share(self) -> Tensor:
        return ops.convert_to_tensor(self.fade.share)

    def narrow(self, x: Tensor) -> Tensor:
        return ops.cast(x, self.compute_dtype)


class FadingConv(_Fading, layers.PHBcosConv2D):
    """The cosine factor comes in as an exponent that grows."""

    def transform(self, x: Tensor) -> Tensor:
        share = self.narrow(self.share)
        return partly_bcos(x, self.prepared(), self.window, self.b, self.scale, share)


class FadingHead(_Fading, layers.PHConv2D):
    """A linear head, beside which the original's bias and the classes' common filter fade out."""

    common: np.ndarray
    offset: np.ndarray

    def transform(self, x: Tensor) -> Tensor:
        common, offset = (self.narrow(np.float32(part)) for part in (self.common, self.offset))
        return super().transform(x) + self.narrow(1 - self.share) * (ops.matmul(x, common) + offset)


class Centred(keras.constraints.Constraint):
    """Keeps the mean of the classes' filters at zero."""

    def __call__(self, kernel: Tensor) -> Tensor:
        return kernel - ops.mean(kernel, axis=-1, keepdims=True)


class FadingPositionNorm(_Fading, layers.CenteredPositionNorm):
    """A layer norm whose beta fades out."""

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.beta = self.add_weight(input_shape[-1:], "zeros", name="beta")

    def call(self, inputs: Tensor) -> Tensor:
        return super().call(inputs) + self.narrow(1 - self.share) * self.beta


class FadingNorm(_Fading, layers.UncenteredBatchNorm):
    """A batch norm whose centring and beta fade out."""

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        options = {"shape": input_shape[-1:], "initializer": "zeros", "autocast": False}
        self.beta = self.add_weight(name="beta", **options)
        self.moving_mean = self.add_weight(name="moving_mean", trainable=False, **options)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        scaled, mean = super().call(inputs, training), self.moving_mean.value
        if training:
            moving, mean = mean, ops.mean(ops.cast(scaled, self.variable_dtype), axis=(0, 1, 2))
            self.moving_mean.assign(
                moving + (1 - self.momentum) * (ops.stop_gradient(mean) - moving)
            )
        return scaled + self.narrow((1 - self.share) * (self.beta.value - mean))

    def initialise(self, gain: np.ndarray, offset: np.ndarray) -> None:
        """Compute gain · x + offset in inference."""
        self.gamma.assign(gain * np.sqrt(1 + self.epsilon))
        self.beta.assign(offset)

    def calibrate(self, mean: np.ndarray, deviation: np.ndarray) -> None:
        """Give outputs of this mean and deviation in training, and the same as now in inference."""
        gain = self.gamma.numpy() / np.sqrt(self.moving_variance.numpy() + self.epsilon)
        variance = np.square(deviation / np.maximum(np.abs(gain), deviation * 1e-4 + 1e-30))
        self.gamma.assign(gain * np.sqrt(variance + self.epsilon))
        self.moving_variance.assign(variance)
        self.moving_mean.assign(self.moving_mean.numpy() + mean - self.beta.numpy())
        self.beta.assign(mean)


class Crossfade(_Fading):
    """[old, new] -> their blend."""

    def call(self, inputs: list[Tensor]) -> Tensor:
        old, new = inputs
        return old * self.narrow(1 - self.share) + new * self.narrow(self.share)

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return input_shape[0]
