import keras
import numpy as np
import pytest
from detector import detector, on_grey, swatches
from scipy import stats

from hxzoo import metrics

only_once = pytest.mark.only_on("torch")
IMAGES = np.random.default_rng(0).uniform(0, 255, (3, 16, 16, 3)).astype("float32")


def test_curves_are_the_probabilities_of_pictures_with_pixels_taken_out():
    model, image = detector(), on_grey(2)
    curves = metrics.deletion_insertion(model, image[None], steps=4)
    square, blank = (image != 127.5).any(-1, keepdims=True), image.mean((0, 1))
    pictures = [image, np.where(square, blank, image), np.where(square, image, blank)]
    expected = keras.ops.softmax(model.predict(np.stack([*pictures, 0 * image + blank])))[:, 2]
    expected = keras.ops.convert_to_numpy(expected)
    np.testing.assert_allclose(curves.deletion[0, [0, 1, 4]], expected[[0, 1, 3]], atol=1e-5)
    np.testing.assert_allclose(curves.insertion[0, [4, 1, 0]], expected[[0, 2, 3]], atol=1e-5)


@only_once
def test_a_map_upside_down_has_worse_areas():
    model, images = detector(), on_grey(2, side=2)[None]
    right = metrics.deletion_insertion(model, images).areas
    wrong = metrics.deletion_insertion(
        model, images, method=lambda *a: -metrics.attribute(*a)
    ).areas
    assert right["deletion"] < wrong["deletion"] and right["insertion"] > wrong["insertion"]
    with pytest.raises(ValueError, match="one class an image"):
        metrics.deletion_insertion(model, images, [0, 1])


@only_once
def test_random_weights_change_our_maps_and_not_an_edge_detectors(small_model):
    keras.utils.set_random_seed(0)
    model = small_model()
    before = model.predict(IMAGES)
    assert abs(metrics.random_weights_check(model, IMAGES).mean()) < 0.5
    np.testing.assert_array_equal(model.predict(IMAGES), before)

    def edges(model, images, classes):
        return np.abs(np.gradient(images.mean(-1), axis=1))[:, None]

    np.testing.assert_allclose(metrics.random_weights_check(model, IMAGES, 0, edges, "head"), 1)


@only_once
def test_blank_maps_have_a_score_under_random_weights(small_model):
    rng = np.random.default_rng(0)
    maps = rng.random((2, 4, 1, *IMAGES.shape[1:3]))
    maps[0, [1, 3]] = maps[1, [2, 3]] = 0
    turns = iter(maps)
    scores = metrics.random_weights_check(small_model(), IMAGES[[0] * 4], 0, lambda *_: next(turns))
    expected = stats.spearmanr(maps[0, 0].ravel(), maps[1, 0].ravel()).statistic
    np.testing.assert_allclose(scores, [expected, 0, 0, 1])


@only_once
def test_noise_changes_no_map_of_a_flat_colour_as_much_as_another_picture_does():
    images = np.stack([on_grey(k, top=4 * (k // 2), left=4 * (k % 2)) for k in range(4)])
    figures = metrics.map_robustness(detector(), images, "poisson", copies=8)
    assert 0 < figures.ratio < 0.5 and figures.flip_rate == 0


@only_once
def test_a_tree_is_measured_on_the_same_copies_as_a_map():
    from hxzoo.trees import SurrogateTree

    keras.utils.set_random_seed(0)
    teacher, images = detector(), swatches(np.arange(64) % 4)
    tree = SurrogateTree(teacher, codebook_sizes=(16, 4), dim=2, grid=2)
    tree.fit(images, epochs=1, steps_per_epoch=2, verbose=0)
    figures = metrics.tree_robustness(tree, images[:3], "salt_and_pepper", copies=4)

    rng, clean = np.random.default_rng(0), tree.symbols(images[:3])[0]
    noisy = [metrics.add_noise(np.stack([x] * 4), "salt_and_pepper", seed=rng) for x in images[:3]]
    leaves = np.array([tree.symbols(copies)[0] for copies in noisy])
    assert figures.moved[0] == pytest.approx(np.mean(leaves != clean[:, None]))
    changed = [set(copy) != set(clean[row]) for row in range(3) for copy in leaves[row]]
    assert figures.changed[0] == pytest.approx(np.mean(changed))
    assert figures.moved[0] > figures.moved[1] and np.isfinite(figures.pictures.ratio)


@only_once
def test_surroundings_and_spread_of_known_shapes():
    maps, inside = np.zeros((2, 9, 9)), np.zeros((9, 9), bool)
    maps[0, 4, 4], maps[0, 0, 0], inside[3:6, 3:6] = 1, -5, True
    maps[1, [1, 7, 4, 4], [4, 4, 1, 7]] = 2
    np.testing.assert_allclose(metrics.spread(maps), [0, 3])
    np.testing.assert_allclose(metrics.surroundings(maps, inside), [0, 1])
    with pytest.raises(ValueError, match="boolean masks"):
        metrics.surroundings(maps, inside * 1.0)
