"""What a vision transformer adds to a CNN. Its tokens stay on their grid, as a map (B, H, W, C)."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from hxzoo.arguments import whole
from hxzoo.backend.hooks import register
from hxzoo.layers import mode
from hxzoo.typing import Shape, Tensor


@register
class GridAttention(keras.layers.Layer):
    """[queries, keys, values] -> softmax(q · kᵀ / √depth) · v, for each of `heads`.

    Explanations hold the attention, which leaves a linear map of the values.

    All three, and the result, are maps (B, H, W, C), where `heads` divides C.
    """

    def __init__(self, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = whole("heads", heads)

    def build(self, input_shape: Sequence[Shape]) -> None:
        self.depth, rest = divmod(input_shape[0][-1], self.heads)
        if rest or len(set(map(tuple, input_shape))) != 1:
            raise ValueError(
                f"{self.name} needs three inputs of one shape, whose channels heads={self.heads} "
                f"divides. Received shapes {input_shape}"
            )

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        shape = ops.shape(inputs[2])
        q, k, v = (ops.reshape(x, (shape[0], -1, self.heads, self.depth)) for x in inputs)
        scores = ops.einsum("bqhd,bkhd->bhqk", mode.held(q) * self.depth**-0.5, mode.held(k))
        return ops.reshape(ops.einsum("bhqk,bkhd->bqhd", ops.softmax(scores), v), shape)

    def lower(self, inputs: Sequence[Tensor]) -> Tensor:
        """Its rule, for `inputs` that are each a `Value`: see `hxzoo.graph.lower`."""
        q, k, v = (x.reshape(-1, self.heads, self.depth) for x in inputs)
        scores = (q * self.depth**-0.5).transpose(2, 1, 3) @ k.transpose(2, 3, 1)
        mixed = scores.apply("softmax").hold() @ v.transpose(2, 1, 3)
        return mixed.transpose(2, 1, 3).reshape(*inputs[2].shape[1:])

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return input_shape[2]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"heads": self.heads}


@register
class SinCosPositions(keras.layers.Layer):
    """Adds fixed sines and cosines of each token's column and row.

    They take part of each logit, which is no pixel's: explanations count it in their `bias`.
    """

    adds_offset = True
    """Tells `explain` that this layer multiplies its constant by `mode.current().offsets`."""

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 4 or input_shape[-1] % 4 or input_shape[-1] < 8:
            raise ValueError(
                f"{self.name} needs a map with a multiple of 4 channels, and 8 at least. "
                f"Received shape {input_shape}"
            )

    def table(self, rows: Tensor, columns: Tensor, channels: int) -> Tensor:
        """(rows, columns, channels), in float32."""
        rates = 1e-4 ** (ops.arange(channels // 4, dtype="float32") / (channels // 4 - 1))
        places = (ops.arange(count, dtype="float32") for count in (columns, rows))
        angles = (place[..., None] * rates for place in ops.meshgrid(*places))
        return ops.concatenate([f(angle) for angle in angles for f in (ops.sin, ops.cos)], -1)

    def call(self, inputs: Tensor) -> Tensor:
        table = self.table(ops.shape(inputs)[1], ops.shape(inputs)[2], inputs.shape[-1])
        if (ones := mode.current().offsets) is not None:
            table = table * ops.cast(ones[:, None, None, None], table.dtype)
        return inputs + ops.cast(table, inputs.dtype)

    def lower(self, x: Tensor) -> Tensor:
        """Its rule, for the `Value` x: see `hxzoo.graph.lower`."""
        return x.offset(lambda: self.table(*x.shape[1:]))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
