"""The optimizer that classifiers come compiled with."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from keras.optimizers.schedules import LearningRateSchedule

from hxzoo.backend import hooks, private
from hxzoo.backend.hooks import register
from hxzoo.ops import epsilon
from hxzoo.optimizers.schedule import WarmupDecay
from hxzoo.typing import Tensor

_BETA_1, _BETA_2 = 0.9, 0.99
_SMALLEST_VECTOR = 0.1  # a bias or a gamma that starts at zero still has to move
_ADAM_RMS = 0.4  # an orthogonal step is scaled to about the size of Adam's
_PLACES = ("stem", "head")
_KINDS = ("components", "algebra", "gamma", "beta", "bias", "kernel")


@register
class Muon(private.Optimizer):
    """Orthogonalised momentum for hypercomplex filters, and Adam for all other weights.

    A step is relative to the size of its weight, Δw = −rate · rms(w) · direction, so one learning
    rate serves random and trained weights alike. Orthogonalised filters keep their norm: a B-cos
    layer or a batch norm cancels it anyway. (Keras's own Muon takes only 2-D weights.)

    Weights are chosen by role, with "|" between roles. A role is a place in a classifier, "stem"
    or "head", or a kind of weight: "components" (the filters), "algebra", "gamma", "beta", "bias"
    or "kernel". Any other text is a regular expression for a weight's path.

    Args:
        learning_rate: the peak rate, which `Annealing` turns into a `WarmupDecay`; or a schedule.
        adam: the filters that take Adam's direction too. "" is all of them.
        rates: a factor on the learning rate for each role.
        warmup: the share of an annealed run over which the rate rises.
        precision: the dtype in which filters are orthogonalised; "bfloat16" is enough.
    """

    def __init__(
        self,
        learning_rate: float | LearningRateSchedule = 0.03,
        adam: str = "stem|head",
        rates: Mapping[str, float] | None = None,
        warmup: float = 0.05,
        precision: str = "float32",
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.adam, self.rates, self.warmup = adam, dict(rates or {}), warmup
        self.precision, self._constant = precision, not callable(learning_rate)
        self._annealing = False
        self.run = self.add_variable((2,), name="run")  # its first iteration, and its length
        self._places: dict[int, str] = {}

    def set_places(self, **places: Collection[keras.Variable]) -> None:
        """Say, before the first step, which weights are the `stem` and which the `head`.

        Args:
            **places: `stem=` and `head=`, each a list of weights.
        """
        self._places = {id(v): place for place, weights in places.items() for v in weights}

    @property
    def learning_rate(self) -> Tensor:
        """The rate of the next step. To set it during an annealed run scales the rest of it."""
        peak = super().learning_rate
        return ops.multiply(peak, self._share()) if self._constant else peak

    @learning_rate.setter
    def learning_rate(self, value: float | LearningRateSchedule) -> None:
        if self._annealing and not callable(value):
            value = value / float(ops.convert_to_numpy(self._share()))
        else:
            self.anneal(0, 0)
        private.Optimizer.learning_rate.fset(self, value)
        self._constant = not callable(value)

    def anneal(self, first: float, steps: float) -> None:
        """Follow a `WarmupDecay` over `steps` from the iteration `first`. 0 steps ends that."""
        self.run.assign([float(first), float(steps)])
        self._annealing = bool(steps) and self._constant

    def _share(self) -> Tensor:
        first, steps = self.run[0], self.run[1]
        schedule = WarmupDecay(1.0, ops.maximum(steps, 1), self.warmup)
        return ops.where(steps > 0, schedule(ops.cast(self.iterations, "float32") - first), 1.0)

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._momenta = self.add_optimizer_variables(variables, "momentum")
        self._orthogonal = [
            v.name == "components" and not self._has(self.adam, v) for v in variables
        ]
        self._velocities = [  # an unused scalar keeps a file's layout the same for any roles
            self.add_variable(()) if orthogonal else self.add_variable_from_reference(v, "velocity")
            for v, orthogonal in zip(variables, self._orthogonal, strict=True)
        ]
        self._factors = [
            math.prod(factor for roles, factor in self.rates.items() if self._has(roles, v))
            for v in variables
        ]
        self._had_velocity = [
            v.name != "components" or bool(re.search(self.adam, v.path)) for v in variables
        ]

    def _has(self, roles: str, variable: keras.Variable) -> bool:
        if set(names := roles.split("|")) <= {*_PLACES, *_KINDS}:
            return variable.name in names or self._places.get(id(variable)) in names
        return bool(re.search(roles, variable.path))

    def step_constants(self, learning_rate: Tensor) -> Tensor:
        rate, step = ops.cast(learning_rate, "float32"), ops.cast(self.iterations, "float32") + 1
        unbiased = ops.sqrt(1 - ops.power(_BETA_2, step)) / (1 - ops.power(_BETA_1, step))
        return ops.stack([rate, rate * unbiased])

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        index = self.index_of(variable)
        momentum, velocity = self._momenta[index], self._velocities[index]
        weight = hooks.workspace(variable)
        gradient = ops.convert_to_tensor(gradient, weight.dtype, sparse=False)
        rates = hooks.cast(learning_rate, weight.dtype) * -self._factors[index]
        mean = hooks.towards(hooks.workspace(momentum), gradient, 1 - _BETA_1)
        self.assign(momentum, mean)
        size = _rms(weight)
        if self._orthogonal[index]:
            direction = _orthogonalize(mean + gradient * (1 / _BETA_1 - 1), self.precision)
            weight = hooks.add_product(weight, direction, size * _ADAM_RMS * rates[0])
            weight *= size / _rms(weight)
        else:
            power = hooks.towards(hooks.workspace(velocity), gradient * gradient, 1 - _BETA_2)
            self.assign(velocity, power)
            if len(weight.shape) < 2:
                size = ops.maximum(size, _SMALLEST_VECTOR)
            factor = hooks.rsqrt(power + epsilon.KERNEL)
            factor *= size * rates[1]
            weight = hooks.add_product(weight, mean, factor)
        self.assign(variable, weight)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(self._migrated(store) if self.built else store)

    def _migrated(self, store: Any) -> Any:
        """Format 1 has velocities only for weights that its patterns on paths gave to Adam."""
        values = [store[str(index)] for index in range(len(store.keys()))]
        start = len(self.variables) - len(self._velocities)
        if len(values) != start + sum(self._had_velocity):
            return store
        stored, values = iter(values[start:]), values[:start]
        momenta = values[start - len(self._momenta) :]
        for had, velocity, mean in zip(self._had_velocity, self._velocities, momenta, strict=True):
            found = next(stored) if had else np.square(mean)
            values.append(found if velocity.shape == found.shape else np.zeros(velocity.shape))
        return {str(index): value for index, value in enumerate(values)}

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("adam", "warmup", "precision")}
        return super().get_config() | own | {"rates": dict(self.rates)}


def _rms(x: Tensor) -> Tensor:
    return hooks.norm(hooks.reshape(x, (-1,))) / math.sqrt(math.prod(x.shape)) + epsilon.DIVISOR


def _orthogonalize(update: Tensor, precision: str) -> Tensor:
    """Level the singular values of (everything else) × (last axis), by Newton-Schulz; rms ≈ 1."""
    x = hooks.reshape(update, (-1, update.shape[-1]))
    x = hooks.cast(x / (_rms(x) * math.sqrt(math.prod(x.shape))), precision)
    wide = x.shape[0] < x.shape[1]
    x = hooks.swapaxes(x, 0, 1) if wide else x
    x = hooks.matmul(x, _levelling(x, 2))  # the Gram matrix's rounding would grow over five steps
    x = hooks.matmul(x, _levelling(x, 3) * math.sqrt(x.shape[0]))
    x = hooks.swapaxes(x, 0, 1) if wide else x
    return hooks.reshape(hooks.cast(x, update.dtype), update.shape)


def _levelling(x: Tensor, steps: int) -> Tensor:
    """The factor by which Newton-Schulz steps multiply a tall x, from its small Gram matrix."""
    gram = hooks.swapaxes(x, 0, 1) @ x
    diagonal, product = 3.4445 * ops.eye(gram.shape[0], dtype=gram.dtype), None
    for step in range(steps):
        factor = diagonal + 2.0315 * (gram @ gram) - 4.775 * gram
        product = factor if product is None else product @ factor
        if step + 1 < steps:
            gram = factor @ gram @ factor
    return product


def muons_of(optimizer: keras.Optimizer) -> list[Muon]:
    """`optimizer` if it is a `Muon`, or those within one that scales the loss or routes weights."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    return [x for x in getattr(optimizer, "optimizers", [optimizer]) if isinstance(x, Muon)]


class Annealing(keras.callbacks.Callback):
    """Tells a model's `Muon` how long this `fit` is. A classifier's `fit` adds it by itself."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        for muon in muons_of(self.model.optimizer):
            steps = (self.params["steps"] or 0) / (muon.gradient_accumulation_steps or 1)
            first = int(ops.convert_to_numpy(muon.iterations)) - epoch * steps
            muon.anneal(first, self.params["epochs"] * steps)

    def on_train_end(self, logs: Any = None) -> None:
        for muon in muons_of(self.model.optimizer):
            muon.anneal(0, 0)
