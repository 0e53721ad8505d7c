"""Layers that multiply their input by a factor, which explanations take for a constant."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from hxzoo.arguments import one_of
from hxzoo.backend.hooks import register
from hxzoo.layers import mode
from hxzoo.typing import Shape, Tensor

GATES = {
    "gelu": ("normal_cdf", 0),
    "silu": ("sigmoid", 0),
    "hard_silu": ("hard_sigmoid", 0),
    "relu6": ("cap", 6),
}
"""Each activation that is x · f(x), with f's name and parameter in `hxzoo.graph`."""

_FACTORS = {
    "gelu": lambda x: (1 + ops.erf(x * 0.5**0.5)) / 2,
    "silu": ops.sigmoid,
    "hard_silu": ops.hard_sigmoid,
    "relu6": lambda x: ops.cast(x > 0, x.dtype) * 6 / ops.maximum(x, 6),
}


@register
class GatedActivation(keras.layers.Layer):
    """An activation of the form x · f(x), whose explanation holds f(x), as a ReLU's holds its step.

    Args:
        activation: "gelu", "silu", "hard_silu" or "relu6". The outputs are Keras's own.
    """

    def __init__(self, activation: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.function = one_of("activation", activation, GATES)

    def call(self, inputs: Tensor) -> Tensor:
        if mode.current().gradient in ("true", "none"):
            return keras.activations.get(self.function)(inputs)
        return inputs * mode.held(_FACTORS[self.function](inputs))

    def lower(self, x: Tensor) -> Tensor:
        """Its rule, for the `Value` x: see `hxzoo.graph.lower`."""
        return x.gate(*GATES[self.function])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"activation": self.function}


@register
class Gate(keras.layers.Layer):
    """[x, gate] -> x · gate, as in squeeze-and-excitation. Any layers may make the gate."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        x, gate = inputs
        return x * mode.held(gate)

    def lower(self, inputs: Sequence[Tensor]) -> Tensor:
        """Its rule, for `inputs` that are each a `Value`: see `hxzoo.graph.lower`."""
        return inputs[0] * inputs[1].hold()

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return input_shape[0]


@register
class ChannelScale(keras.layers.Layer):
    """Multiplies each channel by a learned `gamma`, which starts at `initial`."""

    def __init__(self, initial: float = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.initial = float(initial)

    def build(self, input_shape: Shape) -> None:
        initializer = keras.initializers.Constant(self.initial)
        self.gamma = self.add_weight(input_shape[-1:], initializer, name="gamma")

    def call(self, inputs: Tensor) -> Tensor:
        return inputs * self.gamma

    def lower(self, x: Tensor) -> Tensor:
        """Its rule, for the `Value` x: see `hxzoo.graph.lower`."""
        return x * self.gamma

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"initial": self.initial}
