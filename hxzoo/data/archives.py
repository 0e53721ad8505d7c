"""NumPy archives in the layout of `keras.datasets`: arrays `x_SPLIT` and `y_SPLIT`."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hxzoo.data import splits


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and path.is_file()


def labelled_splits(path: Path) -> dict[str, str]:
    """For the usual name of each split, the name that it has in the archive."""
    with _opened(path) as arrays:
        names = [key[2:] for key in arrays if key.startswith("x_") and f"y_{key[2:]}" in arrays]
    return {splits.usual_name(name): name for name in names}


def read(path: Path, split: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The images and the labels of a split."""
    if not (known := labelled_splits(path)):
        raise ValueError(f"{path} must hold arrays such as `x_train` and `y_train`.")
    name = known[splits.choose(split, known, path)]
    with _opened(path) as arrays:
        return arrays[f"x_{name}"], arrays[f"y_{name}"]


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            yield arrays
    except (ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is not an archive of plain arrays: {error}") from error
