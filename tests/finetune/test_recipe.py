"""The recipe can be seen, changed and kept, and `fit` holds to Keras's contract."""

import dataclasses
import inspect
from pathlib import Path

import keras
import numpy as np
import pytest
from harness import to_numpy

import hxzoo
from hxzoo.finetune import Recipe

PRESET = Path(__file__).parents[1] / "fixtures" / "preset_v1"
LABELS = np.arange(24) % 3
NOISE = np.random.default_rng(0).integers(0, 150, (24, 16, 16, 3))
IMAGES = (NOISE + 100 * np.eye(3)[LABELS, None, None]).astype("uint8")
only_once = pytest.mark.only_on("torch")


def rates_of(model, **options):
    """The optimizer's learning rate before each step."""
    rates = []

    class Watch(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            rates.append(float(to_numpy(self.model.optimizer.learning_rate)))

    model.fit(IMAGES, LABELS, batch_size=6, verbose=0, callbacks=[Watch()], **options)
    return rates


@only_once
@pytest.mark.parametrize("name", ["fit", "evaluate", "predict", "compile"])
def test_signatures_are_kerass(name):
    ours, theirs = (
        inspect.signature(getattr(kind, name)).parameters
        for kind in (hxzoo.models.Classifier, keras.Model)
    )
    assert list(ours) == list(theirs)
    assert name == "compile" or all(ours[key].default == theirs[key].default for key in ours)


def test_arguments_by_position(small_model):
    model = small_model()
    assert "val_loss" in model.fit(IMAGES, LABELS, 6, 1, 0, None, 0.25).history
    assert model.optimizer.iterations.numpy() == 3


@only_once
def test_it_prints_every_part_and_refuses_others():
    recipe = Recipe()
    assert all(f"{part.name}=" in repr(recipe) for part in dataclasses.fields(Recipe))
    with pytest.raises(AttributeError):
        recipe.learning_rat = 1
    with pytest.raises(ValueError, match=r"recipe\.balance"):
        Recipe(balance=-1).check()


def test_it_survives_compile_saving_and_loading(tmp_path):
    model = hxzoo.models.DenseNet(3, image_size=16, growth=2, blocks=(1,))
    model.recipe.augment = hxzoo.data.Augment(flip=False)
    model.recipe.schedule, model.recipe.balance = hxzoo.optimizers.WarmupDecay(warmup=0.2), None
    expected = dataclasses.replace(model.recipe)
    model.compile()
    model.save(tmp_path / "a.keras")
    model.save_to_preset(tmp_path / "preset")
    loaded = keras.saving.load_model(tmp_path / "a.keras"), hxzoo.from_preset(tmp_path / "preset")
    for each in (model, *loaded):
        each.compile()
        assert each.recipe == expected
        assert (each.optimizer.adam, each.optimizer.warmup) == ("", 0.2)
        assert to_numpy(each.optimizer.learning_rate) == pytest.approx(0.02)


def test_each_fit_anneals_and_a_change_holds_from_the_next(small_model):
    model = small_model()
    annealed = np.array([7, 5, 3, 1]) / 8 / 0.95
    np.testing.assert_allclose(rates_of(model), 0.04 * annealed, rtol=1e-5)
    model.optimizer.learning_rate = 0.02
    np.testing.assert_allclose(rates_of(model), 0.02 * annealed, rtol=1e-5)
    model.recipe.schedule, model.recipe.learning_rate = None, 0.01
    np.testing.assert_allclose(rates_of(model), [0.01] * 4, rtol=1e-5)


@only_once
def test_any_keras_schedule_is_used_as_it_is(small_model):
    model = small_model()
    model.recipe.schedule = keras.optimizers.schedules.ExponentialDecay(0.08, 1, 0.5)
    np.testing.assert_allclose(rates_of(model), [0.08, 0.04, 0.02, 0.01], rtol=1e-5)


@only_once
def test_an_interrupted_fit_leaves_the_peak_rate(small_model):
    def stop(epoch, logs):
        raise KeyboardInterrupt

    model, callback = small_model(), keras.callbacks.LambdaCallback(on_epoch_end=stop)
    with pytest.raises(KeyboardInterrupt):
        model.fit(IMAGES, LABELS, epochs=2, verbose=0, callbacks=callback)
    assert to_numpy(model.optimizer.learning_rate) == pytest.approx(0.04)


@only_once
def test_a_second_fit_draws_new_batches(small_model, monkeypatch):
    model, seen = small_model(), []
    monkeypatch.setattr(
        model,
        "train_step",
        lambda batch, step=model.train_step: seen.append(batch[0]) or step(batch),
    )
    dataset = hxzoo.data.load((IMAGES, LABELS))
    model.fit(dataset, verbose=0)
    model.fit(dataset, verbose=0)
    assert not np.allclose(*seen)
    model.recipe.augment = None
    model.fit(dataset, verbose=0)
    assert sorted(to_numpy(seen[2]).sum((1, 2, 3))) == sorted(IMAGES.sum((1, 2, 3)))


@only_once
def test_neither_names_nor_provenance_change_the_training():
    results = []
    for renamed in (False, True):
        keras.utils.set_random_seed(0)
        images = x = keras.Input((None, None, 3))
        x = hxzoo.layers.PixelEncoding(16)(x)
        for name in ("first", "head_stem") if renamed else ("stem", "second"):
            x = hxzoo.layers.PHBcosConv2D(4, 3, name=name)(x)
        recipe = Recipe(rates={"stem": 0.1, "head": 3})
        model = hxzoo.models.Classifier(keras.Model(images, x), 3, recipe=recipe)
        model.origin = hxzoo.presets.Record("trained") if renamed else None
        model.compile()
        model.fit(IMAGES, LABELS, shuffle=False, verbose=0)
        results.append(model.get_weights())
    np.testing.assert_equal(*results)


def test_float16_gets_loss_scaling_also_after_loading(small_model, tmp_path):
    model = small_model(dtype="mixed_float16")
    model.save(tmp_path / "a.keras")
    for each in (model, keras.saving.load_model(tmp_path / "a.keras")):
        assert isinstance(each.optimizer, keras.optimizers.LossScaleOptimizer)
        assert isinstance(each.optimizer.inner_optimizer, hxzoo.optimizers.Muon)


def test_a_preset_loads_and_trains_alike_under_channels_first():
    def answers():
        model = hxzoo.from_preset(PRESET, num_classes=3)
        model.fit(IMAGES, LABELS, shuffle=False, verbose=0)
        return model.explain(IMAGES[:2, :12]).contributions

    expected = answers()
    keras.config.set_image_data_format("channels_first")
    try:
        np.testing.assert_allclose(answers(), expected, atol=1e-5)
    finally:
        keras.config.set_image_data_format("channels_last")


@only_once
def test_a_trained_head_at_another_size_is_announced(recwarn):
    hxzoo.from_preset(PRESET, image_size=16), hxzoo.from_preset(PRESET, image_size=8, num_classes=2)
    assert not [w for w in recwarn if "card" in str(w.message)]
    with pytest.warns(UserWarning, match="16 × 16.*32 × 32.*outside its card"):
        hxzoo.from_preset(PRESET, image_size=32)


def test_a_short_run_from_random_weights_leaves_its_batchs_statistics(small_model):
    model = small_model()
    model.compile(keras.optimizers.SGD(0.0))
    model.fit(IMAGES, LABELS, verbose=0)
    found = model.predict(IMAGES)
    np.testing.assert_allclose(found, to_numpy(model(IMAGES, training=True)), atol=1e-3)
