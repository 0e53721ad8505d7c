import keras
import numpy as np
import pytest
from harness import to_numpy
from PIL import Image

import hxzoo
from hxzoo import layers

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), "uint8")


@pytest.fixture(scope="module")
def model(small_model):
    keras.utils.set_random_seed(0)
    return small_model(max_out=2, class_names=["cat", "$x^{", "dog"])


def assert_complete(e):
    sums = e.contributions.reshape(*e.logits.shape, -1).sum(-1, dtype="float64")
    np.testing.assert_allclose(sums, e.logits - e.bias, rtol=1e-4, atol=1e-6)


def test_an_explanation_is_the_linear_map_of_the_pixels(model):
    e = model.explain(IMAGES, "all")
    assert e.weights.shape == (3, 3, 16, 16, 6)
    np.testing.assert_array_equal(e.images, IMAGES)
    np.testing.assert_allclose(e.logits, model.predict(IMAGES), atol=1e-5)
    np.testing.assert_allclose(e.bias, -np.log(2))
    encoded = np.concatenate([IMAGES, 255 - IMAGES], -1) / 255
    np.testing.assert_allclose((e.weights * encoded[:, None]).sum(-1), e.contributions, atol=1e-7)
    assert_complete(e)


def test_every_form_of_targets_picks_the_same_rows(model):
    every = model.explain(IMAGES, "all")
    forms = [
        (None, every.logits.argmax(1)[:, None]),
        ("dog", [[2]] * 3),
        (np.int64(1), [[1]] * 3),
        (np.array([[2], [0], [1]]), [[2], [0], [1]]),
        (["dog", 0, 2], [[2, 0, 2]] * 3),
    ]
    for targets, expected in forms:
        e = model.explain(IMAGES, targets)
        np.testing.assert_array_equal(e.targets, expected)
        rows = every.weights[np.arange(3)[:, None], expected]
        np.testing.assert_allclose(e.weights, rows, atol=1e-6)


@pytest.mark.only_on("torch")
def test_many_classes_and_many_files_come_in_order(small_model, colour_folder):
    model = small_model(20)
    files = sorted(colour_folder.glob("*/*.png")) * 2
    e = model.explain(files, "all")
    np.testing.assert_allclose(e.logits, model.predict(files), atol=1e-5)
    np.testing.assert_allclose(
        e.weights[-1, 19], model.explain(files[-1], 19).weights[0, 0], atol=1e-6
    )
    assert_complete(e)


def test_a_neuron_is_explained_where_it_is_largest_or_where_asked(model):
    maps = to_numpy(keras.Model(model.input, model.get_layer("block1_conv1").output)(IMAGES))
    e = model.explain(IMAGES, layer="block1_conv1", unit=5)
    np.testing.assert_allclose(e.logits[:, 0], maps[..., 5].max((1, 2)), atol=1e-6)
    np.testing.assert_allclose(
        maps[np.arange(3), *e.positions[:, 0].T, 5], e.logits[:, 0], atol=1e-6
    )
    assert_complete(e)
    corner = model.explain(IMAGES, layer="block1_conv1", unit=5, position=(0, 3))
    np.testing.assert_allclose(corner.logits[:, 0], maps[:, 0, 3, 5], atol=1e-6)
    assert corner.weights[:, :, :8, 8:].any()
    assert not corner.weights[:, :, 12:].any()


def test_true_gradients_stay_available_after_explaining(model):
    e = model.explain(IMAGES[:1], 0)
    x = IMAGES[:1].astype("float32")
    gradient = keras.ops.grad(lambda x: model(x)[0, 0])(keras.ops.convert_to_tensor(x))
    step = np.sign(to_numpy(gradient)) * 0.25
    change = (model.predict(x + step) - model.predict(x - step))[0, 0] / 2
    assert (to_numpy(gradient) * step).sum() == pytest.approx(change, rel=0.03)
    held = (e.weights[:, 0, ..., :3] - e.weights[:, 0, ..., 3:]) / 255
    assert (held * step).sum() != pytest.approx(change, rel=0.1)


