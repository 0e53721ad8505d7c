"""Data sets of tensorflow-datasets that have an `image` and a `label`."""

import io
import os
import re
import struct
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from hxzoo.data import progress, splits
from hxzoo.data.decoding import open_image

_LENGTH_BYTES, _CRC_BYTES = 8, 4


def is_name(text: str) -> bool:
    """Whether `text` has the form `name[/config][:version]`."""
    return bool(re.fullmatch(r"[a-z][a-z\d_]*(/[\w.=-]+)?(:[\d.*]+)?", text))


class _Split:
    """A prepared split's examples, in any order and without TensorFlow.

    A set is kept as TFRecord files, which `tfds.load` shares, unless it was prepared otherwise.
    """

    def __init__(self, builder: Any, name: str, skipped: dict[str, Any]) -> None:
        self._features, self._skipped = builder.info.features, skipped
        self._lock, self._source = threading.Lock(), None
        if builder.info.file_format.value == "tfrecord":
            files = builder.info.splits[name].filepaths
            self._places = [place for file in files for place in _records(os.fspath(file))]
        else:
            self._source = builder.as_data_source(name, decoders=skipped)

    def example(self, index: int) -> Any:
        if self._source is not None:
            with self._lock:
                return self._source[index]
        path, start, length = self._places[index]
        with open(path, "rb") as file:
            file.seek(start)
            return self._features.deserialize_example_np(file.read(length), decoders=self._skipped)

    def image(self, key: str) -> Image.Image:
        return open_image(io.BytesIO(self.example(int(key.rpartition(" ")[2]))["image"]))


def _records(path: str) -> Iterator[tuple[str, int, int]]:
    """Where each record of a TFRecord file starts, and its length."""
    with open(path, "rb") as file:
        while header := file.read(_LENGTH_BYTES + _CRC_BYTES):
            (length,) = struct.unpack_from("<Q", header)
            yield path, file.tell(), length
            file.seek(length + _CRC_BYTES, os.SEEK_CUR)


def _prepared(name: str) -> tuple[Any, dict[str, str], dict[str, Any]]:
    """The builder, its splits by their usual names, and decoders that leave images as files."""
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise FileNotFoundError(
            f"There is no file or folder {name!r}. If that is a tensorflow-datasets name, "
            "install hxzoo with its `tfds` extra."
        ) from None
    if re.split("[/:]", name)[0] not in tfds.list_builders(with_community_datasets=False):
        raise FileNotFoundError(f"{name!r} is no file or folder, nor a tensorflow-datasets name.")
    builder = tfds.builder(name)
    features = dict(builder.info.features.items())
    images = [key for key, kind in features.items() if isinstance(kind, tfds.features.Image)]
    if "image" not in images or not isinstance(features.get("label"), tfds.features.ClassLabel):
        raise ValueError(f"{name} has no `image` with a class `label`. It has: {list(features)}")
    builder.download_and_prepare()
    filled = (key for key, split in builder.info.splits.items() if split.num_examples)
    skipped = {key: tfds.decode.SkipDecoding() for key in images}
    return builder, {splits.usual_name(key): key for key in map(str, filled)}, skipped


def labelled_splits(name: str) -> list[str]:
    builder, found, skipped = _prepared(name)
    return [k for k, own in found.items() if _Split(builder, own, skipped).example(0)["label"] >= 0]


def read(
    name: str, split: str | None
) -> tuple[list[str], Callable[[str], Image.Image], np.ndarray | None, list[str] | None]:
    """A split's keys, the reader of a key, the labels and the class names."""
    builder, found, skipped = _prepared(name)
    chosen = found[splits.choose(split or "train", found, name)]
    records, count = _Split(builder, chosen, skipped), builder.info.splits[chosen].num_examples
    keys = [f"{builder.info.full_name} {chosen} {i}" for i in range(count)]
    numbers = progress.bar("Reading labels", count, range(count))
    labels = np.array([records.example(i)["label"] for i in numbers], "int32")
    if labels.max() < 0:  # withheld
        return keys, records.image, None, None
    if labels.min() < 0:
        raise ValueError(f"{(labels < 0).sum()} images of {name}'s {chosen} split have no label.")
    return keys, records.image, labels, list(builder.info.features["label"].names)
