"""Canaries: each fails when a library changes a private name that hxzoo rests on."""

import keras
import numpy as np
import pytest

from hxzoo.backend import private


def test_layers_within_layers_and_their_random_states_are_found():
    inner = keras.layers.Dropout(0.5)
    model = keras.Sequential([keras.Input((2, 3)), keras.layers.TimeDistributed(inner)])
    assert inner in private.all_layers(model)
    assert [id(v) for v in private.random_states(model)] == [id(inner.seed_generator.state)]


def test_fit_tells_evaluate_that_it_has_the_batches():
    class Model(keras.Sequential):
        def evaluate(self, *args, **kwargs):
            told.append(kwargs.get(private.FROM_FIT))
            return super().evaluate(*args, **kwargs)

    told, model, x = [], Model([keras.layers.Dense(1)]), np.ones((2, 1))
    model.compile("sgd", "mse")
    model.fit(x, x, validation_data=(x, x), verbose=0)
    assert told == [True]


def test_an_optimizer_gets_its_constants_and_its_indices():
    class ByIndex(private.Optimizer):
        def step_constants(self, learning_rate):
            return learning_rate * 10

        def update_step(self, gradient, variable, learning_rate):
            self.assign(variable, learning_rate + self.index_of(variable))

    variables = [keras.Variable(0.0), keras.Variable(0.0)]
    ByIndex(1.0).apply([keras.ops.zeros(())] * 2, variables)
    assert [v.numpy() for v in variables] == [10, 11]


def test_a_stateless_scope_is_seen():
    with keras.StatelessScope():
        assert private.is_stateless()
    assert not private.is_stateless()


def test_a_trial_build_counts_weights_and_leaves_none_behind():
    shapes = []
    with private.trial_build(lambda shape: shapes.append(tuple(shape))):
        keras.layers.Dense(10**7).build((1, 10**7))
    with keras.StatelessScope():  # its end would allocate any that Keras still knew of
        assert shapes == [(10**7, 10**7), (10**7,)]


@pytest.mark.only_on("torch")
def test_torchs_names():
    import torch

    seen = []
    torch.vmap(lambda x: seen.append(private.is_vmapped(x)) or x)(torch.ones(2))
    assert [*seen, private.is_vmapped(torch.ones(2))] == [True, False]

    def broken(graph, inputs):
        raise OSError

    with pytest.raises(Exception) as caught:
        torch.compile(lambda x: x + 1, backend=broken)(torch.ones(2))
    assert isinstance(caught.value, private.compiler_error())


def test_a_graph_runs_in_order_and_keeps_a_value_until_its_last_use():
    x = keras.Input((2,))
    double = keras.layers.Rescaling(2)(x)
    model = keras.Model(x, {"early": double, "late": keras.layers.Rescaling(3)(double) + double})
    found = private.run_graph(model, keras.ops.ones((1, 2)), lambda op, *a, **k: op(*a, **k))
    assert {name: float(value[0, 0]) for name, value in found.items()} == {"early": 2, "late": 8}
