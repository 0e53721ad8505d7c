import keras
import numpy as np
import pytest
from harness import check_layer, to_numpy
from keras import ops
from scipy.spatial.distance import cdist

from hxzoo.layers import VectorQuantizer


def test_harness(tmp_path):
    check_layer(VectorQuantizer, {"num_codes": 7}, (4, 3, 5), (4, 3, 5), tmp_path)


@pytest.mark.parametrize(("unit_length", "metric"), [(False, "sqeuclidean"), (True, "cosine")])
def test_takes_the_nearest_code_and_adds_its_loss(unit_length, metric):
    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=(2, 12, 5)).astype("float32")
    layer = VectorQuantizer(12, 0.5, unit_length, keras.initializers.Constant(codes))
    y = to_numpy(layer(x))
    distances = cdist(x, codes, metric) * (2 if unit_length else 1)
    expected = codes[distances.argmin(axis=1)]
    if unit_length:
        expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(y, expected, atol=1e-6)
    np.testing.assert_allclose(to_numpy(layer.losses[0]), 1.5 * distances.min(1).mean(), rtol=1e-5)


def test_gradient_passes_straight_through():
    x, pull, codes = np.random.default_rng(0).normal(size=(3, 12, 5)).astype("float32")
    layer = VectorQuantizer(12, codebook_initializer=keras.initializers.Constant(codes))
    layer.build(x.shape)
    gradient = ops.grad(lambda x: ops.sum(layer(x) * ops.array(pull)))(ops.array(x))
    np.testing.assert_allclose(to_numpy(gradient), pull)


@pytest.mark.parametrize("options", [{"num_codes": 0}, {"num_codes": 4, "commitment": -1}])
def test_bad_arguments(options):
    with pytest.raises(ValueError, match="Received"):
        VectorQuantizer(**options)
