"""Bop, which trains binary weights by flipping them, and the constraint that declares them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import keras
from keras import ops
from keras.optimizers.schedules import LearningRateSchedule

from hxzoo.arguments import positive, real
from hxzoo.backend import private
from hxzoo.backend.hooks import register
from hxzoo.typing import Tensor

Rate: TypeAlias = float | LearningRateSchedule


@register
class Binary(keras.constraints.Constraint):
    """Declares a weight binary: `add_weight(..., constraint=Binary((0, 1)))`.

    `Router` sends such a weight to Bop. Any other optimizer that updates it raises an error,
    because Keras calls a weight's constraint after each update.

    Args:
        values: (-1, 1) or (0, 1).

    Raises:
        ValueError: on any other `values`.
    """

    def __init__(self, values: Sequence[int] = (-1, 1)) -> None:
        if not isinstance(values, Sequence) or tuple(values) not in ((-1, 1), (0, 1)):
            raise ValueError(f"`values` must be (-1, 1) or (0, 1). Received: values={values!r}")
        self.values = tuple(values)
        self.in_bop = False

    def __call__(self, weight: Tensor) -> Tensor:
        if not self.in_bop:
            raise ValueError(
                f"Only Bop can train the binary weight '{getattr(weight, 'path', weight)}'. "
                "Compile with `hxzoo.optimizers.Router(your_optimizer)`."
            )
        return weight

    def get_config(self) -> dict[str, Any]:
        return {"values": list(self.values)}


def is_binary(variable: keras.Variable) -> bool:
    return isinstance(getattr(variable, "constraint", None), Binary)


@register
class Bop(private.Optimizer):
    """The binary optimizer of Helwegen et al. (2019), for weights with a `Binary` constraint.

        m ← m + γ (g − m);    flip w where s·m > τ

    s is the weight as ±1, so 2w − 1 for a {0, 1} weight. m starts at 0, and is neither reset nor
    bias-corrected. As in larq, an exact tie makes a ±1 weight +1; it leaves a {0, 1} weight alone.
    Bop has no learning rate, so learning-rate callbacks do not affect it.

    Args:
        threshold: τ ≥ 0, or a Keras schedule.
        gamma: 0 < γ ≤ 1, or a Keras schedule.
        **kwargs: Keras's clipping, loss scaling and accumulation options. `weight_decay` and
            `use_ema` would leave the weights non-binary, and are errors.

    Attributes:
        momentums: m, for each weight.
        flips: for each weight, the number of flips so far, in an integer that may wrap at 2³².

    Raises:
        ValueError: on a `learning_rate`, and on a weight that is not `Binary`.
    """

    def __init__(self, threshold: Rate = 1e-8, gamma: Rate = 1e-4, **kwargs: Any) -> None:
        if "learning_rate" in kwargs:
            raise ValueError(
                "Bop has no learning rate: set `gamma` and `threshold`. "
                f"Received: learning_rate={kwargs['learning_rate']!r}"
            )
        super().__init__(learning_rate=0.0, **kwargs)
        scheduled = [isinstance(rate, LearningRateSchedule) for rate in (threshold, gamma)]
        self.threshold = threshold if scheduled[0] else real("threshold", threshold)
        self.gamma = gamma if scheduled[1] else positive("gamma", real("gamma", gamma, 0, 1))
        self._refuse_averaging()

    def _refuse_averaging(self) -> None:
        if self.weight_decay or self.use_ema:
            raise ValueError(
                "Weight decay and moving averages would leave Bop's weights non-binary. Set them "
                "on the Router's other optimizer. "
                f"Received: weight_decay={self.weight_decay}, use_ema={self.use_ema}"
            )

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        if real := [v.path for v in variables if not is_binary(v)]:
            raise ValueError(
                "Bop trains only weights with a `Binary` constraint. For a model that has others, "
                f"compile with `hxzoo.optimizers.Router(bop=Bop())`. Received: {real}"
            )
        super().build(variables)
        self._constraints = tuple(v.constraint for v in variables)
        self.momentums = self.add_optimizer_variables(variables, "momentum")
        self.flips = [
            self.add_variable((), dtype="int", name=f"flips_{i}") for i in range(len(variables))
        ]

    def apply(
        self, grads: Sequence[Tensor], trainable_variables: Sequence[keras.Variable] | None = None
    ) -> None:
        """As in Keras: take one step, with one of the `grads` for each of `trainable_variables`."""
        self._refuse_averaging()
        if not self.built and trainable_variables is not None:
            self.build(list(trainable_variables))
        self._admit(True)
        try:
            super().apply(grads, trainable_variables)
        finally:
            self._admit(False)

    def _admit(self, in_bop: bool) -> None:
        for constraint in getattr(self, "_constraints", ()):
            constraint.in_bop = in_bop

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        index = self.index_of(variable)
        low, high = self._constraints[index].values
        gamma, threshold = (
            ops.cast(rate(self.iterations) if callable(rate) else rate, variable.dtype)
            for rate in (self.gamma, self.threshold)
        )
        gradient = ops.cast(ops.convert_to_tensor(gradient, sparse=False), variable.dtype)
        momentum = self.momentums[index] + gamma * (gradient - self.momentums[index])
        was_high = ops.greater_equal(variable, (low + high) / 2)
        rises = momentum <= -threshold if low else momentum < -threshold
        is_high = ops.where(was_high, momentum <= threshold, rises)
        self.assign(self.momentums[index], momentum)
        self.assign_add(self.flips[index], ops.sum(ops.cast(is_high != was_high, "int32")))
        self.assign(variable, ops.cast(is_high, variable.dtype) * (high - low) + low)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        del config["learning_rate"]
        rates = {"threshold": self.threshold, "gamma": self.gamma}
        return {**config, **keras.saving.serialize_keras_object(rates)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Bop":
        rates = {
            name: keras.saving.deserialize_keras_object(config[name], custom_objects)
            for name in ("threshold", "gamma")
        }
        return cls(**{**config, **rates})
