"""Batches of examples, streamed from a source."""

import copy
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
from tqdm import tqdm

from hxzoo.arguments import per_axis, whole
from hxzoo.data import sources
from hxzoo.data.augment import Augment
from hxzoo.data.images import Size, is_paths, open_image, resize, to_pillow
from hxzoo.data.labels import as_rows
from hxzoo.data.sources import Source

DEFAULT_SIZE = (224, 224)


def load(source: Any, split: str | None = None, **options: Any) -> "Dataset":
    """Open images for `fit`, `evaluate`, `predict` or `explain`. None is read until it is needed.

    Args:
        source: a folder `[split/]class/file`, or of unlabelled images; an array of images or a list
            of paths, alone or in a pair with labels; or a tensorflow-datasets name.
        split: "train" (the default where there are splits), "val", "test", or a folder's name.
        **options: those of `Dataset`.
    """
    held_out = not sources.is_training_split(split)
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        held_out |= not sources.is_training_split(path.name)
        if path.is_dir():
            found = sources.from_folder(path, split)
        elif path.is_file() or path.suffix or path.is_absolute():
            if not path.exists():
                raise FileNotFoundError(f"There is no file or folder at {path}")
            found = sources.from_files([path])
        else:
            found = sources.from_tfds(os.fspath(source), split)
    else:
        if split:
            raise ValueError(f"Arrays and lists have no splits. Received: {split=}")
        paired = isinstance(source, tuple) and len(source) == 2 and not is_paths(source[1:])
        images, labels = source if paired else (source, None)
        found = (sources.from_files if is_paths(images) else sources.from_arrays)(images, labels)
    return Dataset(found, **{"shuffle": not held_out and found.labels is not None} | options)


class Dataset(keras.utils.PyDataset):
    """Batches `(images, labels)`, or images alone, with images (B, H, W, 3) in 0–255.

    An hxzoo model fills in what is left out here: its own image size, and light augmentation in
    `fit`. Everywhere but in `fit`, it reads each image once, unchanged, in the order of `paths`.

    Args:
        image_size: one number or (height, width). Other models get 224 by default.
        augment: "none", "light", "strong", "paper", or an `Augment`.
        shuffle: whether other models and loops get a new order in each epoch.
        class_names: the names of labels that are only numbers.
        seed: the order and the augmentation follow from this and the epoch alone.
        workers: threads that prepare batches ahead; by default one a core, up to 8.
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
        super().__init__(workers or min(os.cpu_count() or 1, 8))
        self.source = source
        if class_names is not None:
            self.source = replace(source, class_names=list(class_names))
        self.image_size: Any = image_size and per_axis("image_size", image_size, 2)
        self.batch_size = whole("batch_size", batch_size)
        self.augment, self._chose_augment = Augment.get(augment), augment is not None
        self.shuffle, self.seed, self.epoch = shuffle, seed, 0
        self._full_batches = False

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
        return list(self.source.keys) if self.source.read is open_image else None

    @property
    def num_examples(self) -> int:
        return len(self.source)

    @property
    def num_classes(self) -> int:
        if self.labels is None:
            raise ValueError("These images have no labels. Put them in one folder for each class.")
        if self.class_names:
            return len(self.class_names)
        return self.labels.shape[1] if self.labels.ndim == 2 else int(self.labels.max()) + 1

    def __len__(self) -> int:
        return math.ceil(self.num_examples / self.batch_size)

    def __getitem__(self, index: int) -> Any:
        if not 0 <= index < len(self):
            raise IndexError(f"There are {len(self)} batches. Received: {index=}")
        count, start = self.num_examples, index * self.batch_size
        stop = start + min(self.batch_size, count if self._full_batches else count - start)
        order = [i % count for i in range(start, stop)]
        if self.shuffle:
            shuffled = _shuffled(count, self.seed)
            order = [shuffled[self.epoch * count + i] for i in order]
        rng = np.random.default_rng([self.seed, self.epoch, index])
        images = np.stack([self._image(i, rng) for i in order])
        if self.labels is None:
            return images
        if self.augment and self.augment.mix:
            targets = as_rows(self.labels[order], self.num_classes)
            return self.augment.mix_batch(images, targets, rng)
        return images, self.labels[order]

    def _image(self, index: int, rng: np.random.Generator) -> np.ndarray:
        image, size = self.source.read(self.source.keys[index]), self.image_size or DEFAULT_SIZE
        return self.augment(to_pillow(image), size, rng) if self.augment else resize(image, size)

    def on_epoch_end(self) -> None:
        self.epoch += 1

    def set_epoch(self, epoch: int, logs: Any = None) -> None:
        self.epoch = epoch

    def images(self, description: str | None = None) -> Iterator[np.ndarray]:
        """Yield each batch's images. A `description` adds a progress bar, if they take a while."""
        bar = tqdm(
            desc=description,
            total=self.num_examples,
            unit="image",
            delay=1,
            leave=False,
            disable=not description,
        )
        with bar:
            for batch in self:
                images = batch if self.labels is None else batch[0]
                yield images
                bar.update(len(images))

    def _with(self, **changes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def for_training(self, image_size: Size | None, batch_size: int | None = None) -> Self:
        """Shuffled and augmented. The last batch is filled up, so that all have one shape."""
        return self._with(
            image_size=self.image_size or image_size,
            batch_size=batch_size or self.batch_size,
            augment=self.augment if self._chose_augment else Augment(),
            shuffle=True,
            _full_batches=True,
        )

    def for_inference(self, image_size: Size | None) -> Self:
        """Each image once, unchanged, in order."""
        size = self.image_size or image_size
        return self._with(image_size=size, augment=None, shuffle=False, _full_batches=False)

    def take(self, indices: Any) -> Self:
        """The examples at `indices`."""
        return self._with(source=self.source.take(indices))

    def hold_out(self, share: float) -> tuple[Self, Self]:
        """Split into the rest and a `share` of each class, drawn by the seed."""
        if not 0 < share < 1:
            raise ValueError(f"`share` must lie between 0 and 1. Received: {share!r}")
        order = np.random.default_rng(self.seed).permutation(self.num_examples)
        if self.labels is not None and self.labels.ndim == 1:
            order = order[np.argsort(self.labels[order], kind="stable")]
        held = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
        if held.all() or not held.any():
            raise ValueError(f"{len(order)} images are too few to hold out a share of {share}.")
        return self.take(np.sort(order[~held])), self.take(np.sort(order[held]))

    def cached(self) -> Self:
        """Decode every image now, and keep them all in memory."""
        keys = tqdm(self.source.keys, "Reading", unit="image", delay=1, leave=False)
        pictures = {key: self.source.read(key) for key in keys}
        return self._with(source=replace(self.source, read=pictures.__getitem__))

    def relabelled(self, class_names: Sequence[str], aliases: Mapping[str, str]) -> Self | None:
        """With labels that index `class_names`, or None if one of our classes is not there."""
        names = [aliases.get(name, name) for name in self.class_names or ()]
        if self.labels is None or not names:
            return self
        if not set(names) <= set(class_names):
            return None
        places = np.array([list(class_names).index(name) for name in names], "int32")
        rows = self.labels.ndim == 2
        labels = self.labels @ as_rows(places, len(class_names)) if rows else places[self.labels]
        return self._with(source=replace(self.source, labels=labels, class_names=list(class_names)))


def _shuffled(count: int, seed: int) -> Any:
    """The numbers below `count`, over and over, in a new order each time, and in no memory."""
    import grain  # slow to import, and inference has no need of it

    return grain.MapDataset.range(count).shuffle(seed).repeat()
