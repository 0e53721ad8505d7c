"""Gradient × input and Grad-CAM, from the true gradient on the active backend."""

import itertools
from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from hxzoo.backend import hooks
from hxzoo.explanations.checks import encoding_of
from hxzoo.graph import walk
from hxzoo.graph.inference import by_targets, compiled
from hxzoo.graph.lowering import Graph
from hxzoo.layers import mode
from hxzoo.typing import Tensor


def gradient_x_input(model: keras.Model, images: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The gradient times the input, which for a `PixelEncoding` is its six channels."""
    encoding = encoding_of(model)

    def maps(images: Tensor, classes: Tensor) -> Tensor:
        def forward(x: Tensor) -> Tensor:
            with mode.using(encoded=x if encoding else None):
                return model(images if encoding else x, training=False)

        x = encoding(images) if encoding else images
        return ops.sum(_gradients(forward, x, classes) * x[:, None], axis=-1)

    return by_targets(compiled(model, "gradient_x_input", maps), images, classes)[0]


def grad_cam(model: keras.Model, images: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Grad-CAM on the last feature map, enlarged bilinearly."""
    graph = Graph(model, images.shape[1:])
    place = graph.last_feature_map()
    _, rows, columns, channels = graph.calls[place][1].shape

    def maps(images: Tensor, classes: Tensor) -> Tensor:
        features, places = [], itertools.count()

        def forward(shift: Tensor) -> Tensor:  # its gradient is the sum of a channel's
            def visit(layer: keras.Operation, *args: Tensor, **kwargs: Tensor) -> Tensor:
                y = layer(*args, **kwargs)
                if next(places) != place:
                    return y
                features.append(ops.cast(y, "float32"))
                return y + ops.cast(shift, y.dtype)

            return walk.run(model, images, visit)

        weights = _gradients(forward, ops.zeros((images.shape[0], 1, 1, channels)), classes)
        coarse = ops.einsum("btc,bhwc->bhwt", weights[:, :, 0, 0], features[0]) / (rows * columns)
        fine = ops.image.resize(ops.relu(coarse), images.shape[1:3], data_format="channels_last")
        return ops.moveaxis(fine, -1, 1)

    return by_targets(compiled(model, ("grad_cam", place, rows, columns), maps), images, classes)[0]


def _gradients(function: Callable[[Tensor], Tensor], x: Tensor, classes: Tensor) -> Tensor:
    """The gradients (B, T, ...) of `classes` (B, T) among the scores `function(x)`."""

    def seeds(scores: Tensor) -> Tensor:
        return ops.one_hot(ops.transpose(classes), scores.shape[-1], dtype=scores.dtype)

    with mode.using(gradient="true"):
        return ops.swapaxes(hooks.pull_back(function, x, seeds, large=True)[2], 0, 1)
