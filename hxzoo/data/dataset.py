"""Batches of examples, streamed from a source."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Self

import keras
import numpy as np

from hxzoo.arguments import per_axis, whole
from hxzoo.data import distribution, progress, sources
from hxzoo.data.augment import Augment
from hxzoo.data.images import Size, resize, to_pillow
from hxzoo.data.labels import as_rows
from hxzoo.data.sources import Source

DEFAULT_SIZE = (224, 224)
_BATCHES_AHEAD = 2


class Dataset(keras.utils.PyDataset):
    """Batches `(images, labels)`, or images alone, with images (B, H, W, 3) in 0–255.

    An hxzoo model fills in what is left out here: its own image size, and light augmentation in
    `fit`. Everywhere but in `fit`, it reads each image once, unchanged, in the order of `paths`.

    Args:
        image_size: one number or (height, width). Other models get an array's own, or else 224.
        augment: "none", "light", "strong", "paper", or an `Augment`.
        shuffle: whether other models and loops get a new order in each epoch.
        class_names: the order of the classes, or the names of labels that are only numbers.
        seed: the order and the augmentation follow from this and the epoch alone.
        workers: threads that read images ahead; by default one a core, up to 8.
    """

    def __init__(
        self,
        source: Source,
        image_size: Any = None,
        batch_size: int = 32,
        augment: Augment | str | bool | None = None,
        shuffle: bool = False,
        class_names: Sequence[str] | None = None,
        seed: int = 0,
        workers: int | None = None,
    ) -> None:
        # Keras's own threads carry the batches that they read while a model is built over into the
        # first epoch, which then repeats some and misses others.
        super().__init__(workers=0)
        self.threads = whole("workers", workers or sources.default_threads())
        self.source = source if class_names is None else source.with_class_names(class_names)
        self.image_size: Any = None if image_size is None else per_axis("image_size", image_size, 2)
        self.batch_size = whole("batch_size", batch_size)
        self.augment, self._chose_augment = Augment.get(augment), augment is not None
        self.shuffle, self.seed, self.epoch = shuffle, whole("seed", seed, least=0), 0
        self._full_batches, self._shards = False, 1
        self._last: int | None = None
        self._ahead: dict[tuple[int, int], tuple[list[int], list[Future[Any]]]] = {}

    @property
    def class_names(self) -> list[str] | None:
        return self.source.class_names

    @property
    def labels(self) -> np.ndarray | None:
        """Every example's label, unshuffled."""
        return self.source.labels

    @property
    def paths(self) -> list[str] | None:
        """Every example's file, unshuffled, if they come from files."""
        return None if self.source.sound is None else list(self.source.keys)

    @property
    def num_examples(self) -> int:
        return len(self.source)

    @property
    def num_classes(self) -> int:
        if self.labels is None:
            raise ValueError(
                "These images have no labels. Put them in one folder for each class, "
                "or load a table with the columns `path` and `label`."
            )
        if self.class_names:
            return len(self.class_names)
        return self.labels.shape[1] if self.labels.ndim == 2 else int(self.labels.max()) + 1

    def __len__(self) -> int:
        return math.ceil(self.num_examples / self.batch_size) * self._shards

    def __getitem__(self, index: int) -> Any:
        if not 0 <= index < len(self):
            raise IndexError(f"There are {len(self)} batches. Received: {index=}")
        epoch = self.epoch
        order, images = self._read(epoch, index)
        if self.labels is None:
            return images
        if self.augment and self.augment.mix:
            targets = as_rows(self.labels[order], self.num_classes)
            rng = np.random.default_rng([self.seed, epoch, index, 1])
            return self.augment.mix_batch(images, targets, rng)
        return images, self.labels[order]

    def _read(self, epoch: int, index: int) -> tuple[list[int], np.ndarray]:
        """A batch's examples and images. If batches are asked for in turn, start on the next."""
        last, self._last = self._last, index
        if last is None:  # it may be the only one
            places, order = self._examples(epoch, index)
            return order, np.stack(self._images(epoch, places, order))
        count = 1 + _BATCHES_AHEAD * (index == last + self._shards)
        keys = [(epoch, i) for i in range(index, len(self), self._shards)[:count]]
        self._ahead = {key: self._ahead.get(key) or self._start(*key) for key in keys}
        order, parts = self._ahead.pop(keys[0])
        return order, np.stack([image for part in parts for image in part.result()])

    def _start(self, epoch: int, index: int) -> tuple[list[int], list[Future[Any]]]:
        places, order = self._examples(epoch, index)
        pool, size = sources.thread_pool(self.threads), math.ceil(len(order) / self.threads)
        parts = (slice(start, start + size) for start in range(0, len(order), size))
        return order, [pool.submit(self._images, epoch, places[p], order[p]) for p in parts]

    def _examples(self, epoch: int, index: int) -> tuple[range, list[int]]:
        """A batch's places in the epoch, and the examples that are there."""
        count, start = self.num_examples, index // self._shards * self.batch_size
        places = range(start, min(start + self.batch_size, count))
        if self._full_batches:
            devices = distribution.replicas()
            rows = min(self.batch_size, math.ceil(count / devices) * devices)
            places = range(start, start + rows)[distribution.share(rows, index, self._shards)]
        if not self.shuffle:
            return places, [place % count for place in places]
        shuffled = _shuffled(count, self.seed, epoch)
        return places, [shuffled[place % count] for place in places]

    def _images(self, epoch: int, places: range, order: list[int]) -> list[np.ndarray]:
        size = self.image_size or self.source.size or DEFAULT_SIZE
        pictures = (self.source.read(self.source.keys[i]) for i in order)
        if not self.augment:
            return [resize(picture, size) for picture in pictures]
        return [
            self.augment(to_pillow(picture), size, np.random.default_rng([self.seed, epoch, place]))
            for picture, place in zip(pictures, places, strict=True)
        ]

    def __iter__(self) -> Iterator[Any]:
        yield from super().__iter__()
        self.on_epoch_end()

    def on_epoch_begin(self) -> None:
        if self.shuffle:  # any Keras model is about to train on it
            self.check()

    def on_epoch_end(self) -> None:
        self.epoch += 1

    def set_epoch(self, epoch: int, logs: Any = None) -> None:
        self.epoch = epoch

    def check(self) -> Self:
        """Read every file now, unless that has been done, and name those that are broken."""
        self.source.check(self.threads)
        return self

    def images(self, description: str | None = None) -> Iterator[np.ndarray]:
        """Yield each batch's images. A `description` adds a progress bar, if they take a while."""
        with progress.bar(description, self.num_examples) as bar:
            for batch in self:
                images = batch if self.labels is None else batch[0]
                yield images
                bar.update(len(images))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None, "_ahead": {}}

    def _with(self, **changes: Any) -> Self:
        other = copy.copy(self)
        other.__dict__.update(changes)
        return other

    def for_training(
        self, image_size: Size | None, batch_size: int | None = None, shuffle: bool = True
    ) -> Self:
        """Checked, shuffled and augmented. The last batch is filled up, so all have one shape."""
        return self.check()._with(
            image_size=self.image_size or image_size,
            batch_size=whole("batch_size", batch_size or self.batch_size),
            augment=self.augment if self._chose_augment else Augment(),
            shuffle=shuffle,
            _full_batches=True,
            _shards=distribution.shards(),
        )

    def for_inference(self, image_size: Size | None = None) -> Self:
        """Each image once, unchanged, in order."""
        plain = {"augment": None, "shuffle": False, "_full_batches": False, "_shards": 1}
        return self._with(image_size=self.image_size or image_size, **plain)

    def take(self, indices: Any) -> Self:
        """The examples at a slice, a mask or a list of indices."""
        return self._with(source=self.source.take(indices))

    def hold_out(self, share: float) -> tuple[Self, Self]:
        """Split into the rest and a `share` of each class, drawn by the seed."""
        if not 0 < share < 1:
            raise ValueError(f"The share to hold out must lie between 0 and 1. Received: {share!r}")
        count = self.num_examples
        classes = np.zeros(count, int)
        if self.labels is not None:
            classes = self.labels if self.labels.ndim == 1 else self.labels.argmax(axis=1)
        order = np.random.default_rng(self.seed).permutation(count)
        order = order[np.argsort(classes[order], kind="stable")]
        held = np.zeros(count, bool)
        held[order] = np.diff(np.floor(np.arange(count + 1) * share + 0.5)) > 0
        for lost in np.setdiff1d(classes, classes[~held]):  # a class is learned before it is tested
            held[np.argmax(classes == lost)] = False
        if not held.any():
            raise ValueError(f"{count} images are too few to hold out a share of {share}.")
        return self.take(~held), self.take(held)

    def cached(self) -> Self:
        """Decode every image now, and keep them all in memory."""
        keys = self.source.keys
        decoded = sources.thread_pool(self.threads).map(self.source.read, keys)
        pictures = dict(zip(keys, progress.bar("Reading", len(keys), decoded), strict=True))
        sound = None if self.source.sound is None else np.ones(len(keys), bool)
        return self._with(source=replace(self.source, read=pictures.__getitem__, sound=sound))

    def relabelled(self, class_names: Sequence[str], aliases: Mapping[str, str]) -> Self | None:
        """With labels that index `class_names`, or None if an example's class is not there."""
        source = self.source.relabelled(class_names, aliases)
        return None if source is None else self._with(source=source)


def _shuffled(count: int, seed: int, epoch: int) -> Any:
    """The numbers below `count` in a random order, in no memory."""
    import grain  # slow to import, and inference has no need of it

    # grain adds the epoch to the seed, so that neighbouring seeds would share their orders.
    (mixed,) = np.random.SeedSequence([seed, epoch]).generate_state(1)
    return grain.MapDataset.range(count).shuffle(int(mixed))
