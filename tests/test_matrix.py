"""Every layer and builder option, through training, explaining, saving, ONNX and the baselines.

Each result is held against the model's own Keras pass, which uses no rule of `hxzoo.graph`.
"""

import functools
import inspect
import re
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers as stock
from keras import ops
from oracle import assert_close

import hxzoo
from hxzoo import layers
from hxzoo.metrics import attribute

pytestmark = pytest.mark.only_on("torch")
onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("captum")

SIZE = (17, 18)
IMAGES = np.random.default_rng(0).uniform(0, 255, (3, *SIZE, 3)).astype("float32")
IMAGES *= np.array([[1, 0.3, 0.6], [0.2, 1, 0.5], [0.7, 0.4, 1]], "float32")[:, None, None]


@keras.saving.register_keras_serializable(package="tests")
class SelfGate(keras.Layer):
    """A user's own layer, with the one rule that it takes."""

    def build(self, input_shape):
        self.kernel = self.add_weight((input_shape[-1], 1), name="kernel")

    def call(self, x):
        return x * layers.mode.held(ops.sigmoid(ops.matmul(x, self.kernel)))


@hxzoo.graph.lower(SelfGate)
def _self_gate(layer, x):
    return x * x.conv(layer.kernel).apply("sigmoid").hold()


def chain(*parts):
    return lambda x: functools.reduce(lambda x, part: part(x), parts, x)


def bcos(x, **options):
    return layers.PHBcosConv2D(x.shape[-1], 3, padding="same", **options)(x)


def twice(x):
    shared = keras.Sequential([layers.PHBcosConv2D(6, 1), stock.ReLU()])
    return shared(shared(x) + x)


def channels_first(x):
    first = {"data_format": "channels_first"}
    x = layers.PHBcosConv2D(5, (3, 2), **first)(stock.Permute((3, 1, 2))(x))
    return stock.Permute((2, 3, 1))(stock.MaxPooling2D(**first)(x))


def squeeze_and_excite(x, held=False):
    gate = stock.Dense(6, activation="sigmoid")(stock.GlobalAveragePooling2D(keepdims=held)(x))
    return (layers.Gate() if held else stock.Multiply())([x, gate])


LINEAR = {
    "strided maxout": lambda: layers.PHBcosConv2D(8, (4, 3), (3, 2), 1, b=1.5, max_out=3, scale=4),
    "grouped": lambda: functools.partial(bcos, dilation_rate=2, groups=2, max_out=2, n=3),
    "depthwise": lambda: functools.partial(bcos, groups=6),
    "b=1": lambda: functools.partial(bcos, b=1, scale=2),
    "dense": lambda: chain(layers.PHBcosDense(5, n=2), layers.PHDense(4, "relu", False, n=2)),
    "flat": lambda: chain(stock.Flatten(), layers.PHBcosDense(5), stock.Reshape((1, 1, -1))),
    "norms": lambda: chain(
        layers.UncenteredBatchNorm(), layers.UncenteredPositionNorm(), layers.UncenteredLayerNorm()
    ),
    "kernels without bias": lambda: chain(
        layers.PHConv2D(6, 2, n=2, use_bias=False, activation="leaky_relu"),
        stock.SeparableConv2D(4, 2, 2, "same", depth_multiplier=2, use_bias=False),
        stock.LeakyReLU(0.3),
    ),
    "stock kernels without bias": lambda: chain(
        stock.Conv2D(6, 2, use_bias=False),
        stock.DepthwiseConv2D(2, use_bias=False),
        stock.Dense(6, use_bias=False),
        lambda x: stock.Add()([x, stock.Activation("relu")(x)]),
    ),
    "pools": lambda: chain(
        stock.AveragePooling2D(3, 1, "same"), stock.MaxPooling2D(3, 2, "same"), stock.Dropout(0.5)
    ),
    "margins": lambda: chain(
        stock.ZeroPadding2D(((1, 0), (0, 2))),
        stock.Cropping2D(((0, 2), (1, 0))),
        bcos,
        stock.GlobalMaxPooling2D(keepdims=True),
    ),
    "merges": lambda: (
        lambda x: stock.Concatenate()(
            [kind()([x, bcos(x)]) for kind in (stock.Maximum, stock.Minimum, stock.Subtract)]
            + [stock.Average()([x, bcos(x), x])]
        )
    ),
    "ops": lambda: (
        lambda x: ops.relu(2 * x - ops.mean(x, -1, keepdims=True) / 3) * ops.stop_gradient(x)
    ),
    "nested and shared": lambda: twice,
    "channels first": lambda: channels_first,
    "held branch": lambda: functools.partial(squeeze_and_excite, held=True),
    "own layer": SelfGate,
    "centred norms without bias": lambda: chain(
        layers.CenteredLayerNorm(), layers.ChannelScale(0.5), layers.CenteredPositionNorm()
    ),
    "gated activations": lambda: (
        lambda x: stock.Concatenate()(
            [layers.GatedActivation(name)(9 * x) for name in layers.gates.GATES]
        )
    ),
    "attention": lambda: lambda x: layers.GridAttention(2)([bcos(x, scale=20), 5 * x, x]),
    "positions": lambda: chain(layers.PHBcosConv2D(8, 1, scale=9), layers.SinCosPositions()),
}
CURVED = {
    "biases": lambda: chain(
        stock.Conv2D(6, 3, groups=2), stock.DepthwiseConv2D(2), stock.Rescaling(2, -0.1)
    ),
    "centred norms": lambda: chain(
        stock.BatchNormalization(),
        stock.LayerNormalization(),
        stock.Normalization(mean=0.1, variance=2),
    ),
    "activations": lambda: (
        lambda x: stock.Concatenate()(
            [stock.Activation(name)(9 * x) for name in hxzoo.graph.rules.ACTIVATIONS]
            + [stock.ELU(0.5)(x), stock.ReLU(0.2)(x), stock.ReLU(0.1, 0.3)(x), stock.Softmax()(x)]
        )
    ),
    "gate": lambda: squeeze_and_excite,
}

