"""The shipped trees still load, and give what their cards say."""

import numpy as np
import pytest

import hxzoo

pytestmark = pytest.mark.only_on("torch")
NAMES = [record.name for record in hxzoo.list_presets("tree_*")]


@pytest.mark.parametrize("name", NAMES)
def test_a_tree_has_short_rules_over_the_teacher_that_ships(name):
    tree = hxzoo.from_preset(name)
    points, teacher = tree.knowledge.points, hxzoo.from_preset(tree.origin.started_from)
    assert np.count_nonzero(points, axis=0).max() <= 5 and points.max() <= 7 and tree.dim == 2
    np.testing.assert_equal(tree.teacher.get_weights(), teacher.get_weights())


def test_the_mnist_tree_reads_a_drawn_one_and_zero():
    y, x = np.mgrid[-14:14, -14:14]
    drawn = [(abs(x + y / 6) < 1.5) & (abs(y) < 10), abs(np.hypot(x / 6, y / 8.5) - 1) < 0.2]
    tree = hxzoo.from_preset("tree_cnn7_real_mnist")
    assert tree.knowledge.predict(tree.symbols(255 * np.array(drawn))[0]).tolist() == [1, 0]


def test_the_mnist_tree_agrees_with_its_teacher_and_passes_every_check(data_root):
    tree = hxzoo.from_preset("tree_cnn7_real_mnist")
    report = hxzoo.metrics.check_tree(tree, np.load(data_root / "mnist.npz")["x_test"])
    assert report.agreement == pytest.approx(tree.origin.metrics["agreement"], abs=3e-4)
    assert report.agreement >= 0.98
    assert [check.passed for check in report.checks.values()] == [True] * 10, report


def test_the_xray_tree_has_exact_pixel_maps():
    tree = hxzoo.from_preset("tree_resnet_tiny_n3_chest_xray")
    image = np.random.default_rng(0).uniform(0, 255, (1, 40, 40, 1))
    e = tree.explain(image)
    leaf = hxzoo.trees.Symbol(0, e.symbols[0].max())
    [patch] = tree.patches(image, [leaf], pixels=True)[leaf]
    assert patch.pixel_map.shape == tree.image_size
    assert patch.pixel_map.sum() == pytest.approx(e.matches[0, patch.token], abs=1e-3)
    assert e.predictions == tree.predict(image).argmax(axis=1)
    with pytest.raises(ValueError, match="0–255"):
        tree.predict(image / 255)
