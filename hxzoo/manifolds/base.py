"""What every geometry offers, and the operations that follow from exp, log and transport."""

import abc
import math
import numbers
from collections.abc import Callable
from typing import TypeAlias

from keras import ops

from hxzoo.manifolds.vectors import cast_like, widen
from hxzoo.typing import Tensor

Curvature: TypeAlias = float | Tensor | Callable[[], Tensor]


def check_curvature(curvature: object) -> float:
    """Return a fixed curvature as a float, or raise if it is not a positive, finite number."""
    if not isinstance(curvature, numbers.Real) or not 0 < float(curvature) < math.inf:
        raise ValueError(
            "`curvature` must be a finite number c > 0: the space has curvature −c. For a flat "
            f"space use the geometry 'euclidean'. Received: curvature={curvature!r}"
        )
    return float(curvature)


class Manifold(abc.ABC):
    """A space whose points lie along the last axis. Leading axes broadcast.

    Results are float32, also for half-precision inputs, or float64 for float64 inputs.

    Args:
        curvature: c > 0; a hyperbolic space has curvature −c. To learn it, pass a positive scalar
            tensor, or a function that returns one, such as `layers.Curvature().value`.
    """

    name: str
    extra_dims = 0
    """A point of the d-dimensional space has d + `extra_dims` coordinates."""

    def __init__(self, curvature: Curvature = 1.0) -> None:
        learned = callable(curvature) or ops.is_tensor(curvature) or hasattr(curvature, "assign")
        self._curvature = curvature if learned else check_curvature(curvature)

    @property
    def curvature(self) -> float | Tensor:
        """The present value of c."""
        return self._curvature() if callable(self._curvature) else self._curvature

    def __repr__(self) -> str:
        return f"{type(self).__name__}(curvature={self._curvature!r})"

    @abc.abstractmethod
    def project(self, x: Tensor) -> Tensor:
        """Move x onto the manifold, within the range that its dtype can hold."""

    @abc.abstractmethod
    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """Follow the geodesic from x with velocity v for unit time."""

    @abc.abstractmethod
    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """The tangent vector v at x with exp(x, v) = y."""

    @abc.abstractmethod
    def exp0(self, v: Tensor) -> Tensor:
        """`exp` at the origin: the point (..., D) that the tangent vector v (..., D) leads to."""

    @abc.abstractmethod
    def log0(self, x: Tensor) -> Tensor:
        """`log` at the origin: the tangent vector (..., D) that leads to the point x (..., D)."""

    @abc.abstractmethod
    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """The geodesic distance (...) between points x and y (..., D)."""

    @abc.abstractmethod
    def pairwise_distance(self, x: Tensor, y: Tensor) -> Tensor:
        """The distance (..., N, M) of every pair from x (..., N, D) and y (..., M, D)."""

    @abc.abstractmethod
    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """Carry the tangent vector v from x to y, in parallel along their geodesic."""

    @abc.abstractmethod
    def inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """The metric's product (...) of the tangent vectors u and v (..., D) at x."""

    @abc.abstractmethod
    def riemannian_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        """Turn the gradient that autodiff gives at x into the metric's gradient."""

    @abc.abstractmethod
    def mobius_add(self, x: Tensor, y: Tensor) -> Tensor:
        """x ⊕ y = expₓ(P_{o→x} log₀ y): from x, take the step that leads from the origin to y."""

    @abc.abstractmethod
    def to_ball(self, x: Tensor) -> Tensor:
        """The point x (..., D) in the Poincaré ball of radius 1/√c: (..., d)."""

    @abc.abstractmethod
    def from_ball(self, x: Tensor) -> Tensor:
        """The inverse of `to_ball`: from a point x (..., d) of the ball to (..., D)."""

    def from_tangent(self, u: Tensor) -> Tensor:
        """`exp0` of free coordinates u (..., d), for code that serves every geometry: (..., D)."""
        return self.exp0(u)

    def to_tangent(self, x: Tensor) -> Tensor:
        """The inverse of `from_tangent`: from a point x (..., D) to (..., d)."""
        return self.log0(x)

    def origin_like(self, x: Tensor) -> Tensor:
        """The origin, in the shape of x."""
        return self.project(ops.zeros_like(widen(x)))

    def radius(self, x: Tensor) -> Tensor:
        """The distance (...) of a point x (..., D) from the origin."""
        return self.distance(self.origin_like(x), x)

    def mobius_scale(self, t: float | Tensor, x: Tensor) -> Tensor:
        """t ⊗ x = exp₀(t log₀ x)."""
        v = self.log0(x)
        return self.exp0(v * cast_like(t, v))

    def mobius_matmul(self, x: Tensor, kernel: Tensor) -> Tensor:
        """exp₀(log₀(x) · kernel), for a kernel of shape (d, d′)."""
        return self.from_tangent(self.to_tangent(x) @ widen(kernel))
