"""Grad-CAM and gradient × input on each backend, against Captum on a network written in torch."""

import keras
import numpy as np
import pytest
from keras import layers
from oracle import assert_close

from hxzoo.metrics import attribute

torch = pytest.importorskip("torch")
attr = pytest.importorskip("captum.attr")
nn = torch.nn
IMAGES = np.random.default_rng(0).normal(size=(3, 13, 10, 3)).astype("float32")
CLASSES = np.array([[0, 2], [1, 0], [2, 2]])


@pytest.fixture(scope="module")
def pair():
    """One network in Keras, with a nested backbone, and in torch."""
    torch.manual_seed(0)
    convolutions = nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Conv2d(4, 6, 3, 2), nn.ReLU()
    head = nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(6, 3)
    theirs = nn.Sequential(*convolutions, *head)
    base = [layers.Conv2D(4, 3, activation="tanh"), layers.Conv2D(6, 3, 2), layers.ReLU()]
    top = [layers.GlobalMaxPooling2D(), layers.Dense(3)]
    ours = keras.Sequential([keras.Input((13, 10, 3)), keras.Sequential(base), *top])
    arrays = [weight.detach().numpy() for weight in theirs.parameters()]
    ours.set_weights([w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T for w in arrays])
    return ours, theirs


@pytest.mark.parametrize("method", ["gradient_x_input", "grad_cam"])
def test_equals_captum(pair, method):
    ours, theirs = pair
    x, expected = torch.tensor(IMAGES).movedim(-1, 1).requires_grad_(), []
    for classes in CLASSES.T.tolist():
        if method == "grad_cam":
            coarse = attr.LayerGradCam(theirs, theirs[3]).attribute(x, classes, None, False, True)
            found = attr.LayerGradCam.interpolate(coarse, (13, 10), "bilinear")
        else:
            found = attr.InputXGradient(theirs).attribute(x, classes)
        expected.append(found.sum(1).detach().numpy())
    assert np.any(expected)
    assert_close(attribute(ours, IMAGES, CLASSES, method), np.stack(expected, 1))
