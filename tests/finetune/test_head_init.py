"""Fine-tuning a preset: the initialisation of a new head, and norms that keep their statistics."""

from pathlib import Path

import keras
import numpy as np
import pytest

import hxzoo
from hxzoo.finetune import head_init

PRESET = Path(__file__).parents[1] / "fixtures" / "preset_v1"  # tells red, green and blue
RNG = np.random.default_rng(0)
LABELS = np.arange(48) % 3
NOISE = RNG.integers(0, 150, (48, 16, 16, 3))
IMAGES = (NOISE + 100 * np.eye(3)[(LABELS + 1) % 3, None, None]).astype("uint8")
only_once = pytest.mark.only_on("torch")


def started(*data, classes=3, **options):
    """A new head after a `fit` whose steps change nothing."""
    model = hxzoo.from_preset(PRESET, num_classes=classes)
    model.recipe.alignment, model.recipe.familiarity = 0, False
    model.compile(keras.optimizers.SGD(0.0))
    model.fit(*data, verbose=0, **options)
    return model


@pytest.fixture(scope="module")
def model():
    return started(IMAGES, LABELS)


def test_a_new_head_answers_firmly_before_any_step(model):
    np.testing.assert_array_equal(model.predict(IMAGES) > 0, np.eye(3)[LABELS])


@only_once
def test_its_kernel_solves_the_ridge_regression(model):
    x = model.backbone.predict(IMAGES, verbose=0).mean(axis=(1, 2))
    penalty = np.sqrt(0.3 * np.mean(x**2) * len(x)) * np.eye(x.shape[1])
    targets = np.vstack([2 * np.eye(3)[LABELS] - 1, np.zeros((x.shape[1], 3))])
    expected = np.linalg.lstsq(np.vstack([x, penalty]), targets)[0]
    found = model.get_layer("head_conv").components.numpy()[0, 0]
    np.testing.assert_allclose(found, expected / np.linalg.norm(expected, axis=0), atol=1e-3)


@only_once
def test_the_gain_makes_up_for_faint_features():
    model = hxzoo.from_preset(PRESET, num_classes=3)
    for name in ("block1_norm2", "block1_shortcut_norm"):
        model.get_layer(name).gamma.assign(model.get_layer(name).gamma / 100)
    model.compile(keras.optimizers.SGD(0.0))
    model.fit(IMAGES, LABELS, verbose=0)
    assert model.get_layer("head_logits").factor > 10
    np.testing.assert_array_equal(model.predict(IMAGES) > 0, np.eye(3)[LABELS])


@only_once
def test_a_stream_starts_it_alike_and_loses_no_batch(model):
    batches = ((IMAGES[i : i + 8], LABELS[i : i + 8]) for i in range(0, 48, 8))
    streamed = started(batches, shuffle=False)
    assert streamed.optimizer.iterations.numpy() == 6
    np.testing.assert_allclose(streamed.predict(IMAGES), model.predict(IMAGES), atol=0.05)


@only_once
def test_images_that_are_held_out_or_weigh_nothing_play_no_part():
    wrong = np.concatenate([LABELS[:24], (LABELS[24:] + 1) % 3])
    expected = started(IMAGES[:24], LABELS[:24]).predict(IMAGES)
    for options in ({"validation_split": 0.5}, {"sample_weight": 1.0 * (np.arange(48) < 24)}):
        np.testing.assert_allclose(started(IMAGES, wrong, **options).predict(IMAGES), expected)


@only_once
def test_one_logit_and_several_labels():
    single = started(IMAGES, LABELS == 0, classes=1)
    np.testing.assert_array_equal(single.predict(IMAGES)[:, 0] > 0, LABELS == 0)
    rows = np.stack([LABELS != 0, LABELS != 1], axis=1)
    np.testing.assert_array_equal(started(IMAGES, rows, classes=2).predict(IMAGES) > 0, rows)


