"""PHB-cos layers and the uncentred norms, against the B-cos authors' package."""

import keras
import numpy as np
import pytest
from harness import to_numpy
from oracle import assert_close, copy_kernel, from_torch, to_torch

import hxzoo
from hxzoo import layers
from hxzoo.ops.bcos import plain_bcos


def compare(layer, module, x, training=False):
    """Compare outputs, true gradients and explanations. Return our gradients of the weights."""
    import torch

    inputs = to_torch(x)
    expected = module(inputs)
    upstream = np.random.default_rng(1).normal(size=from_torch(expected).shape).astype("float32")
    expected.backward(to_torch(upstream))
    assert_close(layer(x, training=training), from_torch(expected))

    def loss(x, *weights):
        state = [v.value for v in layer.non_trainable_variables]
        y, _ = layer.stateless_call(list(weights), state, x, training=training)
        return keras.ops.sum(y * keras.ops.convert_to_tensor(upstream))

    args = [keras.ops.convert_to_tensor(to_numpy(a)) for a in (x, *layer.trainable_variables)]
    to_input, *to_weights = keras.ops.grad(loss, argnums=tuple(range(len(args))))(*args)
    assert_close(to_input, from_torch(inputs.grad))

    if not training:
        model = keras.Sequential([keras.Input(x.shape[1:]), layer, keras.layers.Flatten()])
        module.set_explanation_mode(True)
        picked = module(inputs).movedim(1, -1).flatten(1)[:, 5].sum()
        rows = from_torch(torch.autograd.grad(picked, inputs)[0])
        assert_close(hxzoo.explain(model, x, 5).weights[:, 0], rows)
    return to_weights


@pytest.mark.filterwarnings("ignore:dilation")
@pytest.mark.parametrize(
    "options",
    [
        {"n": 3, "max_out": 2, "padding": 1},
        {"algebra": "quaternion", "strides": 2, "padding": 1, "b": 2.5},
        {"n": 2, "groups": 2, "max_out": 3, "b": 1.25},
        {"dilation_rate": 2, "max_out": 2},
        {"b": 1, "max_out": 2, "kernel_size": 1, "strides": 2},
    ],
    ids=str,
)
def test_a_convolution_equals_the_oracle(options):
    from bcos.modules import BcosConv2d

    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).normal(size=(2, 7, 8, 6)).astype("float32")
    layer = layers.PHBcosConv2D(4, **{"kernel_size": 3} | options)
    layer.build(x.shape)
    geometry = (layer.kernel_size, layer.strides, options.get("padding", 0))
    module = BcosConv2d(
        6, 4, *geometry, layer.dilation_rate[0], layer.groups, b=layer.b, max_out=layer.max_out
    )
    copy_kernel(layer, module)
    if "dilation_rate" in options:  # its dilated norm fails with MaxOut; this is the same sum
        whole = module.calc_patch_norms
        module.calc_patch_norms = lambda x: whole(x)[:, :1]
    to_weights = compare(layer, module, x)

    to_kernel = np.moveaxis(module.linear.weight.grad.numpy(), (0, 1), (-1, -2))

    def along_oracle(*weights):  # the chain rule, from the oracle's gradient of the kernel
        with keras.StatelessScope(list(zip(layer.trainable_variables, weights, strict=True))):
            return keras.ops.sum(layer.kernel * keras.ops.convert_to_tensor(to_kernel.copy()))

    weights = [keras.ops.convert_to_tensor(to_numpy(w)) for w in layer.trainable_variables]
    expected = keras.ops.grad(along_oracle, argnums=tuple(range(len(weights))))(*weights)
    for ours, theirs in zip(to_weights, expected, strict=True):
        assert_close(ours, to_numpy(theirs))


