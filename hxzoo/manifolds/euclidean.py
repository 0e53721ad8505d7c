"""Flat space: the twin against which a gain from geometry is measured."""

from hxzoo.manifolds.base import Manifold
from hxzoo.manifolds.hyperbolic import PoincareBall
from hxzoo.manifolds.vectors import dot, norm, root, squared_gaps, widen
from hxzoo.typing import Tensor


class Euclidean(Manifold):
    """ℝᵈ. Its `curvature` only sets the size of the ball that `to_ball` draws it in."""

    name = "euclidean"

    def project(self, x: Tensor) -> Tensor:
        return widen(x)

    def exp0(self, v: Tensor) -> Tensor:
        return widen(v)

    def log0(self, x: Tensor) -> Tensor:
        return widen(x)

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        return widen(x) + widen(v)

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        return widen(y) - widen(x)

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        return norm(self.log(x, y))[..., 0]

    def pairwise_distance(self, x: Tensor, y: Tensor) -> Tensor:
        return root(squared_gaps(widen(x), widen(y)))

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return widen(v)

    def inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return dot(widen(u), widen(v))[..., 0]

    def riemannian_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        return widen(gradient)

    def mobius_add(self, x: Tensor, y: Tensor) -> Tensor:
        return self.exp(x, y)

    def to_ball(self, x: Tensor) -> Tensor:
        """For pictures: keeps x's direction and distance from the origin, but no other distance."""
        return PoincareBall(self.curvature).exp0(widen(x) / 2)

    def from_ball(self, x: Tensor) -> Tensor:
        return 2 * PoincareBall(self.curvature).log0(x)
