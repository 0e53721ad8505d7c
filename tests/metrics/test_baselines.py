"""Each baseline is the method whose name it bears."""

import keras
import numpy as np
import pytest
from detector import detector, on_grey
from scipy import ndimage

import hxzoo
from hxzoo.metrics import attribute
from hxzoo.metrics.methods import BASELINES

pytestmark = pytest.mark.only_on("torch")
pytest.importorskip("captum")

IMAGES = np.random.default_rng(0).uniform(0, 255, (2, 18, 18, 3)).astype("float32")


def stock():
    L = keras.layers
    return keras.Sequential(
        [
            *(keras.Input((18, 18, 3)), L.Rescaling(1 / 255, -0.5)),
            L.ZeroPadding2D(((1, 0), (0, 2))),
            *(L.Conv2D(4, 4, 2, "same", activation="relu"), L.BatchNormalization(), L.Dropout(0.5)),
            *(L.MaxPooling2D(2), L.Conv2D(3, 3, padding="same", dilation_rate=2), L.ReLU()),
            *(L.Flatten(), L.Dense(5, activation="tanh"), L.Dense(3)),
        ]
    )  # fmt: skip


def resnet(**options):
    return hxzoo.models.ResNet(3, image_size=18, widths=(6, 8), stem_width=4, **options)


def densenet(**options):
    return hxzoo.models.DenseNet(3, image_size=18, growth=4, bottleneck=1, blocks=(2, 1), **options)


def nested():
    L, images = keras.layers, keras.Input((18, 18, 3))
    base = keras.Sequential([keras.Input((18, 18, 3)), L.Rescaling(0.01), L.Conv2D(4, 3), L.ReLU()])
    return keras.Model(images, L.Dense(3)(L.GlobalAveragePooling2D()(base(images))))


BUILDERS = {
    "nested": nested,
    "stock": stock,
    "bcos": lambda: resnet(n=2),
    "b_and_maxout": lambda: resnet(b=1.5, max_out=3),
    "plain": lambda: resnet(n=3, b=None),
    "dense": lambda: densenet(n=2, norm="batch"),
}


@pytest.fixture(scope="module")
def models():
    keras.utils.set_random_seed(0)
    rng, built = np.random.default_rng(0), {name: build() for name, build in BUILDERS.items()}
    for weight in (w for model in built.values() for w in model.weights if len(w.shape) == 1):
        low, high = (1, 3) if weight.name in ("gamma", "moving_variance") else (-0.1, 0.1)
        weight.assign(rng.uniform(low, high, weight.shape) * (3 if weight.name == "gamma" else 1))
    return built


def predict(model, images):
    return model.predict(images, verbose=0)


@pytest.mark.parametrize("name", BUILDERS)
def test_deeplift_sums_to_the_change_from_its_reference(models, name):
    blank = np.broadcast_to(IMAGES.mean((1, 2), keepdims=True), IMAGES.shape).copy()
    change = predict(models[name], IMAGES) - predict(models[name], blank)
    maps = attribute(models[name], IMAGES, "all", "deeplift")
    np.testing.assert_allclose(maps.sum((2, 3)), change, atol=3e-3 * np.abs(change).max())


def test_deeplift_leaves_captums_table_alone(models):
    from captum.attr._core.deep_lift import SUPPORTED_NON_LINEAR

    attribute(models["bcos"], IMAGES, 0, "deeplift")
    assert all(kind.__module__.startswith("torch.") for kind in SUPPORTED_NON_LINEAR)


def test_grad_cam_under_a_linear_head_is_the_class_activation_map(models):
    model = models["plain"]
    features = predict(model.backbone, IMAGES)
    coarse = (features @ model.get_layer("head_conv").components.numpy()[0, 0, :, 2]).clip(0) / 9
    expected = ndimage.zoom(coarse, (1, 6, 6), order=1, mode="nearest", grid_mode=True)
    assert expected.any()
    np.testing.assert_allclose(attribute(model, IMAGES, 2, "grad_cam")[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["bcos", "dense"])
def test_crp_through_every_concept_under_the_epsilon_rule_is_the_bcos_map(models, name):
    from zennit import composites, rules, types

    epsilon = [((types.Convolution, types.AvgPool), rules.Epsilon(1e-12))]
    options = {"concepts": 99, "composite": composites.LayerMapComposite(epsilon)}
    ours = models[name].explain(IMAGES, "all")  # with evidence for some, and against others
    expected = ours.contributions / abs(ours.logits - ours.bias)[..., None, None]
    maps = attribute(models[name], IMAGES, "all", "crp", **options)
    np.testing.assert_allclose(maps, expected, atol=0.02 * np.abs(expected).max())


def test_no_method_that_takes_gradients_falls_back_on_another(models):
    methods = ["bcos", "gradient_x_input", "grad_cam", "deeplift", "crp"]
    maps = [attribute(models["bcos"], IMAGES, "all", method) for method in methods]
    maps += [attribute(models["bcos"], IMAGES, "all", "crp", concepts=1)]
    directions = hxzoo.metrics.noise.unit_maps(np.array(maps))
    assert np.abs(np.triu(directions @ directions.T, 1)).max() < 0.99


@pytest.mark.parametrize("method", BASELINES)
def test_each_method_finds_the_square(method):
    options = {"samples": 60, "regions": 16} if method in ("lime", "shap") else {}
    image = on_grey(1, top=0, left=8, side=8, size=16)
    [[plane]] = attribute(detector(16), image[None], "yellow", method, **options)
    assert plane[:8, 8:].mean() > 2 * plane.mean() > 0


def test_shap_values_sum_to_the_change_from_a_blank_picture(models):
    blank = np.broadcast_to(IMAGES.mean((1, 2), keepdims=True), IMAGES.shape).copy()
    change = predict(models["stock"], IMAGES) - predict(models["stock"], blank)
    maps = attribute(models["stock"], IMAGES, "all", "shap", samples=30, regions=9)
    np.testing.assert_allclose(maps.sum((2, 3)), change, atol=2e-3)


def test_deeplift_follows_new_weights():
    model, image = detector(), on_grey(1)[None]
    before = attribute(model, image, 1, "deeplift")
    model.get_layer("head_conv").components.assign(-np.eye(4)[None, None])
    np.testing.assert_allclose(attribute(model, image, 1, "deeplift"), -before, atol=1e-6)


def test_a_layer_without_a_rule_or_with_a_wrong_one_is_refused():
    class Triple(keras.Layer):
        def call(self, x):
            return 3 * x

    head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((18, 18, 3)), Triple(name="odd"), *head])
    with pytest.raises(ValueError, match=r"'odd' \(Triple\) has no rule"):
        attribute(model, IMAGES, method="deeplift")
    hxzoo.graph.lower(Triple)(lambda layer, x: 2 * x)
    with pytest.raises(ValueError, match="miss its own"):
        attribute(model, IMAGES, method="deeplift")
