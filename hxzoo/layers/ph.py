"""Parameterised hypercomplex (PH) layers: Keras's own, with 1/n of the weights."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from hxzoo.backend.hooks import register
from hxzoo.layers.hypercomplex import Conv, Dense, Hypercomplex
from hxzoo.ops.linear import convolve
from hxzoo.typing import Shape, Tensor


class PH(Hypercomplex):
    """activation(W ∗ x + bias), with W = Σᵢ Aᵢ ⊗ Fᵢ."""

    def __init__(
        self,
        *args: Any,
        activation: str | Callable[[Tensor], Tensor] | None = None,
        use_bias: bool = True,
        bias_initializer: str | keras.Initializer = "zeros",
        bias_regularizer: str | keras.Regularizer | None = None,
        bias_constraint: str | keras.constraints.Constraint | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.activation = keras.activations.get(activation)
        self.use_bias = use_bias
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        self.bias_constraint = keras.constraints.get(bias_constraint)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(
                name="bias",
                shape=(self.width,),
                initializer=self.bias_initializer,
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
            )

    def prepare(self) -> Tensor:
        return ops.cast(self.kernel, self.compute_dtype)

    def transform(self, x: Tensor) -> Tensor:
        y = convolve(x, self.prepared(), self.window)
        return self.activation(y if self.bias is None else ops.add(y, self.bias))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "activation": keras.activations.serialize(self.activation),
            "use_bias": self.use_bias,
            "bias_initializer": keras.initializers.serialize(self.bias_initializer),
            "bias_regularizer": keras.regularizers.serialize(self.bias_regularizer),
            "bias_constraint": keras.constraints.serialize(self.bias_constraint),
        }


@register
class PHDense(Dense, PH):
    """`keras.layers.Dense`, plus `n` and `algebra`: (..., inputs) -> (..., units).

    Args:
        units, activation, use_bias: as in Keras.
        n, algebra: as in `PHConv2D`.
    """

    def __init__(
        self,
        units: int,
        activation: str | Callable[[Tensor], Tensor] | None = None,
        use_bias: bool = True,
        *,
        n: int = 1,
        algebra: str | Tensor = "learned",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            units, activation=activation, use_bias=use_bias, n=n, algebra=algebra, **kwargs
        )


@register
class PHConv1D(Conv, PH):
    """`keras.layers.Conv1D`, plus `n` and `algebra`: (B, L, C) -> (B, L', filters).

    The arguments and the errors are those of `PHConv2D`.
    """

    rank = 1


@register
class PHConv2D(Conv, PH):
    """`keras.layers.Conv2D`, plus `n` and `algebra`: (B, H, W, C) -> (B, H', W', filters).

    Args:
        n, algebra: the kernel is a sum of n Kronecker products, with 1/n of the weights. The
            algebra is "learned", "complex", "quaternion", "tessarine", "dual_quaternion",
            "octonion", or an array (n, n, n).
        filters, kernel_size, strides, padding, data_format, dilation_rate, groups: as in Keras.

    Raises:
        ValueError: if `n` is not that of a named algebra, or as `PHBcosConv2D` does.
    """

    rank = 2


@register
class PHConv3D(Conv, PH):
    """`keras.layers.Conv3D`, plus `n` and `algebra`: (B, D, H, W, C) -> (B, ..., filters).

    The arguments and the errors are those of `PHConv2D`.
    """

    rank = 3
