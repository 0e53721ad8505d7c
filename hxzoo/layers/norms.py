"""Norms that keep a network one linear map: they divide, and subtract nothing."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from hxzoo.backend.hooks import register
from hxzoo.layers import mode
from hxzoo.typing import Shape, Tensor


def _variance(x: Tensor, axes: Sequence[int], dtype: str) -> Tensor:
    """The variance over `axes`, which are kept, as `dtype`."""
    if keras.backend.standardize_dtype(x.dtype) == "float16":  # sums would overflow
        x = ops.cast(x, dtype)
    count = ops.cast(math.prod(ops.shape(x)[axis] for axis in axes), dtype)

    def mean(values: Tensor) -> Tensor:  # ops.mean would first copy them all to float32
        return ops.cast(ops.sum(values, axes, keepdims=True), dtype) / count

    # The variance is stationary in the mean, so holding the mean changes no gradient.
    centred = x - ops.cast(mean(ops.stop_gradient(x)), x.dtype)
    return mean(centred * centred)


class UncenteredNorm(keras.layers.Layer):
    """x · gamma / √(variance + epsilon), with one gamma for each channel of the last axis.

    Args:
        epsilon: added to the variance, so that a constant input gives a finite output.
        gamma_initializer: the first values of gamma, the factor on each channel.
    """

    dynamic_linear = True

    def __init__(
        self,
        epsilon: float = 1e-5,
        gamma_initializer: str | keras.Initializer = "ones",
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.epsilon = epsilon
        self.gamma_initializer = keras.initializers.get(gamma_initializer)

    def build(self, input_shape: Shape) -> None:
        self.gamma = self.add_weight(
            name="gamma", shape=input_shape[-1:], initializer=self.gamma_initializer, autocast=False
        )

    def factor(self, variance: Tensor) -> Tensor:
        """γ / √(variance + ε), by which the layer multiplies its input."""
        return ops.cast(ops.rsqrt(variance + self.epsilon) * self.gamma.value, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "epsilon": self.epsilon,
            "gamma_initializer": keras.initializers.serialize(self.gamma_initializer),
        }


@register
class UncenteredBatchNorm(UncenteredNorm, mode.Preparable):
    """Divides by each channel's deviation: the batch's in training, a moving one otherwise.

    It gives x · gamma / √(variance + epsilon), in the shape of x.

    Args:
        momentum: the share of the moving variance that a batch leaves as it is.
        **kwargs: `epsilon`, `gamma_initializer`, and those of any Keras layer.
    """

    def __init__(self, momentum: float = 0.9, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.moving_variance = self.add_weight(
            name="moving_variance",
            shape=input_shape[-1:],
            initializer="ones",
            trainable=False,
            autocast=False,
        )

    def prepare(self) -> Tensor:
        return self.factor(self.moving_variance.value)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not (training and self.trainable):
            return inputs * self.prepared()
        axes = tuple(range(len(inputs.shape) - 1))
        variance = ops.reshape(_variance(inputs, axes, self.variable_dtype), (-1,))
        moving = self.moving_variance.value
        rate = ops.where(moving == 0, 1.0, 1 - self.momentum)  # 0 stands for no batch yet
        self.moving_variance.assign(moving + rate * (ops.stop_gradient(variance) - moving))
        return inputs * self.factor(variance)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"momentum": self.momentum}


@register
class UncenteredPositionNorm(UncenteredNorm):
    """Divides each position of (B, ..., C) by the standard deviation of its channels."""

    def call(self, inputs: Tensor) -> Tensor:
        return inputs * self.factor(_variance(mode.held(inputs), (-1,), self.variable_dtype))


@register
class UncenteredLayerNorm(UncenteredNorm):
    """Divides each example of (B, ..., C) by the standard deviation of all its values."""

    def call(self, inputs: Tensor) -> Tensor:
        axes = tuple(range(1, len(inputs.shape)))
        return inputs * self.factor(_variance(mode.held(inputs), axes, self.variable_dtype))
