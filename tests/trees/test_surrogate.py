"""One tree over a stock Keras model, from the example, and one over a B-cos network."""

import json
import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import hxzoo
from hxzoo.metrics import check_tree, tree_checks
from hxzoo.trees import SurrogateTree, cache

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "audit_keras_model.py"))
IMAGES, _ = EXAMPLE["draw"](256, np.random.default_rng(1))


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    return EXAMPLE["main"](folder), folder


@pytest.fixture
def tree(audit):
    return audit[0]


def test_the_example_draws_its_trees(audit):
    for name in ("cross.png", "image.png"):
        assert np.asarray(Image.open(audit[1] / name).convert("L")).std() > 10


def test_agrees_with_the_teacher_and_passes_the_checks(tree):
    before = tree.teacher.get_weights()
    report = check_tree(tree, IMAGES)
    teacher = tree.teacher.predict_on_batch(IMAGES).argmax(axis=1)
    assert report.agreement == np.mean(tree.predict(IMAGES).argmax(axis=1) == teacher) >= 0.97
    assert report.passed, report
    assert len(report.checks) == 10
    np.testing.assert_equal(tree.teacher.get_weights(), before)


def test_checks_catch_pictures_that_ignore_the_teacher(tree, monkeypatch):
    symbols, data = tree.symbols(IMAGES), tree.read(IMAGES)
    monkeypatch.setitem(
        vars(tree), "symbols", lambda x: [s[: len(getattr(x, "logits", x))] for s in symbols]
    )
    assert not tree_checks.check_pictures(tree, data, IMAGES[:128], np.random.default_rng(0)).passed
    assert not tree_checks.check_integers(tree, IMAGES[::-1]).passed


def test_pictures_are_what_the_decoder_loses_without_a_symbol(tree):
    e = tree.explain(IMAGES[:1])
    leaves = e.symbols[0]
    for symbol, picture in e.pictures().items():
        without = tree.decode(leaves, e.symbols[symbol.level] != symbol.number)
        np.testing.assert_allclose(picture, (tree.decode(leaves) - without)[0], atol=1e-5)
    [entry] = json.loads(e.to_json())
    assert entry["class"] == tree.class_names[e.predictions[0]]
    assert len(entry["atoms"]) == len(e.rules[0].splitlines())
    assert np.all((e.confidence > 0) & (e.confidence <= 1))
    with pytest.raises(ValueError, match="B-cos"):
        e.pixel_maps()


def test_radius_falls_with_each_level(tree):
    radii = [2 * np.arctanh(np.linalg.norm(points, axis=1)) for points in tree.embeddings()]
    assert [np.sqrt(np.mean(r**2)) for r in radii] == pytest.approx([3, 2, 1], rel=0.1)


def test_saves_as_a_preset_and_as_a_keras_file(tree, tmp_path):
    tree.save_to_preset(tmp_path / "preset")
    tree.save(tmp_path / "tree.keras")
    from_file = keras.saving.load_model(tmp_path / "tree.keras")
    np.testing.assert_equal(from_file.get_weights(), tree.get_weights())
    assert not from_file.compiled  # A finished schedule would train it no further.
    loaded = hxzoo.from_preset(tmp_path / "preset")
    assert loaded.knowledge.to_json() == tree.knowledge.to_json()
    np.testing.assert_allclose(loaded.predict(IMAGES), tree.predict(IMAGES), rtol=1e-6)


def test_datasets_of_any_kind_give_the_same_batches():
    images, labels = IMAGES[:6], np.arange(6)
    pairs = [(images[:4], labels[:4]), [images[4:], labels[4:]]]
    for dataset in (list(images), (images, labels), iter(pairs), keras.ops.array(images)):
        np.testing.assert_array_equal(np.concatenate(list(cache.image_batches(dataset))), images)


@pytest.mark.only_on("torch", "tensorflow")  # JAX would compile a second training step
def test_bop_mends_a_wrong_edge_and_the_teacher_runs_once(tree, monkeypatch):
    teacher, read = tree.teacher, []
    before = teacher.get_weights()
    flat = SurrogateTree(teacher, (12, 3), dim=2, geometry="euclidean", decoder=False)
    run = flat.reader.predict_on_batch
    monkeypatch.setitem(
        vars(flat.reader), "predict_on_batch", lambda x: read.append(len(x)) or run(x)
    )
    flat.fit(IMAGES, epochs=0)
    [right], leaf = flat.edges, flat.knowledge.class_counts.sum(axis=0).argmax()
    wrong = right.copy()
    wrong[leaf] = np.roll(wrong[leaf], 1)
    flat.hierarchy.candidates[0].assign(wrong)
    flat.hierarchy.parents[0].assign(wrong.argmax(axis=1))

    read.clear()
    history = flat.fit(
        IMAGES, batch_size=32, epochs=2, steps_per_epoch=10, validation_split=0.125, verbose=0
    )
    np.testing.assert_array_equal(flat.edges[0], right)
    assert history.history["val_agreement"][-1] >= 0.9
    assert sum(read) == len(IMAGES)
    np.testing.assert_equal(teacher.get_weights(), before)
    assert teacher.trainable_weights == teacher.weights


@pytest.mark.filterwarnings("ignore:The teacher gives one class")
def test_pixel_maps_over_a_bcos_teacher_are_exact():
    keras.utils.set_random_seed(0)
    images = np.random.default_rng(0).uniform(0, 255, (16, 16, 16, 3)).astype("float32")
    teacher = keras.Sequential(
        [
            keras.Input((16, 16, 3)),
            hxzoo.layers.PixelEncoding(),
            hxzoo.layers.PHBcosConv2D(6, 4, strides=4, max_out=2),
            hxzoo.layers.PHBcosConv2D(3, 1),
            keras.layers.GlobalAveragePooling2D(),
        ]
    )
    tree = SurrogateTree(teacher, (8, 3), grid=2, geometry="poincare", curvature=0.5)
    tree.fit(images, epochs=0)
    e = tree.explain(images)
    np.testing.assert_allclose(e.contributions.sum(axis=(2, 3)), e.matches, atol=1e-3)
    encoded = np.concatenate([images, 255 - images], axis=-1) / 255
    np.testing.assert_allclose(
        np.einsum("bthwc,bhwc->bt", e.weights, encoded), e.matches, atol=1e-3
    )
    tops = [part for symbol, part in e.pixel_maps(3).items() if symbol.level == 1]
    np.testing.assert_allclose(sum(tops), e.contributions[3].sum(axis=0), atol=1e-5)
