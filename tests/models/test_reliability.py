"""A classifier's probabilities, decisions and flags: from `fit` to a preset, and never stale."""

import copy
import pickle

import keras
import numpy as np
import pytest
from PIL import Image
from scipy import special

import hxzoo
from hxzoo.explanations.originals import boxes_of
from hxzoo.graph.config import rebuilt
from hxzoo.models import measuring

only_once = pytest.mark.only_on("torch")
NAMES = ["healthy", "ill"]


def scans(count, seed):
    """Dim images that are a little redder if they are ill, so that some answers are wrong."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    images = rng.uniform(60, 120, (count, 16, 16, 3))
    images[..., 0] += (20 * labels + rng.normal(0, 9, count))[:, None, None]
    return images.astype("float32"), labels


TRAIN, VALIDATION, TEST = scans(96, 0), scans(200, 1), scans(400, 2)
FOREIGN = np.float32([[255, 255, 255], [0, 0, 0], [0, 200, 30]])[:, None, None] * np.ones(
    (16, 16, 1)
)


def new(small_model, classes=2, **recipe):
    keras.utils.set_random_seed(0)
    model = small_model(classes, class_names=NAMES[-classes:])
    for name, value in {"alignment": 0, **recipe}.items():
        setattr(model.recipe, name, value)
    return model


@pytest.fixture(scope="module")
def model(small_model):
    model = new(small_model, sensitivity={"ill": 0.98})
    model.fit(*TRAIN, validation_data=VALIDATION, epochs=6, batch_size=16, verbose=0)
    return model


def test_fit_calibrates_chooses_the_operating_point_and_learns_what_is_familiar(model):
    found, (images, labels) = model.assess(TEST[0]), TEST
    np.testing.assert_allclose(found.logits, model.predict(images, verbose=0), atol=1e-4)
    np.testing.assert_allclose(found.probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(found.probabilities.argmax(1), found.logits.argmax(1))
    accuracy = np.mean(found.logits.argmax(1) == labels)
    assert 0.75 < accuracy < 0.95
    assert found.probabilities.max(1).mean() == pytest.approx(accuracy, abs=0.05)
    assert np.mean(model.decide(VALIDATION[0])[VALIDATION[1] == 1]) == 0.98
    assert found.decisions.mean() > found.logits.argmax(1).mean() + 0.05
    assert found.unfamiliar.mean() < 0.05 and model.unfamiliar(FOREIGN).all()


def test_an_explanation_is_of_the_decision_and_carries_its_probability_and_flag(model):
    images = np.concatenate([TEST[0][:29], FOREIGN])
    e, found = model.explain(images), model.assess(images)
    np.testing.assert_array_equal(e.targets[:, 0], found.decisions)
    assert (found.decisions != found.logits.argmax(1)).any()
    np.testing.assert_array_equal(hxzoo.contrast(model, images).targets[:, 0], found.decisions)
    rows = np.arange(32), found.decisions
    np.testing.assert_allclose(e.probabilities[:, 0], found.probabilities[rows], atol=2e-3)
    np.testing.assert_allclose(e.contributions.sum((1, 2, 3)), found.logits[rows], atol=1e-2)
    assert e.calibrated.all() and e.unfamiliar[-3:].all() and not e.unfamiliar[:29].all()


@only_once
def test_an_overlay_has_the_size_of_a_file_an_array_or_a_streams_image(model, tmp_path):
    scan = np.random.default_rng(0).integers(0, 256, (35, 50, 3), "uint8")
    Image.fromarray(scan).save(file := tmp_path / "scan.png")
    given = scan[None].copy()
    forms = [file, [file, file], given, [scan[:9], scan], iter([scan[None, :9], scan[None]])]
    explained = [model.explain(images) for images in forms]
    given[:] = 0
    for e in explained:
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(e))[-1].original(0), scan)
        assert e.overlay(-1).shape == (35, 50, 3)
    boxes = boxes_of(explained[0].sources, hxzoo.data.images.CenterCrop(8, 8))
    np.testing.assert_allclose(boxes, [[0, 0.15, 1, 0.85]], atol=0.06)
    assert explained[1].sources[1].name == str(file)
    assert np.isnan(hxzoo.contrast(model, given).probabilities).all()


@only_once
def test_all_three_survive_saving_also_in_half_precision(model, tmp_path):
    record = model.save_to_preset(tmp_path / "preset", half=True)
    assert "200 held-out images" in record.calibration and "98%" in record.calibration
    model.save(tmp_path / "model.keras")
    before = model.assess(TEST[0])
    loaded = (
        hxzoo.from_preset(tmp_path / "preset"),
        keras.saving.load_model(tmp_path / "model.keras"),
    )
    for other in (*loaded, copy.deepcopy(model)):
        after = other.assess(TEST[0])
        np.testing.assert_allclose(after.probabilities, before.probabilities, atol=0.01)
        assert np.mean(after.decisions == before.decisions) > 0.99 and after.notes == ()
        assert np.mean(after.unfamiliar == before.unfamiliar) > 0.99
    anew = hxzoo.from_preset(tmp_path / "preset", num_classes=3)
    assert anew.reliability.calibration is None and anew.recipe.sensitivity is None


def one_step(model):
    model.compile(keras.optimizers.SGD(0.1))
    model.train_on_batch(*TRAIN)
    return model


def one_filter(model):
    kernel = model.backbone.weights[0]
    kernel.assign(kernel.numpy() * (np.arange(kernel.shape[-1]) > 0))
    return model


@only_once
@pytest.mark.parametrize("change", [one_step, one_filter, lambda m: rebuilt(m, image_size=24)])
def test_what_was_measured_of_other_weights_or_another_size_is_never_used(model, change):
    other = change(rebuilt(model))
    with pytest.warns(UserWarning) as warned:
        raw = special.softmax(other.predict(FOREIGN, verbose=0), axis=1)
        np.testing.assert_allclose(other.probabilities(FOREIGN), raw, atol=1e-5)
    assert "have changed" in str(warned[0].message) and not other.explain(FOREIGN).calibrated.any()
    for method in (other.decide, other.unfamiliar):
        with pytest.raises(ValueError, match="have changed"):
            method(FOREIGN)
    other.calibrate(VALIDATION)
    other.fit_familiarity(TRAIN[0], VALIDATION[0])
    assert other.reliability.operating_point.sensitivities == [0.98]
    assert other.assess(FOREIGN).notes == () and other.unfamiliar(TEST[0]).mean() < 0.06


@only_once
def test_a_fit_without_validation_data_leaves_no_calibration_and_says_so(model):
    other = rebuilt(model)
    other.compile()
    with pytest.raises(ValueError, match="validation"):
        other.fit(*TRAIN, verbose=0)
    other.recipe.sensitivity = None
    with pytest.warns(UserWarning, match="operating point"):
        other.fit(*TRAIN, verbose=0)
    with pytest.warns(UserWarning, match="not calibrated"):
        other.probabilities(FOREIGN)
    assert other.reliability.familiarity.images == 96


@only_once
def test_each_part_can_be_switched_off_and_the_passes_are_bounded(small_model, monkeypatch):
    model = new(small_model, calibrate=False, familiarity=False)
    model.fit(*TRAIN, validation_data=VALIDATION, verbose=0)
    assert model.reliability == hxzoo.models.Reliability()
    with pytest.raises(ValueError, match="no test for unfamiliar"):
        model.unfamiliar(FOREIGN)
    monkeypatch.setattr(measuring, "TRAINING_IMAGES", 32)
    monkeypatch.setattr(measuring, "VALIDATION_IMAGES", 48)

    def endless(images, labels):
        while True:
            yield from ((images[i : i + 16], labels[i : i + 16]) for i in range(0, 96, 16))

    model, steps = new(small_model), {"steps_per_epoch": 2, "validation_steps": 1, "verbose": 0}
    for train, held_out, sizes in (
        (hxzoo.data.load(TRAIN), VALIDATION, (32, 48)),
        (endless(*TRAIN), endless(*VALIDATION), (32, 32)),
    ):
        model.fit(train, validation_data=held_out, **steps)
        assert (model.reliability.familiarity.images, model.reliability.calibration.images) == sizes


@only_once
@pytest.mark.parametrize("classes", [1, 2])
def test_independent_classes_each_get_a_probability_and_a_threshold(small_model, classes):
    def rows(labels):
        return np.stack([labels, labels], axis=1)[:, :classes].astype("float32")

    model, truth = new(small_model, classes, sensitivity=0.9), rows(VALIDATION[1])
    model.fit(TRAIN[0], rows(TRAIN[1]), validation_data=(VALIDATION[0], truth), epochs=2, verbose=0)
    found = model.assess(VALIDATION[0])
    np.testing.assert_allclose(found.probabilities.mean(axis=0), 0.5, atol=0.07)
    np.testing.assert_allclose(found.decisions[VALIDATION[1] == 1].mean(axis=0), 0.9)


@only_once
@pytest.mark.parametrize(
    ("goal", "labels", "message"),
    [
        (0.95, VALIDATION[1], "must name one"),
        ({"il": 0.9}, VALIDATION[1], "must name one"),
        ({"ill": 95}, VALIDATION[1], "up to 1"),
        ({"ill": 0.9}, 0 * VALIDATION[1], r"images with \['ill'\]"),
    ],
)
def test_a_goal_that_cannot_be_met_is_refused_before_training(small_model, goal, labels, message):
    model = new(small_model, sensitivity=goal)
    with pytest.raises(ValueError, match=message):
        model.fit(*TRAIN, validation_data=(VALIDATION[0], labels), verbose=0)
    assert model.optimizer.iterations == 0


@only_once
def test_a_subclass_with_a_call_of_its_own_is_assessed_by_that_call(model):
    class Doubled(hxzoo.models.Classifier):
        def call(self, inputs, training=None):
            return 2 * super().call(inputs, training=training)

    other = Doubled(model.backbone, 2)
    logits, features = other.logits_and_features(FOREIGN)
    np.testing.assert_allclose(logits, other.predict(FOREIGN, verbose=0), atol=1e-4)
    np.testing.assert_allclose(features, model.logits_and_features(FOREIGN)[1], atol=1e-4)


@only_once
def test_a_torch_loader_of_inputs_that_are_no_pixels_is_measured_too():
    import torch

    given = keras.Input((16, 16, 3))
    model = hxzoo.models.Classifier(keras.Model(given, keras.layers.Conv2D(8, 3)(given)), 2)
    model.compile()
    (x, y), held_out = ((images / 50 - 2, labels) for images, labels in (TRAIN, VALIDATION))
    tensors = torch.utils.data.TensorDataset(*map(torch.as_tensor, held_out))
    model.fit(x, y, validation_data=torch.utils.data.DataLoader(tensors, 64), verbose=0)
    assert (model.reliability.familiarity.images, model.reliability.calibration.images) == (96, 200)
    assert model.unfamiliar(held_out[0]).mean() < 0.03
