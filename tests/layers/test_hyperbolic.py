import geoopt
import keras
import numpy as np
import pytest
import torch
from harness import check_layer, to_numpy

from hxzoo import layers, manifolds

X = np.random.default_rng(0).normal(size=(8, 4)).astype("float32") / 2


@pytest.mark.parametrize("geometry", manifolds.GEOMETRIES)
def test_layer(geometry, tmp_path):
    kwargs = {"units": 3, "geometry": geometry, "curvature": 0.1, "tangent_inputs": True}
    width = 3 + manifolds.get(geometry).extra_dims
    check_layer(layers.HyperbolicDense, kwargs, (8, 4), (8, width), tmp_path)


def test_equals_the_mobius_linear_layer():
    ball = geoopt.PoincareBall(0.5)
    x = ball.expmap0(torch.tensor(X))
    layer = layers.HyperbolicDense(3, "poincare", 0.5, bias_initializer="random_normal")
    y = to_numpy(layer(x.numpy()))
    kernel, bias = map(torch.tensor, layer.get_weights())
    expected = ball.mobius_add(ball.mobius_matvec(kernel.T, x), ball.expmap0(bias))
    np.testing.assert_allclose(y, expected, atol=1e-5)


@pytest.mark.parametrize("geometry", ["poincare", "hyperboloid"])
def test_mixed_precision_survives_zero_and_huge_inputs(geometry):
    layer = layers.HyperbolicDense(3, geometry, tangent_inputs=True, dtype="mixed_float16")
    space = manifolds.get(geometry)
    x = keras.ops.cast(np.concatenate([X * 0, X * 1e4]), "float16")
    assert layer(keras.Input((4,), dtype="float16")).dtype == "float32"
    assert keras.backend.standardize_dtype(layer(x).dtype) == "float32"
    gradient = keras.ops.grad(lambda x: keras.ops.sum(space.radius(layer(x))))(x)
    assert np.isfinite(to_numpy(layer(x))).all()
    assert np.isfinite(to_numpy(gradient)).all()


def test_a_shared_curvature_learns_and_stays_shared(tmp_path):
    curvature = layers.Curvature(0.5)
    first = layers.HyperbolicDense(3, curvature=curvature, tangent_inputs=True)
    inputs = keras.Input((4,))
    model = keras.Model(inputs, layers.HyperbolicDense(3, curvature=curvature)(first(inputs)))
    model.compile("sgd", "mse")
    model.train_on_batch(X, X)
    assert abs(to_numpy(curvature.value()) - 0.5) > 1e-4
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.layers[1].curvature is loaded.layers[2].curvature
    np.testing.assert_array_equal(to_numpy(loaded(X)), to_numpy(model(X)))


@pytest.mark.parametrize("kwargs", [{"units": 0}, {"curvature": -1.0}, {"geometry": "ball"}])
def test_bad_arguments_are_refused(kwargs):
    with pytest.raises(ValueError, match=f"`{next(iter(kwargs))}`.*Received"):
        layers.HyperbolicDense(**{"units": 2, **kwargs})
