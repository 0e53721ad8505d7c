"""The trainer's maths, against brute force and scikit-learn."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from hxzoo import manifolds
from hxzoo.backend.hooks import to_numpy
from hxzoo.trees import leaves, training
from hxzoo.trees.rules import Batch, Rules
from hxzoo.trees.space import Space
from hxzoo.trees.wiring import Wiring

pytestmark = pytest.mark.only_on("torch")


@pytest.mark.parametrize("seed", range(5))
def test_a_moves_cost_is_the_exact_change_of_the_loss(seed):
    rng = np.random.default_rng(seed)
    rules, tops = Rules(4, 3, cap=seed + 1), np.append(0, rng.integers(4, size=6))
    rules.weights[1:], rules.biases = rng.random((3, 3)), rng.normal(size=3)
    batch = Batch(rng.integers(7, size=(20, 9)), rng.dirichlet([1] * 3, 20), rng.random(20))

    def loss(tops):
        counts = (tops[batch.leaves][..., None] == np.arange(4)).sum(axis=1).clip(max=seed + 1)
        logs = log_softmax(counts @ rules.weights + rules.biases, axis=1)
        return -batch.shares @ (batch.targets * logs).sum(axis=1)

    moved = [[loss(np.where(np.arange(7) == j, k, tops)) for k in range(4)] for j in range(1, 7)]
    costs = rules.move_costs(batch.leaves, tops, batch)
    np.testing.assert_allclose(costs[1:], np.array(moved) - loss(tops), atol=1e-4)


def test_rules_recover_planted_points():
    rng, points = np.random.default_rng(0), np.array([[0, 0, 0], [7, 0, 2], [0, 3, 0], [1, 0, 5]])
    counts, rules = rng.integers(4, size=(500, 4)).astype("float32"), Rules(4, 3, cap=3)
    batch = Batch(None, softmax(0.2 * counts @ points, axis=1), np.full(500, 1 / 500))
    rules.solve(counts, batch)
    rules.round(counts, batch)
    rules.solve(counts, batch)
    np.testing.assert_allclose(rules.weights / rules.unit, points, atol=1e-6)
    assert rules.unit == pytest.approx(0.2, rel=0.05)


@pytest.mark.parametrize("curvature", [0.5, 2.0])
def test_a_centroid_minimises_the_sum_of_cosh_distances(curvature):
    rng, space = np.random.default_rng(0), Space("hyperboloid", curvature)
    places = rng.normal(1, 1, (6, 2))
    [centre] = space.centroids(places, np.zeros(6, int), np.zeros((1, 2)))
    sheet = manifolds.get("hyperboloid", curvature)
    tried = np.vstack([centre, centre + 0.1 * rng.normal(size=(30, 2))]).astype("float32")
    distances = to_numpy(
        sheet.pairwise_distance(*map(sheet.from_tangent, (tried, places.astype("f"))))
    )
    assert np.cosh(curvature**0.5 * distances).sum(axis=1).argmin() == 0


def test_the_geometry_chooses_among_allowed_parents():
    # The second parent is nearer in the plane. Far out on the hyperboloid, an angle costs more.
    places = [np.array([[0, 0], [5.0, 0], [0, 1]]), np.array([[0, 0], [3.0, 0], [4.9, 1.0]])]
    allowed = [np.array([[1, 0, 0], [0, 1, 1], [0, 0, 1]], bool)]
    chosen = [
        Wiring(Space(name, 1.0), places, allowed, Rules(3, 2, 1)).parents[0].tolist()
        for name in ("hyperboloid", "poincare", "euclidean")
    ]
    assert chosen == [[0, 1, 2], [0, 1, 2], [0, 2, 2]]


def test_like_codes_get_near_places_and_one_parent():
    rng, space = np.random.default_rng(0), Space("hyperboloid", 1.0)
    codes = np.eye(8)[np.arange(48) % 4] + 0.1 * rng.normal(size=(48, 8))
    codes = np.vstack([np.zeros(8), codes / np.linalg.norm(codes, axis=1, keepdims=True)])
    parents, _ = space.cluster(space.embed(codes, 2, rng), 5, rng)
    assert parents[0] == 0 and len(set(zip(parents[1:], np.arange(48) % 4, strict=True))) == 4
    assert len(set(parents)) == 5


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_leaves_name_parts_at_any_scale_and_a_blank_ground_is_leaf_0(scale):
    rng = np.random.default_rng(0)
    parts = rng.integers(1, 4, (50, 16)) * (rng.random((50, 16)) < 0.2)
    features = (scale * (5 + np.eye(4, 6)[parts] * (parts > 0)[..., None])).astype("float32")
    found = leaves.find_codebook(features, 8, rng).leaves(features)
    assert len(set(zip(found.ravel(), parts.ravel(), strict=True))) == len(np.unique(found)) == 4
    assert not found[parts == 0].any()


def test_only_the_commonest_classes_are_learned():
    answers = np.append(np.arange(200), np.arange(72, 200))
    with pytest.warns(UserWarning, match="others to 72 of the 328"):
        assert training.learned_classes(answers).tolist() == list(range(72, 200))