@only_once
def test_the_sample_holds_rare_classes_and_stands_for_the_whole(monkeypatch):
    monkeypatch.setattr(head_init, "IMAGES", 6)
    batches, weights = head_init.sample(hxzoo.data.load((IMAGES, np.arange(48) // 46)), None)
    [(_, labels)] = batches
    assert np.bincount(labels).tolist() == [4, 2]
    assert np.bincount(labels, weights).tolist() == [46, 2]


@only_once
def test_its_gain_is_saved_and_a_loaded_head_is_not_started_again(model, tmp_path):
    tuned = started(IMAGES, LABELS)
    tuned.get_layer("head_logits").gain.assign(3)
    expected = tuned.predict(IMAGES)
    tuned.save_weights(tmp_path / "a.weights.h5")
    tuned.save_to_preset(tmp_path / "preset")
    fresh = hxzoo.from_preset(PRESET, num_classes=3)
    fresh.compile(keras.optimizers.SGD(0.0))
    fresh.load_weights(tmp_path / "a.weights.h5")
    for loaded in (fresh, hxzoo.from_preset(tmp_path / "preset")):
        loaded.compile(keras.optimizers.SGD(0.0))
        loaded.fit(IMAGES, LABELS[::-1].copy(), verbose=0)
        np.testing.assert_allclose(loaded.predict(IMAGES), expected, atol=1e-5)
    e = tuned.explain(IMAGES[:2], "all")
    np.testing.assert_allclose(e.contributions.sum((2, 3)) + e.bias, expected[:2], atol=1e-3)


@pytest.mark.parametrize("adapt", [None, True])
def test_a_presets_norms_keep_their_statistics_and_learn_their_scale(adapt, tmp_path):
    model = hxzoo.from_preset(PRESET)
    model.adapt_norms, model.recipe.alignment = adapt or model.adapt_norms, 0
    model.optimizer.build(model.trainable_variables)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    norm = model.get_layer("stem_norm")
    gamma, variance = norm.gamma.numpy().copy(), norm.moving_variance.numpy().copy()
    model.fit(IMAGES, LABELS, verbose=0)
    assert (norm.gamma.numpy() != gamma).all()
    assert np.array_equal(norm.moving_variance.numpy(), variance) == (not adapt)


@only_once
def test_random_weights_use_batch_statistics():
    assert hxzoo.from_preset(PRESET, num_classes=2, load_weights=False).adapt_norms


@pytest.mark.parametrize(
    "how", ["preset", *(pytest.param(x, marks=only_once) for x in ("half", "keras", "weights"))]
)
def test_a_head_that_is_saved_untrained_is_still_initialised(model, how, tmp_path):
    new = hxzoo.from_preset(PRESET, num_classes=3)
    if how == "keras":
        new.save(tmp_path / "a.keras")
        new = keras.saving.load_model(tmp_path / "a.keras")
    elif how == "weights":
        new.save_weights(tmp_path / "a.weights.h5")
        new.fit(IMAGES, LABELS[::-1].copy(), verbose=0)
        new.compile()
        new.load_weights(tmp_path / "a.weights.h5")
    else:
        new.save_to_preset(tmp_path, half=how == "half")
        new = hxzoo.from_preset(tmp_path)
    new.compile(keras.optimizers.SGD(0.0))
    new.fit(IMAGES, LABELS, verbose=0)
    np.testing.assert_allclose(new.predict(IMAGES), model.predict(IMAGES), rtol=2e-3)  # float16


@only_once
def test_a_head_that_was_trained_by_single_steps_is_left_alone():
    model = hxzoo.from_preset(PRESET, num_classes=3)
    model.train_on_batch(IMAGES, LABELS)
    expected = model.predict(IMAGES)
    model.compile(keras.optimizers.SGD(0.0))
    model.fit(IMAGES, LABELS, verbose=0)
    np.testing.assert_allclose(model.predict(IMAGES), expected, atol=1e-6)
