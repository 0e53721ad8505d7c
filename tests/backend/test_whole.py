"""`jit_compile=True` on torch, against the same model without it."""

import keras
import numpy as np
import pytest

import hxzoo

pytestmark = pytest.mark.only_on("torch")
torch = pytest.importorskip("torch")
IMAGES = np.random.default_rng(0).uniform(0, 255, (8, 32, 32, 3)).astype("float32")
LABELS = np.arange(8) % 3


@pytest.fixture
def pair():
    keras.utils.set_random_seed(0)
    plain = hxzoo.models.ResNet(3, n=2, image_size=32, widths=(48,), stem_width=48)  # Winograd's
    whole = hxzoo.graph.rebuilt(plain)
    whole.compile(jit_compile=True)
    return plain, whole


@pytest.fixture
def records(monkeypatch):
    """Run each record as it is, which spares the C++ compiler."""
    found = []
    monkeypatch.setattr(torch, "compile", lambda record, **_: found.append(record) or record)
    return found


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-4 * np.abs(expected).max())


def test_compiled_answers_follow_new_weights_and_images(pair, capsys):
    for turn in range(3):
        for model in pair:
            model.set_weights([np.flip(weight, 0) for weight in model.get_weights()])
        expected, found = (m.predict(IMAGES[::-1] / (1 + turn)) - m.head.logits.bias for m in pair)
        assert_close(found, expected)
    assert capsys.readouterr().err.count("compiling the whole network") == 1


def test_recorded_explanations_follow_new_weights_settings_and_targets(pair, records):
    for turn in range(5):
        for model in pair:
            model.set_weights([np.flip(weight, 0) for weight in model.get_weights()])
            model.get_layer("block1_conv1").b = 2.0 if turn < 3 else 1.5
        expected, found = (m.explain(IMAGES, [turn % 3, 1]).weights for m in pair)
        assert_close(found, expected)
    assert len(records) == 2


def test_recorded_training_takes_the_same_steps(pair, records):
    options = {"batch_size": 4, "epochs": 2, "shuffle": False, "verbose": 0}
    for frozen in (False, True):
        histories = []
        for model in pair:
            model.get_layer("stem_conv").trainable = not frozen
            model.compile(keras.optimizers.SGD(1e-3), jit_compile=model.compiles_whole)
            model.recipe.familiarity = False
            weights = np.linspace(0.5, 2, 8)
            histories.append(model.fit(IMAGES, LABELS, sample_weight=weights, **options).history)
        for name, expected in histories[0].items():
            assert_close(histories[1][name], expected)
        for expected, found in zip(*(model.get_weights() for model in pair), strict=True):
            assert_close(found, expected)
    assert len(records) == 2


def test_a_model_with_dropout_trains_uncompiled(records):
    images = keras.Input((8, 8, 3))
    x = hxzoo.layers.PHBcosConv2D(4, 3)(hxzoo.layers.PixelEncoding()(images))
    model = hxzoo.models.Classifier(keras.Model(images, keras.layers.Dropout(0.5)(x)), 3)
    model.compile(jit_compile=True)
    losses = [model.train_on_batch(IMAGES[:, :8, :8], LABELS)[0] for _ in range(3)]
    assert np.isfinite(losses).all()
    assert not records


def test_a_file_from_a_backend_that_compiles_by_default_starts_no_compilation(pair):
    config = pair[0].get_compile_config() | {"jit_compile": True}
    pair[0].compile_from_config(config)
    assert not (pair[0].compiles_whole or pair[0].jit_compile)
