"""An explanation inside a loss. The oracles are `explain`, and finite differences of it."""

import keras
import numpy as np
import pytest
from harness import to_numpy

import hxzoo

RNG = np.random.default_rng(0)
IMAGES = RNG.uniform(0, 255, (4, 8, 8, 3)).astype("float32")
LABELS = np.array([0, 1, 2, 1])
PATTERN = RNG.normal(size=(4, 8, 8, 6)).astype("float32")


@pytest.mark.parametrize("through_factors", [True, False])
def test_the_values_are_those_of_explain(small_model, through_factors):
    model = small_model(image_size=8, max_out=2, norm="position")
    every = model.explain(IMAGES, "all")
    rows = RNG.normal(size=(4, 3)).astype("float32")
    for targets, mixed in [(LABELS, np.eye(3)[LABELS]), (rows, rows), (None, None)]:
        mixed = np.eye(3)[every.logits.argmax(1)] if mixed is None else mixed
        found = hxzoo.differentiable_explanation(
            model, IMAGES, targets, through_factors=through_factors
        )
        expected = np.einsum("bt,bthw->bhw", mixed, every.contributions)
        np.testing.assert_allclose(to_numpy(found.contributions), expected, 1e-5, 1e-5)
        np.testing.assert_allclose(to_numpy(found.logits), every.logits, 1e-5, 1e-5)


def test_a_step_on_it_follows_the_slope_of_explain(small_model):
    class Steered(hxzoo.models.Classifier):
        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            why = hxzoo.differentiable_explanation(self, x, y)
            return keras.ops.sum(why.weights * keras.ops.convert_to_tensor(PATTERN))

    keras.utils.set_random_seed(0)
    model = Steered(small_model(image_size=8, norm="layer").backbone, 3)
    model.compile(keras.optimizers.SGD(1.0))
    start = model.get_weights()
    model.train_on_batch(IMAGES, LABELS)
    gradient = [old - new for old, new in zip(start, model.get_weights(), strict=True)]
    length, losses = np.sqrt(sum(np.sum(part**2) for part in gradient)), []
    for step in (1e-3, -1e-3):
        model.set_weights([w + step * g / length for w, g in zip(start, gradient, strict=True)])
        losses.append(np.sum(model.explain(IMAGES, LABELS[:, None]).weights[:, 0] * PATTERN))
    assert (losses[0] - losses[1]) / 2e-3 == pytest.approx(length, rel=0.02)
