import geoopt
import keras
import numpy as np
import pytest
import torch
from harness import to_numpy
from keras import ops

from hxzoo import manifolds

HYPERBOLIC = ["poincare", "hyperboloid"]
CURVATURES = [0.01, 1.0, 7.0]
N, D = 16, 3  # one shape for most tests, so that JAX compiles each operation once


@pytest.fixture
def x64():
    before = keras.config.x64_mode()
    keras.config.set_x64_mode("explicit_x64")
    yield
    keras.config.set_x64_mode(before)


def oracle(geometry, c):
    c = torch.tensor(c, dtype=torch.float64)
    return geoopt.PoincareBall(c) if geometry == "poincare" else geoopt.Lorentz(1 / c)


def directions(seed, n=N, d=D):
    u = np.random.default_rng(seed).normal(size=(n, d))
    return u / np.linalg.norm(u, axis=-1, keepdims=True)


def at_radius(geometry, radius, seed=0, n=N, d=D):
    """Points at a given distance from the origin, for c = 1, in float64."""
    u = directions(seed, n, d)
    if geometry == "hyperboloid":
        return np.concatenate([np.full((n, 1), np.cosh(radius)), np.sinh(radius) * u], axis=-1)
    return u * (np.tanh(radius / 2) if geometry == "poincare" else radius)


def sample(space, seed):
    scale = np.random.default_rng(seed).uniform(0.1, 1, (N, 1)) / space.curvature**0.5
    return space.from_tangent((directions(seed) * scale).astype("float32"))


def assert_close(actual, expected, tolerance=2e-4):
    expected = to_numpy(expected)
    np.testing.assert_allclose(to_numpy(actual), expected, atol=tolerance * np.abs(expected).max())


def assert_equal_in_float64(actual, expected, name):
    actual = ops.convert_to_numpy(actual)
    assert actual.dtype == np.float64, name
    np.testing.assert_allclose(actual, expected.detach(), rtol=1e-9, atol=1e-10, err_msg=name)


@pytest.mark.parametrize("c", CURVATURES)
@pytest.mark.parametrize("geometry", HYPERBOLIC)
def test_equals_geoopt_in_float64(geometry, c, x64):
    space, peer = manifolds.get(geometry, c), oracle(geometry, c)
    raw = torch.tensor(np.random.default_rng(0).normal(size=(5, N, D + space.extra_dims)))
    raw = raw * 0.5 / c**0.5
    u0 = raw.clone()
    u0[..., : space.extra_dims] = 0
    x, y = peer.expmap0(u0[0]), peer.expmap0(u0[1])
    u, v = peer.transp0(x, u0[2]), peer.transp0(x, u0[3])
    cases = [
        ("exp0", [u0[0]], x),
        ("log0", [x], peer.logmap0(x)),
        ("exp", [x, v], peer.expmap(x, v)),
        ("log", [x, y], peer.logmap(x, y)),
        ("distance", [x, y], peer.dist(x, y)),
        ("pairwise_distance", [x, y], peer.dist(x[:, None], y[None])),
        ("radius", [x], peer.dist0(x)),
        ("transport", [x, y, v], peer.transp(x, y, v)),
        ("inner", [x, u, v], peer.inner(x, u, v, keepdim=True)[:, 0]),
        ("riemannian_gradient", [x, raw[4]], peer.egrad2rgrad(x, raw[4].clone())),
        ("project", [raw[4] * 2], peer.projx(raw[4] * 2)),
    ]
    if geometry == "poincare":
        kernel, t = raw[4, :D] * c**0.5, raw[4, :, :1] * c**0.5
        cases += [
            ("mobius_add", [x, y], peer.mobius_add(x, y)),
            ("mobius_scale", [t, x], peer.mobius_scalar_mul(t, x)),
            ("mobius_matmul", [x, kernel], peer.mobius_matvec(kernel.T, x)),
            ("gyration", [x, y, v], peer.gyration(x, y, v)),
        ]
    else:
        ball = geoopt.manifolds.lorentz.math.lorentz_to_poincare(x, peer.k) / c**0.5
        cases += [("to_ball", [x], ball), ("from_ball", [ball], x)]
    for name, arguments, expected in cases:
        actual = getattr(space, name)(*(a.detach().numpy() for a in arguments))
        assert_equal_in_float64(actual, expected, name)


@pytest.mark.parametrize("c", CURVATURES)
@pytest.mark.parametrize("geometry", manifolds.GEOMETRIES)
def test_laws(geometry, c):
    space = manifolds.get(geometry, c)
    x, y, z = (sample(space, seed) for seed in range(3))
    v, w, distance = space.log(x, y), space.log(x, z), space.distance(x, y)
    assert_close(space.exp(x, v), y)
    assert_close(space.inner(x, v, v), distance**2)
    assert_close(space.distance(y, x), distance)
    assert_close(space.distance(x, space.exp(x, v / 2)), distance / 2)
    assert_close(space.transport(x, y, v), -space.log(y, x))
    carried = [space.transport(x, y, tangent) for tangent in (v, w)]
    assert_close(space.inner(y, *carried), space.inner(x, v, w))
    assert_close(space.mobius_add(space.mobius_scale(-1, x), space.mobius_add(x, y)), y)
    assert_close(space.distance(space.mobius_add(z, x), space.mobius_add(z, y)), distance)
    step = space.transport(space.origin_like(x), x, space.log0(y))
    assert_close(space.mobius_add(x, y), space.exp(x, step))
    assert_close(space.from_ball(space.to_ball(x)), x)
    assert_close(manifolds.PoincareBall(c).radius(space.to_ball(x)), space.radius(x))


