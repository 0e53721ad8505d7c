"""SGD and Adam for weights that are points of a manifold, and the constraint that declares them."""

import abc
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from hxzoo import manifolds
from hxzoo.arguments import real
from hxzoo.backend import private
from hxzoo.backend.hooks import register
from hxzoo.optimizers.bop import Rate
from hxzoo.typing import Tensor


@register
class OnManifold(keras.constraints.Constraint):
    """Declares that a weight's last axis holds points of a manifold, and keeps them on it.

    The Riemannian optimizers move such a weight along geodesics. Any other optimizer takes its
    Euclidean step, which is then projected. The arguments are those of `manifolds.get`.
    """

    def __init__(self, geometry: str = "poincare", curvature: manifolds.Curvature = 1.0) -> None:
        self.manifold = manifolds.get(geometry, curvature)

    def __call__(self, weight: Tensor) -> Tensor:
        return self.manifold.project(weight)

    def get_config(self) -> dict[str, Any]:
        if not isinstance(self.manifold.curvature, float):
            raise ValueError(
                "A learned curvature cannot go into a constraint's config. Create the constraint "
                "in the `build` of a layer that owns the `Curvature`."
            )
        return {"geometry": self.manifold.name, "curvature": self.manifold.curvature}


class _Riemannian(private.Optimizer):
    """Keeps a momentum for each weight, and carries it along the weight's path."""

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._manifolds = tuple(
            v.constraint.manifold if isinstance(v.constraint, OnManifold) else manifolds.Euclidean()
            for v in variables
        )
        self.momentums = self.add_optimizer_variables(variables, "momentum")

    @abc.abstractmethod
    def _direction(self, index: int, x: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """The direction of ascent and the new momentum, both tangent at x."""

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        index = self.index_of(variable)
        space, x = self._manifolds[index], ops.convert_to_tensor(variable)
        gradient = space.riemannian_gradient(x, ops.convert_to_tensor(gradient, sparse=False))
        direction, momentum = self._direction(index, x, gradient)
        y = space.exp(x, -ops.cast(learning_rate, variable.dtype) * direction)
        self.assign(self.momentums[index], space.transport(x, y, momentum))
        self.assign(variable, y)


@register
class RiemannianSGD(_Riemannian):
    """m ← μ m + g;  x′ = expₓ(−η m);  m ← P_{x→x′} m, where g is the Riemannian gradient.

    A weight without an `OnManifold` constraint is Euclidean, and gets plain SGD.

    Args:
        learning_rate, momentum: η and μ.
    """

    def __init__(self, learning_rate: Rate = 0.01, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.momentum = _check_decay("momentum", momentum)

    def _direction(self, index: int, x: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        momentum = self.momentums[index] * self.momentum + gradient
        return momentum, momentum

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "momentum": self.momentum}


@register
class RiemannianAdam(_Riemannian):
    """Adam on a manifold (Bécigneul and Ganea, 2019), where g is the Riemannian gradient:

        m ← β₁ m + (1 − β₁) g;    v ← β₂ v + (1 − β₂) ⟨g, g⟩ₓ
        x′ = expₓ(−η m̂ / (√v̂ + ε));    m ← P_{x→x′} m

    A hat is Adam's bias correction. A hyperbolic point has one v. A weight without an `OnManifold`
    constraint is Euclidean, and gets plain Adam, with a v for each coordinate.

    Args:
        learning_rate, beta_1, beta_2, epsilon: η, β₁, β₂ and ε.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta_1 = _check_decay("beta_1", beta_1)
        self.beta_2 = _check_decay("beta_2", beta_2)
        self.epsilon = epsilon

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self.velocities = self.add_optimizer_variables(variables, "velocity")

    def _direction(self, index: int, x: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        space = self._manifolds[index]
        if isinstance(space, manifolds.Euclidean):
            square = gradient * gradient
        else:
            square = space.inner(x, gradient, gradient)[..., None]
        momentum = self.momentums[index] * self.beta_1 + gradient * (1 - self.beta_1)
        velocity = self.velocities[index] * self.beta_2 + square * (1 - self.beta_2)
        self.assign(self.velocities[index], velocity)
        step = ops.cast(self.iterations + 1, self.velocities[index].dtype)
        scale = ops.sqrt(velocity / (1 - self.beta_2**step)) + self.epsilon
        return momentum / (1 - self.beta_1**step) / scale, momentum

    def get_config(self) -> dict[str, Any]:
        own = {"beta_1": self.beta_1, "beta_2": self.beta_2, "epsilon": self.epsilon}
        return {**super().get_config(), **own}


def _check_decay(name: str, value: float) -> float:
    return real(name, value, 0, 0.999999)
