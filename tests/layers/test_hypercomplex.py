import keras
import numpy as np
import pytest
from harness import check_layer, to_numpy

from hxzoo import layers
from hxzoo.ops.algebra import ALGEBRAS

CASES = [
    (layers.PHDense, {"units": 6, "n": 3, "activation": "tanh"}, (4, 9), (4, 6)),
    (
        layers.PHConv1D,
        {"filters": 5, "kernel_size": 3, "n": 2, "padding": "causal"},
        (2, 7, 3),
        (2, 7, 5),
    ),
    (
        layers.PHConv2D,
        {"filters": 8, "kernel_size": 3, "algebra": "quaternion"},
        (2, 5, 5, 4),
        (2, 3, 3, 8),
    ),
    (
        layers.PHConv3D,
        {"filters": 4, "kernel_size": 2, "n": 2, "strides": 2},
        (2, 4, 4, 4, 2),
        (2, 2, 2, 2, 4),
    ),
    (
        layers.PHBcosDense,
        {"units": 5, "algebra": ALGEBRAS["complex"], "max_out": 2},
        (4, 3, 6),
        (4, 3, 5),
    ),
    (
        layers.PHBcosConv1D,
        {"filters": 4, "kernel_size": 3, "n": 2, "b": 1.5, "padding": 1},
        (2, 6, 4),
        (2, 6, 4),
    ),
    (
        layers.PHBcosConv2D,
        {"filters": 6, "kernel_size": 3, "n": 3, "max_out": 2, "scale": 3},
        (2, 5, 5, 6),
        (2, 3, 3, 6),
    ),
    (
        layers.PHBcosConv3D,
        {"filters": 4, "kernel_size": 3, "n": 2, "padding": "same"},
        (2, 3, 4, 5, 2),
        (2, 3, 4, 5, 4),
    ),
    (layers.UncenteredBatchNorm, {"momentum": 0.5}, (4, 3, 5), (4, 3, 5)),
    (layers.UncenteredPositionNorm, {}, (4, 3, 5), (4, 3, 5)),
    (layers.UncenteredLayerNorm, {}, (4, 3, 5), (4, 3, 5)),
    (layers.PixelEncoding, {"image_size": 4}, (2, 6, 5, 3), (2, 4, 4, 6)),
    (layers.LogitLayer, {"temperature": 0.5}, (2, 5), (2, 5)),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_every_layer_passes_the_harness(case, tmp_path):
    check_layer(*case, tmp_path)


def built(layer, *shape):
    layer.build((None, *shape))
    return layer


def hamilton(p, q):
    """The product of quaternions along the first axis, by the paper's Eq. 3."""
    return np.array(
        [
            p[0] * q[0] - p[1] * q[1] - p[2] * q[2] - p[3] * q[3],
            p[0] * q[1] + p[1] * q[0] + p[2] * q[3] - p[3] * q[2],
            p[0] * q[2] - p[1] * q[3] + p[2] * q[0] + p[3] * q[1],
            p[0] * q[3] + p[1] * q[2] - p[2] * q[1] + p[3] * q[0],
        ]
    )


def test_the_quaternion_kernel_is_equation_11():
    layer = built(layers.PHBcosDense(12, algebra="quaternion"), 8)
    w0, w1, w2, w3 = np.split(to_numpy(layer.components).T, 4)
    expected = np.block(
        [[w0, -w1, -w2, -w3], [w1, w0, -w3, w2], [w2, w3, w0, -w1], [w3, -w2, w1, w0]]
    )
    np.testing.assert_allclose(to_numpy(layer.kernel).T, expected, atol=1e-7)
    assert layer.count_params() == 12 * 8 // 4


def test_a_quaternion_dense_layer_is_the_hamilton_product():
    layer = built(layers.PHDense(12, algebra="quaternion", use_bias=False), 8)
    x = np.random.default_rng(0).normal(size=(1, 8)).astype("float32")
    weights = to_numpy(layer.components).T.reshape(4, 3, 2)
    expected = hamilton(weights, x.reshape(4, 1, 2)).sum(-1)
    np.testing.assert_allclose(to_numpy(layer(x)).reshape(4, 3), expected, atol=1e-5)


@pytest.mark.parametrize(("inputs", "units"), [(6, 9), (7, 4), (1, 1)])
def test_a_learned_kernel_is_the_kronecker_sum_cut_to_size(inputs, units):
    layer = built(layers.PHDense(units, n=3), inputs)
    filters = np.split(to_numpy(layer.components).T, 3)
    whole = sum(map(np.kron, to_numpy(layer.matrices), filters))
    np.testing.assert_allclose(to_numpy(layer.kernel), whole[:units, :inputs].T, atol=1e-6)


def test_each_group_has_a_whole_algebra():
    layer = built(layers.PHConv1D(4, 1, groups=2, algebra="complex"), 5, 4)
    a, b, c, d = to_numpy(layer.components).flat
    np.testing.assert_allclose(to_numpy(layer.kernel)[0], [[a, b, c, d], [-b, a, -d, c]])


def product(name, p, q):
    return np.einsum("kab,k,b->a", ALGEBRAS[name], p, q)


@pytest.mark.only_on("torch")
@pytest.mark.parametrize("seed", range(3))
def test_the_algebras_keep_their_laws(seed):
    p, q = np.random.default_rng(seed).normal(size=(2, 8))
    z = complex(*p[:2]) * complex(*q[:2])
    np.testing.assert_allclose(product("complex", p[:2], q[:2]), [z.real, z.imag])
    norm = np.linalg.norm
    np.testing.assert_allclose(norm(product("octonion", p, q)), norm(p) * norm(q))
    dual = hamilton(p[:4], q[4:]) + hamilton(p[4:], q[:4])
    np.testing.assert_allclose(product("dual_quaternion", p, q), [*hamilton(p[:4], q[:4]), *dual])
    (w, x), (y, z) = p[:4].view("complex128"), q[:4].view("complex128")
    tessarine = np.array([w * y + x * z, w * z + x * y]).view("float64")
    np.testing.assert_allclose(product("tessarine", p[:4], q[:4]), tessarine)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 11, "strides": 4},
        {"kernel_size": (2, 3), "strides": (2, 1), "padding": "same"},
        {"kernel_size": 3, "dilation_rate": 2, "padding": "same"},
        {"kernel_size": 1, "strides": 3, "padding": "same"},
        {"kernel_size": 3, "groups": 2},
    ],
)
def test_a_ph_convolution_equals_its_keras_twin(options):
    x = np.random.default_rng(0).normal(size=(2, 16, 13, 4)).astype("float32")
    ours = built(layers.PHConv2D(6, n=2, bias_initializer="ones", **options), 16, 13, 4)
    twin = built(keras.layers.Conv2D(6, **options), 16, 13, 4)
    twin.set_weights([to_numpy(ours.kernel), to_numpy(ours.bias)])
    assert ours.compute_output_shape(x.shape) == twin.compute_output_shape(x.shape)
    np.testing.assert_allclose(to_numpy(ours(x)), to_numpy(twin(x)), atol=1e-5)


