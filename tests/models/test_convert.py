import keras
import numpy as np
import pytest
from keras import layers

import hxzoo
from hxzoo.models import Classifier
from hxzoo.models.conversion.kernels import nearest_kronecker_sum
from hxzoo.ops.algebra import ALGEBRAS

RNG = np.random.default_rng(0)
IMAGES = RNG.uniform(0, 255, (8, 12, 12, 3)).astype("float32")


def trained(model):
    """Give every weight a value that an initializer would not."""
    rng = np.random.default_rng(1)
    for weight in model.weights:
        if weight.name in ("gamma", "moving_variance"):
            weight.assign(rng.uniform(0.5, 1.5, weight.shape))
        else:
            weight.assign(rng.normal(size=weight.shape) / np.sqrt(np.prod(weight.shape[:-1]) + 4))
    return model


def sequential(*middle, channels=3):
    start = [keras.Input((12, 12, channels)), layers.Rescaling(1 / 127.5, -1)]
    return trained(keras.Sequential([*start, *middle]))


def small():
    return sequential(
        layers.Conv2D(4, 3, padding="same", activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(8, 3, strides=2, name="second"),
        layers.BatchNormalization(),
        layers.GlobalAveragePooling2D(),
        layers.Dense(2),
    )


def branching():
    block = keras.Input((6, 6, 4))
    y = layers.BatchNormalization(scale=False)(layers.SeparableConv2D(4, 3, padding="same")(block))
    nested = keras.Model(block, keras.ops.relu(block + y))
    images = keras.Input((12, 12, 3))
    x = layers.Conv2D(4, 3, strides=2, name="head_conv")(layers.ZeroPadding2D(1)(images / 64))
    x = layers.Concatenate()([x, nested(nested(x))])
    x = layers.ReLU()(layers.BatchNormalization()(x))
    x = layers.Conv2D(4, 3, groups=2, activation="relu")(x)
    x = layers.Dropout(0.5)(layers.Flatten()(layers.MaxPooling2D()(x)))
    x = layers.Dense(3, activation="softmax")(layers.Dense(5, activation="relu")(x))
    return trained(keras.Model(images, x))


def output(model, images=IMAGES):
    return model.predict(images, verbose=0)


@pytest.mark.parametrize("b", [2, None])
def test_starts_as_the_original(b):
    original, preprocess = branching(), keras.applications.resnet.preprocess_input
    logits = output(hxzoo.convert(original, b=b, preprocess=preprocess))
    probabilities = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    np.testing.assert_allclose(
        probabilities, output(original, preprocess(IMAGES.copy())), atol=1e-5
    )


def test_a_grey_model_reads_grey_pictures_as_before():
    original = sequential(layers.Conv2D(2, 3), layers.Flatten(), layers.Dense(1), channels=1)
    grey = IMAGES[..., :1]
    logits = output(hxzoo.convert(original), grey)
    np.testing.assert_allclose(logits, output(original, grey), atol=1e-4)


@pytest.mark.parametrize("algebra", [None, ALGEBRAS["complex"]])
def test_the_kronecker_sum_is_the_nearest(algebra):
    kernel = RNG.normal(size=(6, 4))
    blocks = np.array([b.ravel() for row in np.split(kernel.T, 2) for b in np.split(row, 2, 1)])
    if algebra is None:
        least = np.square(np.linalg.svd(blocks)[1][2:]).sum()
    else:
        least = np.linalg.lstsq(algebra.reshape(2, 4).T, blocks)[1].sum()
    matrices, filters = nearest_kronecker_sum(kernel, 2, algebra)
    total = sum(np.kron(a, f.T) for a, f in zip(matrices, np.split(filters, 2, 1), strict=True))
    np.testing.assert_allclose(np.square(total.T - kernel).sum(), least)


@pytest.mark.parametrize("b", [2, None])
def test_a_kernel_that_is_a_kronecker_sum_loses_nothing(b):
    original = small()
    kernel = sum(np.kron(RNG.normal(size=(2, 2)), RNG.normal(size=(3, 3, 2, 4))) for _ in range(2))
    original.get_layer("second").kernel.assign(kernel / 6)
    converted = hxzoo.convert(original, n=2, b=b)
    assert converted.get_layer("second").components.shape == (3, 3, 2, 8)
    np.testing.assert_allclose(output(converted), output(original), atol=1e-4)


def test_fit_leaves_an_ordinary_exact_model(tmp_path):
    keras.utils.set_random_seed(0)
    model = hxzoo.convert(small(), n=2, recovery_steps=6)
    with pytest.raises(ValueError, match="cannot be explained yet"):
        model.explain(IMAGES)
    with pytest.raises(ValueError, match="cannot be saved yet"):
        model.save_to_preset(tmp_path / "early")
    model.fit(IMAGES, np.arange(8) % 2, batch_size=8, verbose=0)
    assert type(model) is Classifier
    assert {w.name for w in model.weights} == {"components", "algebra", "gamma", "moving_variance"}
    e = model.explain(IMAGES)
    np.testing.assert_allclose(e.contributions.sum((2, 3)), e.logits - e.bias, atol=1e-3)
    model.save_to_preset(tmp_path / "small")
    loaded = hxzoo.from_preset(tmp_path / "small")
    np.testing.assert_allclose(output(loaded), output(model), atol=1e-4)


def test_recovery_approaches_the_original_and_hands_over_what_it_trained():
    keras.utils.set_random_seed(0)
    model = hxzoo.convert(small())
    student, losses = model.pending.recovery.student, []
    record = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: losses.append(logs["loss"])
    )
    model.recover(IMAGES, 60, batch_size=8, learning_rate=0.03, verbose=0, callbacks=[record])
    each = np.diff(np.array(losses) * np.arange(1, 61))  # Keras reports running means
    assert each[-10:].mean() < each[15:25].mean()  # the fade ends at step 18
    np.testing.assert_allclose(output(model), output(student)["logits"], atol=1e-3)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: layers.GroupNormalization(1, name="odd"),
        lambda: layers.Activation("sigmoid", name="odd"),
        lambda: layers.ReLU(5, name="odd"),
        lambda: layers.BatchNormalization(axis=1, name="odd"),
    ],
)
def test_names_a_layer_that_cannot_be_converted(layer):
    original = sequential(layers.Conv2D(2, 3), layer(), layers.Flatten(), layers.Dense(2))
    with pytest.raises(ValueError, match=r"'odd'.*cannot be converted"):
        hxzoo.convert(original)


