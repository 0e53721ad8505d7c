"""The two models of hyperbolic space, at any curvature.

The space of curvature −c is the unit space shrunk by √c. So each method scales its arguments up,
calls the maths of the unit space, and scales the result down.
"""

from types import ModuleType

from keras import ops

from hxzoo.manifolds import ball_maths, hyperboloid_maths
from hxzoo.manifolds.base import Manifold
from hxzoo.manifolds.vectors import cast_like, clip_norm, dtype_of, widen
from hxzoo.ops import epsilon
from hxzoo.typing import Tensor


class _Hyperbolic(Manifold):
    _maths: ModuleType

    def _root_c(self, like: Tensor) -> Tensor:
        return ops.sqrt(cast_like(self.curvature, like))

    def _up(self, v: Tensor) -> Tensor:
        v = widen(v)
        return v * self._root_c(v)

    def _down(self, v: Tensor) -> Tensor:
        return v / self._root_c(v)

    def _point(self, x: Tensor) -> Tensor:
        """x as a valid point of the unit space."""
        return self._maths.project(self._up(x))

    def _chart(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._maths.chart(self._point(x))

    def _length(self, delta: Tensor) -> Tensor:
        length = ball_maths.length(delta)
        length /= self._root_c(length)
        return length

    def project(self, x: Tensor) -> Tensor:
        return self._down(self._maths.project(self._up(x)))

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        return self._down(self._maths.exp(self._point(x), self._up(v)))

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        return self._down(self._maths.log(self._point(x), self._point(y)))

    def exp0(self, v: Tensor) -> Tensor:
        return self._down(self._maths.exp0(self._up(v)))

    def log0(self, x: Tensor) -> Tensor:
        return self._down(self._maths.log0(self._point(x)))

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        return self._length(ball_maths.separation(*self._chart(x), *self._chart(y)))[..., 0]

    def pairwise_distance(self, x: Tensor, y: Tensor) -> Tensor:
        return self._length(ball_maths.pairwise_separation(*self._chart(x), *self._chart(y)))

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return self._maths.transport(self._point(x), self._point(y), widen(v))

    def inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return self._maths.inner(self._point(x), widen(u), widen(v))[..., 0]

    def riemannian_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        return self._maths.riemannian_gradient(self._point(x), widen(gradient))

    def mobius_add(self, x: Tensor, y: Tensor) -> Tensor:
        return self._down(self._maths.mobius_add(self._point(x), self._point(y)))

    def to_ball(self, x: Tensor) -> Tensor:
        return self._down(ball_maths.project(self._chart(x)[0]))


class PoincareBall(_Hyperbolic):
    """The open ball of radius 1/√c in ℝᵈ, with the metric λₓ² I, where λₓ = 2 / (1 − c‖x‖²)."""

    name = "poincare"
    _maths = ball_maths

    def _point(self, x: Tensor) -> Tensor:
        # Half the gap that `project` leaves, so that a projected point keeps its radial gradient.
        gap = epsilon.RIM.get(dtype_of(x), epsilon.RIM["float32"]) / 2
        return clip_norm(self._up(x), 1 - gap)

    def from_ball(self, x: Tensor) -> Tensor:
        return self.project(x)

    def to_hyperboloid(self, x: Tensor) -> Tensor:
        """The point x (..., d) on the hyperboloid of this curvature: (..., d + 1)."""
        return self._down(hyperboloid_maths.from_ball(self._point(x)))

    def gyration(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """gyr[x, y]v, the rotation with x ⊕ (y ⊕ z) = (x ⊕ y) ⊕ gyr[x, y]z."""
        return ball_maths.gyration(self._point(x), self._point(y), widen(v))


class Hyperboloid(_Hyperbolic):
    """The sheet −x₀² + x₁² + … + x_d² = −1/c, x₀ > 0. Points and tangents have d + 1 coordinates.

    A point's x₀ is always recomputed from the others. `exp0` and `log0` use tangents (0, u);
    `from_tangent` and `to_tangent` use u alone.
    """

    name = "hyperboloid"
    extra_dims = 1
    _maths = hyperboloid_maths

    def from_ball(self, x: Tensor) -> Tensor:
        return PoincareBall(self.curvature).to_hyperboloid(x)

    def from_tangent(self, u: Tensor) -> Tensor:
        return self.exp0(hyperboloid_maths.pad(widen(u)))

    def to_tangent(self, x: Tensor) -> Tensor:
        return self.log0(x)[..., 1:]
