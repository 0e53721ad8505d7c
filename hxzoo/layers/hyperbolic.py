"""Layers whose outputs are points of a manifold."""

import math
from typing import Any

import keras
from keras import ops

from hxzoo import manifolds
from hxzoo.arguments import whole
from hxzoo.backend.hooks import register
from hxzoo.manifolds.base import check_curvature
from hxzoo.manifolds.vectors import widen
from hxzoo.ops import epsilon
from hxzoo.typing import Shape, Tensor


@register
class Curvature(keras.Layer):
    """A learned curvature, c = exp(w) + ε, which no update can make negative.

    Give one instance to all the layers that work in one space, as their `curvature`, and give its
    `value` method to `manifolds.get`.

    Args:
        initial: the first value of c.
    """

    def __init__(self, initial: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.initial = check_curvature(initial)
        self.log_curvature = self.add_weight(
            name="log_curvature",
            shape=(),
            initializer=keras.initializers.Constant(math.log(self.initial)),
            autocast=False,
        )
        self.built = True

    def value(self) -> Tensor:
        """The scalar c."""
        return ops.exp(self.log_curvature) + epsilon.CURVATURE

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "initial": self.initial}


@register
class HyperbolicDense(keras.Layer):
    """The linear layer of a manifold: h = exp₀(log₀(x) · kernel), y = exp_h(P_{o→h} bias).

    Both weights are Euclidean, so any optimizer trains them. Under mixed precision the layer
    still computes and returns float32: in half precision, points near the rim fall together.

    Args:
        units: the dimension d′ of the output space.
        geometry: "hyperboloid", "poincare" or "euclidean", for which this is a plain dense layer.
        curvature: a number c > 0, or a `Curvature` layer to learn it.
        tangent_inputs: whether inputs are ordinary features, taken as log₀(x), and not points.
        use_bias, kernel_initializer, bias_initializer, kernel_regularizer: as in `Dense`.

    Shapes:
        (..., d) -> (..., d′). A point of the hyperboloid has one more coordinate.
    """

    def __init__(
        self,
        units: int,
        geometry: str = "hyperboloid",
        curvature: float | Curvature = 1.0,
        tangent_inputs: bool = False,
        use_bias: bool = True,
        kernel_initializer: str | keras.Initializer = "glorot_uniform",
        bias_initializer: str | keras.Initializer = "zeros",
        kernel_regularizer: str | keras.Regularizer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.units = whole("units", units)
        self.geometry = geometry
        self.curvature = (
            curvature if isinstance(curvature, Curvature) else check_curvature(curvature)
        )
        self.tangent_inputs = tangent_inputs
        self.use_bias = use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.manifold = manifolds.get(
            geometry, curvature.value if isinstance(curvature, Curvature) else curvature
        )
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        extra = 0 if self.tangent_inputs else self.manifold.extra_dims
        if input_shape[-1] is None or input_shape[-1] <= extra:
            raise ValueError(
                f"The inputs' last axis needs a known size of at least {extra + 1}. "
                f"Received: input_shape={input_shape}"
            )
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: input_shape[-1]})
        self.kernel = self.add_weight(
            name="kernel",
            shape=(input_shape[-1] - extra, self.units),
            initializer=self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            autocast=False,
        )
        if self.use_bias:
            self.bias = self.add_weight(
                name="bias", shape=(self.units,), initializer=self.bias_initializer, autocast=False
            )

    def call(self, inputs: Tensor) -> Tensor:
        space = self.manifold
        tangent = inputs if self.tangent_inputs else space.to_tangent(inputs)
        kernel = widen(self.kernel)
        points = space.from_tangent(ops.cast(tangent, kernel.dtype) @ kernel)
        return space.mobius_add(points, space.from_tangent(self.bias)) if self.use_bias else points

    def compute_output_spec(self, inputs: Tensor) -> Tensor:
        dtype = "float64" if self.variable_dtype == "float64" else "float32"
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units + self.manifold.extra_dims)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "geometry": self.geometry,
            "curvature": self.curvature,  # Keras serialises it, and so sees that it is shared
            "tangent_inputs": self.tangent_inputs,
            "use_bias": self.use_bias,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "bias_initializer": keras.initializers.serialize(self.bias_initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "HyperbolicDense":
        curvature = config["curvature"]
        if isinstance(curvature, dict):
            curvature = keras.saving.deserialize_keras_object(curvature)
        return cls(**{**config, "curvature": curvature})
