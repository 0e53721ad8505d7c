import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import hxzoo
from hxzoo import layers
from hxzoo.cli import main

FIXTURES = Path(__file__).with_name("fixtures")
IMAGES = np.random.default_rng(0).uniform(0, 255, (3, 29, 13, 3)).astype("float32")
DENSE = {"num_classes": 3, "growth": 4, "bottleneck": 2, "blocks": (2, 1), "image_size": (23, 26)}


def odd_geometry():
    """What `convert` can make and the builders do not."""
    stock, images = keras.layers, keras.Input((None, None, 3))
    x = layers.PixelEncoding((27, 22))(images)
    x = layers.PHBcosConv2D(8, (4, 3), strides=(3, 2), padding=1, b=1.5, max_out=3, scale=4)(x)
    x = stock.LeakyReLU(0.3)(layers.UncenteredLayerNorm()(x))
    y = layers.PHBcosConv2D(8, 3, dilation_rate=2, padding="same", groups=2, max_out=2)(x)
    x = stock.Average()([x, y, stock.AveragePooling2D(3, 1, "same")(x)])
    x = stock.Cropping2D(((1, 0), (0, 2)))(stock.MaxPooling2D(3, 2, "same")(x))
    x = layers.PHConv2D(6, 2, n=2, use_bias=False, activation="relu")(x)
    x = layers.UncenteredPositionNorm()(layers.PHBcosConv2D(6, 1, b=1, scale=2)(x))
    x = stock.Reshape((1, 1, -1))(x)
    model = hxzoo.models.Classifier(keras.Model(images, x), 4, use_gain=True)
    model.get_layer("head_logits").gain.assign(3)
    return model


NETWORKS = {
    "resnet": lambda: hxzoo.models.ResNet(3, 3, image_size=19, widths=(6, 9), stem_width=4),
    "densenet": lambda: hxzoo.models.DenseNet(algebra="quaternion", norm="batch", **DENSE),
    "odd geometry": odd_geometry,
}


def settled(build):
    """A network whose norms have seen pictures, so that its logits depend on them."""
    keras.utils.set_random_seed(0)
    model = build()
    for layer in model.layers:
        layer.momentum = 0.0
    model(IMAGES, training=True)
    return model


def run_onnx(path, **inputs):
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"images": IMAGES} | inputs), strict=True))


def assert_matches(outputs, model, targets=None):
    """Within 1e-3 of each output's largest value: the maps are far smaller than 1."""
    explanation = model.explain(IMAGES, targets)
    expected = {
        "logits": model.predict(IMAGES),
        "contributions": explanation.contributions[:, 0],
        "weights": explanation.weights[:, 0],
    }
    for name, value in expected.items():
        assert np.ptp(value, axis=0).max() > 1e-2 * abs(value).max()
        np.testing.assert_allclose(outputs[name], value, atol=1e-3 * abs(value).max(), err_msg=name)


def test_every_backend_writes_a_graph_with_the_recorded_outputs(tmp_path):
    recorded = np.load(FIXTURES / "outputs_v1.npz")
    hxzoo.export(FIXTURES / "preset_v1", tmp_path / "m.onnx")
    outputs = run_onnx(tmp_path / "m.onnx", images=recorded["images"].astype("float32"))
    np.testing.assert_allclose(outputs["logits"], recorded["logits"], atol=1e-4)
    np.testing.assert_allclose(outputs["contributions"], recorded["contributions"][:, 0], atol=1e-4)


@pytest.mark.only_on("torch")
@pytest.mark.parametrize("name", NETWORKS)
def test_onnx_matches_predict_and_explain(name, tmp_path):
    model = settled(NETWORKS[name])
    names = hxzoo.export(model, tmp_path / "m.onnx")
    outputs = run_onnx(tmp_path / "m.onnx")
    assert list(outputs) == names == ["logits", "contributions", "weights"]
    assert_matches(outputs, model)
    pytest.importorskip("onnx").checker.check_model(tmp_path / "m.onnx", full_check=True)


