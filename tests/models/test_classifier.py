import keras
import numpy as np
import pytest
from harness import to_numpy

import hxzoo

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(0, 256, (5, 16, 16, 3), "uint8")
LABELS = np.array([0, 1, 2, 0, 1])


@pytest.fixture(scope="module")
def model(small_model):
    return small_model()


def test_fit_learns_a_folder_and_its_names(small_model, colour_folder):
    keras.utils.set_random_seed(0)
    model = small_model()
    photos = hxzoo.data.load(colour_folder, batch_size=8)
    stale = model.predict(photos), model.explain(IMAGES).logits
    history = model.fit(photos, epochs=20, validation_split=0.25, verbose=0).history
    assert history["val_accuracy"][-1] == 1
    assert model.class_names == ["blue", "green", "red"]
    np.testing.assert_array_equal(model.predict(colour_folder).argmax(1), np.repeat([0, 1, 2], 8))
    assert not np.allclose(model.explain(IMAGES).logits, stale[1])


def test_assembled_kernels_follow_set_weights_and_training(model, small_model):
    def assert_fresh():
        direct = to_numpy(model(IMAGES))
        np.testing.assert_allclose(model.predict(IMAGES), direct, atol=1e-5)
        np.testing.assert_allclose(model.explain(IMAGES).logits[:, 0], direct.max(1), atol=1e-5)
        return direct

    seen = [assert_fresh()]
    model.set_weights(small_model().get_weights())
    seen.append(assert_fresh())
    model.train_on_batch(IMAGES, LABELS)
    seen.append(assert_fresh())
    gamma = model.get_layer("stem_norm").gamma
    gamma.assign(gamma * 2)
    seen.append(assert_fresh())
    assert (np.abs(np.diff(seen, axis=0)).max((1, 2)) > 1e-4).all()


@pytest.mark.only_on("jax", "tensorflow")
def test_repeated_calls_are_not_traced_again(small_model, monkeypatch):
    model = small_model()
    model.predict(IMAGES), model.explain(IMAGES)
    monkeypatch.setattr(hxzoo.layers.LogitLayer, "call", lambda *_: pytest.fail("traced again"))
    other = np.concatenate([IMAGES[::-1], IMAGES[:2]])
    np.testing.assert_allclose(model.predict(other)[:5], model.predict(IMAGES)[::-1], atol=1e-6)
    assert model.explain(other, 2).targets.tolist() == [[2]] * 7


def test_files_and_arrays_of_any_size_give_the_same_logits(model, colour_folder):
    path = colour_folder / "red" / "3.png"
    pixels = hxzoo.data.read_image(path)
    assert pixels.shape == (23, 24, 3)
    np.testing.assert_allclose(model.predict([path]), model.predict(pixels[None]), atol=1e-5)


def test_grey_arrays_are_grey_pictures(model):
    expected = model.predict(IMAGES[..., [0, 0, 0]])
    np.testing.assert_array_equal(model.predict(IMAGES[..., :1]), expected)
    np.testing.assert_array_equal(model.predict(IMAGES[..., 0]), expected)


def test_class_numbers_and_one_hot_rows_score_alike(model):
    logits, rows = model.predict(IMAGES).astype("float64"), np.eye(3)[LABELS]
    chance, targets = 1 / (1 + np.exp(-logits)), np.maximum(rows, 0.02)
    loss = -np.mean(targets * np.log(chance) + (1 - targets) * np.log(1 - chance))
    for labels in (LABELS, LABELS[:, None], rows):
        scores = model.evaluate(IMAGES, labels, verbose=0)
        np.testing.assert_allclose(scores, [loss, np.mean(logits.argmax(1) == LABELS)], rtol=1e-5)


@pytest.mark.only_on("torch")
def test_it_learns_several_labels_an_image(small_model):
    keras.utils.set_random_seed(0)
    labels = RNG.integers(0, 2, (64, 3))
    images = RNG.integers(0, 80, (64, 16, 16, 3)) + 170 * labels[:, None, None]
    model = small_model()
    model.fit(images, labels, batch_size=8, epochs=10, verbose=0)
    np.testing.assert_array_equal(model.predict(images) > 0, labels)


