import keras
import numpy as np
import pytest
from keras import ops
from scipy import signal

from hxzoo.backend import hooks, winograd
from hxzoo.ops.linear import Window, convolve

pytestmark = pytest.mark.only_on("jax", "torch")


@pytest.mark.parametrize("shape", [(1, 4, 4), (3, 5, 7), (2, 13, 8), (1, 1, 1)])
def test_the_plain_form_is_a_correlation(shape):
    rng = np.random.default_rng(0)
    x, kernel = rng.standard_normal((*shape, 3), "f4"), rng.standard_normal((3, 3, 3, 2), "f4")
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    expected = [signal.correlate(padded, kernel[None, ..., f], "valid") for f in range(2)]
    found = winograd.convolve(ops.convert_to_tensor(x), ops.convert_to_tensor(kernel))
    np.testing.assert_allclose(hooks.to_numpy(found), np.concatenate(expected, -1), atol=1e-4)


def test_a_wide_convolution_takes_it_and_has_the_direct_pullback(monkeypatch):
    if hooks.NAME == "torch":
        monkeypatch.setattr(hooks.torch_products, "has_wide_vectors", lambda: False)
    x, kernel = (keras.random.normal(s, seed=0) for s in ((2, 14, 17, 48), (3, 3, 48, 48)))
    window = Window((3, 3), (1, 1), (1, 1), "same")
    assert hooks.quick_3x3(x, kernel) is not None
    found, expected = (
        hooks.pull_back(lambda x, d=direct: convolve(x, kernel, window, d), x, lambda y: y[None])[2]
        for direct in (False, True)
    )
    assert ops.max(ops.abs(found - expected)) < 2e-5 * ops.max(ops.abs(expected))
