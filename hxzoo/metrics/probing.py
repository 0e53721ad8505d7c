"""Running any image model as the measures need it: at its own size, and with parts taken out."""

from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import ndimage

from hxzoo import data, layers
from hxzoo.arguments import whole
from hxzoo.backend.hooks import to_numpy
from hxzoo.data.images import is_paths
from hxzoo.graph.inference import compiled, in_passes, pass_size
from hxzoo.graph.walk import operations
from hxzoo.typing import Tensor


def sample(model: Any, dataset: data.Dataset, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`count` images at the model's size, evenly spread through `dataset`, and their classes."""
    dataset = model.align(dataset)
    dataset = dataset.take(evenly(dataset.num_examples, count))
    return np.concatenate(list(dataset.images())), class_numbers(dataset)


def evenly(total: int, count: int) -> np.ndarray:
    """At most `count` distinct numbers below `total`, evenly spread."""
    return np.unique(np.linspace(0, total - 1, whole("images", count)).astype(int))


def class_numbers(dataset: data.Dataset) -> np.ndarray:
    """Each example's class; its first, where it has several."""
    if dataset.labels is None:
        raise ValueError("These images have no labels. Put them in one folder for each class.")
    return dataset.labels if dataset.labels.ndim == 1 else dataset.labels.argmax(axis=1)


def as_seen(model: keras.Model, images: Any) -> np.ndarray:
    """An array or files as float32 (B, H, W, C), at the size of the model's `PixelEncoding`."""
    encoding: Any = next(
        (x for x in operations(model) if isinstance(x, layers.PixelEncoding)), None
    )
    if is_paths(images):
        files = data.load(images).for_inference(encoding and encoding.image_size)
        images = np.concatenate(list(files.images()))
    images = to_numpy(images)
    if encoding:
        images = data.as_images(images)
        if encoding.image_size not in (None, images.shape[1:3]):
            images = to_numpy(encoding.resize(ops.convert_to_tensor(images.astype("float32"))))
    if images.ndim != 4 or not len(images):
        raise ValueError(
            f"Images must have shape (batch, height, width, channels). Received: {images.shape}"
        )
    return images.astype("float32", copy=False)


def scores(model: keras.Model, images: np.ndarray) -> np.ndarray:
    """The outputs (B, classes) of any model, without the overhead of Keras's `predict`."""
    run = compiled(model, "predict", lambda x: model(x, training=False))
    passes = in_passes(run, pass_size(images.shape[1:3]), images)
    return np.concatenate([results[0] for _, results in passes])


def masked_scores(
    model: keras.Model, image: np.ndarray, regions: np.ndarray, kept: np.ndarray
) -> np.ndarray:
    """The outputs (N, classes) for N versions of one image, with some regions in its mean colour.

    Args:
        regions: (H, W), the number of each pixel's region.
        kept: (N, regions), whether each version keeps each region.
    """

    def masked(image: Tensor, regions: Tensor, kept: Tensor) -> Tensor:
        blank = ops.mean(image, axis=(0, 1))
        shown = ops.take(kept, regions, axis=1)[..., None]
        return model(blank + shown * (image - blank), training=False)

    run = compiled(model, "masked", masked)
    fixed = ops.convert_to_tensor(image), ops.convert_to_tensor(regions.astype("int32"))
    # Few widths, so few compilations, however many regions each image has.
    kept = np.pad(kept.astype("float32"), [(0, 0), (0, -kept.shape[1] % 128)])
    passes = in_passes(lambda rows: run(*fixed, rows), pass_size(regions.shape), kept)
    return np.concatenate([results[0] for _, results in passes])


def smoothed(maps: np.ndarray, smooth: int) -> np.ndarray:
    """Maps (..., H, W) under a box filter of this side."""
    return ndimage.uniform_filter(maps, whole("smooth", smooth), mode="constant", axes=(-2, -1))


def smoothing(side: int) -> int:
    """The box that the measures use on pictures of this side: 15 px, and less below 140 px."""
    return min(15, side // 10 | 1)
