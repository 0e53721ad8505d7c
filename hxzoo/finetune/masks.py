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
_MOST, _WHOLE = 0.7, 0.99  # of an image's area
_WEIGHT, _LEAST_VARIANCE = 0.15, 5e-4
_FEATHER = 1 / 64  # of an image's side


class Swapped(keras.utils.PyDataset):
    """The batches of `dataset`, each followed by `pairs` images and then by their copies."""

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
        chosen = self._draw(self.pairs, rng)
        originals, copies = self.swap(chosen, rng)
        more = self.labels[np.tile(chosen, 2)]
        more = as_rows(more, labels.shape[1]) if labels.ndim == 2 else more
        return np.concatenate([images, originals, copies]), np.concatenate([labels, more])

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Examples of the classes in their own proportions; masked ones, where a class has any."""
        chosen = np.resize(rng.permutation(len(self.kinds)), count)
        for kind in np.unique(self.kinds[self.masked]):
            places, alike = self.kinds[chosen] == kind, self.kinds[self.masked] == kind
            chosen[places] = np.resize(rng.permutation(self.masked[alike]), places.sum())
        return chosen

    def swap(self, chosen: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Examples, and their copies with another image's outside.

        An image with no outside borrows a mask, and is joined to an image of its own class. So all
        copies have a seam, and it tells no class.
        """
        images, masks = self.dataset.examples(chosen, rng)
        bounded = masks.mean(axis=(1, 2)) < _WHOLE  # NaN is not
        donors = [self._donor(i, rng, own) for i, own in zip(chosen, ~bounded, strict=True)]
        outside, theirs = self.dataset.examples(donors, rng)
        outside[bounded] = _backgrounds(outside, theirs)[bounded]
        masks[~bounded] = rng.choice(masks[bounded], (~bounded).sum()) if bounded.any() else 1
        return images, _blend(images, outside, masks)

    def _donor(self, example: int, rng: np.random.Generator, own_class: bool) -> int:
        """An image, mostly of another class; one with a mask, if that class has any."""
        others = np.flatnonzero(self.kinds != self.kinds[example])
        everyone = not len(others) or rng.random() > _OTHER_CLASS
        donor = rng.integers(len(self.kinds)) if everyone else rng.choice(others)
        kind = self.kinds[example if own_class else donor]
        alike = self.masked[self.kinds[self.masked] == kind]
        return int(rng.choice(alike if len(alike) else np.flatnonzero(self.kinds == kind)))

    def sample(self, count: int) -> tuple[Iterator[tuple[np.ndarray, np.ndarray]], np.ndarray]:
        """As `head_init.sample`, but of swapped copies, in which no shortcut is left to take up."""
        rng = np.random.default_rng(self.dataset.seed)
        parts = np.array_split(self._draw(count, rng), math.ceil(count / self.dataset.batch_size))
        return ((self.swap(part, rng)[1], self.labels[part]) for part in parts), np.ones(count)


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


def swap_loss(logits: Tensor, pairs: int) -> Tensor:
    """How far the logits of a batch's masked images are from those of their copies.

    It is relative to the logits' variance over the batch. Otherwise a network on a hard task would
    meet it by giving every image the same answer.
    """
    gaps = ops.mean(ops.square(logits[-2 * pairs : -pairs] - logits[-pairs:]))
    return _WEIGHT * gaps / (ops.mean(ops.var(logits, axis=0)) + _LEAST_VARIANCE)
