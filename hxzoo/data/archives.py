"""NumPy archives in the layout of `keras.datasets`: arrays `x_SPLIT` and `y_SPLIT`."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hxzoo.data import splits
from hxzoo.data.labels import encode, in_order, name_of


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and path.is_file()


def labelled_splits(path: Path) -> dict[str, str]:
    """For the usual name of each split, the name that it has in the archive."""
    with _opened(path) as arrays:
        names = [key[2:] for key in arrays if key.startswith("x_") and f"y_{key[2:]}" in arrays]
    return {splits.usual_name(name): name for name in names}


def read(path: Path, split: str | None) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The images and the labels of a split, and the names of the classes of all splits."""
    if not (known := labelled_splits(path)):
        raise ValueError(f"{path} must hold arrays such as `x_train` and `y_train`.")
    name = known[splits.choose(split, known, path)]
    with _opened(path) as arrays:
        images, labels = arrays[f"x_{name}"], arrays[f"y_{name}"]
        others = [arrays[f"y_{other}"] for other in known.values()]
    if labels.size != len(labels):
        return images, labels, list(map(str, range(labels.shape[1])))
    own = [[name_of(label)] for label in labels.ravel().tolist()]
    if [""] in own:
        raise ValueError(f"{path}: example {own.index([''])} of y_{name} has no label.")
    found = ({*map(name_of, np.unique(y).tolist())} - {""} for y in others if y.size == len(y))
    withheld = {"-1"}  # a test split's labels, in many published sets
    names = in_order({n for (n,) in own}.union(*(side for side in found if side != withheld)))
    return images, encode(own, names), names


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            yield arrays
    except (ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is not an archive of plain arrays: {error}") from error
