"""The hyperboloid of curvature −1, as pure functions. Scalars keep a last axis of size 1.

A point is (x₀, x₁…x_d) with ⟨x, x⟩ = −1, where ⟨x, y⟩ = −x₀y₀ + Σxᵢyᵢ. Far from the origin that
product is a small difference of huge numbers, so nothing here computes it: distances go through
the ball, and tangent vectors are measured at the origin.
"""

import math

from keras import ops

from hxzoo.manifolds import ball_maths
from hxzoo.manifolds.vectors import clip_norm, dot, dtype_of, norm
from hxzoo.ops import epsilon
from hxzoo.typing import Tensor


def pad(space: Tensor) -> Tensor:
    """(0, space): a tangent vector at the origin."""
    return ops.concatenate([ops.zeros_like(space[..., :1]), space], axis=-1)


def lift(space: Tensor) -> Tensor:
    """The point (√(1 + ‖space‖²), space), no farther out than the dtype allows."""
    space = clip_norm(space, math.sinh(epsilon.MAX_RADIUS[dtype_of(space)]))
    return ops.concatenate([ops.sqrt(1 + dot(space, space)), space], axis=-1)


def project(x: Tensor) -> Tensor:
    return lift(x[..., 1:])


def chart(x: Tensor) -> tuple[Tensor, Tensor]:
    """A point's place in the ball, and the conformal factor there, which is exactly 1 + x₀."""
    factor = 1 + x[..., :1]
    return x[..., 1:] / factor, factor


def from_ball(x: Tensor) -> Tensor:
    return lift(x * ball_maths.conformal_factor(x))


def mobius_add(x: Tensor, y: Tensor) -> Tensor:
    """y, moved by the Lorentz boost that takes the origin to x."""
    return lift(y[..., 1:] + x[..., 1:] * (y[..., :1] + dot(chart(x)[0], y[..., 1:])))


def exp0(v: Tensor) -> Tensor:
    return lift(_stride(v[..., 1:], norm(v[..., 1:]))[1])


def log0(x: Tensor) -> Tensor:
    length = norm(x[..., 1:])
    return pad(x[..., 1:] * (ops.arcsinh(length) / length))


def exp(x: Tensor, v: Tensor) -> Tensor:
    """cosh‖v‖ x + sinh‖v‖ v / ‖v‖."""
    cosh, step = _stride(v[..., 1:], norm(_at_origin(x, v)))
    return lift(cosh * x[..., 1:] + step)


def log(x: Tensor, y: Tensor) -> Tensor:
    """(y − cosh(d) x) · d / sinh(d)."""
    delta, heading = _heading(x, y)
    return heading * (ball_maths.length(delta) / (2 * ops.sqrt(delta * (1 + delta))))


def transport(x: Tensor, y: Tensor, v: Tensor) -> Tensor:
    """v + ⟨y, v⟩ (x + y) / (1 + cosh d)."""
    delta, heading = _heading(x, y)
    return v + inner(x, heading / (2 + 2 * delta), v) * (x + y)


def inner(x: Tensor, u: Tensor, v: Tensor) -> Tensor:
    return dot(_at_origin(x, u), _at_origin(x, v))


def riemannian_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    """h + ⟨x, h⟩ x, where h is the gradient with its first coordinate negated."""
    raised = ops.concatenate([-gradient[..., :1], gradient[..., 1:]], axis=-1)
    return raised + dot(x, gradient) * x


def _at_origin(x: Tensor, v: Tensor) -> Tensor:
    """Transport v from x to the origin, where its metric is Euclidean: (..., d).

    v₀ is recomputed from the other coordinates, so rounding cannot take v off the tangent space.
    """
    return v[..., 1:] - chart(x)[0] * dot(x[..., 1:] / x[..., :1], v[..., 1:])


def _heading(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """δ = sinh²(d/2), and the tangent at x that points to y: y − cosh(d) x."""
    delta = ball_maths.separation(*chart(x), *chart(y))
    return delta, (y - x) - 2 * delta * x


def _stride(v: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
    """cosh(t) and sinh(t) v / length, where t is the length, capped so that neither overflows."""
    capped = ops.minimum(length, epsilon.MAX_RADIUS[dtype_of(v)])
    return ops.cosh(capped), v * (ops.sinh(capped) / length)
