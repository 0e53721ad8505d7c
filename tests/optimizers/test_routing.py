import keras
import numpy as np
import pytest
from harness import to_numpy

from hxzoo import layers
from hxzoo.optimizers import Bop, Router

X, Y = np.random.default_rng(0).normal(size=(2, 32, 6)).astype("float32")


def network(optimizer, dtype=None):
    keras.utils.set_random_seed(0)
    inputs = keras.Input((6,))
    hidden = layers.BinaryDense(8, name="binary", dtype=dtype)(inputs)
    model = keras.Model(inputs, keras.layers.Dense(6, name="head")(hidden))
    model.compile(optimizer, "mse")
    return model


def fit(model, **kwargs):
    return model.fit(X, Y, batch_size=8, shuffle=False, verbose=0, **kwargs)


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    gamma = keras.optimizers.schedules.ExponentialDecay(0.1, 4, 0.5)
    model = network(Router("adam", Bop(0.01, gamma), {"head/bias": "rmsprop"}))
    fit(model)
    model.save(tmp_path / "half.keras")
    halfway = model.get_weights()[0]
    resumed = keras.saving.load_model(tmp_path / "half.keras")
    states = []
    for run in (model, resumed):
        fit(run, epochs=2)
        states.append([to_numpy(v) for v in [*run.weights, *run.optimizer.variables]])
    assert (states[0][0] != halfway).any()
    for unbroken, continued in zip(*states, strict=True):
        np.testing.assert_array_equal(continued, unbroken)


def test_decay_averaging_and_callbacks_reach_only_the_main_optimizer():
    adam = keras.optimizers.Adam(weight_decay=0.5, use_ema=True)
    router = Router(adam, Bop(gamma=0.1), {"head/bias": keras.optimizers.SGD(0.5)})
    model = network(router)
    fit(model, callbacks=[keras.callbacks.LearningRateScheduler(lambda epoch, rate: 0.125)])
    assert set(np.unique(model.get_weights()[0])) == {-1, 1}
    assert to_numpy(adam.learning_rate) == 0.125
    assert to_numpy(router.routes["head/bias"].learning_rate) == 0.5


def test_trains_under_loss_scaling():
    scaled = keras.optimizers.LossScaleOptimizer(Router(bop=Bop(gamma=0.1)), initial_scale=8.0)
    model = network(scaled, "mixed_float16")
    before = model.get_weights()[0]
    fit(model)
    assert set(np.unique(model.get_weights()[0] * before)) == {-1, 1}


@pytest.mark.parametrize(
    ("routes", "message"),
    [
        ({"typo/.*": "sgd"}, "matches none"),
        ({"head/.*": "sgd", ".*/bias": "sgd"}, "all claim"),
        ({"binary/kernel": "sgd"}, "Only Bop can train"),
        ({"head/kernel": Bop()}, "Bop trains only"),
    ],
)
def test_bad_routes_are_refused(routes, message):
    with pytest.raises(ValueError, match=message):
        Router(routes=routes).build(network("sgd").trainable_weights)


def test_a_model_without_binary_weights_is_refused():
    with pytest.raises(ValueError, match="nothing to train"):
        Router().build(network("sgd").get_layer("head").weights)


def test_keras_s_own_router_cannot_hand_binary_weights_to_adam():
    table = keras.optimizers.OptimizerMap(keras.optimizers.Adam(), {"typo": Bop()})
    with pytest.raises(ValueError, match="Only Bop can train"):
        fit(network(keras.optimizers.MultiOptimizer(table)))
