"""Each check passes a sound tree, made by hand, and fails the fake that it is there to catch."""

import dataclasses
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_score

import hxzoo
from hxzoo.metrics import planted
from hxzoo.metrics import tree_checks as checks
from hxzoo.trees import Knowledge

pytestmark = pytest.mark.only_on("torch")

IMAGES, CLASSES, GLYPHS = planted.draw(1000, seed=1)
LEAVES = GLYPHS + 1
FAMILIES = np.array([0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 0, 0])
POINTS = np.vstack([np.zeros(10, int), np.eye(5, dtype=int)[planted.PAIRS].sum(axis=1).T])
SOUND = Knowledge(
    [np.eye(6, dtype=int)[FAMILIES]],
    POINTS,
    np.zeros(10, int),
    1,
    np.ones((10, 13)),
    [*"0123456789"],
    None,
)
ANSWER = np.repeat(CLASSES[:, None], 16, axis=1)
"""The symbols of a tree that writes its teacher's answer into every token."""


def rng():
    return np.random.default_rng(0)


def test_one_token():
    assert checks.check_one_token(LEAVES, CLASSES, 1).passed
    assert checks.check_one_token(ANSWER, CLASSES, 1)[1:] == (False, {"share_of_lead": 1})
    assert checks.check_one_token(0 * LEAVES, CLASSES, 0.1).passed is False
    assert checks.check_one_token(ANSWER % 2, CLASSES % 2, 1).passed is None


def test_restating():
    assert checks.check_restating(FAMILIES[LEAVES], CLASSES).passed
    fake = checks.check_restating(ANSWER, CLASSES)
    assert fake.passed is False and fake.figures["share_of_entropy"] == pytest.approx(1)
    assert checks.check_restating(0 * ANSWER, CLASSES).passed is False


def test_locality():
    def check(symbols):
        tree = SimpleNamespace(symbols=lambda images: [symbols(images)])
        return checks.check_locality(tree, IMAGES, symbols(IMAGES), CLASSES, rng())

    def lit(images):
        return images.reshape(-1, 4, 12, 4, 12).max(axis=(2, 4)).reshape(-1, 16) > 100

    assert check(lit).figures["share"] == 1
    mirrored = check(lambda images: lit(images)[:, ::-1])
    assert mirrored.passed is False and mirrored.figures["share"] < 0.1
    assert check(lambda images: 0 * lit(images)).passed is False


def test_sharing():
    assert checks.check_sharing(LEAVES, CLASSES).figures == {"shared_leaves": 1}
    assert checks.check_sharing(LEAVES + 13 * ANSWER, CLASSES)[1:] == (False, {"shared_leaves": 0})


def test_training():
    assert checks.check_training(SOUND, np.arange(13) % 3, LEAVES, CLASSES).passed
    renumbered = checks.check_training(SOUND, 5 - FAMILIES, LEAVES, CLASSES)
    assert renumbered.passed is False and renumbered.figures["regrouped"] == 0
    needless = checks.check_training(SOUND, np.arange(13), LEAVES, CLASSES)
    assert needless.passed is False and needless.figures["regrouped"] > 0.1


def test_the_head_and_the_rand_index_are_scikit_learns():
    tops = (np.arange(13) % 4)[LEAVES]
    present = (tops[..., None] == np.arange(4)).any(axis=1)
    expected = cross_val_score(
        LogisticRegression(tol=1e-6, max_iter=999), present, CLASSES, cv=2
    ).mean()
    assert checks.head_agreement(tops, CLASSES) == pytest.approx(expected, abs=0.01)
    index = adjusted_rand_score(tops.ravel(), LEAVES.ravel())
    assert checks._rand_index(tops, LEAVES) == pytest.approx(index)


@pytest.mark.parametrize(
    ("leaves", "tops", "passed"),
    [
        (LEAVES, FAMILIES[LEAVES], True),
        (LEAVES, LEAVES, False),  # a family is split by shape
        (LEAVES, FAMILIES[LEAVES].clip(max=4), False),  # two are merged
        (FAMILIES[LEAVES], FAMILIES[LEAVES], False),  # leaves do not tell shapes apart
        (ANSWER, ANSWER, False),
    ],
)
def test_planted_parts(leaves, tops, passed):
    assert checks.check_planted(SimpleNamespace(symbols=lambda _: [leaves, tops])).passed is passed


def test_integers():
    def check(logits):
        tree = SimpleNamespace(
            knowledge=SOUND, symbols=lambda _: [LEAVES], predict=lambda _: logits
        )
        return checks.check_integers(tree, IMAGES).passed

    assert check(np.eye(10)[CLASSES]) and not check(np.eye(10)[CLASSES[::-1]])


def test_rewiring():
    assert checks.check_rewiring(SOUND, LEAVES, CLASSES, rng()).passed
    idle = dataclasses.replace(SOUND, points=0 * POINTS)
    assert checks.check_rewiring(idle, LEAVES, CLASSES, rng()).passed is False


def test_rules():
    assert checks.check_rules(SOUND, LEAVES).passed
    # Class 0 wins by its bias, and cites only a symbol that never occurs.
    idle = dataclasses.replace(
        SOUND, points=np.eye(6, 10, -5, int), biases=np.eye(10, dtype=int)[0]
    )
    assert checks.check_rules(idle, LEAVES * (FAMILIES[LEAVES] != 5)).passed is False


def test_symbols_that_ignore_the_teacher_fail():
    teacher = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    tree = SimpleNamespace(teacher=teacher, knowledge=SOUND, symbols=lambda _: [LEAVES])
    assert checks.check_random_teacher(tree, IMAGES, rng())[1:] == (False, {"kept": 1})


def test_a_tree_of_the_first_release_restates_its_answer():
    labels = np.arange(96) % 3
    images = rng().integers(0, 150, (96, 16, 16, 3)) + 100 * np.eye(3)[labels][:, None, None]
    tree = hxzoo.from_preset(Path(__file__).parents[1] / "fixtures" / "tree_v1")
    report = checks.check_tree(tree, images)
    assert report.agreement > 0.9 and not report.passed
    assert [check.passed for check in report.checks.values()][:6] == [False] * 4 + [None] * 2
    assert " 2  FAIL  restating" in str(report)
