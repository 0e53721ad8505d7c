"""Calibration, operating points and familiarity, on arrays."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from scipy import special
from sklearn import linear_model, metrics

from hxzoo.models.calibration import Calibration, OperatingPoint, decide
from hxzoo.models.familiarity import Familiarity

pytestmark = pytest.mark.only_on("torch")


def drawn(true_logits, seed=0):
    """Labels whose true probabilities are the softmax of these logits."""
    return (true_logits + np.random.default_rng(seed).gumbel(size=true_logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("scale", [0.2, 1, 4])
def test_it_recovers_the_true_probabilities_and_changes_no_answer(scale):
    true = np.random.default_rng(1).normal(0, 2, (4000, 5))
    logits = true / scale - 3
    found = Calibration.fit(logits, drawn(true), exclusive=True)
    assert found.scale == pytest.approx(scale, rel=0.06) and not any(found.offsets)
    np.testing.assert_allclose(found(logits, True), special.softmax(true, axis=1), atol=0.03)


def test_for_a_rare_class_it_undoes_the_balancing_as_logistic_regression_does():
    rng = np.random.default_rng(0)
    labels = (rng.random(5000) < 0.05).astype(int)
    lead = rng.normal(2 * labels - 1, 1)  # as a model that was trained with class weights gives
    logits = np.stack([-lead, lead], axis=1) / 2
    oracle = linear_model.LogisticRegression(C=1e6).fit(lead[:, None], labels)
    expected = oracle.predict_proba(lead[:, None])
    np.testing.assert_allclose(
        Calibration.fit(logits, labels, True)(logits, True), expected, atol=0.01
    )
    single = Calibration.fit(lead[:, None], labels[:, None].astype("f4"), False)
    np.testing.assert_allclose(single(lead[:, None], False), expected[:, 1:], atol=0.01)


def test_a_few_right_answers_do_not_make_it_certain():
    logits, labels = np.array([[9.0, -9], [-9, 9]] * 4), np.array([0, 1] * 4)
    assert Calibration.fit(logits, labels, True)(logits, True).max() == pytest.approx(0.9, abs=1e-3)
    assert Calibration.fit(logits, 1 - labels, True)(logits, True).argmax(1).tolist() == [0, 1] * 4
    with pytest.raises(ValueError, match="more than one class"):
        Calibration.fit(logits, 0 * labels, True)


@pytest.mark.parametrize("seed", range(8))
def test_an_operating_point_is_the_most_specific_that_reaches_its_sensitivity(seed):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, (60, 3)).round(seed % 3)  # with ties
    labels, goal = drawn(logits, seed), rng.choice([0.5, 0.9, 0.95, 1])
    chances = special.softmax(logits, axis=1)
    point = OperatingPoint.choose(chances, labels, {2: goal})
    said = decide(logits, chances, True, point)
    false, true, _ = metrics.roc_curve(labels == 2, chances[:, 2], drop_intermediate=False)
    assert metrics.recall_score(labels == 2, said == 2) == true[true >= goal][0]
    assert np.mean(said[labels != 2] == 2) == false[true >= goal][0]
    np.testing.assert_array_equal(said[said != 2], logits[said != 2, :2].argmax(axis=1))


def clusters(count, seed):
    """Features of three classes, which vary along a few directions of 40."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng(seed)
    centres, directions = fixed.normal(size=(3, 40)), fixed.normal(size=(4, 40))
    classes = rng.integers(0, 3, count)
    noise = 0.1 * rng.normal(size=(count, 4)) @ directions + 0.02 * rng.normal(size=(count, 40))
    return centres[classes] + noise, classes


def test_familiarity_passes_its_own_kind_and_flags_what_lies_between_or_beside_the_classes():
    found = Familiarity.fit(*clusters(500, 1))
    found = Familiarity(**json.loads(json.dumps(asdict(found))))
    own, classes = clusters(3000, 2)
    assert 0.005 < found(own).mean() < 0.04
    between = (own[classes == 0][:200] + own[classes == 1][:200]) / 2
    beside = own + 0.1 * np.random.default_rng(3).normal(size=own.shape)
    assert found(between).mean() > 0.95 and found(beside).mean() > 0.95
    assert found(np.array([[0] * 40, [np.nan] * 40])).all()


def test_held_out_images_widen_the_threshold_and_few_images_still_work():
    shifted = clusters(400, 2)[0] + 0.02 * np.random.default_rng(3).normal(size=(400, 40))
    assert Familiarity.fit(*clusters(300, 1))(shifted[200:]).mean() > 0.2
    assert Familiarity.fit(*clusters(300, 1), shifted[:200])(shifted[200:]).mean() < 0.05
    assert Familiarity.fit(*clusters(12, 1))(clusters(500, 2)[0]).mean() < 0.2
    same = np.ones((10, 1))
    assert not Familiarity.fit(same, np.zeros(10, int))(same).any()
    with pytest.raises(ValueError, match="at least 10"):
        Familiarity.fit(*clusters(9, 1))
