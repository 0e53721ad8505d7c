"""Each check passes a sound tree, made by hand, and fails the fake that it is there to catch."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from hxzoo.metrics import tree_checks as checks
from hxzoo.trees import Knowledge

# Leaves 0–7 lead to top symbol 0 and class a; leaves 8–15 to top symbol 1 and class b.
EDGES = [np.eye(8, dtype=int).repeat(2, axis=0), np.eye(2, dtype=int).repeat(4, axis=0)]
SOUND = Knowledge(
    EDGES, np.tile(np.eye(2, dtype=int), (3, 1, 1)), np.eye(2, dtype=int).repeat(8, 1), "ab"
)
CLASSES = np.arange(200) % 2
LEAVES = 8 * CLASSES[:, None] + np.random.default_rng(0).integers(8, size=(200, 3))
SYMBOLS = SOUND.ascend(LEAVES)


def test_chains():
    assert checks.check_chains(EDGES, SYMBOLS).passed
    assert not checks.check_chains([EDGES[0][::-1], EDGES[1]], SYMBOLS).passed
    assert not checks.check_chains([np.ones_like(e) for e in EDGES], SYMBOLS).passed
    orphaned = [EDGES[0] * (np.arange(16) > 0)[:, None], EDGES[1]]
    assert checks.check_chains(orphaned, SYMBOLS).figures["orphans"] == 1


def test_usage():
    assert checks.check_usage(EDGES, SYMBOLS).passed
    collapsed = checks.check_usage(EDGES, SOUND.ascend(LEAVES // 8 * 8))
    assert (collapsed.passed, collapsed.figures["level_0"]) == (False, 2 / 16)


def test_rewiring():
    rng = np.random.default_rng(0)
    assert checks.check_rewiring(SOUND, LEAVES, CLASSES, rng).passed
    deaf = replace(SOUND, votes=np.tile([1, 0], (3, 2, 1)))
    assert checks.check_rewiring(deaf, LEAVES, 0 * CLASSES, rng)[1:] == (False, {"cost": 0})


def test_class_trees():
    assert checks.check_class_trees(SOUND).passed
    by_position = replace(
        SOUND,
        votes=np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]]]),
        class_counts=np.ones((2, 16), int),
    )
    shared = checks.check_class_trees(by_position)
    assert (shared.passed, shared.figures["overlap"]) == (False, 1)


def test_rules():
    assert checks.check_rules(SOUND, LEAVES).passed
    cites_the_wrong_leaves = replace(SOUND, class_counts=SOUND.class_counts[::-1])
    assert not checks.check_rules(cites_the_wrong_leaves, LEAVES).passed


def test_uncertainty():
    agrees = CLASSES == 0
    assert checks.check_uncertainty(CLASSES, agrees).passed
    assert checks.check_uncertainty(np.zeros(200), agrees).passed is False
    assert checks.check_uncertainty(CLASSES, np.ones(200, bool)).passed is None


def test_geometry():
    ours, flat = np.random.default_rng(0).normal(0.9, 0.01, (2, 5))
    assert checks.check_geometry([], []).passed is None
    assert checks.check_geometry(ours[:4] + 0.05, flat).passed is False
    p = stats.ttest_ind(ours, flat, equal_var=False, alternative="greater").pvalue
    assert checks.check_geometry(ours, flat).figures["p"] == pytest.approx(p)
    assert not checks.check_geometry(ours, flat).figures["significant"]
    assert checks.check_geometry(ours + 0.05, flat).figures["significant"]


def test_a_report_fails_with_any_check():
    rows = {
        name: checks.Check(name, verdict, {}) for name, verdict in {"a": None, "b": True}.items()
    }
    assert checks.TreeReport(1, rows).passed
    failed = checks.TreeReport(1, rows | {"c": checks.Check("c", False, {"x": 0.5})})
    assert not failed.passed
    assert str(failed).splitlines()[-1].split() == ["3", "FAIL", "c", "x", "0.5"]
