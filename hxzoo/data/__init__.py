"""Images and labels from folders, tables, arrays and tensorflow-datasets. Knows no model.

Only `load` and `Dataset` import Keras, so files can be listed and checked without a backend.
"""

import importlib
from typing import TYPE_CHECKING, Any

from hxzoo.data import labels, sources
from hxzoo.data.augment import Augment
from hxzoo.data.images import SAMPLE_PHOTO, as_images, read_image

if TYPE_CHECKING:
    from hxzoo.data.dataset import Dataset
    from hxzoo.data.inputs import load, load_all

__all__ = [
    "SAMPLE_PHOTO",
    "Augment",
    "Dataset",
    "as_images",
    "labels",
    "load",
    "load_all",
    "read_image",
    "sources",
]


def __getattr__(name: str) -> Any:
    if name in ("Dataset", "load", "load_all"):
        return getattr(importlib.import_module("hxzoo.data.inputs"), name)
    raise AttributeError(f"module 'hxzoo.data' has no attribute {name!r}")
