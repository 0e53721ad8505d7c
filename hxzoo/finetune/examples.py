"""A classifier's labelled data, checked, and in the form in which Keras takes it."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import keras
import numpy as np

from hxzoo import data
from hxzoo.backend.hooks import to_numpy
from hxzoo.data import distribution, inputs, kinds
from hxzoo.data.labels import as_labels, balancing_weights, by_name_or_number, is_multi_label
from hxzoo.data.levels import Levels
from hxzoo.typing import Images, Labels, Tensor


@dataclass(frozen=True)
class Examples:
    """Arrays `x`, `y` and `weights`; or `x` alone, as a dataset or a stream of batches.

    A frozen backbone's `maps` of them, and the head's `features`, may be known.
    """

    x: Any
    y: np.ndarray | None = None
    weights: np.ndarray | None = None
    maps: np.ndarray | None = None
    features: np.ndarray | None = None

    @classmethod
    def of(
        cls, model: keras.Model, x: Images, y: Labels | None = None, weights: Tensor = None
    ) -> Self:
        """Open anything that `fit` takes. A dataset's classes are not yet the model's."""
        weights = None if weights is None else to_numpy(weights)
        if kinds.is_stream(x) and y is None and kinds.is_stream(x := inputs.batches_or_dataset(x)):
            return cls(_checked_stream(model, x), None, weights)
        if not kinds.is_array(x) or y is None or to_numpy(y).dtype.kind in "OSU":
            dataset = inputs.as_dataset(x, y)
            if dataset.labels is None:
                raise ValueError(
                    "These images come without labels. Pass them as `y`, put the images in one "
                    "folder for each class, or load a table with the columns `path` and `label`."
                )
            if kinds.is_array(x):
                dataset = data.Dataset(dataset.source, augment="none")
            return cls(dataset, None, weights)
        images, labels = _images(model, x), by_name_or_number(to_numpy(y), model.class_names)
        labels = as_labels(labels, model.num_classes)
        if len(images) != len(labels):
            raise ValueError(f"There are {len(images)} images but {len(labels)} labels.")
        return cls(images, labels, weights)

    @property
    def is_dataset(self) -> bool:
        return isinstance(self.x, data.Dataset)

    @property
    def labels(self) -> np.ndarray | None:
        """All of them, unless they come in a stream."""
        return self.x.labels if self.is_dataset else self.y

    def aligned(self, model: keras.Model, names: Sequence[str], levels: Levels) -> Self:
        """With labels that index `names`, and with every file read once, by `levels`."""
        if not self.is_dataset:
            self.check_order(model, names)
            return self
        dataset = inputs.align(self.x, names, model.class_aliases)
        as_labels(dataset.labels, len(names))
        return replace(self, x=dataset.with_levels(levels).check())

    def check_order(self, model: keras.Model, names: Sequence[str]) -> None:
        """Refuse a stream that names its classes, unless its labels index `names`."""
        own = inputs.class_names_of(self.x) or names
        spellings = (own, [model.class_aliases.get(name, name) for name in own])
        if len(names) > 1 and names not in spellings:
            raise ValueError(
                f"This stream's labels stand for {own}, and the model's for {names}. Read it "
                "with `hxzoo.data.load` to match them by name, or load the model with "
                f"num_classes={len(own)} to learn them."
            )

    def split(self, share: float) -> tuple[Self, Self]:
        """Hold out a share of each class of a dataset or, as Keras does, an array's last rows."""
        if self.is_dataset:
            rest, held_out = self.x.hold_out(share)
            return replace(self, x=rest), type(self)(held_out)
        at = math.floor(len(self.y) * (1 - share)) if self.y is not None else 0
        if self.y is None or not 0 < at < len(self.y):
            raise ValueError(
                "`validation_split` needs arrays, files or an hxzoo dataset, and has to leave "
                f"images on each side. Received: {share!r}"
            )
        arrays = (self.x, self.y, self.weights)
        first, last = (
            type(self)(*(None if array is None else array[rows] for array in arrays))
            for rows in (slice(at), slice(at, None))
        )
        return first, last

    def dataset(self) -> data.Dataset:
        """The examples that weigh anything, unless they come in a stream."""
        if self.is_dataset:
            return self.x
        whole = data.load((self.x, self.y), image_size=self.x.shape[1:3], augment="none")
        if self.weights is None:
            return whole
        return whole.take(np.flatnonzero(self.weights.reshape(len(self.weights), -1).any(axis=1)))

    def sharded(self, training: bool) -> Self:
        """Arrays as a dataset where several devices share a batch, so that it divides evenly."""
        if self.y is None or (distribution.replicas() if training else distribution.shards()) == 1:
            return self
        options = {"image_size": self.x.shape[1:3], "augment": "none", "shuffle": False}
        return type(self)(data.load((self.x, self.y), **options), None, self.weights)

    def for_keras(self, model: keras.Model, batch_size: int | None = None) -> tuple[Any, Any, Any]:
        """(x, y, sample_weight) to evaluate on: each example once."""
        ready = self.sharded(training=False)
        if not ready.is_dataset:
            return ready.x, ready.y, ready.weights
        dataset = ready.x.for_inference(model.image_size)
        dataset.batch_size = batch_size or dataset.batch_size
        return dataset, None, ready.weights


def class_weights(
    model: keras.Model,
    given: Mapping[Any, float] | None,
    labels: np.ndarray | None,
    ratio: float | None,
) -> dict[int, float] | None:
    """The user's weights, by class number or name; or else those that balance `labels`."""
    if given is None:
        return balancing_weights(labels, ratio) if ratio and labels is not None else None
    if given and (model.multi_label or (labels is not None and is_multi_label(labels))):
        raise ValueError(
            "`class_weight` gives an image the weight of its one class, and these images may have "
            "several labels. Pass a `sample_weight` for each image."
        )
    places: dict[Any, int] = {name: place for place, name in enumerate(model.class_names)}
    places |= {place: place for place in range(max(model.num_classes, 2))}
    if unknown := [key for key in given if key not in places]:
        raise ValueError(
            f"`class_weight` names {unknown}, but the classes are {model.class_names}."
        )
    return {places[key]: float(weight) for key, weight in given.items()} or None


def _images(model: keras.Model, x: Tensor) -> np.ndarray:
    return to_numpy(x) if model.encoding is None else data.as_images(to_numpy(x))


def _checked_stream(model: keras.Model, batches: Any) -> Any:
    """Check each batch of a generator as it comes, and the first of any other stream."""

    def check(batch: Any) -> Any:
        images, labels, _ = keras.utils.unpack_x_y_sample_weight(batch)
        _images(model, images)
        if labels is None:
            raise ValueError("A stream to learn from or to score on must give (images, labels).")
        as_labels(to_numpy(labels), model.num_classes)
        return batch

    if isinstance(batches, Iterator):
        return (check(batch) for batch in batches)
    for batch in itertools.islice(batches, 1):
        check(batch)
    return batches
