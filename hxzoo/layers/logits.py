"""The last layer of a B-cos network."""

import math
from typing import Any

from keras import ops

from hxzoo.arguments import positive
from hxzoo.backend.hooks import register
from hxzoo.layers.encoding import FullPrecision
from hxzoo.typing import Shape, Tensor


@register
class LogitLayer(FullPrecision):
    """x / temperature + bias, where the bias is one constant, the only one in a B-cos network.

    Args:
        bias: by default −log(N − 1), so that with no evidence a class has probability 1/N.
        use_gain: multiply x by `gain`, a weight that starts at 1 and takes no gradient.
    """

    def __init__(
        self,
        temperature: float = 1,
        bias: float | None = None,
        use_gain: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.temperature, self._given_bias = positive("temperature", temperature), bias
        self.gain = self.add_weight((), "ones", trainable=False, name="gain") if use_gain else None

    def build(self, input_shape: Shape) -> None:
        even = -math.log(max(input_shape[-1] - 1, 1))
        self.bias = even if self._given_bias is None else self._given_bias

    @property
    def factor(self) -> float:
        """What x is multiplied by, at present."""
        return (1 if self.gain is None else float(self.gain.numpy())) / self.temperature

    def call(self, inputs: Tensor) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        return (x if self.gain is None else x * self.gain.value) / self.temperature + self.bias

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        own = {"temperature": self.temperature, "bias": self._given_bias}
        return super().get_config() | own | {"use_gain": self.gain is not None}
