"""Every measure takes images in any form."""

import numpy as np
import pytest
from detector import NAMES, detector, on_grey

import hxzoo
from hxzoo import metrics

pytestmark = pytest.mark.only_on("torch")
LABELS = np.array([1, 2, 3, 0])
IMAGES = np.stack([on_grey(label) for label in LABELS])


@pytest.mark.parametrize(
    "measure",
    [
        lambda model, x: list(metrics.score(model, x).values()),
        lambda model, x: metrics.controlled_colour_fidelity(model, x),
        lambda model, x: metrics.deletion_insertion(model, x, steps=2).deletion,
        lambda model, x: metrics.random_weights_check(model, x),
        lambda model, x: metrics.pointing_game(model, x, grids=1),
        lambda model, x: metrics.noise_robustness(np.square, x, copies=2),
        lambda model, x: hxzoo.atlas(model, x, "colours", top=1).examples,
        lambda model, x: len(hxzoo.report.side_by_side({"a": model, "b": model}, x).axes),
    ],
)
def test_a_generator_gives_what_a_dataset_does(measure):
    model = detector()
    stream = ((IMAGES[i : i + 2], LABELS[i : i + 2]) for i in (0, 2))
    dataset = hxzoo.data.load((IMAGES, [NAMES[label] for label in LABELS]))
    np.testing.assert_allclose(measure(model, stream), measure(model, dataset), atol=1e-5)


def test_colour_fidelity_comes_with_a_control_that_fails():
    fidelity = metrics.controlled_colour_fidelity(detector(), (IMAGES[:3], LABELS[:3]))
    assert fidelity.true_class > 0.5 and fidelity.wrong_class < 0.1
    assert metrics.mean_colour_fidelity(detector(), (IMAGES[:3], LABELS[:3])) == fidelity[0]
