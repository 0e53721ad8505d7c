"""The one way in: from a user's images, of any kind, to a dataset or to batches."""

import copy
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
from hxzoo.data import copies, kinds, sources
from hxzoo.data.augment import Augment
from hxzoo.data.columns import Options
from hxzoo.data.dataset import Dataset
from hxzoo.data.groups import refuse_parted
from hxzoo.data.images import Size, as_images, is_paths, resize_batch
from hxzoo.data.kinds import is_array
from hxzoo.data.labels import clean_name
from hxzoo.data.levels import Levels
from hxzoo.data.splits import is_held_out
from hxzoo.typing import Images, Ints, Labels, Tensor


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
    bit_depth: int | None = None,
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
        bit_depth: the sensor's, for 16-bit files that do not state it. By default the least of
            8, 10, 12, 14 and 16 that holds all the files.
        shuffle: by default, whether these are labelled images to train on.

    The other arguments are those of `Dataset`.

    Raises:
        FileNotFoundError: if the source, or a file that a table lists, is missing.
        ValueError: naming the place and the option to set, where a table or a folder is ambiguous
            or a patient is in two splits.
        TypeError: if `groups` or `masks` is text, and not one item for each image.

    Examples:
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
        found = sources.find(source, split, label_columns, **choices)
        split = split or Path(source).stem
    elif split:
        raise ValueError(f"Arrays, lists and streams have no splits. Received: {split=}")
    else:
        found = _in_memory(*kinds.unpaired(source), choices["group_column"])
        if found.labels is not None and (names := class_names_of(source)):
            found = found.with_class_names(names)
        if found.kind == "files":  # there it names a DICOM attribute
            choices["group_column"] = None
        sources.refuse_columns(Options(label_columns, **choices))
    if masks is False:
        found, masks = replace(found, masks=None), None
    found = found.with_levels(None, bit_depth).annotated(
        *(to_numpy(x) if keras.ops.is_tensor(x) else x for x in (groups, masks))
    )
    shuffle = found.labels is not None and not is_held_out(split) if shuffle is None else shuffle
    return Dataset(found, image_size, batch_size, augment, shuffle, class_names, seed, workers)


def load_all(
    source: str | os.PathLike[str], path_column: str | None = None, bit_depth: int | None = None
) -> Dataset:
    """Every image of a file, a folder or a table, whatever its split, without labels.

    The other arguments are those of `load`.

    Args:
        source: an image's file, a folder at any depth, or a CSV file or spreadsheet of paths.

    Raises:
        FileNotFoundError: if the source, or a file that a table lists, is missing.
    """
    return Dataset(sources.everything(source, path_column).with_levels(None, bit_depth))


def refuse_overlap(train: Dataset, held_out: Dataset) -> None:
    """Make sure that `held_out` can score a model that learned from `train`.

    Raises:
        ValueError: naming an image or a group that both hold. A link or a copy is the same image.
    """
    copies.refuse_shared(train.source, held_out.source)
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
    x: Images,
    size: Size | None = None,
    description: str | None = None,
    pixels: bool = True,
    pixel_range: tuple[float, float] = (0, 255),
    levels: Levels | None = None,
) -> Iterator[np.ndarray]:
    """Yield the images of `x` in order, a batch at a time, so that memory does not grow with them.

    Args:
        size: resize them to this, as a `PixelEncoding` does.
        description: of a progress bar, for files that take a while.
        pixels: False leaves arrays as they are, for a model that does not take RGB in 0–255.
        pixel_range: black and white for such a model, in images that are not given as arrays.
        levels: the `Dataset.levels` of the model's training data.
    """
    for part in image_parts(x, levels):
        if isinstance(part, np.ndarray):
            yield from resize_batch(as_images(part), size) if pixels else [part]
            continue
        black, white = (0, 255) if pixels else pixel_range
        step = (white - black) / 255
        for batch in part.for_inference(size).images(description):
            for small in resize_batch(batch, size):
                yield small if (black, white) == (0, 255) else black + small * step


