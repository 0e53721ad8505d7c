"""One tree over a stock Keras model, from the example, and one over a B-cos network."""

import json
import runpy
import tracemalloc
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

import hxzoo
from hxzoo.metrics import FlipRatioLogger, check_tree, symbol_removal
from hxzoo.optimizers import Bop, Router
from hxzoo.trees import SurrogateTree, Symbol, fitting

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "audit_keras_model.py"))
IMAGES, LABELS = EXAMPLE["draw"](256, np.random.default_rng(1))
QUICK = {"epochs": 1, "steps_per_epoch": 8, "verbose": 0, "seed": 0}
once = pytest.mark.only_on("torch")


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    return EXAMPLE["main"](folder), folder


@pytest.fixture
def tree(audit):
    return audit[0]


def small(tree, **options):
    return SurrogateTree(tree.teacher, (32, 12, 5), **options)


def test_the_example_draws_its_trees(audit):
    for name in ("oval.png", "image.png"):
        assert np.asarray(Image.open(audit[1] / name).convert("L")).std() > 10


def test_it_agrees_with_an_unchanged_teacher_through_local_symbols(tree):
    before = tree.teacher.get_weights()
    report = check_tree(tree, IMAGES, planted_parts=False)
    teacher = tree.teacher.predict_on_batch(IMAGES).argmax(axis=1)
    assert report.agreement == np.mean(tree.predict(IMAGES).argmax(axis=1) == teacher) >= 0.95
    for name in ("one_token", "restating", "locality", "integers", "rules"):
        assert report.checks[name].passed, report
    np.testing.assert_equal(tree.teacher.get_weights(), before)
    assert (tree.feature_layer, tree.grid) == ((tree.teacher.layers[1].name,), 8)


def test_the_shortcut_is_a_symbol_and_the_teacher_needs_it(tree):
    mark = next(iter(tree.knowledge.rule("oval")))
    patches = tree.patches(IMAGES[LABELS == 1], [mark], count=40)[mark]
    corners = [
        p.crop(p.image * (np.hypot(*np.mgrid[-16:16, -16:16]) > 16)[..., None]) for p in patches
    ]
    assert np.mean([corner.max() == 1 for corner in corners]) >= 0.9
    here, elsewhere = tree.knowledge.occurrence(mark, "oval")
    assert here.images > 0.4 and elsewhere.tokens < here.tokens / 5
    removal = symbol_removal(tree, IMAGES, mark, "oval")
    assert removal.changed > 0.8 and removal.control_changed < 0.1


def test_rules_are_short_and_each_parent_is_the_nearest_allowed(tree):
    points = tree.knowledge.points
    assert (points > 0).sum(axis=0).max() <= 5 and 0 <= points.min() < points.max() <= 7
    assert not points[0].any() and tree.hierarchy.flips.numpy() > 0
    ball = [level.astype("float64") for level in tree.embeddings()]
    for x, y, allowed, edges in zip(
        ball, ball[1:], tree.hierarchy.allowed, tree.edges, strict=False
    ):
        room = np.outer(1 - np.sum(x**2, 1), 1 - np.sum(y**2, 1))
        distances = np.arccosh(1 + 2 * np.sum((x[:, None] - y) ** 2, axis=-1) / room)
        allowed, placed = allowed.numpy() > 0, edges[:, 0] == 0
        assert allowed[edges > 0].all() and edges[0, 0] == 1
        nearest = np.where(allowed, distances, np.inf)[placed, 1:].min(axis=1)
        np.testing.assert_allclose(distances[edges > 0][placed], nearest, rtol=1e-3)


