"""Running any image model as the measures need it: at its own size, and with parts taken out."""

import keras
import numpy as np
from keras import ops
from scipy import ndimage

from hxzoo import layers
from hxzoo.arguments import whole
from hxzoo.data import Dataset
from hxzoo.data.inputs import as_dataset, image_batches
from hxzoo.data.labels import first_class
from hxzoo.graph.inference import compiled, in_passes, pass_size
from hxzoo.graph.walk import operations
from hxzoo.models import Classifier
from hxzoo.typing import Images, Tensor


def spread_sample(model: Classifier, images: Images, count: int) -> Dataset:
    """At most `count` of the labelled `images`, evenly spread, in the model's classes and size."""
    dataset = model.align(labelled(images))
    return dataset.take(evenly(dataset.num_examples, count))


def sample(model: Classifier, images: Images, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The pixels and the classes of `spread_sample`."""
    dataset = spread_sample(model, images, count)
    return np.concatenate(list(dataset.images())), class_numbers(dataset)


def evenly(total: int, count: int) -> np.ndarray:
    """At most `count` distinct numbers below `total`, evenly spread."""
    return np.unique(np.linspace(0, total - 1, whole("images", count)).astype(int))


def labelled(images: Images) -> Dataset:
    """The dataset of `images`, which must have labels."""
    if (dataset := as_dataset(images)).labels is None:
        raise ValueError(
            "These images have no labels. Put them in one folder for each class, or pass a table "
            "with a column `label`. A model's own predictions do not count."
        )
    return dataset


def class_numbers(dataset: Dataset) -> np.ndarray:
    """Each example's class; its first, where it has several."""
    return first_class(np.asarray(labelled(dataset).labels))


def as_seen(model: keras.Model, images: Images) -> np.ndarray:
    """Any images as float32 (B, H, W, C), at the size of the model's `PixelEncoding`."""
    sizes = [x.image_size for x in operations(model) if isinstance(x, layers.PixelEncoding)]
    batches = image_batches(images, sizes[0] if sizes else None, pixels=bool(sizes))
    pixels = np.concatenate(list(batches), dtype="float32")
    if pixels.ndim != 4 or not len(pixels):
        raise ValueError(
            f"Images must have shape (batch, height, width, channels). Received: {pixels.shape}"
        )
    return pixels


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
    return in_passes(lambda rows: run(*fixed, rows), kept, size=pass_size(regions.shape))[0]


def smoothed(maps: np.ndarray, smooth: int) -> np.ndarray:
    """Maps (..., H, W) under a box filter of this side."""
    return ndimage.uniform_filter(maps, whole("smooth", smooth), mode="constant", axes=(-2, -1))


def smoothing(side: int) -> int:
    """The box that the measures use on images of this side: 15 px, and less below 140 px."""
    return min(15, side // 10 | 1)