def test_any_model_of_dynamic_linear_layers_is_explained():
    inputs = keras.Input((12, 2))
    x = layers.PHBcosConv1D(4, 3, n=2)(inputs)
    x = keras.layers.MaxPooling1D()(keras.layers.Conv1D(4, 1, use_bias=False, activation="relu")(x))
    inner = keras.Sequential([layers.UncenteredLayerNorm(), keras.layers.Flatten()])
    outputs = layers.PHBcosDense(3)(keras.layers.Dropout(0.5)(inner(x + 2 * x)))
    signals = np.random.default_rng(0).normal(size=(3, 12, 2))
    e = hxzoo.explain(keras.Model(inputs, outputs), signals)
    assert (e.weights.shape, e.contributions.shape) == ((3, 1, 12, 2), (3, 1, 12))
    assert_complete(e)


def test_a_backbone_under_a_user_s_own_head_is_explained(model):
    head = [keras.layers.GlobalMaxPooling2D(), layers.PHBcosDense(2), layers.LogitLayer(bias=1)]
    e = hxzoo.explain(keras.Sequential([keras.Input((16, 16, 3)), model.backbone, *head]), IMAGES)
    assert e.to_rgba().shape == (3, 1, 16, 16, 4)
    assert_complete(e)


@pytest.mark.only_on("torch")
@pytest.mark.parametrize(
    "layer",
    [
        keras.layers.Dense(4, name="culprit"),
        keras.layers.BatchNormalization(name="culprit"),
        keras.layers.Activation("gelu", name="culprit"),
        keras.layers.ReLU(6, name="culprit"),
        keras.layers.Lambda(lambda x: x + 1, name="culprit"),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_the_first_layer_that_is_not_dynamic_linear_is_named(layer):
    model = keras.Sequential(
        [keras.Input((4,)), layers.PHBcosDense(4), layer, layers.PHBcosDense(2)]
    )
    with pytest.raises(ValueError, match=r"'culprit'.*not dynamic linear"):
        hxzoo.explain(model, np.ones((1, 4)))


@pytest.mark.only_on("torch")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": "dgo"}, "no class 'dgo'.*'dog'"),
        ({"targets": 3}, "0–2"),
        ({"targets": -1}, "0–2"),
        ({"targets": np.zeros((2, 1), int)}, "a row for each"),
        ({"unit": 1}, "need `layer`"),
        ({"layer": "nope", "unit": 1}, "block1_conv1"),
        ({"layer": "stem_conv", "unit": 4}, "0–3"),
        ({"layer": "stem_conv", "unit": 0, "position": (8, 0)}, r"\[8, 8\]"),
    ],
)
def test_bad_targets_get_a_clear_error(model, options, message):
    with pytest.raises(ValueError, match=message):
        model.explain(IMAGES, **options)


@pytest.mark.only_on("torch")
def test_weights_along_the_pixels_show_their_colours_with_full_fidelity(model, tmp_path):
    e = model.explain(IMAGES, "all")
    e.weights[:] = 1e-9 * np.concatenate([IMAGES, 255 - IMAGES], -1)[:, None]
    e.contributions[:] = 1
    np.testing.assert_allclose(e.to_rgba()[:, 0, ..., :3], IMAGES / 255, atol=1e-5)
    np.testing.assert_allclose(hxzoo.metrics.colour_fidelity(e), 1, atol=1e-5)
    e.weights[:] = np.roll(e.weights, 3, axis=-1)
    np.testing.assert_allclose(hxzoo.metrics.colour_fidelity(e), -1, atol=1e-5)
    e.save(tmp_path / "why.png")  # a class's name is never read as mathematics
    assert Image.open(tmp_path / "why.png").width > Image.open(tmp_path / "why.png").height