@once
def test_probabilities_and_evaluate_follow_the_logits(tree):
    logits, answers = tree.predict(IMAGES), tree.teacher.predict_on_batch(IMAGES).argmax(axis=1)
    chances = tree.probabilities(IMAGES)
    np.testing.assert_allclose(chances, softmax(logits, axis=1), atol=1e-6)
    figures = tree.evaluate(IMAGES, return_dict=True)
    assert figures["loss"] == pytest.approx(-np.log(chances[range(256), answers]).mean(), abs=1e-4)
    assert chances.max(axis=1).mean() == pytest.approx(figures["agreement"], abs=0.03)
    np.testing.assert_allclose(
        tree.explain(IMAGES).uncertainty, tree.uncertainty(IMAGES), atol=1e-5
    )


@once
def test_patches_are_random_members_with_their_places(tree):
    symbol = next(iter(tree.knowledge.rule("cross")))
    tops, stream = tree.symbols(IMAGES)[-1], (IMAGES[i : i + 50] for i in range(0, 256, 50))
    patches = tree.patches(stream, [symbol], count=20)[symbol]
    assert len({p.row for p in patches}) == 20 and np.ptp([p.row for p in patches]) > 150
    for patch in patches:
        assert tops[patch.row, patch.token] == symbol.number
        np.testing.assert_array_equal(patch.image, IMAGES[patch.row])
        (top, left, bottom, right), (y, x) = patch.box, divmod(patch.token, 8)
        assert top <= 4 * y <= bottom - 4 and left <= 4 * x <= right - 4
    others = tree.patches(IMAGES, [symbol], count=20, seed=1)[symbol]
    assert {p.row for p in others} != {p.row for p in patches}
    with pytest.raises(ValueError, match="B-cos"):
        tree.patches(IMAGES, pixels=True)


@once
def test_pictures_are_what_the_decoder_loses_without_a_symbol(tree):
    e = tree.explain(IMAGES[LABELS == 2][:1])
    leaves = e.symbols[0]
    for symbol, picture in e.pictures().items():
        without = tree.decode(leaves, e.symbols[symbol.level] != symbol.number)
        np.testing.assert_allclose(picture, (tree.decode(leaves) - without)[0], atol=1e-5)
    error = np.mean((tree.decode(tree.symbols(IMAGES)[0]) - IMAGES) ** 2)
    assert error < 0.6 * IMAGES.var(axis=0).mean()
    [entry] = json.loads(e.to_json())
    assert entry["class"] == "cross" and len(entry["atoms"]) == len(e.rules[0].splitlines())
    assert np.all((e.confidence > 0) & (e.confidence <= 1)) and e.contributions is None
    assert tree.plot_class("cross").axes and "cross = " in tree._repr_html_()


def test_saves_as_a_preset_and_as_a_keras_file(tree, tmp_path):
    tree.save_to_preset(tmp_path / "preset")
    tree.save(tmp_path / "tree.keras")
    from_file = keras.saving.load_model(tmp_path / "tree.keras")
    np.testing.assert_equal(from_file.get_weights(), tree.get_weights())
    loaded = hxzoo.from_preset(tmp_path / "preset")
    assert loaded.knowledge.to_json() == tree.knowledge.to_json()
    np.testing.assert_allclose(loaded.predict(IMAGES), tree.predict(IMAGES), rtol=1e-6)


@once
def test_files_get_the_range_that_the_tree_was_fitted_on(tree, tmp_path):
    files = [tmp_path / f"{row}.png" for row in range(12)]
    for file, image in zip(files, IMAGES, strict=False):
        Image.fromarray(np.round(255 * image[..., 0]).astype("uint8")).save(file)
    expected = tree.predict(np.round(255 * IMAGES[:12]) / 255)
    assert tree.pixel_range == (0, 1)
    np.testing.assert_allclose(tree.predict(files), expected)


@once
def test_a_tree_of_few_images_stores_nothing_of_any_one(tree, tmp_path):
    few = small(tree)
    few.fit(IMAGES[:15], epochs=0, seed=0)
    few.save_to_preset(tmp_path)
    with h5py.File(tmp_path / "model.weights.h5") as file:
        assert not np.ptp(file["decoder/vars/0"], axis=0).any()


