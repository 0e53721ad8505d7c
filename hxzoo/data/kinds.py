"""What kind of thing a user's images are, and how to read those that come in turn."""

import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sized
from typing import Any

import keras
import numpy as np
from PIL import Image

from hxzoo.backend.hooks import to_numpy
from hxzoo.data import decoding
from hxzoo.data.dataset import Dataset
from hxzoo.data.images import is_paths

MAX_STREAM_BYTES = 2**31
"""The most of a stream that is read into memory, where its images are needed in any order."""

_AT_ONCE = 32
_OVERHEAD_BYTES = 2**13  # counted for each image, so that an endless stream of tiny ones ends soon
SAMPLED_FROM = 200_000
ONE = str | os.PathLike | Image.Image  # one image that is no array
EMPTY = "There are no images. A generator can be read only once."


def is_array(x: object) -> bool:
    """Whether `x` is a batch of numbers: an array, a tensor, or a list of them of one shape."""
    if isinstance(x, list | tuple):
        if _is_examples(x) or any(isinstance(item, ONE) for item in x):
            return False
        return len({tuple(np.shape(item)) for item in x}) <= 1
    if isinstance(x, np.ndarray):
        return x.dtype.kind not in "OSU"
    return keras.ops.is_tensor(x) or (hasattr(x, "__array__") and np.ndim(x) > 1)  # type: ignore[call-overload]


def is_stream(x: object) -> bool:
    """Whether `x` gives batches in turn, as a torch loader, a `tf.data` set or a generator does."""
    whole = isinstance(x, str | bytes | os.PathLike | Collection | Dataset)
    return isinstance(x, Iterable) and not (whole or hasattr(x, "__array__"))


def is_endless(stream: object) -> bool:
    """Whether a Keras or TensorFlow dataset says that it repeats for ever."""
    if isinstance(stream, keras.utils.PyDataset):
        return stream.num_batches is None
    return hasattr(stream, "cardinality") and int(stream.cardinality()) == -1


def _is_examples(x: object) -> bool:
    """Whether `x` is a list of pairs (image, label), or an indexed set of them such as torch's."""
    if isinstance(x, list | tuple):
        pair = x[0] if x and isinstance(x[0], list | tuple) and len(x[0]) == 2 else [None]
        return isinstance(pair[0], ONE) or len(getattr(pair[0], "shape", ())) > 1
    indexed = isinstance(x, Sized) and hasattr(x, "__getitem__")
    return indexed and not isinstance(x, Iterable) and not hasattr(x, "__array__")


def comes_in_turn(x: object) -> bool:
    return is_stream(x) or _is_examples(x)


def unpaired(x: Any) -> tuple[Any, Any]:
    """The images and any labels. Two paths, or two images, are no such pair."""
    if not (isinstance(x, tuple) and len(x) == 2) or isinstance(x[1], ONE):
        return x, None
    alike = all(hasattr(part, "shape") for part in x) and len(x[0].shape) == len(x[1].shape) > 1
    return (x, None) if alike else x


def unpacked(item: Any) -> tuple[Any, Any]:
    """The batch of images and any labels in an item of a stream, which may be a single example."""
    if isinstance(item, Mapping):
        raise ValueError(
            f"A stream must give images or (images, labels). Received a dict of {list(item)}."
        )
    images, labels = item, None
    if isinstance(item, tuple | list) and not (len(item) > 1 and _is_image(item[1], item[0])):
        images, labels = keras.utils.unpack_x_y_sample_weight(item)[:2]
    labels = None if labels is None else numbers(labels)
    images = numbers(images) if is_array(images) else images
    if isinstance(images, np.ndarray) and images.dtype.kind in "OSU":
        images = images.tolist()
    elif isinstance(images, np.ndarray) and images.ndim in (2, 3):
        grey_batch = images.ndim == 3 and images.shape[-1] > 4
        if not grey_batch or (labels is not None and labels.ndim == 0):
            return images[None], None if labels is None else labels[None]
    if isinstance(images, ONE):
        return [images], None if labels is None else labels[None]
    return images, labels


def _is_image(second: Any, first: Any) -> bool:
    """Whether the second thing in a list is another image, and not the label of the first."""
    if isinstance(second, str):
        return isinstance(first, str | os.PathLike) and decoding.is_image(second)
    ranks = {len(getattr(x, "shape", ())) for x in (first, second)}
    return isinstance(second, ONE) or ranks in ({2}, {3})


def _read(stream: Any, endless: bool = False) -> Iterator[tuple[Any, Any]]:
    if not endless and is_endless(stream):
        raise ValueError("This dataset has no end. Take a part of it.")
    if not isinstance(stream, Iterable):
        return (unpacked(stream[i]) for i in range(len(stream)))
    return map(unpacked, stream)


def parts(stream: Any, endless: bool = False) -> Iterator[Any]:
    """A stream's images. Those that come one by one are put together, as that is far quicker."""
    batches = (images for images, _ in _read(stream, endless))
    for single, run in itertools.groupby(batches, lambda images: len(images) == 1):
        if not single:
            yield from run
            continue
        images = (own(image) for (image,) in run)
        for first in images:  # files are one data set, whose depth is decided once
            more = SAMPLED_FROM if is_paths(first) else _AT_ONCE - 1
            yield [first, *itertools.islice(images, more)]


def gathered(stream: Any) -> tuple[list[Any], Any]:
    """All the images of a stream, and its labels."""
    images: list[Any] = []
    labels, size = [], 0
    for part, known in _read(stream):
        images += map(own, part)
        labels += [] if known is None else [known.copy()]
        size += sum(map(bytes_of, part))
        if size > MAX_STREAM_BYTES:
            raise ValueError(
                f"This call holds a stream in memory, and this one has over {len(images) - 1:,} "
                "images, or no end. Pass a part of it, or a folder or a table of files."
            )
    if not images:
        raise ValueError(EMPTY)
    return images, np.concatenate(labels) if labels else None


def numbers(x: Any) -> np.ndarray:
    """As `to_numpy`, for a list of tensors too. TensorFlow's strings of bytes become text."""
    if isinstance(x, list | tuple) and x and keras.ops.is_tensor(x[0]):
        x = [to_numpy(item) for item in x]
    array = to_numpy(x)
    if array.dtype.kind in "OS" and array.size and isinstance(array.flat[0], bytes):
        return np.strings.decode(array.astype("S"), "utf-8")
    return array


def own(image: Any) -> Any:
    """A loader may write its next batch over the last."""
    return image.copy() if isinstance(image, np.ndarray) else image


def bytes_of(image: Any) -> int:
    pillow = 4 * image.width * image.height if isinstance(image, Image.Image) else 0
    return max(getattr(image, "nbytes", pillow), _OVERHEAD_BYTES)
