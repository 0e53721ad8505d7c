import keras
import numpy as np
import pytest

import hxzoo
from hxzoo.backend import hooks

pytestmark = pytest.mark.only_on("torch")
torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def _without_avx512(monkeypatch):
    monkeypatch.setattr(hooks.torch_products, "has_wide_vectors", lambda: False)


def direct(x, kernel):
    x, kernel = x.double().permute(0, 3, 1, 2), kernel.double().permute(3, 2, 0, 1)
    return torch.conv2d(x, kernel, padding=1).permute(0, 2, 3, 1)


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert (found - expected).abs().max() < 1e-5 * expected.abs().max()


@pytest.mark.parametrize("shape", [(1, 28, 28), (70, 5, 7), (2, 90, 61), (1, 6, 1030), (50, 4, 4)])
def test_values_and_pullbacks_are_those_of_a_direct_convolution(shape):
    torch.manual_seed(0)
    x, kernel, seeds = (
        torch.randn(*shape, 48),
        torch.randn(3, 3, 48, 50),
        torch.randn(2, *shape, 50),
    )
    expected = hooks.pull_back(lambda x: direct(x, kernel).float(), x, lambda _: seeds)
    for large in (False, True):
        found = hooks.pull_back(lambda x: hooks.quick_3x3(x, kernel), x, lambda _: seeds, large)
        assert_close(found[0], expected[0])
        assert_close(found[2], expected[2])


def test_a_kernel_that_changes_in_place_is_transformed_again():
    x, kernel = torch.randn(1, 28, 28, 48), torch.randn(3, 3, 48, 48)
    hooks.quick_3x3(x, kernel)
    kernel[0] = 0
    assert_close(hooks.quick_3x3(x, kernel), direct(x, kernel))


def test_a_wide_layer_still_trains_its_kernel():
    layer = hxzoo.layers.PHBcosConv2D(48, 3, n=3, padding="same")
    layer(torch.randn(1, 28, 28, 48)).sum().backward()
    assert all(weight.value.grad.abs().max() > 0 for weight in layer.trainable_weights)


def test_a_frozen_binary_layer_gives_whole_numbers():
    layer = hxzoo.layers.BinaryConv2D(48, 3, padding="same", use_bias=False, trainable=False)
    with torch.no_grad():
        y = hooks.to_numpy(layer(torch.randn(1, 28, 28, 48).sign()))
    np.testing.assert_array_equal(y, y.round())


def test_the_default_preset_explains_as_it_does_in_float64():
    model = hxzoo.from_preset("phbcos_resnet_tiny_n3_imagenette")
    exact = hxzoo.graph.config.rebuilt(model, "float64")
    small = np.random.default_rng(0).uniform(0, 255, (2, 10, 10, 3)).astype("float32")
    images = hooks.to_numpy(keras.ops.image.resize(small, model.image_size))
    found, expected = (hxzoo.explain(m, images, [0, 1]).contributions for m in (model, exact))
    assert_close(torch.tensor(found), torch.tensor(expected))


@pytest.mark.parametrize("shape", [(1, 28, 28), (70, 5, 7), (1, 70, 66)])
def test_first_and_second_derivatives_by_the_kernel_are_a_direct_convolutions(shape):
    torch.manual_seed(0)
    x, kernel = torch.randn(*shape, 48) / 20, torch.randn(3, 3, 48, 50)
    inputs = x.requires_grad_(), kernel.requires_grad_()

    def derivatives(convolve):
        def total(x):
            return convolve(x, kernel).sin().sum(), None

        first = torch.autograd.grad(total(x)[0], inputs)
        again = torch.autograd.grad(total(x)[0], inputs, create_graph=True)
        second = torch.autograd.grad(sum(part.square().sum() for part in again), inputs)
        nested = torch.autograd.grad(hooks.nested_gradient(total, x)[0].square().sum(), kernel)
        return *first, *second, *nested

    for found, expected in zip(derivatives(hooks.quick_3x3), derivatives(direct), strict=True):
        assert (found - expected).abs().max() < 5e-5 * expected.abs().max()
