"""Gates, smooth activations and layer norms, in `keras.applications`' own blocks."""

import keras
import numpy as np
import pytest
from keras import layers
from oracle import assert_close

import hxzoo
from benchmarks.conversion import convnext, efficientnet, mobilenet_v3

pytestmark = pytest.mark.only_on("torch")
IMAGES = np.random.default_rng(0).uniform(0, 255, (8, 32, 32, 3)).astype("float32")
OPTIONS = {"weights": None, "input_shape": (32, 32, 3), "classes": 3, "classifier_activation": None}


def small_convnext():
    return convnext.ConvNeXt([1, 1, 0, 0], [8, 8, 8, 8], 0.1, **OPTIONS, weights_name="convnext")


def small_efficientnet():
    block = efficientnet.DEFAULT_BLOCKS_ARGS[1] | {"filters_in": 32, "expand_ratio": 2}
    return efficientnet.EfficientNet(0.02, 1, 32, blocks_args=[block], **OPTIONS)


def small_mobilenet():
    def stack(x, kernel, activation, se_ratio):
        return mobilenet_v3._inverted_res_block(x, 1, 8, kernel, 2, se_ratio, activation, 1)

    return mobilenet_v3.MobileNetV3(stack, 16, **OPTIONS)


def settled(build):
    """With random biases and norms, which have seen the images, so that the logits vary."""
    keras.utils.set_random_seed(0)
    model, rng = build(), np.random.default_rng(0)
    for weight in model.trainable_weights:
        if len(weight.shape) == 1:
            centred = weight.name in ("bias", "beta")
            weight.assign(rng.uniform(0.5, 1.5, weight.shape) - centred)
    for layer in model.layers:
        layer.momentum = 0.0
    model(IMAGES, training=True)
    return model


@pytest.mark.parametrize("build", [small_convnext, small_efficientnet, small_mobilenet])
def test_starts_as_the_original(build):
    original = settled(build)
    expected = original.predict(IMAGES, verbose=0)
    assert np.ptp(expected, axis=0).max() > 1e-2
    assert_close(hxzoo.convert(original, preprocess=lambda x: x).predict(IMAGES), expected)


@pytest.mark.parametrize("build", [small_convnext, small_efficientnet, small_mobilenet])
def test_is_exact_after_the_recovery(build, tmp_path):
    model = hxzoo.convert(settled(build), preprocess=lambda x: x)
    model.recover(IMAGES, 4, batch_size=8, verbose=0)
    model.save_to_preset(tmp_path / "preset")
    found = hxzoo.from_preset(tmp_path / "preset").explain(IMAGES, "all")
    assert_close(found.contributions.sum((2, 3)), model.predict(IMAGES) - found.bias, 1e-3)
    assert_close(found.logits.mean(axis=1), found.bias[:, 0])  # the head is centred


def test_a_product_of_two_feature_maps_is_named():
    images = keras.Input((8, 8, 3))
    x = layers.Multiply(name="odd")([layers.Conv2D(2, 3)(images) for _ in range(2)])
    original = keras.Model(images, layers.Dense(2)(layers.GlobalAveragePooling2D()(x)))
    with pytest.raises(ValueError, match=r"'odd' \(Multiply\) cannot be converted"):
        hxzoo.convert(original)
