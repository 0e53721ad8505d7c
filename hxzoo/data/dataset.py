"""Batches of examples, streamed from a source."""

import copy
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Self

import keras
import numpy as np

from hxzoo.arguments import whole
from hxzoo.data import copies, distribution, groups, progress, sources
from hxzoo.data.augment import Augment
from hxzoo.data.images import Size, as_size, resize, resize_plane, to_pillow
from hxzoo.data.labels import as_rows
from hxzoo.data.levels import Levels
from hxzoo.data.sources import Source
from hxzoo.typing import Ints

DEFAULT_SIZE = (224, 224)
_BATCHES_AHEAD = 2


class Dataset(keras.utils.PyDataset):
    """Batches `(images, labels)`, or images alone, with images (B, H, W, 3) in 0–255.

    An hxzoo model fills in what is left out here: its own image size, and light augmentation in
    `fit`. Everywhere but in `fit`, it reads each image once, unchanged, in the order of `paths`.

    Args:
        source: the examples, which `load` finds.
        image_size: one number or (height, width). Other models get an array's own, or else 224.
        batch_size: the images in a batch. The last one may have fewer.
        augment: "none", "light", "strong", "paper", or an `Augment`.
        shuffle: whether other models and loops get a new order in each epoch.
        class_names: the order of the classes, or the names of labels that are only numbers.
        seed: the order and the augmentation follow from this and the epoch alone.
        workers: threads that read images ahead; by default one a core, up to 8.
    """

    def __init__(
        self,
        source: Source,
        image_size: Ints | None = None,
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
        self.image_size = None if image_size is None else as_size("image_size", image_size)
        self.batch_size = whole("batch_size", batch_size)
        self.augment, self._chose_augment = Augment.get(augment), augment is not None
        self.shuffle, self.seed, self.epoch = shuffle, whole("seed", seed, least=0), 0
        self._full_batches, self._shards = False, 1
        self._last: int | None = None
        self._ahead: dict[tuple[int, int], tuple[list[int], list[Future[Any]]]] = {}

    @property
    def class_names(self) -> list[str] | None:
        """The name behind each label, or None if they are only numbers."""
        return self.source.class_names

    @property
    def labels(self) -> np.ndarray | None:
        """Every example's label, unshuffled."""
        return self.source.labels

    @property
    def paths(self) -> list[str] | None:
        """Every example's file, unshuffled, if they come from files."""
        return list(self.source.keys) if self.source.kind == "files" else None

    @property
    def groups(self) -> np.ndarray | None:
        """Every example's patient or other group, if they have any."""
        return self.source.groups

    @property
    def columns(self) -> dict[str, list[str]] | None:
        """Every example's cell under each heading, if they come from a table."""
        return self.source.columns

    @property
    def indices(self) -> np.ndarray:
        """Every example's place in the dataset that `load` gave, of which this may be a part."""
        return np.arange(self.num_examples) if self.source.indices is None else self.source.indices

    @property
    def has_mask(self) -> np.ndarray | None:
        """Which examples have a mask, or None if none has."""
        found = np.array([mask is not None for mask in self.source.masks or []])
        return found if found.any() else None

    @property
    def levels(self) -> dict[str, list[float]]:
        """Black and white in the files that state neither. All are known once `check` has run."""
        return dict(self.source.reader.levels) if self.source.reader else {}

    @property
    def _size(self) -> Size:
        return self.image_size or self.source.size or DEFAULT_SIZE

    @property
    def num_examples(self) -> int:
        """The number of images. `len` gives the number of batches."""
        return len(self.source)

    @property
    def num_classes(self) -> int:
        """The number of classes. It is a `ValueError` for images without labels."""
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

    def rows(self, index: int) -> list[int]:
        """The examples that the batch with this `index` holds in the present epoch."""
        return self._examples(self.epoch, index)[1]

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
        return places, _shuffled(count, self.seed, epoch)[np.array(places) % count].tolist()

    def _images(self, epoch: int, places: range, order: list[int]) -> list[np.ndarray]:
        size = self._size
        pictures = (self.source.read(self.source.keys[i]) for i in order)
        if not self.augment:
            return [resize(picture, size) for picture in pictures]
        return [
            self.augment(to_pillow(picture), size, np.random.default_rng([self.seed, epoch, place]))
            for picture, place in zip(pictures, places, strict=True)
        ]

    def examples(
        self, indices: Sequence[int] | np.ndarray, rng: np.random.Generator | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Images (B, H, W, 3) with their masks (B, H, W) in 0–1, NaN throughout where none.

        Args:
            indices: the examples to read.
            rng: draws the dataset's augmentation, less mixing. Without it, they are only resized.
        """
        seeds = [None] * len(indices) if rng is None else rng.integers(2**63, size=len(indices))
        pairs = sources.thread_pool(self.threads).map(self._example, indices, seeds)
        images, masks = (np.empty((len(indices), *self._size, *c), "float32") for c in ([3], []))
        for row, pair in enumerate(pairs):
            images[row], masks[row] = pair if len(pair) == 2 else (*pair, np.nan)
        return images, masks.clip(0, 1)

    def _example(self, index: int, seed: int | None) -> list[np.ndarray]:
        image = self.source.read(self.source.keys[index])
        drawn = [] if (mask := self.source.mask(index, image)) is None else [mask]
        if self.augment and seed is not None:
            rng = np.random.default_rng(seed)
            return self.augment.together([to_pillow(image), *drawn], self._size, rng)
        return [resize(image, self._size), *(resize_plane(mask, self._size) for mask in drawn)]

    def __iter__(self) -> Iterator[Any]:
        yield from super().__iter__()
        self.on_epoch_end()

    def on_epoch_begin(self) -> None:
        if self.shuffle:  # any Keras model is about to train on it
            self.check()

    def on_epoch_end(self) -> None:
        self.epoch += 1

    def set_epoch(self, epoch: int, logs: Mapping[str, float] | None = None) -> None:
        """Go to the order and the augmentation of an `epoch`. `logs`, a callback's, is unused."""
        self.epoch = epoch

    def check(self) -> Self:
        """Read every file and mask not yet checked, and name those that are broken.

        Raises:
            ValueError: listing the broken files. A single missing one is a `FileNotFoundError`.
        """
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
        self,
        image_size: Size | None,
        batch_size: int | None = None,
        shuffle: bool = True,
        augment: Augment | str | bool | None = "light",
    ) -> Self:
        """Checked, shuffled and augmented. The last batch is filled up, so all have one shape.

        The dataset's own `image_size` and `augment`, if it was given any, go before these.

        Args:
            image_size, batch_size, shuffle, augment: as in `Dataset`.

        Raises:
            ValueError: naming the files that cannot be read.
        """
        return self.check()._with(
            image_size=self.image_size or image_size,
            batch_size=whole("batch_size", batch_size or self.batch_size),
            augment=self.augment if self._chose_augment else Augment.get(augment),
            shuffle=shuffle,
            _full_batches=True,
            _shards=distribution.shards(),
        )

    def for_inference(self, image_size: Size | None = None) -> Self:
        """Each image once, unchanged, in order: at the dataset's own size, or else `image_size`."""
        plain = {"augment": None, "shuffle": False, "_full_batches": False, "_shards": 1}
        return self._with(image_size=self.image_size or image_size, **plain)

    def with_levels(self, levels: Levels | None) -> Self:
        """Read files by the `levels` of other data, such as a model's training data.

        A `bit_depth` that was given to `load` goes before them.
        """
        return self._with(source=self.source.with_levels(levels))

    def take(self, indices: slice | Sequence[int] | np.ndarray) -> Self:
        """The examples at a slice, a mask or a list of indices."""
        return self._with(source=self.source.take(indices))

    def hold_out(self, share: float) -> tuple[Self, Self]:
        """Split into the rest and a `share` of each class, drawn by the seed.

        A group stays on one side, and so do the copies of an image.

        Raises:
            ValueError: if there are too few images or groups for that share.
        """
        if not 0 < share < 1:
            raise ValueError(f"The share to hold out must lie between 0 and 1. Received: {share!r}")
        held = groups.hold_out(*self._strata(), share, self.seed)
        if not held.any():
            raise self._too_few(f"to hold out a share of {share}")
        return self.take(~held), self.take(held)

    def folds(self, count: int = 5) -> list[tuple[Self, Self]]:
        """Pairs (train, held_out) that hold each example out once, and split as `hold_out` does.

        Raises:
            ValueError: if there are fewer images or groups than `count`.

        Examples:
            >>> for train, held_out in scans.folds(5):
            ...     print(train.num_examples, held_out.indices)
        """
        fold = groups.folds(*self._strata(), whole("count", count, least=2), self.seed)
        if len(np.unique(fold)) < count:
            raise self._too_few(f"for {count} folds")
        return [(self.take(fold != k), self.take(fold == k)) for k in range(count)]

    def _strata(self) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        labels = np.zeros(self.num_examples, int) if self.labels is None else self.labels
        return labels, self.groups, copies.first_copies(self.source)

    def _too_few(self, purpose: str) -> ValueError:
        grouped = "" if self.groups is None else f" in {len(np.unique(self.groups))} groups"
        return ValueError(f"{self.num_examples} images{grouped} are too few {purpose}.")

    def cached(self) -> Self:
        """Decode every image now, and keep them all in memory."""
        keys = self.source.keys
        decoded = sources.thread_pool(self.threads).map(self.source.read, keys)
        pictures = dict(zip(keys, progress.bar("Reading", len(keys), decoded), strict=True))
        checked = self.source.checked if self.source.masks else None
        return self._with(source=replace(self.source, read=pictures.__getitem__, checked=checked))

    def relabelled(self, class_names: Sequence[str], aliases: Mapping[str, str]) -> Self | None:
        """With labels that index `class_names`, or None if an example's class is not there.

        Args:
            aliases: other names under which the data may hold those classes, as {other: ours}.
        """
        source = self.source.relabelled(class_names, aliases)
        return None if source is None else self._with(source=source)


@functools.lru_cache(4)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, 2]).permutation(count)
