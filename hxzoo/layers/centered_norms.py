"""Norms that subtract the mean, which is linear, and divide by a held standard deviation."""

from collections.abc import Sequence

from keras import ops

from hxzoo.backend.hooks import register
from hxzoo.layers import mode
from hxzoo.layers.norms import UncenteredNorm
from hxzoo.typing import Tensor


class CenteredNorm(UncenteredNorm):
    """(x − mean) · gamma / √(variance + epsilon), with no bias."""

    def axes(self, rank: int) -> Sequence[int]:
        raise NotImplementedError

    def call(self, inputs: Tensor) -> Tensor:
        axes, x = tuple(self.axes(len(inputs.shape))), ops.cast(inputs, self.variable_dtype)
        x = x - ops.mean(x, axes, keepdims=True)
        variance = ops.mean(ops.square(mode.held(x)), axes, keepdims=True)
        return ops.cast(x, self.compute_dtype) * self.factor(variance)

    def _lower(self, x: Tensor) -> Tensor:
        axes = self.axes(len(x.shape))
        x = x - x.mean(*axes)
        variance = x.apply("power", 2).mean(*axes)
        return x * (variance + self.epsilon).apply("power", -0.5).hold() * self.gamma


@register
class CenteredPositionNorm(CenteredNorm):
    """Standardises the channels of each position of (B, ..., C), as transformers do."""

    lower = CenteredNorm._lower

    def axes(self, rank: int) -> Sequence[int]:
        return [rank - 1]


@register
class CenteredLayerNorm(CenteredNorm):
    """Standardises all the values of each example of (B, ..., C): a group norm with one group."""

    lower = CenteredNorm._lower

    def axes(self, rank: int) -> Sequence[int]:
        return range(1, rank)
