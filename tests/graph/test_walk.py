import keras
import numpy as np
import pytest
from harness import to_numpy
from keras import layers, ops

from hxzoo.graph import walk

X = np.random.default_rng(0).normal(size=(2, 4)).astype("float32")


def nested():
    """Two calls of a nested model, with operations around them."""
    inner = keras.Sequential([layers.Dense(4, name="deep"), layers.Dropout(0.5)], name="inner")
    x = keras.Input((4,))
    return keras.Model(x, layers.Dense(3, name="last")(inner(ops.relu(inner(x * 2))) + x))


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.stack = [layers.Dense(4, name="deep"), layers.Dropout(0.5)]
        self.ends = {"last": layers.Dense(3, name="last")}

    def features(self, x):
        for layer in self.stack:
            x = layer(x)
        return x

    def call(self, x):
        return self.ends["last"](self.features(x * 2))


def deep_output(model):
    kernel, bias = next(x for x in walk.layers(model) if x.name == "deep").get_weights()
    return 2 * X @ kernel + bias


def test_run_visits_each_call_in_order():
    def visit(operation, *args, **kwargs):
        return f"{type(operation).__name__}({', '.join(map(str, args))})"

    assert walk.run(nested(), "x", visit) == (
        "Dense(Add(Dropout(Dense(Relu(Dropout(Dense(Multiply(x, 2)))))), x))"
    )


@pytest.mark.parametrize("build", [nested, Subclassed])
def test_tap_shows_and_replaces_inner_outputs_in_inference_mode(build):
    model, seen, x = build(), {}, ops.convert_to_tensor(X)
    expected = to_numpy(model(x))

    def note(layer, _, y):
        seen.setdefault(layer.name, y)

    class Training(keras.Layer):
        def call(self, x, training=None):
            return walk.tap(model, x, note)

    np.testing.assert_allclose(to_numpy(Training()(x, training=True)), expected, atol=1e-6)
    np.testing.assert_allclose(to_numpy(seen["deep"]), deep_output(model), atol=1e-5)
    doubled = walk.tap(model, x, lambda layer, _, y: y * 2 if layer.name == "last" else None)
    np.testing.assert_allclose(to_numpy(doubled), 2 * expected, atol=1e-6)


@pytest.mark.parametrize("name", ["deep", "inner"])
def test_up_to_reaches_into_nested_models(name):
    model = nested()
    part = walk.up_to(model, name)
    np.testing.assert_allclose(to_numpy(part(X)), deep_output(model), atol=1e-5)
    with pytest.raises(ValueError, match="No such layer: other"):
        walk.up_to(model, "other")
