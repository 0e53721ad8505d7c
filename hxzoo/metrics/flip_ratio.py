"""How often binary weights flip: the figure to watch when choosing Bop's γ and τ."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from hxzoo.backend.hooks import register
from hxzoo.optimizers import Bop, Router
from hxzoo.typing import Shape, Tensor


@register
class FlipRatio(keras.metrics.Metric):
    """The mean fraction of a tensor's entries that differ from one `update_state` to the next.

    It is for your own training loop. With `fit`, use `FlipRatioLogger`.

    Args:
        shape: the shape of the tensor to watch.
        name, dtype: as in `keras.metrics.Metric`.
    """

    def __init__(self, shape: Shape, name: str = "flip_ratio", dtype: str | None = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self.shape = tuple(shape)
        self.previous = self.add_variable(self.shape, "zeros", name="previous", aggregation="mean")
        self.total = self.add_variable((), "zeros", name="total", aggregation="mean")
        self.count = self.add_variable((), "zeros", name="count", aggregation="mean")

    def update_state(self, values: Tensor) -> None:
        values = ops.cast(ops.stop_gradient(ops.convert_to_tensor(values)), self.dtype)
        if tuple(values.shape) != self.shape:
            raise ValueError(f"Expected values of shape {self.shape}. Received: {values.shape}")
        changed = ops.mean(ops.cast(ops.not_equal(values, self.previous), self.dtype))
        self.total.assign_add(changed * ops.minimum(self.count, 1))
        self.count.assign_add(1)
        self.previous.assign(values)

    def result(self) -> Tensor:
        """The mean over the steps so far."""
        return self.total / ops.maximum(self.count - 1, 1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "shape": self.shape}


class FlipRatioLogger(keras.callbacks.Callback):
    """Logs "flip_ratio" each epoch: the fraction of Bop's weights that flipped in a mean step.

    It reads counters that Bop keeps inside the compiled step, so no flip is missed.
    """

    def on_epoch_begin(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        self._start = self._counts()

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        end = self._counts()
        flips, chances = (end - self._start if len(self._start) else end).T
        if logs is not None:
            logs["flip_ratio"] = float(np.sum(flips % 2**32) / max(chances.sum(), 1))

    def _counts(self) -> np.ndarray:
        """For each weight, its flips so far and its chances to flip: (weights, 2)."""
        rows = [
            (_integer(flips), _integer(bop.iterations) * math.prod(momentum.shape))
            for bop in self._bops()
            if bop.built
            for momentum, flips in zip(bop.momentums, bop.flips, strict=True)
        ]
        return np.array(rows, "int64").reshape(-1, 2)

    def _bops(self) -> list[Bop]:
        outer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        if isinstance(outer, Router):
            inner = [outer.bop, *outer.routes.values()]
        else:
            inner = getattr(outer, "optimizers", [outer])
        if bops := [o for o in dict.fromkeys(inner) if isinstance(o, Bop)]:
            return bops
        raise ValueError(
            "`FlipRatioLogger` needs a model compiled with `Bop` or `Router`. "
            f"Received: {type(outer).__name__}"
        )


def _integer(x: Tensor) -> int:
    return int(ops.convert_to_numpy(x))
