"""`predict` and `explain` give what a direct call gives, whatever has happened to the model."""

import gc
import threading
import weakref

import keras
import numpy as np
import pytest
from harness import to_numpy

import hxzoo
from hxzoo.graph import inference

IMAGES = np.random.default_rng(0).uniform(0, 255, (4, 16, 16, 3)).astype("float32")
on_torch = pytest.mark.only_on("torch")


def fresh(model, images=IMAGES):
    direct = to_numpy(model(images))
    np.testing.assert_allclose(model.predict(images), direct, atol=1e-5)
    np.testing.assert_allclose(model.explain(images, 0).logits[:, 0], direct[:, 0], atol=1e-5)
    return direct


def over(layer):
    images = keras.Input((None, None, 3))
    x = hxzoo.layers.PHBcosConv2D(4, 3)(hxzoo.layers.PixelEncoding(16)(images))
    return hxzoo.models.Classifier(keras.Model(images, layer(x)), 3)


@on_torch
@pytest.mark.parametrize("how", ["data", "numpy", "swap", "state_dict"])
def test_writes_that_torch_does_not_count(how):
    model = hxzoo.models.ResNet(3, image_size=32, widths=(48,), stem_width=48)  # Winograd's path
    before = fresh(model)
    for weight in (w.value for w in model.trainable_weights):
        new = weight.detach().flip(-1) + 0.01
        if how == "data":
            weight.data.copy_(new)
        elif how == "numpy":
            weight.detach().numpy()[:] = new.numpy()
        elif how == "swap":
            weight.data = new
        else:
            model.load_state_dict({k: v * 1.1 for k, v in model.state_dict().items()})
    assert np.abs(fresh(model) - before).max() > 1e-3


@on_torch
def test_a_frozen_layer_in_a_direct_call_follows_its_kernel():
    layer = hxzoo.layers.PHConv2D(48, 3, padding="same", use_bias=False, trainable=False)
    x = np.random.default_rng(0).normal(size=(1, 28, 28, 48)).astype("float32")
    before = to_numpy(layer(x))
    layer.components.value.data.mul_(2)
    np.testing.assert_allclose(to_numpy(layer(x)), 2 * before, atol=1e-4)


@on_torch
@pytest.mark.parametrize("name", ["inference_mode", "no_grad", "autocast"])
def test_any_of_torchs_modes(small_model, name):
    import torch

    model = small_model()
    expected = to_numpy(model(IMAGES))
    with getattr(torch, name)(*["cpu"] * (name == "autocast")):
        np.testing.assert_allclose(model.predict(IMAGES), expected, atol=1e-5)
        np.testing.assert_allclose(model.explain(IMAGES, "all").logits, expected, atol=1e-5)
    fresh(model)
    assert np.isfinite(model.train_on_batch(IMAGES, np.arange(4) % 3)).all()


@on_torch
def test_torchs_precision_setting_is_put_back(small_model, monkeypatch):
    import torch

    monkeypatch.setattr(hxzoo.backend.hooks, "on_accelerator", lambda: True)
    conv = torch.backends.cudnn.conv
    usual, conv.fp32_precision = conv.fp32_precision, "none"
    try:
        fresh(small_model())
        assert conv.fp32_precision == "none"
    finally:
        conv.fp32_precision = usual


class Paused(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.entered, self.go = threading.Event(), threading.Event()

    def call(self, x):
        if threading.current_thread() is not threading.main_thread():
            self.entered.set()
            self.go.wait(60)
        return x


def test_weights_that_change_during_a_call_in_another_thread():
    model, results = over(gate := Paused()), []
    before = fresh(model)
    thread = threading.Thread(target=lambda: results.append(model.predict(IMAGES)))
    thread.start()
    assert gate.entered.wait(60)
    model.set_weights([w[..., ::-1] + 0.1 for w in model.get_weights()])
    after = fresh(model)
    gate.go.set()
    thread.join()
    np.testing.assert_allclose(results[0], before, atol=1e-5)  # the old weights, and no mixture
    np.testing.assert_array_equal(fresh(model), after)


class Dimmer(keras.layers.Layer):
    level = 1.0

    def call(self, x):
        return x * (self.level / float(to_numpy(x).std()))

    def compute_output_shape(self, shape):
        return shape


def test_a_users_layer_may_read_values_and_change_its_mind(monkeypatch):
    model = over(Dimmer())
    for level, images in [(1, IMAGES), (1, IMAGES[::-1] // 2), (3, IMAGES)]:
        monkeypatch.setattr(Dimmer, "level", level)
        np.testing.assert_allclose(model.predict(images), to_numpy(model(images)), atol=1e-4)


def test_a_changed_setting_is_followed(small_model):
    model = small_model()
    before = fresh(model)
    model.head.logits.temperature = 0.5
    model.get_layer("stem_norm").epsilon = 1.0
    assert np.abs(fresh(model) - before).max() > 1e-4


def test_images_of_many_sizes_share_one_program(small_model):
    model = small_model()
    for width in range(17, 27):
        model.predict(np.full((1, 20, width, 3), 99, "uint8"))
    assert model._inference.program.cache_info().currsize == 1
    images = IMAGES.repeat(3, axis=1)[:, :, :11]
    np.testing.assert_allclose(model.predict(images), to_numpy(model(images)), atol=1e-5)


def test_a_model_of_any_size_keeps_few_programs(small_model, monkeypatch):
    monkeypatch.setattr(inference, "_PROGRAMS", 2)
    model = small_model(image_size=None)
    for width in range(8, 12):
        model.predict(IMAGES[:1, :, :width])
    assert model._inference.program.cache_info().currsize == 2


def test_a_backbone_without_an_encoding():
    inputs = keras.Input((16, 16, 1))
    backbone = keras.Model(inputs, hxzoo.layers.PHBcosConv2D(4, 3)(inputs))
    model, grey = hxzoo.models.Classifier(backbone, 2), IMAGES[..., :1] / 255
    model.compile()
    model.fit(grey, [0, 1, 0, 1], verbose=0)
    assert fresh(model, grey).shape == (4, 2)


@pytest.mark.only_on("tensorflow")
def test_several_batch_sizes_bring_no_warning_of_retracing(small_model, caplog):
    model = small_model()
    for count in (1, 2, 4, 8, 16, 32):
        model.predict(np.full((count, 16, 16, 3), 100, "uint8"))
    assert "retracing" not in caplog.text


def test_a_tap_frees_what_it_saw_without_a_collection(small_model):
    class Watch:
        def __call__(self, *call):
            return None

    model, watch = small_model(), Watch()
    alive = weakref.ref(watch)
    gc.disable()
    try:
        hxzoo.graph.tap(model, keras.ops.ones((1, 16, 16, 3)), watch)
        del watch
        assert alive() is None
    finally:
        gc.enable()
