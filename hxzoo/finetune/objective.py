"""The loss and the metric of a classifier. Both take class numbers, or rows of targets."""

import math
from typing import Any

import keras
from keras import ops

from hxzoo.backend.hooks import register
from hxzoo.typing import Tensor


def target_rows(labels: Tensor, logits: Tensor) -> Tensor:
    """Class numbers or rows of targets, as rows in the shape of `logits`.

    A number that is no class gives NaN, so that one deep in a stream cannot pass for "no class".
    """
    if len(labels.shape) == len(logits.shape) and labels.shape[-1] in (None, logits.shape[-1]):
        return ops.cast(labels, logits.dtype)
    labels = ops.reshape(ops.cast(labels, "int32"), (-1, 1))
    known = ops.logical_and(labels >= 0, labels < max(logits.shape[-1], 2))
    if logits.shape[-1] > 1:
        labels = ops.equal(labels, ops.arange(logits.shape[-1]))
    return ops.where(known, ops.cast(labels, logits.dtype), math.nan)


@register
class SigmoidCrossentropy(keras.losses.Loss):
    """The mean over classes of each logit's binary cross-entropy.

    Unlike softmax, it rewards a large logit and not only a larger one, which is what aligns a B-cos
    network's weights with its input. An image may have any number of labels.

    Args:
        off_target: the target of the classes that an image does not have.
    """

    def __init__(self, off_target: float = 0.02, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.off_target = off_target

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        targets = ops.maximum(target_rows(y_true, y_pred), self.off_target)
        return ops.mean(ops.softplus(y_pred) - targets * y_pred, axis=-1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"off_target": self.off_target}


@register
class Accuracy(keras.metrics.Mean):
    """How often the largest logit is the image's class. A single logit is read by its sign.

    Args:
        name, dtype: as in `keras.metrics.Metric`.
        multi_label: read every logit by its sign, and give the share of labels that are right.
    """

    def __init__(
        self, name: str = "accuracy", dtype: str | None = None, multi_label: bool = False
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self.multi_label = multi_label

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        y_pred = ops.convert_to_tensor(y_pred)
        targets = target_rows(ops.convert_to_tensor(y_true), y_pred)
        if self.multi_label or y_pred.shape[-1] == 1:
            right = ops.equal(targets >= 0.5, y_pred > 0)
        else:
            right = ops.take_along_axis(targets, ops.argmax(y_pred, -1)[:, None], axis=-1) >= 0.5
        super().update_state(ops.mean(ops.cast(right, self.dtype), axis=-1), sample_weight)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"multi_label": self.multi_label}
