"""Data sets of tensorflow-datasets that have an `image` and a `label`."""

import functools
import io
import re
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from hxzoo.data import progress, splits
from hxzoo.data.decoding import open_image


def is_name(text: str) -> bool:
    """Whether `text` has the form `name[/config][:version]`."""
    return bool(re.fullmatch(r"[a-z][a-z\d_]*(/[\w.=-]+)?(:[\d.*]+)?", text))


def _splits(name: str) -> dict[str, Any]:
    """Each split's records by its usual name. The first use downloads and prepares them."""
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise FileNotFoundError(
            f"There is no file or folder {name!r}. If that is a tensorflow-datasets name, "
            "install hxzoo with its `tfds` extra."
        ) from None
    if re.split("[/:]", name)[0] not in tfds.list_builders(with_community_datasets=False):
        raise FileNotFoundError(f"{name!r} is no file or folder, nor a tensorflow-datasets name.")
    builder = tfds.builder(name, file_format="array_record")
    features = dict(builder.info.features.items())
    if "image" not in features or not hasattr(features.get("label"), "names"):
        raise ValueError(f"{name} has no `image` with a class `label`. It has: {list(features)}")
    builder.download_and_prepare()
    found = builder.as_data_source(decoders={"image": tfds.decode.SkipDecoding()})
    return {splits.usual_name(str(split)): records for split, records in found.items()}


def labelled_splits(name: str) -> list[str]:
    return [split for split, records in _splits(name).items() if records[0]["label"] >= 0]


def read(
    name: str, split: str | None
) -> tuple[range, Callable[[int], Image.Image], np.ndarray | None, list[str] | None]:
    """A split's keys, the reader of a key, the labels and the class names."""
    found = _splits(name)
    records = found[splits.choose(split or "train", found, name)]
    keys, read_image = range(len(records)), functools.partial(_image, records, threading.Lock())
    labels = [records[i]["label"] for i in progress.bar("Reading labels", len(keys), keys)]
    if max(labels) < 0:  # withheld
        return keys, read_image, None, None
    names = records.dataset_info.features["label"].names
    return keys, read_image, np.array(labels, "int32"), list(names)


def _image(records: Any, lock: threading.Lock, index: int) -> Image.Image:
    with lock:
        encoded = records[index]["image"]
    return open_image(io.BytesIO(encoded))