def test_the_two_hyperbolic_models_are_one_space():
    ball, sheet = manifolds.PoincareBall(0.3), manifolds.Hyperboloid(0.3)
    x, y = sample(ball, 0), sample(ball, 1)
    lifted = ball.to_hyperboloid(x), ball.to_hyperboloid(y)
    assert_close(sheet.distance(*lifted), ball.distance(x, y))
    assert_close(sheet.to_ball(sheet.mobius_add(*lifted)), ball.mobius_add(x, y))


@pytest.mark.parametrize("geometry", HYPERBOLIC)
def test_a_tiny_curvature_is_nearly_flat(geometry):
    space, u, v = manifolds.get(geometry, 1e-8), directions(0), directions(1)
    x, y = (space.from_tangent(w.astype("float32")) for w in (u, v))
    stretch = 2 if geometry == "poincare" else 1
    assert_close(space.distance(x, y), stretch * np.linalg.norm(u - v, axis=-1))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("geometry", manifolds.GEOMETRIES)
def test_values_and_gradients_are_finite_at_the_origin_and_the_rim(geometry, dtype):
    # The ball's rim itself, or as far out as the dtype holds the other geometries' coordinates.
    far = 10 if dtype == "float16" and geometry != "poincare" else 40
    points = np.concatenate([at_radius(geometry, r, n=2) for r in (0, 1, 10, far)])
    x = ops.cast(np.concatenate([points, points]).astype("float32"), dtype)
    y = ops.cast(np.concatenate([points, points[::-1]]).astype("float32"), dtype)

    def outputs(x, y, c):
        space = manifolds.get(geometry, c)
        v = space.log(x, y)
        points = [space.exp(x, v), space.exp0(y), space.mobius_add(x, y), space.project(x)]
        carried = space.transport(x, y, v)
        return [
            *(space.radius(point) for point in points),
            space.distance(x, y),
            space.pairwise_distance(x, y),
            space.log0(x),
            space.to_ball(x),
            ops.log1p(space.inner(y, carried, carried)),
        ]

    def total(*arguments):
        return sum(ops.mean(output) for output in outputs(*arguments))

    c = ops.convert_to_tensor(1.0)
    for result in [*outputs(x, y, c), *ops.grad(total, argnums=(0, 1, 2))(x, y, c)]:
        assert np.isfinite(to_numpy(result)).all()


@pytest.mark.parametrize("geometry", HYPERBOLIC)
def test_float32_resolves_points_at_radius_10(geometry):
    space, x = manifolds.get(geometry), at_radius(geometry, 10).astype("float32")
    farther = at_radius(geometry, 10.5).astype("float32")
    np.testing.assert_allclose(to_numpy(space.radius(x)), 10, atol=1e-2)
    for y, expected in [(x, 0), (farther, 0.5)]:
        np.testing.assert_allclose(to_numpy(space.distance(x, y)), expected, atol=1e-2)
        pairs = to_numpy(space.pairwise_distance(x, y))
        np.testing.assert_allclose(np.diag(pairs), expected, atol=1e-2)


@pytest.mark.parametrize("geometry", manifolds.GEOMETRIES)
def test_gradient_at_the_origin_is_right(geometry):
    space, u = manifolds.get(geometry), directions(0).astype("float32")
    y = space.from_tangent(u)
    gradient = ops.grad(lambda v: ops.sum(space.distance(space.from_tangent(v), y)))
    assert_close(gradient(ops.zeros((N, D))), -u * (2 if geometry == "poincare" else 1))


@pytest.mark.parametrize("geometry", HYPERBOLIC)
def test_gradient_of_the_curvature_matches_finite_differences(geometry):
    u, v = directions(0).astype("float32"), directions(1).astype("float32")

    def total(c):
        space = manifolds.get(geometry, c)
        return ops.sum(space.distance(space.from_tangent(u), space.from_tangent(v)))

    expected = (total(0.51) - total(0.49)) / 0.02
    assert_close(ops.grad(total)(ops.convert_to_tensor(0.5)), expected, 5e-3)


@pytest.mark.parametrize("n", [N, 400])
def test_pairwise_distance_broadcasts_leading_axes(n):
    x, y = directions(0, 2 * n).reshape(2, n, D), directions(1, n)
    pairs = manifolds.Euclidean().pairwise_distance(x.astype("float32"), y.astype("float32"))
    np.testing.assert_allclose(to_numpy(pairs), np.linalg.norm(x[:, :, None] - y, axis=-1), 1e-4)


def test_gradient_of_many_pairs():
    x, y = (directions(seed, 400).astype("float32") for seed in (0, 1))
    gradient = ops.grad(lambda x: ops.sum(manifolds.Euclidean().pairwise_distance(x, y)))
    gaps = x[:, None] - y
    expected = (gaps / np.linalg.norm(gaps, axis=-1, keepdims=True)).sum(axis=1)
    assert_close(gradient(ops.convert_to_tensor(x)), expected)


def test_points_of_different_sizes_are_refused():
    with pytest.raises(ValueError, match="same number of coordinates"):
        manifolds.Euclidean().pairwise_distance(np.ones((2, 3)), np.ones((2, 4)))


@pytest.mark.parametrize("curvature", [0, -1.0, float("nan"), float("inf"), "1", None])
def test_a_bad_curvature_is_refused(curvature):
    with pytest.raises(ValueError, match=f"c > 0.*curvature={curvature!r}"):
        manifolds.Hyperboloid(curvature)


def test_an_unknown_geometry_is_refused():
    with pytest.raises(ValueError, match=r"'poincare'.*geometry='sphere'"):
        manifolds.get("sphere")
