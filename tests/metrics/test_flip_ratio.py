from pathlib import Path

import keras
import numpy as np
import pytest
from harness import to_numpy

from hxzoo import layers, metrics, optimizers

LARQ = np.load(Path(__file__).parents[1] / "fixtures" / "larq.npz")
X = np.random.default_rng(0).normal(size=(8, 6)).astype("float32")


def test_equals_larq_and_resets():
    metric = metrics.FlipRatio.from_config(metrics.FlipRatio((6, 5)).get_config())
    for name in ("default", "fast"):
        metric.reset_state()
        assert to_numpy(metric.result()) == 0
        for weights in LARQ[f"{name}/weights"]:
            metric.update_state(weights)
        np.testing.assert_allclose(to_numpy(metric.result()), LARQ[f"{name}/flip_ratio"], 1e-5)


def test_logger_reports_the_flips_of_each_epoch():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((6,)), layers.BinaryDense(3), layers.BinaryDense(6)])
    model.compile(optimizers.Router(bop=optimizers.Bop(0.1, 0.3)), "mse")
    seen = []

    def look(*_):
        seen.append(np.concatenate([w.ravel() for w in model.get_weights()[::2]]))

    look()
    callbacks = [metrics.FlipRatioLogger(), keras.callbacks.LambdaCallback(on_epoch_end=look)]
    history = model.fit(X, X, epochs=3, verbose=0, callbacks=callbacks).history
    expected = (np.diff(seen, axis=0) != 0).mean(axis=1)
    assert expected.min() > 0
    np.testing.assert_allclose(history["flip_ratio"], expected)


def test_logger_needs_bop():
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(6)])
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="`Bop` or `Router`"):
        model.fit(X, X, verbose=0, callbacks=[metrics.FlipRatioLogger()])
