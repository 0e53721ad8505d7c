"""The optimizer that classifiers come compiled with."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

from hxzoo.backend import hooks
from hxzoo.ops import epsilon
from hxzoo.typing import Tensor

_BETA_1, _BETA_2 = 0.9, 0.99
_SMALLEST_VECTOR = 0.1  # a bias or a gamma that starts at zero still has to move
_ADAM_RMS = 0.4  # an orthogonal step is scaled to about the size of Adam's


@keras.saving.register_keras_serializable(package="hxzoo")
class Muon(keras.optimizers.Optimizer):
    """Orthogonalised momentum for hypercomplex filters, and Adam for all other weights.

    A step is relative to the size of its weight, Δw = −rate · rms(w) · direction, so one learning
    rate serves random and trained weights alike. Orthogonalised filters keep their norm: a B-cos
    layer or a batch norm cancels it anyway. (Keras's own Muon takes only 2-D weights.)

    Under `Annealing`, the rate rises over the first `warmup` share of the run, then falls to zero.

    Args:
        learning_rate: the peak rate.
        adam: a pattern. Filters whose path holds it take Adam's direction too.
        rates: a factor on the rate for each weight whose path holds the key, a pattern.
    """

    def __init__(
        self,
        learning_rate: Any = 0.03,
        adam: str = "stem|head",
        rates: Mapping[str, float] | None = None,
        warmup: float = 0.05,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.adam, self.rates, self.warmup = adam, dict(rates or {}), warmup
        self.run = self.add_variable((2,), name="run")  # its first iteration, and its length

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._momenta = self.add_optimizer_variables(variables, "momentum")
        self._velocities = [
            None if self._is_filter(v) else self.add_variable_from_reference(v, "velocity")
            for v in variables
        ]

    def _is_filter(self, variable: keras.Variable) -> bool:
        return variable.name == "components" and not re.search(self.adam, variable.path)

    def _backend_update_step(self, grads: Any, variables: Any, learning_rate: Tensor) -> None:
        step = ops.cast(self.iterations, "float32") + 1
        length = ops.maximum(self.run[1], 1)
        done = (step - 0.5 - self.run[0]) / length
        ramp = ops.minimum(done / max(self.warmup, 1e-9), (1 - done) / (1 - self.warmup))
        annealed = ops.where(done < 1, ramp, 1)
        annealed = ops.where(self.run[1] > 0, annealed, 1)
        rate = ops.cast(learning_rate, "float32") * annealed
        unbiased = ops.sqrt(1 - ops.power(_BETA_2, step)) / (1 - ops.power(_BETA_1, step))
        super()._backend_update_step(grads, variables, ops.stack([rate, rate * unbiased]))

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        known = self._trainable_variables[index]
        momentum, velocity = self._momenta[index], self._velocities[index]
        factor = math.prod(f for key, f in self.rates.items() if re.search(key, known.path))
        weight = ops.convert_to_tensor(variable)
        gradient = ops.convert_to_tensor(gradient, weight.dtype, sparse=False)
        mean = momentum.value + (gradient - momentum.value) * (1 - _BETA_1)
        self.assign(momentum, mean)
        size = _rms(weight)
        if velocity is None:
            direction = _orthogonalize(mean + gradient * (1 / _BETA_1 - 1))  # Nesterov's
            weight = weight - direction * (size * (factor * _ADAM_RMS) * learning_rate[0])
            self.assign(variable, weight * (size / _rms(weight)))
            return
        power = velocity.value + (gradient * gradient - velocity.value) * (1 - _BETA_2)
        self.assign(velocity, power)
        if len(weight.shape) < 2:
            size = ops.maximum(size, _SMALLEST_VECTOR)
        direction = mean * ops.rsqrt(power + epsilon.KERNEL)
        self.assign_sub(variable, direction * (size * factor * learning_rate[1]))

    def get_config(self) -> dict[str, Any]:
        own = {"adam": self.adam, "rates": dict(self.rates), "warmup": self.warmup}
        return super().get_config() | own


def _rms(x: Tensor) -> Tensor:
    return ops.norm(ops.reshape(x, (-1,))) / math.sqrt(math.prod(x.shape)) + epsilon.DIVISOR


def _orthogonalize(update: Tensor) -> Tensor:
    """Level the singular values of (everything else) × (last axis), by Newton-Schulz; rms ≈ 1."""
    x = ops.reshape(update, (-1, update.shape[-1]))
    x = x / (_rms(x) * math.sqrt(math.prod(x.shape)))
    wide = x.shape[0] < x.shape[1]
    rough = keras.DTypePolicy(hooks.fastest_dtype()).compute_dtype
    x = ops.cast(ops.transpose(x) if wide else x, rough)
    x = x @ _levelling(x, 2)  # rounding errors in the Gram matrix would grow over all five steps
    x = x @ (_levelling(x, 3) * math.sqrt(x.shape[0]))
    return ops.reshape(ops.cast(ops.transpose(x) if wide else x, update.dtype), update.shape)


def _levelling(x: Tensor, steps: int) -> Tensor:
    """The factor by which Newton-Schulz steps multiply a tall x, from its small Gram matrix."""
    gram = ops.transpose(x) @ x
    diagonal, product = 3.4445 * ops.eye(gram.shape[0], dtype=gram.dtype), None
    for step in range(steps):
        factor = diagonal + 2.0315 * (gram @ gram) - 4.775 * gram
        product = factor if product is None else product @ factor
        if step + 1 < steps:
            gram = factor @ gram @ factor
    return product


class Annealing(keras.callbacks.Callback):
    """Tells a model's `Muon` how long this `fit` is. A classifier's `fit` adds it by itself."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        if isinstance(optimizer, Muon):
            steps = (self.params["steps"] or 0) / (optimizer.gradient_accumulation_steps or 1)
            first = int(ops.convert_to_numpy(optimizer.iterations)) - epoch * steps
            optimizer.run.assign([float(first), float(self.params["epochs"] * steps)])