@pytest.mark.only_on("torch")
def test_a_rare_class_counts_as_much_as_a_common_one(small_model):
    keras.utils.set_random_seed(0)
    images, labels = np.repeat(IMAGES[:1], 40, axis=0), np.array([0] * 36 + [1] * 4)

    def chances(classes, localisation=1, **options):
        model = small_model(classes)
        model.recipe.localisation = localisation
        model.fit(images, labels, batch_size=40, epochs=100, verbose=0, **options)
        return 1 / (1 + np.exp(-model.predict(images[:1])[0]))

    common, rare = chances(2)  # `localisation` lowers both, and only their difference counts
    assert rare / (common + rare) == pytest.approx(0.5, abs=0.06)
    assert chances(1) == pytest.approx([0.5], abs=0.06)
    assert chances(2, 0, class_weight={})[1] == pytest.approx(0.12, abs=0.06)


def test_a_frozen_backbone_stays_and_callbacks_work(small_model, tmp_path):
    model = small_model()
    model.backbone.trainable = False
    before, head = model.backbone.get_weights(), model.get_layer("head_conv").get_weights()
    callbacks = [
        keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=1, min_delta=9),
        keras.callbacks.EarlyStopping("loss", patience=2, min_delta=9),
        keras.callbacks.ModelCheckpoint(tmp_path / "last.keras"),
    ]
    history = model.fit(IMAGES, LABELS, epochs=9, callbacks=callbacks, verbose=0).history
    annealed = 0.04 * (1 - np.array([1.5, 2.5, 3.5]) / 9) / 0.95  # the next step's, of nine
    np.testing.assert_allclose(history["learning_rate"], annealed * [1, 1, 0.5], rtol=1e-5)
    np.testing.assert_equal(model.backbone.get_weights(), before)
    assert not np.allclose(model.get_layer("head_conv").get_weights()[0], head[0])
    loaded = keras.saving.load_model(tmp_path / "last.keras")
    assert int(loaded.optimizer.iterations.numpy()) == 3
    np.testing.assert_allclose(loaded.predict(IMAGES), model.predict(IMAGES), atol=1e-6)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda m: m.predict(IMAGES / 255), "0–255.*Multiply"),
        (lambda m: m.explain(IMAGES / 255), "0–255"),
        (lambda m: m(IMAGES / 255), "0–255"),
        (lambda m: m(keras.ops.convert_to_tensor(IMAGES / 255)), "0–255"),
        (lambda m: m.predict_on_batch(IMAGES / 255), "0–255"),
        (lambda m: m.train_on_batch(IMAGES, LABELS + 1), "Label 3"),
        (lambda m: m.fit(IMAGES / 127.5 - 1, LABELS), "not normalised"),
        (lambda m: m.fit((IMAGES / 255, LABELS) for _ in range(2)), "0–255"),
        (lambda m: m.predict(IMAGES * np.nan), "nan"),
        (lambda m: m.predict(IMAGES[0]), r"image\[None\]"),
        (lambda m: m.predict(IMAGES.transpose(0, 3, 1, 2)), r"\(5, 3, 16, 16\)"),
        (lambda m: m.predict(["no_such.jpg"]), "no_such.jpg"),
        (lambda m: m.fit(IMAGES, LABELS + 1), "Label 3.*0 to 2"),
        (lambda m: m.evaluate(IMAGES, LABELS - 1), "Label -1"),
        (lambda m: m.fit(IMAGES, np.eye(5)), "3 targets"),
        (lambda m: m.fit(IMAGES, LABELS, validation_data=(IMAGES, LABELS + 1)), "Label 3"),
    ],
)
def test_bad_input_gets_a_clear_error_and_changes_nothing(model, use, message):
    before = model.get_weights()
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        use(model)
    np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.only_on("torch")
def test_labels_follow_names_and_not_the_order_of_folders(small_model, colour_folder):
    model = small_model(class_names=["red", "sky", "green"])
    with pytest.raises(ValueError, match=r"\['blue', 'green', 'red'\] are not the model's"):
        model.evaluate(hxzoo.data.load(colour_folder))
    model.class_aliases["blue"] = "sky"
    assert model.align(hxzoo.data.load(colour_folder)).labels[::8].tolist() == [1, 2, 0]
