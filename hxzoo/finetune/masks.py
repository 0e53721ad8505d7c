"""Masks say where the evidence belongs. They act on the images, and not on the explanations.

A loss on the map alone can hide a shortcut that the network goes on using. So each batch gains some
masked images, and a copy of each with its outside taken from another image. The copy keeps the
label, and has to give the same logits.
"""

import math
from collections.abc import Iterator

import keras
import numpy as np
from keras import ops
from scipy import ndimage

from hxzoo import data
from hxzoo.data import distribution
from hxzoo.data.labels import as_rows
from hxzoo.typing import Tensor

_SHARE = 4  # a batch gains one pair for this many images
_OTHER_CLASS = 0.75  # were it all of them, the outside would tell what an image is not
_MOST = 0.7  # of an image's area
_FEATHER = 1 / 64  # of an image's side


class Swapped(keras.utils.PyDataset):
    """The batches of `dataset`, each followed by `pairs` masked images and then by their copies."""

    def __init__(self, dataset: data.Dataset) -> None:
        super().__init__(workers=0)
        if distribution.shards() > 1:
            raise ValueError("Masks cannot be used by several processes. Set `recipe.masks = 0`.")
        self.dataset, self.masked = dataset, np.flatnonzero(np.asarray(dataset.has_mask))
        self.labels: np.ndarray = np.asarray(dataset.labels)
        rows = as_rows(self.labels, dataset.num_classes)
        self.kinds = np.unique(rows, axis=0, return_inverse=True)[1]
        size, devices = min(dataset.batch_size, dataset.num_examples), distribution.replicas()
        self.pairs = math.ceil(size / _SHARE / devices) * devices

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        images, labels = self.dataset[index]
        rng = np.random.default_rng([self.dataset.seed, self.dataset.epoch, index, 3])
        chosen = rng.choice(self.masked, self.pairs, replace=len(self.masked) < self.pairs)
        originals, masks, copies = self.swap(chosen, rng)
        more = self.labels[np.tile(chosen, 2)]
        more = as_rows(more, labels.shape[1]) if labels.ndim == 2 else more
        images = _with_seams(images.astype("float32"), labels, masks)
        return np.concatenate([images, originals, copies]), np.concatenate([labels, more])

    def swap(self, chosen: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Masked examples, their masks, and their copies with another image's outside."""
        images, masks = self.dataset.examples(chosen, rng)
        masks = np.nan_to_num(masks, nan=1)
        donors, theirs = self.dataset.examples([self._donor(i, rng) for i in chosen], rng)
        return images, masks, _blend(images, _backgrounds(donors, theirs), masks)

    def _donor(self, example: int, rng: np.random.Generator) -> int:
        """An image, mostly of another class; one with a mask, if that class has any."""
        others = np.flatnonzero(self.kinds != self.kinds[example])
        everyone = not len(others) or rng.random() > _OTHER_CLASS
        donor = rng.integers(len(self.kinds)) if everyone else rng.choice(others)
        alike = self.masked[self.kinds[self.masked] == self.kinds[donor]]
        return int(rng.choice(alike) if len(alike) else donor)

    def sample(self, count: int) -> tuple[Iterator[tuple[np.ndarray, np.ndarray]], np.ndarray]:
        """As `head_init.sample`, but of swapped copies, in which no shortcut is left to take up.

        A class without masks comes as it is.
        """
        rng = np.random.default_rng(self.dataset.seed)
        chosen = np.resize(rng.permutation(len(self.kinds)), count)
        for kind in np.unique(self.kinds[self.masked]):
            places, alike = self.kinds[chosen] == kind, self.kinds[self.masked] == kind
            chosen[places] = np.resize(rng.permutation(self.masked[alike]), places.sum())
        parts = np.array_split(chosen, math.ceil(count / self.dataset.batch_size))

        def batch(part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            (_, masks, copies), labels = self.swap(part, rng), self.labels[part]
            return _with_seams(copies, labels, masks[: len(part) // 2]), labels

        return map(batch, parts), np.ones(count)


def _backgrounds(images: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Images less their own evidence, such as a lesion, which other parts of them cover.

    A mask over most of an image singles nothing out. Covering that would leave a flat colour,
    which only some classes would get, and which would become the next shortcut.
    """
    masks = np.nan_to_num(masks)
    masks = masks * (masks.mean(axis=(1, 2), keepdims=True) < _MOST)
    cover = _blend(images.mean(axis=(1, 2), keepdims=True), images, masks)
    shift = np.array(images.shape[1:3]) // 2
    return _blend(np.roll(cover, shift, axis=(1, 2)), images, masks)


def _blend(inside: np.ndarray, outside: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Soft at the edge, and within the mask, so that nothing of `inside` shows beyond it."""
    sigma = _FEATHER * min(masks.shape[1:])
    soft = np.minimum(masks, ndimage.gaussian_filter(masks, sigma, axes=(1, 2)))[..., None]
    return outside + soft * (inside - outside)


def _with_seams(images: np.ndarray, labels: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Join some of a batch's images to one of their own class, so that a seam tells no class."""
    rows = labels.reshape(len(labels), -1)
    for place, mask in zip(range(len(images))[::-1], masks, strict=False):
        if len(alike := np.flatnonzero((rows[:place] == rows[place]).all(axis=1))):
            images[place] = _blend(images[place], images[alike[-1]], mask[None])[0]
    return images


def swap_loss(logits: Tensor, pairs: int) -> Tensor:
    """The smooth L1 distance between the logits of a batch's masked images and of their copies."""
    return ops.mean(keras.losses.huber(logits[-2 * pairs : -pairs], logits[-pairs:]))
