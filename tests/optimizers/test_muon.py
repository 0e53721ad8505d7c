import keras
import numpy as np
import pytest
from harness import to_numpy

import hxzoo
from hxzoo.optimizers import Muon, WarmupDecay


def step(optimizer, variable, gradient):
    before = to_numpy(variable).copy()
    optimizer.apply([keras.ops.convert_to_tensor(gradient, "float32")], [variable])
    return to_numpy(variable) - before


def test_a_filter_moves_along_the_polar_factor_of_its_gradient_and_keeps_its_norm():
    rng = np.random.default_rng(0)
    weight, gradient = rng.normal(size=(2, 3, 8, 6))
    gradient *= [1, 1, 1, 1, 5, 30]
    variable = keras.Variable(weight, dtype="float32", name="components")
    change = step(Muon(0.01), variable, gradient)
    u, _, vt = np.linalg.svd(gradient.reshape(24, 6), full_matrices=False)
    assert np.corrcoef(change.flat, -(u @ vt).flatten())[0, 1] > 0.96
    np.testing.assert_allclose(np.linalg.norm(to_numpy(variable)), np.linalg.norm(weight), 1e-5)


def test_other_weights_take_adam_s_step_times_their_size():
    rng = np.random.default_rng(0)
    weight = 3 * rng.normal(size=(4, 5))
    ours, theirs = (keras.Variable(weight, dtype="float32", name="gamma") for _ in range(2))
    muon, adam = Muon(0.01, rates={"gam": 2}), keras.optimizers.Adam(0.02, beta_2=0.99)
    for gradient in rng.normal(size=(4, 4, 5)):
        size = np.sqrt(np.mean(to_numpy(ours) ** 2))
        expected = size * step(adam, theirs, gradient)
        np.testing.assert_allclose(step(muon, ours, gradient), expected, atol=1e-5)


def test_the_rate_rises_and_falls_over_a_run_and_is_whole_outside_one():
    variable, optimizer = keras.Variable(np.zeros(1, "float32")), Muon(0.01, warmup=0.2)
    optimizer.anneal(0, 10)
    told, taken = [], []
    for index in range(11):
        if index == 10:
            optimizer.anneal(0, 0)
        told.append(to_numpy(optimizer.learning_rate) / 0.01)
        taken.append(step(optimizer, variable, [-1.0])[0] / (0.01 * 0.1))
    expected = [0.25, 0.75, *np.arange(7.5, 0, -1) / 8, 1]
    np.testing.assert_allclose([told, taken], [expected] * 2, rtol=1e-3)


def test_the_schedule_serves_any_optimizer():
    variable = keras.Variable(np.zeros(1, "float32"))
    optimizer = keras.optimizers.SGD(WarmupDecay(2, steps=4, warmup=0.5))
    optimizer = keras.optimizers.deserialize(keras.optimizers.serialize(optimizer))
    assert [step(optimizer, variable, [-1.0])[0] for _ in range(4)] == [0.5, 1.5, 1.5, 0.5]


def test_a_layers_name_plays_no_part_in_a_role():
    changes = []
    for name in ("mix", "multi_head_stem_gamma"):
        keras.utils.set_random_seed(0)
        layer = hxzoo.layers.PHBcosDense(4, name=name)
        layer.build((1, 6))
        muon = Muon(0.01, rates={"stem": 5, "gamma|head": 3})
        changes.append(step(muon, layer.components, np.arange(24).reshape(6, 4) % 5))
    np.testing.assert_array_equal(*changes)


@pytest.mark.only_on("jax", "torch")
def test_a_stateless_step_is_the_same_step_and_changes_nothing_that_it_is_given():
    rng = np.random.default_rng(0)
    variables = [
        keras.Variable(rng.normal(size=(6, 4)), None, "float32", name=n)
        for n in ("components", "gamma")
    ]
    gradients = [keras.ops.convert_to_tensor(rng.normal(size=(6, 4)), "float32") for _ in range(2)]
    muon = Muon(0.1)
    muon.build(variables)
    everything = [*variables, *muon.variables]
    before = [to_numpy(v).copy() for v in everything]
    state, weights = ([v.value for v in part] for part in (muon.variables, variables))
    results = keras.tree.flatten(muon.stateless_apply(state, gradients, weights))
    results = [to_numpy(result).copy() for result in results]
    for variable, value in zip(everything, before, strict=True):
        np.testing.assert_array_equal(to_numpy(variable), value)
    muon.apply(gradients, variables)
    for variable, value in zip(everything, results, strict=True):
        np.testing.assert_allclose(to_numpy(variable), value, 1e-6)