@pytest.mark.parametrize("num_classes", [None, 3])
def test_fine_tunes_with_alignment_but_without_localisation(num_classes):
    recipe = hxzoo.convert(small(), num_classes=num_classes).recipe
    assert (recipe.alignment, recipe.localisation) == (0.2, 0)


def test_a_backbone_needs_a_new_head():
    backbone = sequential(layers.Conv2D(2, 3, activation="relu"))
    with pytest.raises(ValueError, match="pass `num_classes`"):
        hxzoo.convert(backbone)
    assert output(hxzoo.convert(backbone, num_classes=5)).shape == (8, 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 0}, "`n` must be"),
        ({"b": 0.5}, "`b` must be"),
        ({"preprocess": np.sqrt}, "`preprocess` must"),
        ({"recovery_steps": 0}, "`recovery_steps` must be"),
    ],
)
def test_refuses_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        hxzoo.convert(small(), **arguments)


@pytest.mark.only_on("torch")
def test_a_layer_of_ones_own_converts_by_its_rule():
    class Residual(keras.Layer):
        def __init__(self):
            super().__init__()
            self.conv = layers.Conv2D(4, 3, padding="same")

        def call(self, x):
            return x - 0.5 * self.conv(x) + 1

    hxzoo.graph.lower(Residual)(lambda layer, x: x - 0.5 * hxzoo.graph.lowered(layer.conv, x) + 1)
    top = layers.GlobalAveragePooling2D(), layers.Dense(2)
    original = sequential(layers.Conv2D(4, 3), Residual(), layers.ReLU(), *top)
    np.testing.assert_allclose(output(hxzoo.convert(original)), output(original), atol=1e-4)


@pytest.mark.only_on("torch")
def test_ignores_keras_channels_first_setting():
    original = small()
    expected = output(original)
    keras.config.set_image_data_format("channels_first")
    try:
        np.testing.assert_allclose(output(hxzoo.convert(original)), expected, atol=1e-4)
    finally:
        keras.config.set_image_data_format("channels_last")