def test_a_dense_layer_equals_the_oracle():
    from bcos.modules import BcosLinear

    x = np.random.default_rng(0).normal(size=(3, 10)).astype("float32")
    layer, module = layers.PHBcosDense(7, n=2, max_out=2), BcosLinear(10, 7, max_out=2)
    layer.build(x.shape)
    copy_kernel(layer, module)
    compare(layer, module, x)


@pytest.mark.parametrize(
    ("kind", "shape"), [(layers.PHBcosConv1D, (9,)), (layers.PHBcosConv3D, (3, 4, 5))]
)
def test_other_ranks_follow_equation_6(kind, shape):
    x = np.random.default_rng(0).normal(size=(2, *shape, 4)).astype("float32")
    layer = kind(3, 3, n=2, b=3, scale=2)
    ours = to_numpy(layer(x))
    rank = len(shape)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3,) * rank, tuple(range(1, rank + 1)))
    patches = np.moveaxis(windows, rank + 1, -1).reshape(*ours.shape[:-1], -1)
    kernel = to_numpy(layer.kernel).reshape(-1, 3)
    y = patches @ (kernel / np.linalg.norm(kernel, axis=0))
    assert_close(ours, 2 * y * (y / np.linalg.norm(patches, axis=-1, keepdims=True)) ** 2)


def test_the_batch_norm_equals_the_oracle():
    from bcos.modules import norms

    x = np.random.default_rng(0).normal(2, 3, (4, 3, 3, 5)).astype("float32")
    layer, module = layers.UncenteredBatchNorm(), norms.NoBias(norms.BatchNormUncentered2d)(5)
    (to_gamma,) = compare(layer, module, x, training=True)
    assert_close(to_gamma, module.weight.grad.numpy())
    assert_close(layer.moving_variance, 0.9 + 0.1 * x.var((0, 1, 2)))
    module.running_var.copy_(to_torch(to_numpy(layer.moving_variance)[None]).detach()[0])
    compare(layer, module.eval(), x)


def test_the_position_norm_equals_the_oracle():
    from bcos.modules import norms

    x = np.random.default_rng(0).normal(2, 3, (4, 3, 3, 5)).astype("float32")
    compare(layers.UncenteredPositionNorm(), norms.NoBias(norms.PositionNormUncentered2d)(5), x)


def test_the_layer_norm_divides_by_each_example_s_deviation():
    x = np.random.default_rng(0).normal(2, 3, (4, 3, 5)).astype("float32")
    assert_close(layers.UncenteredLayerNorm()(x), x / x.std((1, 2), keepdims=True))


def test_a_frozen_batch_norm_keeps_its_statistics():
    layer = layers.UncenteredBatchNorm(trainable=False)
    x = np.arange(8, dtype="float32").reshape(4, 2)
    assert_close(layer(x, training=True), x)
    np.testing.assert_array_equal(to_numpy(layer.moving_variance), 1)


@pytest.mark.parametrize("seed", range(6))
def test_the_fast_transform_and_its_gradient_are_the_plain_ones(seed):
    rng = np.random.default_rng(seed)
    options = {
        "b": [1, 1.5, 2, 2, 3][seed % 5],
        "max_out": int(rng.integers(1, 4)),
        "groups": int(rng.choice([1, 2])),
        "strides": int(rng.integers(1, 3)),
        "padding": ["same", "valid", 2][seed % 3],
    }
    layer = layers.PHBcosConv2D(4, 3, n=2, scale=1.7, **options)
    x = keras.ops.convert_to_tensor(rng.normal(size=(2, 6, 7, 4)).astype("float32"))

    def plain(x):
        return plain_bcos(x, layer.kernel, layer.window, layer.b, layer.max_out, layer.scale)

    np.testing.assert_allclose(to_numpy(layer(x)), to_numpy(plain(x)), atol=1e-5)
    ours, wanted = (
        keras.ops.grad(lambda x, f=f: keras.ops.sum(f(x) ** 2))(x) for f in (layer, plain)
    )
    np.testing.assert_allclose(to_numpy(ours), to_numpy(wanted), atol=1e-4)
