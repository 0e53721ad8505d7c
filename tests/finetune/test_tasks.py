"""Classes keep their names, and each kind of task gets its own loss, weights and metrics."""

from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image
from scipy.special import expit, log_softmax, softmax
from sklearn import metrics as oracle

import hxzoo

PRESET = Path(__file__).parents[1] / "fixtures" / "preset_v1"  # its classes are r, g and b
RNG = np.random.default_rng(0)
LABELS = np.arange(24) % 3
IMAGES = (RNG.integers(0, 150, (24, 16, 16, 3)) + 100 * np.eye(3)[LABELS, None, None]).astype("u1")
only_once = pytest.mark.only_on("torch")


def new_head(classes):
    """Without the parts of the recipe that only take time to compile here."""
    model = hxzoo.from_preset(PRESET, num_classes=classes)
    model.recipe.alignment, model.recipe.familiarity = 0, False
    return model


def named(*names):
    return hxzoo.data.load((IMAGES, [names[label] for label in LABELS]))


def test_a_trained_head_is_never_renamed(small_model):
    trained = hxzoo.from_preset(PRESET)
    numbered = small_model()
    numbered.fit(IMAGES, LABELS, verbose=0)
    for model in (trained, numbered):
        names, weights = model.class_names, model.get_weights()
        with pytest.raises(ValueError, match="num_classes=3"):
            model.fit(named("g", "r", "x"), verbose=0)
        assert model.class_names == names
        np.testing.assert_equal(model.get_weights(), weights)
    trained.fit(named("r", "g", "b"), verbose=0)
    assert trained.class_names == ["r", "g", "b"]
    assert (trained.predict(IMAGES).argmax(1) == LABELS).all()


@pytest.mark.parametrize(
    "names", [("10", "9", "2"), *(pytest.param(x, marks=only_once) for x in ("123", "201"))]
)
def test_names_that_look_like_numbers(names, tmp_path):
    model = new_head(3)
    model.fit(IMAGES, [names[label] for label in LABELS], verbose=0)
    model.save_to_preset(tmp_path)
    model = hxzoo.from_preset(tmp_path)
    assert [model.class_names[i] for i in model.predict(IMAGES[:3]).argmax(1)] == list(names)
    assert model.evaluate(named(*names), verbose=0)[1] == 1


@only_once
def test_images_that_are_trained_on_are_not_validation(small_model, colour_folder):
    model, photos = small_model(), hxzoo.data.load(colour_folder)
    for x, y, held_out in [
        (photos, None, photos.take([3])),
        (colour_folder, None, colour_folder),
        (IMAGES, LABELS, (IMAGES[5:7].astype("float32"), LABELS[5:7])),
    ]:
        with pytest.raises(ValueError, match=r"both|also|trained"):
            model.fit(x, y, validation_data=held_out, verbose=0)
    assert model.optimizer.iterations.numpy() == 0


@only_once
def test_validation_data_comes_before_a_validation_split_as_in_keras(small_model):
    train, held_out = named(*"abc").hold_out(0.25)
    model = small_model()
    model.fit(train, batch_size=3, validation_split=0.5, validation_data=held_out, verbose=0)
    assert model.optimizer.iterations.numpy() == 6


@pytest.mark.parametrize(
    "loss",
    [
        "sparse_categorical_crossentropy",
        keras.losses.sparse_categorical_crossentropy,
        keras.losses.SparseCategoricalCrossentropy(),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    ],
)
def test_kerass_cross_entropies_read_logits(loss):
    model = hxzoo.from_preset(PRESET)
    model.compile(loss=loss)
    labels = np.roll(LABELS, 1)
    expected = -log_softmax(model.predict(IMAGES), axis=1)[np.arange(24), labels].mean()
    assert model.evaluate(IMAGES, labels, verbose=0)[0] == pytest.approx(expected, rel=1e-4)


@only_once
def test_a_loss_of_probabilities_is_refused(small_model):
    with pytest.raises(ValueError, match=r"KLDivergence.*logits"):
        small_model().compile(loss="kl_divergence")


@pytest.mark.parametrize(
    "task", ["two classes", pytest.param("one logit", marks=only_once), "two findings"]
)
def test_kerass_metrics_agree_with_scikit_learn(task, tmp_path):
    rng = np.random.default_rng(1)
    images = rng.integers(0, 256, (80, 1, 1, 3)) * np.ones((1, 16, 16, 1), "uint8")
    findings = images[:, 0, 0, :2] + rng.normal(0, 50, (80, 2)) > 128
    labels = findings if task == "two findings" else findings[:, 0]
    model = new_head(1 if task == "one logit" else 2)
    auc = keras.metrics.AUC(4000, name="auc")
    model.compile(metrics=["accuracy", auc, "precision", keras.metrics.Recall(name="recall")])
    model.fit(images, labels, verbose=0)
    model.save(tmp_path / "a.keras")
    logits = model.predict(images)
    chances = (softmax(logits, 1)[:, 1] if task == "two classes" else expit(logits)).ravel()
    expected = {
        name: function(labels.ravel(), chances if name == "auc" else chances > 0.5)
        for name, function in [
            ("accuracy", oracle.accuracy_score),
            ("auc", oracle.roc_auc_score),
            ("precision", oracle.precision_score),
            ("recall", oracle.recall_score),
        ]
    }
    found = keras.saving.load_model(tmp_path / "a.keras").evaluate(images, labels, return_dict=True)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("classes", [1, 2])
