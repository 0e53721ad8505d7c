"""Keras's own losses and metrics, most of which expect probabilities, on a model of logits."""

import inspect
from typing import Any

import keras
import numpy as np
from keras import ops

from hxzoo.backend.hooks import register
from hxzoo.finetune.objective import Accuracy, target_rows
from hxzoo.typing import Tensor

_NEED_PROBABILITIES = ("kld", "poisson", "dice", "tversky", "generalizedcross")
_TAKE_LOGITS = ("CategoricalAccuracy", "Hinge", "OneHot")


def _is_stock(thing: object) -> bool:
    return getattr(thing, "__module__", "").startswith("keras.")


def _as_object(given: Any, module: Any) -> Any:
    """The instance of the class in `module` that a name, or one of its functions, stands for."""
    found = module.get(given) if isinstance(given, str) else given
    if isinstance(given, str) and not inspect.isfunction(found):
        found.name = given.lower()  # and not Keras's "precision_1", in a second model
    if not (inspect.isfunction(found) and _is_stock(found)):
        return found
    classes = {name.lower(): getattr(module, name) for name in dir(module) if name[0].isupper()}
    kind = classes.get(found.__name__.replace("_", ""))
    return kind(name=given if isinstance(given, str) else found.__name__) if kind else found


def _from_logits(thing: Any) -> Any:
    config = thing.get_config()
    return thing if config["from_logits"] else thing.from_config(config | {"from_logits": True})


def loss_on_logits(loss: Any) -> Any:
    """`loss`, as it has to be for logits."""
    loss = _as_object(loss, keras.losses)
    if not _is_stock(loss) or inspect.isfunction(loss):
        return loss
    if "from_logits" in loss.get_config():
        return _from_logits(loss)
    if any(word in type(loss).__name__.lower() for word in _NEED_PROBABILITIES):
        raise ValueError(
            f"{type(loss).__name__} expects probabilities, and a classifier gives logits. "
            "Pass a function that applies a softmax or a sigmoid first."
        )
    return loss


def metric_on_logits(metric: Any) -> Any:
    """`metric`, as it has to be for logits. One that was set up for them stays as it is."""
    if metric in ("accuracy", "acc") or type(metric) is keras.metrics.Accuracy:
        return Accuracy(getattr(metric, "name", metric))
    metric = _as_object(metric, keras.metrics)
    if not (_is_stock(metric) and isinstance(metric, keras.Metric)):
        return metric
    if isinstance(metric, keras.metrics.MeanMetricWrapper) and "fn" in metric.get_config():
        return metric  # the user's own function
    config = metric.get_config()
    threshold = config.get(
        "threshold", None if "num_thresholds" in config else config.get("thresholds")
    )
    for_logits = config.get("from_logits") or (threshold is not None and np.min(threshold) <= 0)
    if for_logits or any(word in type(metric).__name__ for word in _TAKE_LOGITS):
        return metric
    return OnProbabilities(metric)


def _spread(logits: Tensor, exclusive: bool) -> Tensor:
    """In the order of the probabilities, but never so near 0 or 1 that a curve's grid ties them."""
    if exclusive:
        others = logits[:, None] - 1e9 * ops.eye(logits.shape[-1], dtype=logits.dtype)
        logits = logits - ops.logsumexp(others, axis=-1)
    return 0.5 + 0.5 * ops.softsign(logits / 4)


@register
class OnProbabilities(keras.Metric):
    """Gives a metric the softmax of the logits, or their sigmoids where labels are independent.

    Class numbers become rows of targets. Of two classes, they name the second as the positive one.
    """

    def __init__(self, metric: keras.Metric, multi_label: bool = False) -> None:
        super().__init__(name=metric.name)
        self.metric, self.multi_label = metric, multi_label

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        y_true, width = ops.convert_to_tensor(y_true), y_pred.shape[-1]
        chances = ops.sigmoid(y_pred) if self.multi_label or width == 1 else ops.softmax(y_pred)
        if "num_thresholds" in self.metric.get_config():
            chances = _spread(y_pred, exclusive=not self.multi_label and width > 1)
        if "Sparse" not in type(self.metric).__name__:
            numbers = len(y_true.shape) == 1 or y_true.shape[-1] == 1
            y_true, config = target_rows(y_true, y_pred), self.metric.get_config()
            by_class = config.get("class_id") is not None or config.get("multi_label")
            by_class = by_class or config.get("top_k") or config.get("average")
            by_class = by_class or "Categorical" in type(self.metric).__name__
            if numbers and width == 2 and not by_class:
                y_true, chances = y_true[:, 1:], chances[:, 1:]
        self.metric.update_state(y_true, chances, sample_weight=sample_weight)

    def result(self) -> Tensor:
        return self.metric.result()

    def reset_state(self) -> None:
        self.metric.reset_state()

    def get_config(self) -> dict[str, Any]:
        return {"metric": keras.metrics.serialize(self.metric), "multi_label": self.multi_label}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "OnProbabilities":
        return cls(keras.metrics.deserialize(config["metric"]), config["multi_label"])
