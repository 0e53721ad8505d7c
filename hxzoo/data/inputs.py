"""The one way in. No other module asks what kind of thing a user's images are."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import keras
import numpy as np
from PIL import Image

from hxzoo.backend.hooks import to_numpy
from hxzoo.data import copies, sources
from hxzoo.data.augment import Augment
from hxzoo.data.columns import Options
from hxzoo.data.dataset import Dataset
from hxzoo.data.groups import refuse_parted
from hxzoo.data.images import Size, as_images, is_paths, resize
from hxzoo.data.splits import is_held_out
from hxzoo.typing import Images, Ints, Labels, Tensor

MAX_STREAM_BYTES = 2**32
"""The most of a stream that is read into memory, where its images are needed in any order."""

_RESIZED_AT_ONCE = 32


def load(
    source: Images,
    split: str | None = None,
    *,
    path_column: str | None = None,
    label_columns: str | Sequence[str] | None = None,
    separator: str | None = None,
    group_column: str | Literal[False] | None = None,
    groups: Iterable[object] | None = None,
    mask_column: str | Sequence[str] | Literal[False] | None = None,
    masks: Tensor | Iterable[object] | Literal[False] | None = None,
    image_size: Ints | None = None,
    batch_size: int = 32,
    augment: Augment | str | bool | None = None,
    shuffle: bool | None = None,
    class_names: Sequence[str] | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> Dataset:
    """Open images for `fit`, `evaluate`, `predict` or `explain`. No image is decoded until needed.

    Args:
        source: a folder `[split/]class/file`, or of unlabelled images; a CSV file or spreadsheet of
            paths and labels; an array or a list of images or paths, alone or in a pair with labels;
            an `.npz` file of `x_SPLIT` and `y_SPLIT`; a tensorflow-datasets name; or a stream of
            batches (a torch loader, a `tf.data` set, a generator), which is read into memory.
        split: "train" (the default where there are splits), "val", "test", or another's name.
        path_column: the heading over a table's images.
        label_columns: a table's column of labels, or its columns of 1 and 0 for each class.
        separator: what parts several labels in one cell; "" for nothing.
        group_column: the column, or the DICOM attribute, of groups that no split may part. By
            default a patient's; False for none.
        groups: a group for each image, in place of a column.
        mask_column: a column of mask files or of boxes, or the four columns of a box.
        masks: an array (B, H, W), NaN throughout where an image has none; or a file, an array,
            boxes or None for each image. False ignores a folder or a column of masks.
        shuffle: by default, whether these are labelled images to train on.

    The other arguments are those of `Dataset`.

    Example:
        >>> scans = hxzoo.data.load("scans.csv", group_column="patient", mask_column="lesion")
        >>> train, held_out = scans.hold_out(0.2)
    """
    if (groups is not None and group_column) or (masks is not None and mask_column):
        raise ValueError("Give `groups` and `masks` either as values or as a column, not as both.")
    if isinstance(groups, str) or isinstance(masks, str | os.PathLike):
        raise TypeError(
            "`groups` and `masks` hold one item for each image. Name a table's column with "
            "`group_column` or `mask_column`; a folder of masks must be called `masks`."
        )
    choices: dict[str, Any] = {
        "path_column": path_column,
        "separator": separator,
        "group_column": group_column if groups is None else False,
        "mask_column": mask_column if masks is None else False,
    }
    if isinstance(source, str | os.PathLike):
        found, split = (
            sources.find(source, split, label_columns, **choices),
            split or Path(source).stem,
        )
    elif split:
        raise ValueError(f"Arrays, lists and streams have no splits. Received: {split=}")
    else:
        found = _in_memory(*_unpaired(source), choices["group_column"])
        if found.kind == "files":  # there it names a DICOM attribute
            choices["group_column"] = None
        sources.refuse_columns(Options(label_columns, **choices))
    if masks is False:
        found, masks = replace(found, masks=None), None
    found = found.annotated(
        *(to_numpy(x) if keras.ops.is_tensor(x) else x for x in (groups, masks))
    )
    shuffle = found.labels is not None and not is_held_out(split) if shuffle is None else shuffle
    return Dataset(found, image_size, batch_size, augment, shuffle, class_names, seed, workers)


def load_all(source: str | os.PathLike[str], path_column: str | None = None) -> Dataset:
    """Every image of a file, a folder or a table, whatever its split, without labels."""
    return Dataset(sources.everything(source, path_column))


def refuse_overlap(train: Dataset, held_out: Dataset) -> None:
    """Make sure that `held_out` can score a model that learned from `train`.

    Raises:
        ValueError: naming an image or a group that both hold. A link or a copy is the same image.
    """
    first = copies.first_copies(train.source, held_out.source)[train.num_examples :]
    if len(shared := np.flatnonzero(first < train.num_examples)):
        new, old = (
            paths[i] if (paths := side.paths) else f"example {i}"
            for side, i in ((held_out, shared[0]), (train, first[shared[0]]))
        )
        raise ValueError(
            f"{len(shared)} of the {held_out.num_examples} validation images are also training "
            f"images, so that scores would be too high: {new} is the same as {old} of the training "
            "data. Remove them from one side, or split with `hold_out`."
        )
    if train.groups is not None and held_out.groups is not None:
        refuse_parted({"training": train.groups, "validation": held_out.groups}, "The data")


def as_dataset(x: Images, y: Labels | None = None) -> Dataset:
    """`x` if it is a dataset, and else what `load` makes of it, with the labels `y` if given."""
    if y is None:
        return x if isinstance(x, Dataset) else load(x)
    return load((x, y))


def align(
    x: Images, class_names: Sequence[str], aliases: Mapping[str, str] | None = None
) -> Dataset:
    """The dataset of `x`, with labels that index `class_names`. Classes match by name.

    Raises:
        ValueError: if an image has a class that is neither among them nor among their `aliases`.
    """
    dataset = as_dataset(x)
    if (known := dataset.relabelled(class_names, aliases or {})) is None:
        raise ValueError(
            f"The data's classes {dataset.class_names} are not the model's {list(class_names)}. "
            f"To learn them, load the model with num_classes={dataset.num_classes}, which gives a "
            "new head. If they are the same classes, put their names in `model.class_aliases`."
        )
    return known


def image_batches(
    x: Images, size: Size | None = None, description: str | None = None, pixels: bool = True
) -> Iterator[np.ndarray]:
    """Yield the images of `x` in order, a batch at a time, so that memory does not grow with them.

    Args:
        size: resize them to this, as a `PixelEncoding` does.
        description: of a progress bar, for files that take a while.
        pixels: False leaves arrays as they are, for a model that does not take RGB in 0–255.
    """
    x = _unpaired(x)[0]
    if is_stream(x):
        parts: Iterable[Any] = (part for part, _ in _read(x))
    else:
        parts = [x]
    empty = True
    for part in parts:
        empty = False
        if is_array(part):
            batches: Iterable[np.ndarray] = [to_numpy(part)]
        else:
            batches = as_dataset(part).for_inference(size).images(description)
        for batch in batches:
            yield from _resized(as_images(batch), size) if pixels else [batch]
    if empty:
        raise ValueError("There are no images. A generator can be read only once.")


def is_array(x: object) -> bool:
    """Whether `x` is a batch of numbers: an array, a tensor, or a list of them of one shape."""
    if isinstance(x, list | tuple):
        pictures = any(isinstance(item, Image.Image) for item in x)
        return not (is_paths(x) or pictures) and len({tuple(np.shape(item)) for item in x}) <= 1
    if isinstance(x, np.ndarray):
        return not is_paths(x)
    return keras.ops.is_tensor(x) or (hasattr(x, "__array__") and np.ndim(x) > 1)  # type: ignore[call-overload]


def is_stream(x: object) -> bool:
    """Whether `x` gives batches in turn, as a torch loader, a `tf.data` set or a generator does."""
    whole = isinstance(x, str | os.PathLike | list | tuple | Dataset) or hasattr(x, "__array__")
    return not whole and isinstance(x, Iterable)


def is_endless(stream: object) -> bool:
    """Whether a Keras or TensorFlow dataset says that it repeats for ever."""
    if isinstance(stream, keras.utils.PyDataset):
        return stream.num_batches is None
    return hasattr(stream, "cardinality") and int(stream.cardinality()) == -1


def peek(stream: Any, images: int) -> tuple[Any, Dataset]:
    """The stream, still whole, and a dataset of its first batches, up to about this many images."""
    seen, count = [], 0
    for batch in stream:
        seen.append(batch)
        count += len(_unpacked(batch)[0])
        if count >= images:
            break
    if isinstance(stream, Iterator):  # Keras takes a generator, and no other iterator
        stream = (batch for batch in itertools.chain(seen, stream))
    return stream, load(iter(seen))


def _unpaired(x: Any) -> tuple[Any, Any]:
    """The images and any labels. Two paths, or two images, are no such pair."""
    if not (isinstance(x, tuple) and len(x) == 2) or isinstance(x[1], str | os.PathLike):
        return x, None
    first, second = x
    alike = is_array(first) and is_array(second) and np.ndim(first) == np.ndim(second) > 1
    return (x, None) if alike or isinstance(second, Image.Image) else x


def _unpacked(item: Any) -> tuple[Any, Any]:
    """The batch of images and any labels in an item of a stream, which may be a single example."""
    if isinstance(item, Mapping):
        raise ValueError(
            f"A stream must give images or (images, labels). Received a dict of {list(item)}."
        )
    whole = not isinstance(item, tuple | list) or (is_paths(item) and is_paths(item[-1:]))
    images, labels = (item, None) if whole else keras.utils.unpack_x_y_sample_weight(item)[:2]
    if is_array(images):
        images = to_numpy(images)
        single = images.ndim == 2 or (images.ndim == 3 and images.shape[-1] in (1, 3))
    else:
        single = isinstance(images, str | os.PathLike | Image.Image)
    labels = None if labels is None else to_numpy(labels)
    return ([images], None if labels is None else labels[None]) if single else (images, labels)


def _read(stream: Any) -> Iterator[tuple[Any, Any]]:
    if is_endless(stream):
        raise ValueError("This dataset has no end. Take a part of it.")
    return map(_unpacked, stream)


def _in_memory(images: Any, labels: Any, keyword: str | Literal[False] | None) -> sources.Source:
    if is_stream(images):
        images, found = _gathered(images)
        labels = found if labels is None else labels
    elif isinstance(images, Image.Image):
        images = [images]
    labels = to_numpy(labels) if keras.ops.is_tensor(labels) else labels
    if isinstance(images, Dataset | str | os.PathLike):
        if labels is not None:
            raise ValueError(
                "A dataset, a folder or a table brings its own labels. To give them yourself, "
                "pass a list of its files."
            )
        found = as_dataset(images).source
        return replace(found, groups=None) if keyword is False else found
    if is_array(images):
        return sources.from_arrays(to_numpy(images), labels)
    if not isinstance(images, Iterable):
        raise TypeError(
            f"Images must be an array, files, a folder, a dataset or a stream. Received: {images!r}"
        )
    items = list(images)
    if is_paths(items):
        return sources.from_files(items, labels, keyword)
    return sources.from_pictures(items, labels)


def _gathered(stream: Any) -> tuple[list[Any], Any]:
    """All the images of a stream, and its labels."""
    images: list[Any] = []
    labels, size = [], 0
    for part, known in _read(stream):
        images.extend(np.array(part) if is_array(part) else part)  # a loader may reuse its buffer
        labels += [] if known is None else [known.copy()]
        size += sum(getattr(image, "nbytes", 0) + 1024 for image in images[-len(part) :])
        if size > MAX_STREAM_BYTES:
            raise ValueError(
                f"This call holds a stream in memory, and this one has over {size >> 30} GiB. "
                "Pass a part of it, or a folder or a table of files."
            )
    if not images:
        raise ValueError("There are no images. A generator can be read only once.")
    return images, np.concatenate(labels) if labels else None


def _resized(images: np.ndarray, size: Size | None) -> Iterator[np.ndarray]:
    """Resizing here, and not in the model, leaves it one shape to compile."""
    if size in (None, images.shape[1:3]):
        yield images
        return
    for start in range(0, len(images), _RESIZED_AT_ONCE):
        yield np.stack([resize(image, size) for image in images[start : start + _RESIZED_AT_ONCE]])