# Layers that are in no row, and why.
EXCLUDED = {
    r"(PH|PHBcos)Conv[13]D": "a classifier's maps are 2-D; tests/layers explains these",
    r"Binary\w+": "signs have no useful gradient, and no exact explanation",
    "Curvature|HyperbolicDense|VectorQuantizer": "they serve trees, which export as SavedModels",
}

SMALL = {
    "ResNet": {"widths": (6, 8), "stem_width": 4},
    "DenseNet": {"growth": 4, "bottleneck": 1, "blocks": (2, 1)},
    "StandardResNet": {"blocks": (1, 1), "width": 4},
    "VGG": {"widths": (4, 6), "blocks": (1, 2), "hidden": 6},
    "ConvNeXt": {"widths": (4, 8), "blocks": (1, 1)},
    "ViT": {"width": 8, "depth": 1, "heads": 2, "patch": 4},
}
"""Options that make each registered builder quick."""

OPTIONS = {
    "ResNet": [
        {"n": 2, "norm": "position", "blur": 1},
        {"b": 1.5, "max_out": 2, "norm": "layer"},
    ],
    "DenseNet": [{"n": 3, "norm": "batch", "max_out": 1}],
    "StandardResNet": [{"bottleneck": False}, {"groups": 2, "inner_width": 8, "n": 2}],
    "VGG": [{"hidden_norm": False}],
    "ConvNeXt": [{"norm": "batch", "rescale": False}],
    "ViT": [{"stem_widths": (8, 8, 12), "patch": None, "n": 2}],
}
"""Beside these, each builder runs with a fixed algebra, and as a plain network."""


def around(make):
    images = keras.Input((None, None, 3))
    x = layers.PHBcosConv2D(6, 3, 2, scale=3)(layers.PixelEncoding(SIZE)(images))
    model = hxzoo.models.Classifier(keras.Model(images, make()(x)), 3)
    model.compile()
    return model


def build(name, **options):
    return hxzoo.models.get_builder(name)(3, image_size=SIZE, **SMALL[name] | options)


ROWS = {name: (functools.partial(around, make), True) for name, make in LINEAR.items()}
ROWS |= {name: (functools.partial(around, make), False) for name, make in CURVED.items()}
for _name in hxzoo.models.list_builders():
    for _options in [{"algebra": "complex"}, {"b": None, "n": 2}, *OPTIONS.get(_name, ())]:
        _row = functools.partial(build, _name, **_options), _options.get("b", 2) is not None
        ROWS[f"{_name} {_options}"] = _row


