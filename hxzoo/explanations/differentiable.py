"""An explanation as tensors that a loss can use."""

from typing import NamedTuple

import keras
from keras import ops

from hxzoo.backend import hooks
from hxzoo.explanations.checks import check_model
from hxzoo.graph.walk import tap
from hxzoo.layers import mode
from hxzoo.typing import Tensor


class ExplanationTensors(NamedTuple):
    """One row of the linear map for each image.

    Attributes:
        logits: (B, classes), all the model's outputs.
        encoded: (B, H, W, 6), the images as [r, g, b, 1 − r, 1 − g, 1 − b].
        weights: (B, H, W, 6), the row.
        activations: the output of the `layer` that was asked for, if any.
    """

    logits: Tensor
    encoded: Tensor
    weights: Tensor
    activations: Tensor = None

    @property
    def contributions(self) -> Tensor:
        """(B, H, W), weights · input at each pixel."""
        return ops.sum(self.weights * self.encoded, axis=-1)


def differentiable_explanation(
    model: keras.Model,
    images: Tensor,
    targets: Tensor = None,
    *,
    through_factors: bool = True,
    layer: keras.Layer | None = None,
) -> ExplanationTensors:
    """What `explain` computes, as tensors with a gradient by the model's weights.

    It works on any backend, inside `compute_loss` or a training loop. The model runs in inference
    mode, so its norms use their stored statistics.

    Args:
        images: a tensor (B, H, W, 3) in 0–255.
        targets: class numbers (B,); or rows (B, classes) that weight the logits, such as +1 for
            one class and −1 for another. By default each image's prediction.
        through_factors: False leaves out the part of the gradient that passes through the dynamic
            factors, which saves nearly half of the work.
        layer: one of the model's, whose output the loss needs too.

    Raises:
        ValueError: if the model has no exact explanations of images.

    Examples:
        >>> class Sparse(hxzoo.models.Classifier):
        ...     def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        ...         why = hxzoo.differentiable_explanation(self, x, y)
        ...         loss = super().compute_loss(x, y, y_pred, sample_weight, training)
        ...         return loss + keras.ops.mean(keras.ops.abs(why.contributions))
    """
    if (encoding := check_model(model)) is None:
        raise ValueError("This needs a model of images, which starts with a PixelEncoding.")
    images = ops.convert_to_tensor(images)
    encoded = encoding(images)

    def run(x: Tensor, hold: object) -> list[Tensor]:
        """The logits, and the output of `layer`."""
        seen: list[Tensor] = []
        with mode.using(gradient="nested", encoded=x, hold=hold):
            y = tap(model, images, lambda one, _, y: seen.append(y) if one is layer else None)
        return [y, *seen[:1]]

    factors: list[Tensor] = []

    def record(factor: Tensor) -> Tensor:
        factors.append(factor)
        return factor

    # The second pass is linear in its input, with the first one's factors.
    first = run(encoded, record) if through_factors else None
    hold = (lambda _: factors.pop(0)) if through_factors else ops.stop_gradient

    def total(x: Tensor) -> tuple[Tensor, list[Tensor]]:
        y, *_ = outputs = run(x, hold)
        rows = ops.argmax(y, axis=-1) if targets is None else ops.convert_to_tensor(targets)
        if len(rows.shape) == 1:
            rows = ops.equal(ops.cast(rows, "int32")[:, None], ops.arange(y.shape[-1]))
        return ops.sum(y * ops.cast(rows, y.dtype)), outputs

    weights, second = hooks.nested_gradient(total, encoded)
    logits, *activations = first or second
    return ExplanationTensors(logits, encoded, weights, *activations)
