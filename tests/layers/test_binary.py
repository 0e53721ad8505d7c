import keras
import numpy as np
import pytest
from harness import check_layer, to_numpy

from hxzoo import layers, optimizers

CONV = {"filters": 4, "kernel_size": 3}
TWINS = [
    ("Dense", {"units": 4}, (2, 6)),
    ("Conv1D", {**CONV, "padding": "causal", "dilation_rate": 2}, (2, 7, 2)),
    ("Conv2D", {**CONV, "padding": "same", "strides": 2, "groups": 2}, (2, 5, 5, 2)),
    ("Conv2D", {**CONV, "kernel_size": 1, "data_format": "channels_first"}, (2, 3, 5, 5)),
    ("Conv3D", {**CONV, "activation": "relu"}, (2, 4, 4, 4, 2)),
]


@pytest.mark.parametrize(
    ("cls", "kwargs", "input_shape", "output_shape", "latent"),
    [
        (layers.BinaryDense, {"units": 4}, (2, 6), (2, 4), False),
        (layers.BinaryConv2D, CONV, (2, 5, 5, 2), (2, 3, 3, 4), True),
    ],
)
def test_layer(cls, kwargs, input_shape, output_shape, latent, tmp_path):
    kwargs = {**kwargs, "input_quantizer": "ste_sign"}
    if latent:
        kwargs["kernel_quantizer"] = "magnitude_aware_sign"
    optimizer = "adam" if latent else optimizers.Router()
    check_layer(cls, kwargs, input_shape, output_shape, tmp_path, optimizer)


@pytest.mark.parametrize(("name", "kwargs", "shape"), TWINS)
@pytest.mark.parametrize("kernel_quantizer", [None, "ste_sign"])
def test_equals_its_keras_twin_on_signs(name, kwargs, shape, kernel_quantizer):
    x = np.random.default_rng(0).normal(size=shape).astype("float32")
    binary = getattr(layers, f"Binary{name}")(
        **kwargs,
        input_quantizer="ste_sign",
        kernel_quantizer=kernel_quantizer,
        bias_initializer="random_normal",
    )
    twin = getattr(keras.layers, name)(**kwargs)
    y = to_numpy(binary(x))
    twin.build(shape)
    kernel, bias = binary.get_weights()
    twin.set_weights([np.sign(kernel), bias])
    np.testing.assert_allclose(y, to_numpy(twin(np.sign(x))), atol=1e-5)
    np.testing.assert_array_equal(to_numpy(binary.quantized_kernel), np.sign(kernel))


def test_latent_weights_are_clipped_and_saved_unquantised(tmp_path):
    layer = layers.BinaryDense(1, kernel_quantizer="ste_sign", kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((2,)), layer])
    model.compile(keras.optimizers.SGD(0.5), "mae")
    model.train_on_batch(np.array([[10, 0.5]]), np.array([[0.0]]))
    model.save(tmp_path / "model.keras")
    kernel = keras.saving.load_model(tmp_path / "model.keras").get_weights()[0]
    np.testing.assert_allclose(kernel[:, 0], [-1, -0.25])


@pytest.mark.parametrize(
    "kwargs",
    [
        {"kernel_constraint": "max_norm"},
        {"kernel_constraint": optimizers.Binary(), "kernel_quantizer": "ste_sign"},
    ],
)
def test_a_constraint_that_contradicts_the_kernel_is_refused(kwargs):
    with pytest.raises(ValueError, match="kernel_quantizer"):
        layers.BinaryDense(2, **kwargs)
