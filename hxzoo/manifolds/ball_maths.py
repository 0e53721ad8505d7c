"""The Poincaré ball of curvature −1, as pure functions. Scalars keep a last axis of size 1.

The textbook forms subtract nearly equal numbers when two points are close to each other and to
the rim. These forms subtract the points first, which is exact there.
"""

from keras import ops

from hxzoo.manifolds.vectors import clip_norm, dot, dtype_of, floor, norm, squared_gaps
from hxzoo.ops import epsilon
from hxzoo.typing import Tensor


def project(x: Tensor) -> Tensor:
    return clip_norm(x, 1 - epsilon.RIM[dtype_of(x)])


def conformal_factor(x: Tensor) -> Tensor:
    """λₓ = 2 / (1 − ‖x‖²)."""
    return 2 / (1 - dot(x, x))


def chart(x: Tensor) -> tuple[Tensor, Tensor]:
    """A point's place in the ball and the conformal factor there: all that a distance needs."""
    return x, conformal_factor(x)


def separation(x: Tensor, x_factor: Tensor, y: Tensor, y_factor: Tensor) -> Tensor:
    """δ = sinh²(d/2) = ‖x − y‖² λₓ λᵧ / 4, from two charts, with a floor under it."""
    return floor(dot(x - y, x - y) * (x_factor / 2) * (y_factor / 2))


def pairwise_separation(x: Tensor, x_factor: Tensor, y: Tensor, y_factor: Tensor) -> Tensor:
    """`separation` for all pairs: (..., N, d), (..., M, d) -> (..., N, M)."""
    delta = squared_gaps(x, y)
    delta *= x_factor / 2
    delta *= ops.swapaxes(y_factor / 2, -1, -2)
    return floor(delta)


def length(delta: Tensor) -> Tensor:
    """d = 2 asinh √δ = log(1 + 2(δ + √(δ(1 + δ)))).

    On PyTorch, asinh is slow and these steps run in place, which matters for millions of pairs.
    """
    growth = delta + 1
    growth *= delta
    growth **= 0.5
    growth += delta
    growth *= 2
    return ops.log1p(growth)


def mobius_add(x: Tensor, y: Tensor) -> Tensor:
    return project(_sum(x, y))


def _sum(x: Tensor, y: Tensor) -> Tensor:
    """x ⊕ y = (‖s‖² x + (1 − ‖x‖²) s) / (‖s‖² + (1 − ‖x‖²)(1 − ‖y‖²)), where s = x + y."""
    s, x_room = x + y, 1 - dot(x, x)
    return (dot(s, s) * x + x_room * s) / (dot(s, s) + x_room * (1 - dot(y, y)))


def gyration(x: Tensor, y: Tensor, v: Tensor) -> Tensor:
    """gyr[x, y]v: the rotation of v by the rotor (1 + x·y) + x∧y, with x∧y taken as x∧(x + y)."""
    s, x_room, y_room = x + y, 1 - dot(x, x), 1 - dot(y, y)

    def wedge(w: Tensor) -> Tensor:
        return x * dot(s, w) - s * dot(x, w)

    scalar, turned = (dot(s, s) + x_room + y_room) / 2, wedge(v)
    return v + 2 * (scalar * turned + wedge(turned)) / (dot(s, s) + x_room * y_room)


def exp0(v: Tensor) -> Tensor:
    size = norm(v)
    return project(v * (ops.tanh(size) / size))


def log0(x: Tensor) -> Tensor:
    size = norm(x)
    return x * (ops.arctanh(size) / size)


def exp(x: Tensor, v: Tensor) -> Tensor:
    """x ⊕ exp₀(λₓ v / 2)."""
    return mobius_add(x, exp0(v * conformal_factor(x) / 2))


def log(x: Tensor, y: Tensor) -> Tensor:
    """(−x ⊕ y), whose length is tanh(d/2), stretched to the length d / λₓ."""
    half = length(separation(*chart(x), *chart(y))) / 2
    return _sum(-x, y) * (half / ops.tanh(half)) * (1 - dot(x, x))


def transport(x: Tensor, y: Tensor, v: Tensor) -> Tensor:
    """gyr[y, −x]v · λₓ / λᵧ."""
    return gyration(y, -x, v) * (conformal_factor(x) / conformal_factor(y))


def inner(x: Tensor, u: Tensor, v: Tensor) -> Tensor:
    return conformal_factor(x) ** 2 * dot(u, v)


def riemannian_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    return gradient / conformal_factor(x) ** 2
