"""One optimizer for a model that has both binary and real weights."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras.optimizers import Optimizer

from hxzoo.backend.hooks import register
from hxzoo.optimizers.bop import Bop, is_binary
from hxzoo.typing import Tensor


@register
class Router(keras.optimizers.MultiOptimizer):
    """Sends weights with a `Binary` constraint to Bop, and the others to `optimizer`.

    It is an error if Bop or a route gets no weight, if two routes claim one weight, or if a route
    sends a binary weight to anything but a Bop. Learning-rate callbacks reach `optimizer` alone.

    Args:
        optimizer: the optimizer of the real weights, or its name.
        bop: the optimizer of the binary weights; by default `Bop()`.
        routes: exceptions, as {regular expression: optimizer}. An expression must match the whole
            of a weight's `path`.
        loss_scale_factor, name: as in `keras.optimizers.MultiOptimizer`.

    Raises:
        TypeError: if `bop` is not a `Bop`.
    """

    def __init__(
        self,
        optimizer: Optimizer | str = "adam",
        bop: Bop | None = None,
        routes: Mapping[str, Optimizer] | None = None,
        loss_scale_factor: float | None = None,
        name: str | None = None,
    ) -> None:
        if bop is not None and not isinstance(bop, Bop):
            raise TypeError(f"`bop` must be a Bop or None. Received: bop={bop!r}")
        table = _Table(keras.optimizers.get(optimizer), bop or Bop(), routes or {})
        super().__init__(table, loss_scale_factor=loss_scale_factor, name=name)
        self._table = table

    @property
    def optimizer(self) -> Optimizer:
        """That of the real weights."""
        return self._table.default_optimizer

    @property
    def bop(self) -> Bop:
        """That of the binary weights."""
        return self._table.bop

    @property
    def routes(self) -> dict[str, Optimizer]:
        """The exceptions, by their patterns."""
        return dict(self._table.routes)

    @property
    def optimizers(self) -> list[Optimizer]:
        """The optimizers that Keras's callbacks may change."""
        return [self.optimizer]

    @property
    def learning_rate(self) -> Tensor:
        """That of `optimizer`."""
        return self.optimizer.learning_rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        self.optimizer.learning_rate = value

    def build(self, var_list: Sequence[keras.Variable]) -> None:
        if not self.built:
            self._table.check(var_list)
        super().build(var_list)

    def get_config(self) -> dict[str, Any]:
        parts = {"optimizer": self.optimizer, "bop": self.bop, "routes": self.routes}
        return {
            **keras.saving.serialize_keras_object(parts),
            "loss_scale_factor": self.loss_scale_factor,
            "name": self.name,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Router":
        return cls(**keras.saving.deserialize_keras_object(config, custom_objects))


class _Table:
    """Which optimizer takes which weight, in the form that `MultiOptimizer` asks for."""

    def __init__(self, default: Optimizer, bop: Bop, routes: Mapping[str, Optimizer]) -> None:
        self.default_optimizer = default
        self.bop = bop
        self.routes = {pattern: keras.optimizers.get(o) for pattern, o in routes.items()}

    def values(self) -> list[Optimizer]:
        return [self.default_optimizer, self.bop, *self.routes.values()]

    def __call__(self, variable: keras.Variable) -> Optimizer:
        claims = [pattern for pattern in self.routes if re.fullmatch(pattern, variable.path)]
        if len(claims) > 1:
            raise ValueError(f"The routes {claims} all claim the weight '{variable.path}'.")
        if not claims:
            return self.bop if is_binary(variable) else self.default_optimizer
        chosen = self.routes[claims[0]]
        if is_binary(variable) and not isinstance(chosen, Bop):
            raise ValueError(
                f"Only Bop can train the binary weight '{variable.path}', but the route "
                f"{claims[0]!r} sends it to {type(chosen).__name__}."
            )
        return chosen

    def check(self, variables: Sequence[keras.Variable]) -> None:
        paths = [v.path for v in variables]
        for pattern in self.routes:
            if not any(re.fullmatch(pattern, path) for path in paths):
                raise ValueError(f"The route {pattern!r} matches none of the weights {paths}.")
        if not any(is_binary(v) for v in variables):
            raise ValueError(
                f"Bop has nothing to train: none of the weights {paths} has a `Binary` "
                "constraint. Use a plain optimizer, or binary layers without a `kernel_quantizer`."
            )
