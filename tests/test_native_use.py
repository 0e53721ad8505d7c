"""Our layers in a backend's own code. The oracle is a finite difference of the loss."""

import keras
import numpy as np
import pytest

from hxzoo import layers

X = np.random.default_rng(0).normal(size=(2, 5, 5, 4)).astype("float32")


@pytest.fixture
def block():
    keras.utils.set_random_seed(0)
    convolutions = [layers.PHConv2D(4, 2, algebra="complex"), layers.PHBcosConv2D(4, 2, n=2)]
    rest = [layers.UncenteredBatchNorm(), layers.HyperbolicDense(2)]
    return keras.Sequential([keras.Input(X.shape[1:]), *convolutions, *rest])


def assert_gradients(block, gradients, forward=None):
    """Along its own direction, each weight's gradient is the slope of the sum of squares."""
    for variable, gradient in zip(block.trainable_variables, gradients, strict=True):
        start, length, losses = variable.numpy(), np.linalg.norm(gradient), []
        for step in (2e-3, -2e-3):
            variable.assign(start + step * np.asarray(gradient) / length)
            y = keras.ops.convert_to_numpy((forward or block)(X))
            losses.append(np.square(y, dtype="f8").sum())
        variable.assign(start)
        assert (losses[0] - losses[1]) / 4e-3 == pytest.approx(length, rel=0.02), variable.path


@pytest.mark.only_on("torch")
def test_in_a_torch_module(block):
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.before, self.block = torch.nn.Identity(), block

        def forward(self, x):
            return self.block(self.before(x)).square().sum()

    net, x = Net(), torch.tensor(X)
    loss = net(x)
    loss.backward()
    assert_gradients(block, [v.value.grad.numpy() for v in block.trainable_variables])
    torch.optim.SGD(net.parameters(), 1e-3).step()
    assert net(x) < loss


@pytest.mark.only_on("jax")
def test_in_a_jax_function(block):
    import jax

    def loss(weights, x):
        y, _ = block.stateless_call(weights, [v.value for v in block.non_trainable_variables], x)
        return (y**2).sum()

    each = jax.jit(jax.vmap(jax.grad(loss), in_axes=(None, 0)))
    gradients = each([v.value for v in block.trainable_variables], X[:, None])
    assert_gradients(
        block, [np.sum(gradient, axis=0) for gradient in gradients], block.predict_on_batch
    )


@pytest.mark.only_on("tensorflow")
def test_under_a_gradient_tape(block):
    import tensorflow as tf

    def gradients(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(block(x) ** 2)
        return tape.gradient(loss, block.trainable_variables)

    for function in (gradients, tf.function(gradients)):
        assert_gradients(block, function(tf.constant(X)))
