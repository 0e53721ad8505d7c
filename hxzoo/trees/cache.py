"""The teacher's view of a set of images, computed once, and training batches drawn from it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from hxzoo import data
from hxzoo.backend.hooks import to_numpy
from hxzoo.data.images import Size, is_paths
from hxzoo.graph.inference import pass_size
from hxzoo.trees.teacher import to_logits


class Cache(NamedTuple):
    """What the teacher made of n images. `fit`, `evaluate` and `symbols` take it for them."""

    features: np.ndarray
    """(n, cells², channels)"""
    logits: np.ndarray
    """(n, classes), centred"""
    thumbnails: np.ndarray
    """(n, 32, 32, colours)"""

    def take(self, rows: Any) -> "Cache":
        return Cache(*(array[rows] for array in self))

    def hold_out(self, share: float, rng: np.random.Generator) -> tuple["Cache", "Cache"]:
        """Split at random into the rest and a `share`."""
        order = rng.permutation(len(self.logits))
        count = round(share * len(order))
        if not 0 < count < len(order):
            raise ValueError(
                f"`validation_split` must leave some of the {len(order)} images on each side. "
                f"Received: validation_split={share!r}"
            )
        return self.take(order[count:]), self.take(order[:count])


def image_batches(
    images: Any, image_size: Size | None = None, batch_size: int | None = None
) -> Iterator[np.ndarray]:
    """Float32 batches of an array, files, a folder or a finite dataset. Labels are dropped."""
    count = 0
    for batch in _batches(images, image_size):
        batch = to_numpy(batch[0] if isinstance(batch, tuple) else batch)
        if batch.ndim not in (3, 4) or (batch.ndim == 3 and batch.shape[-1] in (1, 3)):
            raise ValueError(
                "Images must have shape (batch, height, width[, channels]). For one picture, pass "
                f"image[None]. Received: shape={batch.shape}"
            )
        size = batch_size or pass_size(batch.shape[1:3], image_size or ())
        count += len(batch)
        yield from (batch[i : i + size].astype("float32") for i in range(0, len(batch), size))
    if not count:
        raise ValueError("There are no images.")


def _batches(images: Any, image_size: Size | None) -> Any:
    if isinstance(images, tuple) and not is_paths(images):
        images = images[0]
    if is_paths(images):
        images = data.load(images)
    if isinstance(images, data.Dataset):
        return images.for_inference(image_size).images("Reading")
    if isinstance(images, list) or hasattr(images, "shape"):
        return [images]
    if is_endless(images):
        raise ValueError("This dataset has no end. Take a part of it, or give `steps_per_epoch`.")
    if isinstance(images, keras.utils.PyDataset):
        return map(images.__getitem__, range(images.num_batches))
    if not hasattr(images, "__iter__"):
        raise TypeError(
            f"Images must be an array, files, a folder or a dataset. Received: {images!r}"
        )
    return (tuple(batch) if isinstance(batch, list) else batch for batch in images)


def is_endless(dataset: Any) -> bool:
    """Whether a Keras or TensorFlow dataset says that it repeats for ever."""
    if isinstance(dataset, keras.utils.PyDataset):
        return dataset.num_batches is None
    return hasattr(dataset, "cardinality") and int(dataset.cardinality()) == -1


def join(parts: Sequence[dict[str, np.ndarray]]) -> Cache:
    """One cache from the `TeacherReader`'s results on each batch."""
    features, outputs, thumbnails = (
        np.concatenate([part.pop(name) for part in parts])
        for name in ("features", "outputs", "thumbnails")
    )
    if not all(np.isfinite(array).all() for array in (features, outputs, thumbnails)):
        raise ValueError("The images, or the teacher's answers to them, hold NaN or infinity.")
    return Cache(features, to_logits(outputs), thumbnails)


class Batches(keras.utils.PyDataset):
    """Batches of (cached inputs, the teacher's classes), which go through the cache in order.

    Given `steps` and `rng` they are random, and each row of their second half blends two images'
    features and logits. Blends fill the thin region where the teacher changes its mind, and cost
    no run of the teacher. Only the first half has thumbnails.
    """

    def __init__(
        self,
        cache: Cache,
        batch_size: int,
        steps: int | None = None,
        rng: np.random.Generator | None = None,
    ) -> None:
        super().__init__()
        self.cache, self.batch_size, self.steps, self.rng = cache, batch_size, steps, rng

    def __len__(self) -> int:
        return self.steps or math.ceil(len(self.cache.logits) / self.batch_size)

    def __getitem__(self, index: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        size, rng = self.batch_size, self.rng
        if rng is None:
            features, logits, thumbnails = self.cache.take(slice(index * size, (index + 1) * size))
        else:
            rows = rng.integers(len(self.cache.logits), size=size)
            blends, pure = size // 2, size - size // 2
            features, logits = self.cache.features[rows], self.cache.logits[rows]
            thumbnails = self.cache.thumbnails[rows[:pure]]
            share = rng.uniform(0, 0.5, size=(blends, 1)).astype("float32")
            features[pure:] += share[..., None] * (features[:blends] - features[pure:])
            logits[pure:] += share * (logits[:blends] - logits[pure:])
        return {"features": features, "thumbnails": thumbnails}, logits.argmax(1).astype("int32")
