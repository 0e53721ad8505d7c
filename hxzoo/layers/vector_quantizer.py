"""Vector quantisation with a straight-through gradient."""

from typing import Any

import keras
from keras import ops

from hxzoo.arguments import real, whole
from hxzoo.backend.hooks import register
from hxzoo.manifolds.vectors import dot, norm, widen
from hxzoo.typing import Shape, Tensor


@register
class VectorQuantizer(keras.Layer):
    """Replaces each vector z on the last axis with the nearest of `num_codes` learned codes e.

        forward: y = e;    backward: ∂y/∂z = 1
        loss = mean(‖sg z − e‖² + β ‖z − sg e‖²)

    The layer adds that loss to its model's. It works in float32 also under mixed precision, so
    that rounding does not change which code is nearest.

    Args:
        num_codes: the size M of the codebook.
        commitment: β ≥ 0.
        unit_length: whether vectors and codes are first scaled to length 1, so that the nearest
            code is the one at the smallest angle.
        codebook_initializer: the first codes, of shape (M, D).
    """

    def __init__(
        self,
        num_codes: int,
        commitment: float = 0.25,
        unit_length: bool = False,
        codebook_initializer: str | keras.Initializer = "he_normal",
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.num_codes = whole("num_codes", num_codes)
        self.commitment = real("commitment", commitment)
        self.unit_length = unit_length
        self.codebook_initializer = keras.initializers.get(codebook_initializer)

    def build(self, input_shape: Shape) -> None:
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: input_shape[-1]})
        self.codebook = self.add_weight(
            name="codebook",
            shape=(self.num_codes, input_shape[-1]),
            initializer=self.codebook_initializer,
            autocast=False,
        )

    def _scaled(self, vectors: Tensor) -> Tensor:
        vectors = widen(vectors)
        return vectors / norm(vectors) if self.unit_length else vectors

    def codes(self) -> Tensor:
        """The codes as they are compared and returned: (M, D)."""
        return self._scaled(self.codebook)

    def distances(self, inputs: Tensor) -> Tensor:
        """‖z − e‖² from the `inputs` (..., D) to every code: (..., M)."""
        z, codes = self._scaled(inputs), self.codes()
        return dot(z, z) + dot(codes, codes)[:, 0] - ops.matmul(z, 2 * ops.transpose(codes))

    def symbols(self, inputs: Tensor) -> Tensor:
        """The index (...) of the code that is nearest to each of the `inputs` (..., D)."""
        if self.unit_length:  # the largest product is the smallest angle, at any length of z
            return ops.argmax(ops.matmul(widen(inputs), ops.transpose(self.codes())), axis=-1)
        return ops.argmin(self.distances(inputs), axis=-1)

    def penalty(self, inputs: Tensor, chosen: Tensor) -> Tensor:
        """The scalar loss of replacing `inputs` with the codes `chosen`, both (..., D)."""
        z = self._scaled(inputs)
        code_gap, input_gap = ops.stop_gradient(z) - chosen, z - ops.stop_gradient(chosen)
        return ops.mean(dot(code_gap, code_gap) + self.commitment * dot(input_gap, input_gap))

    def call(self, inputs: Tensor) -> Tensor:
        chosen = ops.take(self.codes(), self.symbols(inputs), axis=0)
        self.add_loss(self.penalty(inputs, chosen))
        z = self._scaled(inputs)
        return ops.cast(straight_through(chosen, z), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_codes": self.num_codes,
            "commitment": self.commitment,
            "unit_length": self.unit_length,
            "codebook_initializer": keras.initializers.serialize(self.codebook_initializer),
        }


def straight_through(hard: Tensor, soft: Tensor) -> Tensor:
    """Exactly the value of `hard`, with the gradient of `soft`."""
    return ops.stop_gradient(hard) + (soft - ops.stop_gradient(soft))
