import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from harness import to_numpy
from keras import ops

from hxzoo.optimizers import Binary, Bop

LARQ = np.load(Path(__file__).parents[1] / "fixtures" / "larq.npz")


def binary_variable(value, values=(-1, 1)):
    variable = keras.Variable(np.asarray(value, "float32"))
    variable.constraint = Binary(values)
    return variable


def recorded_bop(name):
    schedule = keras.optimizers.schedules.ExponentialDecay
    settings = json.loads(str(LARQ[f"{name}/settings"]))
    bop = Bop(**{k: schedule(**v) if isinstance(v, dict) else v for k, v in settings.items()})
    return Bop.from_config(bop.get_config())


def trajectory(bop, weight, gradients):
    weights = [to_numpy(weight).copy()]
    for gradient in gradients:
        bop.apply([ops.convert_to_tensor(gradient, "float32")], [weight])
        weights.append(to_numpy(weight).copy())
    return np.array(weights)


@pytest.mark.parametrize("name", ["default", "fast", "ties", "zero", "schedules"])
def test_follows_larq_exactly(name):
    bop, expected = recorded_bop(name), LARQ[f"{name}/weights"]
    weights = trajectory(bop, binary_variable(expected[0]), LARQ[f"{name}/gradients"])
    np.testing.assert_array_equal(weights, expected)
    np.testing.assert_allclose(to_numpy(bop.momentums[0]), LARQ[f"{name}/momentum"], rtol=1e-4)
    assert to_numpy(bop.flips[0]) == np.count_nonzero(np.diff(expected, axis=0))


def test_zero_one_weights_follow_the_same_path():
    expected = (LARQ["fast/weights"] + 1) // 2
    weight = binary_variable(expected[0], (0, 1))
    weights = trajectory(recorded_bop("fast"), weight, LARQ["fast/gradients"])
    np.testing.assert_array_equal(weights, expected)


def test_a_tie_leaves_a_zero_one_weight_alone():
    weights = trajectory(Bop(threshold=0), binary_variable([0, 1], (0, 1)), np.zeros((1, 2)))
    np.testing.assert_array_equal(weights[-1], [0, 1])


@pytest.mark.parametrize(
    "kwargs",
    [
        {"weight_decay": 0.1},
        {"use_ema": True},
        {"learning_rate": 0.1},
        {"gamma": 0},
        {"gamma": 2},
        {"threshold": -1},
    ],
)
def test_bad_arguments_are_refused(kwargs):
    [(name, value)] = kwargs.items()
    with pytest.raises(ValueError, match=f"{name}.*{value}"):
        Bop(**kwargs)


def test_a_real_weight_is_refused():
    with pytest.raises(ValueError, match=r"Router.*'bias'"):
        Bop().build([keras.Variable(np.ones(2, "float32"), name="bias")])


def test_another_optimizer_is_refused_even_after_bop():
    weight = binary_variable([1, -1])
    Bop().apply([ops.ones(2)], [weight])
    with pytest.raises(ValueError, match="Only Bop can train"):
        keras.optimizers.SGD().apply([ops.ones(2)], [weight])


TWO_DEVICES = """
import keras, numpy as np
from hxzoo import layers, optimizers

def train():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((8,)), layers.BinaryDense(4)])
    start = model.get_weights()[0]
    model.compile(optimizers.Router(bop=optimizers.Bop(1e-3, 0.1)), "mse")
    model.fit(np.random.randn(32, 8), np.random.randn(32, 4), 8, shuffle=False, verbose=0)
    assert (model.get_weights()[0] != start).any()
    return model.get_weights()[0]

alone = train()
assert len(keras.distribution.list_devices()) == 2
keras.distribution.set_distribution(keras.distribution.DataParallel())
np.testing.assert_array_equal(train(), alone)
"""


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="keras.distribution on CPU needs JAX")
def test_two_devices_equal_one():
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", TWO_DEVICES]
    done = subprocess.run(command, env=os.environ | flags, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