@once
def test_leaves_are_the_same_whatever_the_teacher_answers(tree):
    cache = tree.read(IMAGES)
    shuffled = cache._replace(logits=np.random.default_rng(0).permutation(cache.logits))
    trees = [small(tree), small(tree), small(tree)]
    for one, images in zip(trees, (IMAGES, cache, shuffled), strict=True):
        one.fit(images, **QUICK)
    np.testing.assert_equal(trees[0].get_weights(), trees[1].get_weights())
    np.testing.assert_array_equal(*(one.symbols(cache)[0] for one in trees[1:]))
    np.testing.assert_array_equal(*(one.embeddings()[0] for one in trees[1:]))


@once
def test_only_bop_moves_an_edge_and_a_second_fit_mends_a_wrong_one(tree):
    cache, flat = tree.read(IMAGES), SurrogateTree(tree.teacher, (128, 5), geometry="euclidean")
    flat.fit(cache, epochs=0, seed=0)
    [start] = flat.edges
    np.testing.assert_array_equal(start.argmax(axis=1), flat.hierarchy.initial_tops.numpy())
    flat.compile(Router(bop=Bop(threshold=1e9)))
    assert flat.fit(cache, **QUICK).history["flips"] == [0]

    leaves = flat.symbols(cache)[0]
    marks = np.setdiff1d(leaves[LABELS == 1], leaves[LABELS != 1])
    allowed = flat.hierarchy.allowed[0].numpy()
    allowed[marks] = np.arange(5) == 0
    flat.hierarchy.allowed[0].assign(allowed)
    flat.compile()
    options = {"callbacks": [FlipRatioLogger()], "validation_split": 0.2, "steps_per_epoch": 30}
    history = flat.fit(cache, **QUICK | options | {"epochs": 2}).history
    assert flat.edges[0][marks, 0].mean() < 0.5 and history["val_agreement"][-1] > 0.75
    assert history["flips"][0] > 0 and history["flip_ratio"][0] > 0
    np.testing.assert_array_equal(flat.symbols(cache)[0], leaves)


@once
def test_memory_does_not_grow_past_the_sample(tree, monkeypatch):
    monkeypatch.setattr(fitting, "CODEBOOK_IMAGES", 256)
    peaks = []
    for repeats in (2, 10):
        tracemalloc.start()
        (one := small(tree)).fit((IMAGES + 0 for _ in range(repeats)), epochs=0, max_images=300)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert one.knowledge.class_counts.sum() == 300 * 64
    assert peaks[1] < peaks[0] + 2 * IMAGES.nbytes


@pytest.mark.filterwarnings("ignore:The teacher gives one class", "ignore:No layer is local")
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
    tree = SurrogateTree(teacher, (4, 3), grid=2, geometry="poincare", curvature=0.5)
    tree.fit(images, epochs=0)
    e = tree.explain(images)
    encoded = np.concatenate([images, 255 - images], axis=-1) / 255
    assert abs(e.matches).max() > 0.1
    np.testing.assert_allclose(
        np.einsum("bthwc,bhwc->bt", e.weights, encoded), e.matches, atol=1e-3
    )
    if keras.backend.backend() == "torch":
        np.testing.assert_allclose(e.contributions.sum(axis=(2, 3)), e.matches, atol=1e-3)
        row = (e.symbols[1] > 0).sum(axis=1).argmax()
        for symbol, part in e.pixel_maps(row).items():
            held = e.symbols[symbol.level][row] == symbol.number
            np.testing.assert_allclose(part, e.contributions[row, held].sum(axis=0), atol=1e-5)
        [patch] = tree.patches(images, [Symbol(0, 1)], count=1, pixels=True)[Symbol(0, 1)]
        np.testing.assert_allclose(patch.pixel_map, e.contributions[patch[:2]], atol=1e-5)