def test_unbalanced_classes_count_alike_also_under_one_logit(small_model, classes):
    model, labels = small_model(classes), 1 * (np.arange(24) < 4)
    model.compile(keras.optimizers.SGD(0.0))
    model.recipe.adapt_norms, model.recipe.alignment = False, 0
    rows = labels[:, None] if classes == 1 else np.eye(2)[labels]
    logits = model.predict(IMAGES)
    each = (np.logaddexp(0, logits) - np.maximum(rows, 0.02) * logits).mean(axis=1)
    [loss] = model.fit(IMAGES, labels, verbose=0).history["loss"]
    assert loss == pytest.approx((each[:4].mean() + each[4:].mean()) / 2, rel=1e-4)
    if classes == 2:
        model.class_names = ["common", "rare"]
        [loss] = model.fit(IMAGES, labels, class_weight={"rare": 3}, verbose=0).history["loss"]
        assert loss == pytest.approx((each * (1 + 2 * labels)).mean(), rel=1e-4)


def test_class_weights_that_cannot_apply_are_refused(small_model):
    with pytest.raises(ValueError, match="several labels"):
        small_model().fit(IMAGES, 1 - np.eye(3)[LABELS], class_weight={2: 5})
    with pytest.raises(ValueError, match=r"names \[3\]"):
        small_model().fit(IMAGES, LABELS, class_weight={3: 5})


def test_a_wrong_label_deep_in_a_stream_stops_the_run(small_model):
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return IMAGES[:4], np.full(4, index)

    with pytest.raises(FloatingPointError, match=r"step 4.*out of range"):
        small_model().fit(Batches(), shuffle=False, verbose=0)


class Named(keras.utils.PyDataset):
    """Names its classes, as Keras's and torch's readers of folders do."""

    def __init__(self, *names):
        super().__init__()
        self.class_names = list(names)

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return IMAGES, LABELS


def test_a_stream_that_names_its_classes_is_matched_by_them():
    trained, new = hxzoo.from_preset(PRESET), new_head(3)
    for call in (trained.fit, trained.evaluate):
        with pytest.raises(ValueError, match=r"stand for \['b', 'g', 'r'\]"):
            call(Named("b", "g", "r"))
    assert hxzoo.metrics.score(trained, Named("b", "g", "r"))["accuracy"] == pytest.approx(1 / 3)
    new.fit(Named("x", "z", "y"), verbose=0)
    assert new.class_names == ["x", "z", "y"]


@pytest.mark.only_on("torch", "tensorflow")
def test_every_kind_of_input_gives_the_same_answers(tmp_path):
    files = [tmp_path / f"{number:02}.png" for number in range(24)]
    for file, image in zip(files, IMAGES, strict=True):
        Image.fromarray(image).save(file)
    kinds = [
        lambda: (files, LABELS),
        lambda: ((IMAGES[i : i + 8], LABELS[i : i + 8]) for i in (0, 8, 16)),
        lambda: zip(IMAGES, LABELS, strict=True),
        lambda: zip(files, LABELS, strict=True),
    ]
    if keras.backend.backend() == "torch":
        import torch

        examples = torch.utils.data.TensorDataset(torch.tensor(IMAGES), torch.tensor(LABELS))
        kinds += [lambda: examples, lambda: torch.utils.data.DataLoader(examples, 8)]
    else:
        import tensorflow as tf

        examples = tf.data.Dataset.from_tensor_slices((IMAGES, LABELS))
        kinds += [lambda: examples, lambda: examples.batch(8)]
    model = hxzoo.from_preset(PRESET)
    logits, scores = model.predict(IMAGES), model.evaluate(IMAGES, LABELS, verbose=0)
    model.recipe.learning_rate = model.recipe.alignment = 0
    for make in kinds:
        model.fit(make(), shuffle=False, verbose=0)
        np.testing.assert_allclose(model.evaluate(make(), verbose=0), scores, atol=1e-4)
        np.testing.assert_allclose(model.predict(make()), logits, atol=1e-4)
        np.testing.assert_allclose(model.explain(make(), "all").logits, logits, atol=1e-4)
        lead = np.diff(np.sort(logits)[:, -2:])
        np.testing.assert_allclose(hxzoo.contrast(model, make()).logits, lead, atol=1e-4)
