"""The checks that every layer goes through."""

import keras
import numpy as np


def to_numpy(x):
    return keras.ops.convert_to_numpy(keras.ops.cast(x, "float32"))


def check_layer(cls, kwargs, input_shape, output_shape, tmp_path, optimizer="adam", tolerance=0.05):
    """Take a layer through config, symbolic and eager calls, training, saving and mixed precision.

    Shapes include the batch size. `tolerance` bounds the relative error of bfloat16.
    """
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    x = rng.normal(size=input_shape).astype("float32")
    y = rng.normal(size=output_shape).astype("float32")

    def wrap(layer):
        inputs = keras.Input(input_shape[1:])
        return keras.Model(inputs, layer(inputs))

    layer = cls(**kwargs)
    assert cls.from_config(layer.get_config()).get_config() == layer.get_config()
    model = wrap(layer)
    assert model.output_shape == (None, *output_shape[1:])
    eager = to_numpy(layer(x))
    assert eager.shape == output_shape
    np.testing.assert_allclose(model.predict_on_batch(x), eager, rtol=1e-4, atol=1e-5)

    if layer.trainable_weights:
        before = [to_numpy(w) for w in layer.trainable_weights]
        model.compile(optimizer, "mse")
        assert np.isfinite(model.train_on_batch(x, y))
        for old, weight in zip(before, layer.trainable_weights, strict=True):
            assert np.isfinite(to_numpy(weight)).all()
            assert not np.array_equal(old, to_numpy(weight)), f"{weight.path} did not train"

    expected = to_numpy(model(x))
    model.save(tmp_path / "layer.keras")
    loaded = keras.saving.load_model(tmp_path / "layer.keras", compile=False)
    np.testing.assert_allclose(to_numpy(loaded(x)), expected, rtol=1e-6, atol=1e-6)

    mixed = wrap(cls(**kwargs, dtype="mixed_bfloat16"))
    mixed.set_weights(model.get_weights())
    assert all(w.dtype != "bfloat16" for w in mixed.weights)
    assert np.linalg.norm(to_numpy(mixed(x)) - expected) <= tolerance * np.linalg.norm(expected)
