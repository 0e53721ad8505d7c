"""The shipped trees still load, and give what their cards say."""

import numpy as np
import pytest

import hxzoo
import hxzoo.trees


@pytest.mark.only_on("torch", "tensorflow")
def test_the_mnist_tree_reads_a_drawn_one_and_zero():
    y, x = np.mgrid[-14:14, -14:14]
    drawn = [(abs(x + y / 6) < 1.5) & (abs(y) < 10), abs(np.hypot(x / 6, y / 8.5) - 1) < 0.2]
    tree = hxzoo.from_preset("tree_cnn7_real_mnist")
    assert tree.knowledge.predict(tree.symbols(255 * np.array(drawn))[0]).tolist() == [1, 0]


@pytest.mark.only_on("torch")
@pytest.mark.parametrize("kind", hxzoo.metrics.noise.NOISES)
def test_over_a_steady_teacher_the_tree_is_twice_as_steady_as_its_closest_rivals(data_root, kind):
    mnist = np.load(data_root / "mnist.npz")
    images = mnist["x_test"][np.unique(mnist["y_test"], return_index=True)[1], ..., None]
    tree = hxzoo.from_preset("tree_cnn7_real_noisymnist")
    ours = hxzoo.metrics.tree_robustness(tree, images, kind, 30).pictures.ratio
    for method in ("grad_cam", "crp"):
        theirs = hxzoo.metrics.map_robustness(tree.teacher.layers[-1], images, kind, method, 30)
        assert ours <= theirs.ratio / 2


@pytest.mark.only_on("torch")
def test_the_xray_tree_has_exact_pixel_maps():
    tree = hxzoo.from_preset("tree_resnet_tiny_n3_chest_xray")
    image = np.random.default_rng(0).uniform(0, 255, (1, 40, 40, 1))
    e = tree.explain(image)
    assert e.contributions.shape == (1, 16, *tree.image_size)
    np.testing.assert_allclose(e.contributions.sum(axis=(2, 3)), e.matches, atol=1e-3)
    assert e.predictions == tree.predict(image).argmax(axis=1)
    with pytest.raises(ValueError, match="0–255"):
        tree.predict(image / 255)