def image_parts(x: Images, levels: Levels | None = None) -> Iterator[np.ndarray | Dataset]:
    """Yield the images of `x` as they are given: as one array or dataset, or a stream's several."""
    x, empty = kinds.unpaired(x)[0], True
    for part in kinds.parts(x) if kinds.comes_in_turn(x) else [x]:
        empty = False
        if is_array(part):
            yield kinds.numbers(part)
        else:
            yield (dataset := as_dataset(part).with_levels(levels))
            levels = dataset.levels
    if empty:
        raise ValueError(kinds.EMPTY)


def sample(
    x: Images, count: int, rng: np.random.Generator, size: Size | None = None
) -> np.ndarray | Dataset:
    """Up to `count` of the images, in a random order and without labels.

    Arrays stay an array, with their own range and channels. A stream is read for its first 200,000
    images at most, and gives no more than fit into half of `MAX_STREAM_BYTES`.

    Args:
        size: at which a dataset is to give its images.
    """
    x = kinds.unpaired(x)[0]
    if kinds.comes_in_turn(x):
        kept: list[Any] = []
        images = (image for part in kinds.parts(x, endless=True) for image in part)
        for seen, image in enumerate(itertools.islice(images, max(count, kinds.SAMPLED_FROM))):
            count = min(
                count, max(kinds.MAX_STREAM_BYTES // 2 // kinds.bytes_of(image), len(kept), 1)
            )
            if (place := seen if seen < count else rng.integers(seen + 1)) < count:
                kept[place : place + 1] = [kinds.own(image)]
        if not (x := kept):
            raise ValueError(kinds.EMPTY)
    if is_array(x):
        array = kinds.numbers(x)
        return array[rng.permutation(len(array))[:count]]
    dataset = as_dataset(x).for_inference(size)
    source = dataset.source.take(rng.permutation(dataset.num_examples)[:count])
    bare = replace(source, labels=None, class_names=None, masks=None)
    return Dataset(bare, dataset.image_size, dataset.batch_size, workers=dataset.threads)


def peek(stream: Iterable[object], images: int) -> tuple[Iterable[object], Dataset]:
    """The stream, still whole, and a dataset of its first batches, up to about this many images."""
    seen, count = [], 0
    for batch in stream:
        seen.append(copy.deepcopy(batch) if isinstance(stream, Iterator) else batch)
        count += len(kinds.unpacked(batch)[0])
        if count >= images:
            break
    if isinstance(stream, Iterator):  # Keras takes a generator, and no other iterator
        stream = (batch for batch in itertools.chain(seen, stream))
    return stream, load(iter(seen))


def class_names_of(x: object) -> list[str] | None:
    """The names behind the labels of a dataset, also of Keras's or torch's folder readers."""
    if isinstance(x, Dataset):
        return x.class_names
    while not hasattr(x, "classes") and hasattr(x, "dataset"):  # a loader, or a subset
        x = x.dataset
    names = getattr(x, "class_names", getattr(x, "classes", None))
    return [*map(clean_name, names)] if isinstance(names, list) and is_paths(names) else None


def batches_or_dataset(stream: Any) -> Iterable[object]:
    """A stream of batches of arrays, still whole. One of single examples or files is loaded."""
    first = [*itertools.islice(stream, 1)]
    if isinstance(stream, Iterator):
        stream = (item for item in itertools.chain(first, stream))
    if not first:
        raise ValueError(kinds.EMPTY)
    given = first[0][0] if isinstance(first[0], tuple | list) else first[0]
    images = kinds.unpacked(first[0])[0]
    is_batch = isinstance(images, np.ndarray) and images.shape == tuple(np.shape(given))
    return stream if is_batch else load(stream)


def _in_memory(images: Any, labels: Any, keyword: str | Literal[False] | None) -> sources.Source:
    if kinds.comes_in_turn(images):
        images, found = kinds.gathered(images)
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
        source = as_dataset(images).source
        return replace(source, groups=None) if keyword is False else source
    if is_array(images):
        return sources.from_arrays(kinds.numbers(images), labels)
    if isinstance(images, Mapping | bytes) or not isinstance(images, Iterable):
        raise TypeError(
            "Images must be an array, files, a folder, a dataset or a stream. "
            f"Received: {type(images).__name__}"
        )
    items = list(images)
    if is_paths(items):
        return sources.from_files(items, labels, keyword)
    return sources.from_images(
        [x if isinstance(x, kinds.ONE) else to_numpy(x) for x in items], labels
    )
