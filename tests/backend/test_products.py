"""Torch's quicker routes, against float64 by Keras's own."""

import keras
import pytest

import hxzoo
from hxzoo.backend import hooks
from hxzoo.ops.bcos import unit_kernel
from hxzoo.ops.linear import Window, convolve

pytestmark = pytest.mark.only_on("torch")
torch = pytest.importorskip("torch")


def derivatives(function, inputs, dtype):
    """The value, and two orders of derivatives by each input."""
    inputs = [x.to(dtype).requires_grad_() for x in inputs]
    y = function(*inputs)
    first = torch.autograd.grad(y.sin().sum(), inputs, create_graph=True)
    return y, *first, *torch.autograd.grad(sum(part.square().sum() for part in first), inputs)


def assert_alike(ours, plain, *shapes):
    torch.manual_seed(0)
    inputs = [torch.randn(shape) / 4 for shape in shapes]
    found = derivatives(ours, inputs, torch.float32)
    for value, expected in zip(found, derivatives(plain, inputs, torch.float64), strict=True):
        assert value.shape == expected.shape
        assert (value - expected).abs().max() < 1e-5 * expected.abs().max()


@pytest.mark.parametrize("padding", ["same", "valid"])
def test_a_quickened_pool_is_keras_s(padding):
    ours, plain = (
        keras.layers.AveragePooling2D(2, 1, padding, dtype=dtype)
        for dtype in ("float32", "float64")
    )
    hooks.quicken(ours)
    assert_alike(ours, plain, (2, 5, 8, 3))


def test_a_large_product_is_a_matrix_product(monkeypatch):
    monkeypatch.setattr(hooks.torch_products, "has_wide_vectors", lambda: True)
    assert_alike(hooks.matmul, torch.matmul, (4, 1024, 128), (128, 130))


@pytest.mark.parametrize(
    ("window", "side"),
    [
        (Window((3, 3), (1, 1), (1, 1), "same"), 2),
        (Window((3, 3), (1, 1), (1, 1), (1, 1)), 2),
        (Window((3, 3), (1, 1), (1, 1), "same"), 7),
        (Window((3, 2), (1, 1), (1, 1), "same"), 7),
        (Window((3, 3), (2, 2), (1, 1), "same"), 6),
        (Window((3, 5), (2, 1), (1, 1), (1, 3), 2), 7),
        (Window((3, 3), (1, 1), (2, 1), "same", 2), 7),
    ],
)
def test_each_route_of_a_convolution_is_keras_s(window, side):
    def plain(x, kernel):
        x = keras.ops.pad(x, [(0, 0), *window.margins, (0, 0)])
        padding = "same" if window.padding == "same" else "valid"
        return keras.ops.conv(x, kernel, window.strides, padding, None, window.dilation)

    shapes = (2, side, side, 4), (*window.size, 4 // window.groups, 12)
    assert_alike(lambda x, kernel: convolve(x, kernel, window), plain, *shapes)


def test_a_unit_kernel_has_the_derivatives_of_a_division_by_its_norm():
    assert_alike(lambda k: unit_kernel(k, 1, 1, "float32"), lambda k: k / k.norm(dim=0), (7, 5))


def test_a_metric_that_runs_the_model_sees_the_weights_after_the_step():
    class Looking(hxzoo.models.Classifier):
        def compute_metrics(self, x, *args, **kwargs):
            seen.append(self(x).detach())
            return super().compute_metrics(x, *args, **kwargs)

    seen, images = [], 255 * torch.rand(5, 16, 16, 3)
    model = Looking(hxzoo.models.ResNet(widths=[8], stem_width=8, image_size=16).backbone, 2)
    model.compile()
    model.train_on_batch(images, torch.arange(5) % 2)
    torch.testing.assert_close(seen[-1], model(images))
