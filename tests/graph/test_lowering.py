import keras
import numpy as np
import pytest
from keras import layers

import hxzoo
from hxzoo.layers import mode

pytestmark = pytest.mark.only_on("torch")
X = np.random.default_rng(0).normal(size=(2, 4)).astype("float32")


class Held(keras.Layer):
    def call(self, x):
        return mode.held(keras.ops.sigmoid(x))


def test_a_product_is_refused_unless_a_layer_without_a_rule_may_hold_its_factor():
    x = keras.Input((4,))
    found = hxzoo.explain(keras.Model(x, x * Held()(x)), X, "all")
    np.testing.assert_allclose(found.weights, np.eye(4) / (1 + np.exp(-X))[:, None], atol=1e-6)
    with pytest.raises(ValueError, match=r"'square' \(Multiply\) is not dynamic linear"):
        hxzoo.explain(keras.Model(x, layers.Multiply(name="square")([x, x])), X)


def test_a_subclass_does_not_inherit_a_rule():
    class Shifted(layers.ReLU):
        def call(self, x):
            return super().call(x) + 1

    model = keras.Sequential([keras.Input((4,)), Shifted(name="shifted")])
    assert hxzoo.graph.Graph(model).output.kind == "opaque"
    with pytest.raises(ValueError, match="'shifted'"):
        hxzoo.explain(model, X)