@pytest.mark.parametrize("row", ROWS)
def test_row(row, tmp_path):
    keras.utils.set_random_seed(0)
    make, exact = ROWS[row]
    trained = make()
    before = [weight.numpy() for weight in trained.trainable_weights]
    for layer in trained.layers:
        layer.momentum = 0.0  # so that one step gives the norms their statistics
    trained.fit(IMAGES, np.arange(3), epochs=2, verbose=0)
    assert not np.array_equal(before[0], trained.trainable_weights[0].numpy())

    trained.save_to_preset(tmp_path / "preset")
    model, logits = hxzoo.from_preset(tmp_path / "preset"), trained.predict(IMAGES)
    np.testing.assert_allclose(model.predict(IMAGES), logits, atol=1e-5)
    spread = np.ptp(logits, axis=0).max()
    assert spread > 1e-3

    names = hxzoo.export(model, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    exported = dict(zip(names, session.run(None, {"images": IMAGES}), strict=True))
    np.testing.assert_allclose(exported["logits"], logits, atol=1e-5 + 1e-3 * spread)
    assert ("weights" in exported) == exact
    if exact:
        explanation = model.explain(IMAGES)
        assert_close(exported["weights"], explanation.weights[:, 0], 1e-3)
        assert_close(exported["contributions"], explanation.contributions[:, 0], 1e-3)
    else:
        with pytest.raises(ValueError, match="not dynamic linear"):
            model.explain(IMAGES)

    blank = np.broadcast_to(IMAGES.mean((1, 2), keepdims=True), IMAGES.shape).copy()
    sums = attribute(model, IMAGES, "all", "deeplift").sum((2, 3))
    assert_close(sums, logits - model.predict(blank), 1e-2)
    for method in ("gradient_x_input", "grad_cam", "crp"):
        maps = attribute(model, IMAGES, "all", method)
        assert np.isfinite(maps).all()
        assert np.ptp(maps, axis=1).any(), method


def test_every_layer_and_builder_is_in_a_row_or_excluded():
    source = inspect.getsource(inspect.getmodule(test_row))
    used = {"PixelEncoding", "LogitLayer", *re.findall(r"layers\.(\w+)\b", source)}
    for name in set(layers.__all__) - used:
        assert any(re.fullmatch(pattern, name) for pattern in EXCLUDED), name
    assert set(SMALL) == set(hxzoo.models.list_builders())


PAGE = Path(__file__).parents[1] / "docs" / "compatibility.md"


def compatibility():
    """The manual's table of what `test_row` shows."""
    exact = {}
    for rows, linear in ((CURVED, False), (LINEAR, True)):
        for make in rows.values():
            operations = hxzoo.graph.walk.operations(around(make))
            exact |= {type(x).__name__: linear for x in operations if isinstance(x, keras.Layer)}
    lines = ["| Layers | Train, save, ONNX, baselines | Exact explanations |", "|---|---|---|"]
    for owner, module in (("hxzoo's", layers), ("Keras's", stock)):
        for linear in (True, False):
            names = [x for x in sorted(exact) if exact[x] == linear and hasattr(module, x)]
            listed = ", ".join(f"`{name}`" for name in names if name != "InputLayer")
            lines += [f"| {owner} {listed} | yes | {'yes' if linear else 'no'} |"] * bool(names)
    for pattern, reason in EXCLUDED.items():
        listed = ", ".join(f"`{name}`" for name in layers.__all__ if re.fullmatch(pattern, name))
        lines.append(f"| {listed} | not in this test: {reason} | |")
    return "\n".join(lines)


def test_the_manual_has_this_matrix():
    assert (table := compatibility()) in PAGE.read_text("utf-8"), f"It should be:\n{table}"


@pytest.mark.parametrize("b", [2, None])
@pytest.mark.parametrize("name", SMALL)
def test_builders_ignore_keras_channels_first_setting(name, b):
    keras.utils.set_random_seed(0)
    expected = build(name, b=b).predict(IMAGES)
    keras.config.set_image_data_format("channels_first")
    try:
        keras.utils.set_random_seed(0)
        np.testing.assert_allclose(build(name, b=b).predict(IMAGES), expected, atol=1e-6)
    finally:
        keras.config.set_image_data_format("channels_last")