def test_channels_first_is_the_transpose():
    x = np.random.default_rng(0).normal(size=(2, 7, 4)).astype("float32")
    last = built(layers.PHBcosConv1D(6, 3, n=2), 7, 4)
    first = built(layers.PHBcosConv1D(6, 3, n=2, data_format="channels_first"), 4, 7)
    first.set_weights(last.get_weights())
    expected = to_numpy(last(x)).swapaxes(1, 2)
    np.testing.assert_allclose(to_numpy(first(x.swapaxes(1, 2))), expected, atol=1e-6)


@pytest.mark.only_on("torch")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "`n`.*Received: 0"),
        ({"algebra": "sedenion"}, "octonion.*'sedenion'"),
        ({"algebra": "quaternion", "n": 3}, "n=4"),
        ({"algebra": np.ones((2, 2))}, r"\(n, n, n\)"),
        ({"b": 0.5}, "at least 1"),
        ({"max_out": 1.5}, "`max_out`"),
        ({"groups": 4}, "divide"),
        ({"padding": "causal"}, "`padding`"),
        ({"strides": 2, "dilation_rate": 2}, "must be 1"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        layers.PHBcosConv2D(6, 3, **options)


@pytest.mark.parametrize("dtype", ["float32", "mixed_float16"])
def test_gradients_are_finite_at_zero_and_at_large_inputs(dtype):
    layer = built(layers.PHBcosDense(4, n=2, b=1.5, max_out=2, dtype=dtype), 6)
    x = keras.ops.convert_to_tensor(np.outer([0, 300], np.ones(6)).astype("float32"))
    gradient = keras.ops.grad(lambda x: keras.ops.sum(layer(x)))(x)
    assert np.isfinite(to_numpy(gradient)).all()
    assert to_numpy(layer(x))[1].any()