@pytest.mark.only_on("torch")
def test_onnx_explains_given_targets_without_keras(tmp_path):
    model, targets = settled(NETWORKS["resnet"]), np.array([2, 0, 1])
    model.class_names = ["a", "ß", "c"]
    model.save_to_preset(tmp_path / "preset")
    assert main(["export", str(tmp_path / "preset"), str(tmp_path / "m.onnx"), "--targets"]) == 0
    np.savez(tmp_path / "in.npz", images=IMAGES, targets=targets)
    program = (
        "import sys; sys.modules.update(keras=None, hxzoo=None, torch=None)\n"
        "import numpy as np, onnxruntime\n"
        "session = onnxruntime.InferenceSession('m.onnx')\n"
        "a, b, c = session.run(None, dict(np.load('in.npz')))\n"
        "np.savez('out.npz', logits=a, contributions=b, weights=c)\n"
        "print(session.get_modelmeta().custom_metadata_map['class_names'])"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert json.loads(printed) == model.class_names
    assert_matches(np.load(tmp_path / "out.npz"), model, targets[:, None])


@pytest.mark.only_on("torch")
def test_a_plain_network_exports_its_logits_alone(tmp_path):
    model = settled(lambda: hxzoo.models.DenseNet(n=2, b=None, **DENSE))
    with pytest.raises(ValueError, match="not dynamic linear"):
        hxzoo.export(model, tmp_path / "m.onnx", explain=True)
    assert hxzoo.export(model, tmp_path / "m.onnx") == ["logits"]
    logits = run_onnx(tmp_path / "m.onnx")["logits"]
    np.testing.assert_allclose(logits, model.predict(IMAGES), atol=1e-4)


@pytest.mark.only_on("torch")
def test_saved_model_from_another_backend(tmp_path):
    tf = pytest.importorskip("tensorflow")
    model, targets = settled(NETWORKS["resnet"]), np.array([2, 0, 1])
    hxzoo.export(model, tmp_path / "served", targets=True)
    serve = tf.saved_model.load(str(tmp_path / "served")).signatures["serving_default"]
    assert_matches(serve(images=IMAGES, targets=targets), model, targets[:, None])
    assert [path.name for path in tmp_path.iterdir()] == ["served"]


@pytest.mark.only_on("tensorflow")
def test_saved_model_of_a_tree_and_of_predictions(tmp_path):
    import tensorflow as tf

    model = hxzoo.from_preset(FIXTURES / "preset_v1")
    hxzoo.export(model, tmp_path / "model")
    served = tf.saved_model.load(str(tmp_path / "model"))
    assert_matches(served.serve(IMAGES), model)
    tree = hxzoo.from_preset(FIXTURES / "tree_v1")
    assert hxzoo.export(tree, tmp_path / "tree") == ["logits"]
    served = tf.saved_model.load(str(tmp_path / "tree"))
    logits = served.serve(IMAGES)["logits"]
    np.testing.assert_allclose(logits, tree.predict(IMAGES, verbose=0), atol=1e-3)


@pytest.mark.only_on("torch")
def test_what_cannot_be_exported_is_named_and_nothing_is_written(small_model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    images = keras.Input((None, None, 3))
    upsampled = keras.layers.UpSampling2D(name="up")(layers.PixelEncoding(8)(images))
    for model, name, error, words in [
        (small_model(), "", FileExistsError, "new or empty"),
        (small_model(), "m.tflite", ValueError, "format"),
        (small_model(image_size=None), "m.onnx", ValueError, "image_size"),
        (keras.Model(images, upsampled), "m.onnx", ValueError, "SavedModel"),
        (hxzoo.models.Classifier(keras.Model(images, upsampled), 2), "m.onnx", ValueError, "'up'"),
    ]:
        with pytest.raises(error, match=words):
            hxzoo.export(model, tmp_path / name, None if name else "saved_model")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.only_on("tensorflow")
def test_both_formats_give_a_transformers_map_its_crop_and_calibrated_probabilities(tmp_path):
    import tensorflow as tf

    size = hxzoo.data.images.CenterCrop((12, 8), 14)
    model = hxzoo.models.ViT(3, image_size=size, width=8, depth=1, heads=2, patch=4)
    model.calibrate(hxzoo.data.load((np.tile(IMAGES, (4, 1, 1, 1)), np.arange(12) % 3)))
    expected = model.probabilities(IMAGES)
    assert np.abs(expected - keras.ops.softmax(model.predict(IMAGES))).max() > 0.01
    for name in ("m.onnx", "served"):
        assert hxzoo.export(model, tmp_path / name, probabilities=True)[-1] == "probabilities"
    served = tf.saved_model.load(str(tmp_path / "served"))
    for outputs in (run_onnx(tmp_path / "m.onnx"), served.serve(IMAGES)):
        np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-3)
        weights = model.explain(IMAGES).weights[:, 0]
        np.testing.assert_allclose(outputs["weights"], weights, atol=1e-3 * abs(weights).max())
