"""Scores, their intervals and their plots, against scikit-learn and SciPy."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import calibration, metrics

from hxzoo.metrics import Scores, auroc

pytestmark = pytest.mark.only_on("torch")


def exclusive(seed, classes, count=300):
    rng = np.random.default_rng(seed)
    labels = rng.choice(classes, count, p=special.softmax(-np.arange(classes) / 1.5))
    logits = (rng.normal(size=(count, classes)) + 1.5 * np.eye(classes)[labels]).round(1)
    chances = special.softmax(logits, axis=1)
    return chances, chances.argmax(axis=1), labels, list("abcde"[:classes])


def assert_class(scores, name, truth, said, chances):
    expected = {
        "sensitivity": metrics.recall_score(truth, said),
        "specificity": metrics.recall_score(~truth, ~said),
        "ppv": metrics.precision_score(truth, said),
        "npv": metrics.precision_score(~truth, ~said),
        "f1": metrics.f1_score(truth, said),
        "auroc": metrics.roc_auc_score(truth, chances),
    }
    assert {key: scores.figures[f"{key}_{name}"] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_unbalanced_classes_that_exclude_each_other(classes):
    chances, said, labels, names = exclusive(classes, classes)
    scores = Scores(chances, said, labels, names)
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(labels, said))
    assert scores["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(labels, said)
    )
    assert scores["auroc"] == pytest.approx(metrics.roc_auc_score(np.eye(classes)[labels], chances))
    for number, name in enumerate(names):
        assert_class(scores, name, labels == number, said == number, chances[:, number])
    came, stated = calibration.calibration_curve(said == labels, chances.max(1) + 1e-12, n_bins=10)
    counts = np.histogram(chances.max(1) + 1e-12, 10, (0, 1))[0]
    error = np.average(abs(came - stated), weights=counts[counts > 0])
    assert scores["calibration_error"] == pytest.approx(error)
    assert ("specificity_b" in scores) == (classes == 2)
    assert scores == Scores(chances, said, np.eye(classes, dtype="f4")[labels], names)


@pytest.mark.parametrize("classes", [1, 2, 4])
def test_a_single_logit_and_independent_findings(classes):
    rng = np.random.default_rng(classes)
    truth = rng.random((200, classes)) < 0.3
    chances = special.expit(rng.normal(2 * truth - 1))
    said, names = chances > 0.5, list("abcd"[:classes])
    scores = Scores(chances, said, truth.astype("f4"), names)
    assert scores["accuracy"] == pytest.approx(1 - metrics.hamming_loss(truth, said))
    balanced = [
        metrics.balanced_accuracy_score(*pair) for pair in zip(truth.T, said.T, strict=True)
    ]
    assert scores["balanced_accuracy"] == pytest.approx(np.mean(balanced))
    assert scores["auroc"] == pytest.approx(metrics.roc_auc_score(truth, chances))
    for number, name in enumerate(names):
        assert_class(scores, name, truth[:, number], said[:, number], chances[:, number])


def test_an_absent_class_has_no_sensitivity_and_spoils_no_mean():
    chances, said, labels, names = exclusive(0, 3)
    kept = labels < 2
    scores = Scores(chances[kept], said[kept], labels[kept], names)
    assert np.isnan(scores.figures["sensitivity_c"]) and "sensitivity_c" not in scores.intervals
    assert np.isfinite(list(scores.values())).all() and "nan" in str(scores).splitlines()[-1]
    assert np.isnan(auroc(np.arange(3), np.ones(3, bool)))


def test_intervals_are_scipys_and_count_patients_not_their_images():
    chances, said, labels, names = exclusive(0, 2, 120)
    scores = Scores(chances, said, labels, names, resamples=4000)

    def area(positive, values, axis):
        ranks, count = stats.rankdata(values, axis=axis), positive.sum(axis)
        return ((ranks * positive).sum(axis) - count * (count + 1) / 2) / (count * (120 - count))

    oracle = stats.bootstrap((labels, chances[:, 1]), area, paired=True, method="percentile", rng=0)
    np.testing.assert_allclose(scores.intervals["auroc_b"], oracle.confidence_interval, atol=0.006)

    rows = np.repeat(np.arange(120), 9)  # nine images of each patient, all alike
    copies = chances[rows], said[rows], labels[rows], names
    grouped = Scores(*copies, groups=[f"p{row:03}" for row in rows], resamples=4000)
    assert grouped.intervals["ppv_b"] == pytest.approx(scores.intervals["ppv_b"], abs=0.01)
    ratio = np.ptp(grouped.intervals["accuracy"]) / np.ptp(Scores(*copies).intervals["accuracy"])
    assert ratio == pytest.approx(3, rel=0.15)


def test_a_perfect_score_on_few_patients_still_has_a_wide_interval():
    labels = np.repeat([0, 1], 12)
    scores = Scores(np.eye(2)[labels], labels, labels, ["a", "b"], np.arange(24) // 2)
    exact = stats.binomtest(6, 6).proportion_ci()
    assert scores.intervals["sensitivity_b"] == pytest.approx(exact)
    assert "auroc" not in scores.intervals


def test_the_noise_of_the_calibration_error_is_what_perfect_probabilities_show():
    def perfect(seed):
        rng = np.random.default_rng(seed)
        chances = rng.random((300, 1))
        return Scores(chances, chances > 0.5, (rng.random((300, 1)) < chances) * 1.0, ["a"])

    errors = [perfect(seed)["calibration_error"] for seed in range(200)]
    assert perfect(0).calibration_noise == pytest.approx(np.quantile(errors, 0.95), rel=0.12)


def test_the_plots_hold_the_curves_and_mark_the_decisions():
    chances, said, labels, _ = exclusive(0, 2)
    scores = Scores(chances, said, labels, ["$a", "b$"])
    roc, precision_recall, calibrated = (figure := scores.plot()).axes
    false, true, _ = metrics.roc_curve(labels == 1, chances[:, 1], drop_intermediate=False)
    np.testing.assert_allclose(roc.lines[-2].get_data(), [false, true])
    point = [1 - scores["specificity_b$"], scores["sensitivity_b$"]]
    np.testing.assert_allclose(np.ravel(roc.lines[-1].get_data()), point)
    precision, recall, _ = metrics.precision_recall_curve(labels == 1, chances[:, 1])
    drawn = np.array(precision_recall.lines[-2].get_data())[:, 1:]
    np.testing.assert_allclose(drawn, [recall[-2::-1], precision[-2::-1]])
    came, stated = calibration.calibration_curve(said == labels, chances.max(1) + 1e-12, n_bins=10)
    np.testing.assert_allclose(calibrated.lines[1].get_data(), [stated, came])
    figure.draw_without_rendering()  # no name is read as mathematics
