import numpy as np
import pytest

from hxzoo.drawing import trees

CHAINS = np.array([[0, 0], [1, 0], [2, 1]])


@pytest.mark.parametrize("shape", [(8, 8), (4, 4, 3)])
def test_a_tree_has_a_picture_and_an_edge_for_each_symbol(shape, tmp_path):
    rng = np.random.default_rng(0)
    maps = {(level, n): rng.normal(size=shape) for level in (0, 1) for n in CHAINS[:, level]}
    figure = trees.plot_tree(CHAINS, np.ones(3), maps, rng.random((8, 8, 1)), [0], r"$\bad$")
    figure.savefig(tmp_path / "tree.png")
    canvas, *nodes = figure.axes
    assert len(nodes) == len(maps) + 1
    assert sorted(edge.get_linestyle() for edge in canvas.patches) == ["-"] * 4 + ["--"]


@pytest.mark.parametrize("dim", [2, 5])
def test_the_disc_keeps_radii_and_draws_geodesics(dim):
    rng = np.random.default_rng(0)
    points = [rng.uniform(-0.8, 0.8, (size, dim)) for size in (3, 2)]
    [axes] = trees.plot_disc(points, CHAINS, np.zeros(3, int), ["a"], radius=2).axes
    radii = np.linalg.norm(axes.collections[0].get_offsets(), axis=1)
    np.testing.assert_allclose(radii, np.linalg.norm(points[0], axis=1) / 2)

    def distance(x, y):
        return np.arccosh(1 + 2 * np.sum((x - y) ** 2) / ((1 - x @ x) * (1 - y @ y)))

    start, middle, end = axes.lines[0].get_xydata()[[0, 9, -1]]
    assert distance(start, middle) + distance(middle, end) == pytest.approx(distance(start, end))
