"""The default learning-rate schedule."""

from dataclasses import asdict, dataclass

import keras
from keras import ops

from hxzoo.backend.hooks import register
from hxzoo.typing import Tensor


@register
@dataclass
class WarmupDecay(keras.optimizers.schedules.LearningRateSchedule):
    """A linear rise to `peak` over the first `warmup` share of `steps`, then a linear fall to 0.

    Each step takes the value at its middle, and later steps keep the last one's.
    """

    peak: float = 1.0
    steps: float = 1
    warmup: float = 0.05

    def __call__(self, step: Tensor) -> Tensor:
        done = (ops.clip(ops.cast(step, "float32"), 0, self.steps - 1) + 0.5) / self.steps
        rise, fall = done / max(self.warmup, 1e-9), (1 - done) / max(1 - self.warmup, 1e-9)
        return self.peak * ops.minimum(rise, fall)

    def get_config(self) -> dict[str, float]:
        return asdict(self)
