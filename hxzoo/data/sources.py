"""Where examples come from. A source lists them all, and reads one only when asked."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hxzoo.data import archives, folders, pixels, progress, sheets, tables, tfds
from hxzoo.data.decoding import open_image
from hxzoo.data.images import Size, as_images
from hxzoo.data.labels import as_labels, as_rows, clean_name, encode, in_order

_CHECKED_AT_ONCE, _NAMED = 128, 20


@dataclass(frozen=True)
class Source:
    """Examples: `read(keys[i])` is a picture, and `labels[i]` its label.

    Attributes:
        size: that of all the pictures, if it is known.
        sound: if the keys are files, which of them `check` has read.
    """

    keys: Sequence[Any]
    read: Callable[[Any], Image.Image | np.ndarray]
    labels: np.ndarray | None = None
    class_names: list[str] | None = None
    size: Size | None = None
    sound: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, indices: Any) -> "Source":
        """The examples at a slice, a mask or a list of indices."""
        indices = np.arange(len(self))[indices]
        labels, sound = (None if x is None else x[indices] for x in (self.labels, self.sound))
        return replace(self, keys=[self.keys[i] for i in indices], labels=labels, sound=sound)

    def check(self, threads: int | None = None) -> None:
        """Read every file once, and name those that are broken."""
        if self.sound is None or self.sound.all():
            return

        def faults(indices: np.ndarray) -> list[Exception]:
            return [fault for i in indices if (fault := _fault(self.keys[i]))]

        unread = np.flatnonzero(~self.sound)
        groups = np.array_split(unread, -(-len(unread) // _CHECKED_AT_ONCE))
        errors = []
        with progress.bar("Checking", len(unread)) as bar:
            for group, found in zip(groups, thread_pool(threads).map(faults, groups), strict=True):
                errors += found
                bar.update(len(group))
        if len(errors) == 1:
            raise errors[0]
        if errors:
            lines = [*map(str, errors[:_NAMED]), *["and more"] * (len(errors) > _NAMED)]
            raise ValueError("\n  ".join([f"{len(errors)} images cannot be read:", *lines]))
        self.sound[:] = True

    def relabelled(self, class_names: Sequence[str], aliases: Mapping[str, str]) -> "Source | None":
        """With labels that index `class_names`, or None if an example's class is not there."""
        names = list(class_names)
        if self.labels is None:
            return self
        if not self.class_names:
            return replace(self, labels=as_labels(self.labels, len(names)), class_names=names)
        known = {clean_name(name): place for place, name in enumerate(names)}
        ours = (clean_name(aliases.get(name, name)) for name in self.class_names)
        places = np.array([known.get(name, -1) for name in ours], "int32")
        if self.labels.ndim == 2:
            labels, used = self.labels @ as_rows(places, len(names)), self.labels.any(axis=0)
        else:
            labels, used = places[self.labels], self.labels
        if (places[used] < 0).any():
            return None
        if len(names) == 1:
            labels = as_rows(labels, 1)  # a single logit has a target, not a class number
        return replace(self, labels=labels, class_names=names)

    def with_class_names(self, class_names: Sequence[str]) -> "Source":
        """Put the classes in this order, or name those that are only numbers."""
        names = list(class_names)
        numbers = {str(number): name for number, name in enumerate(names)}
        found = self.relabelled(names, {}) or self.relabelled(names, numbers)
        if found is None or len(set(names)) < len(names):
            raise ValueError(
                f"`class_names` must hold each of the data's classes {self.class_names} once. "
                f"Received: {names}"
            )
        return found


def thread_pool(threads: int | None) -> ThreadPoolExecutor:
    return _thread_pool(threads or default_threads(), os.getpid())  # threads do not survive a fork


def default_threads() -> int:
    return min(os.cpu_count() or 1, 8)


@functools.cache
def _thread_pool(threads: int, process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "hxzoo-data")


def _fault(path: str) -> Exception | None:
    try:
        open_image(path, quick=True)
    except (ValueError, FileNotFoundError) as error:
        return type(error)(str(error))  # without the traceback, which holds the picture
    return None


def find(
    source: str | os.PathLike[str], split: str | None = None, label_columns: Any = None
) -> Source:
    """The examples of a folder, a table, an archive, an image file or a named set."""
    if (path := _local(source)) is None:
        return Source(*tfds.read(os.fspath(source), split))
    if sheets.is_table(path):
        return _of_files(*tables.read(path, split, _listed(label_columns)))
    if label_columns:
        raise ValueError(f"Only a table has columns, and {path} is none. Received: {label_columns}")
    if archives.is_archive(path):
        found = from_arrays(*archives.read(path, split))
        return replace(found, class_names=_numbers(found.labels))
    if split and not path.is_dir():
        raise ValueError(f"{path} is one image, and has no splits. Received: {split=}")
    return _of_files(*folders.read(path, split)) if path.is_dir() else from_files([path])


def labelled_splits(source: str | os.PathLike[str], label_columns: Any = None) -> list[str]:
    """The usual names of the splits of a folder, a table or a named set that have labels."""
    if (path := _local(source)) is None:
        return tfds.labelled_splits(os.fspath(source))
    if sheets.is_table(path):
        return tables.labelled_splits(path, _listed(label_columns))
    if archives.is_archive(path):
        return list(archives.labelled_splits(path))
    return folders.labelled_splits(path) if path.is_dir() else []


def files_of(path: str | os.PathLike[str]) -> list[str]:
    """An image file itself, or every image under a folder or in a table, whatever its split."""
    path = _existing(path)
    if sheets.is_table(path):
        return tables.all_files(path)
    if not (files := list(folders.image_files(path)) if path.is_dir() else [str(path)]):
        raise ValueError(f"There are no images in {path}")
    return files


def _numbers(labels: Any) -> list[str]:
    """Names for classes that have only numbers."""
    return list(map(str, range(labels.shape[1] if labels.ndim == 2 else labels.max() + 1)))


def _listed(columns: Any) -> list[str] | None:
    return [columns] if isinstance(columns, str) else columns


def _existing(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    if not os.fspath(source) or not path.exists():
        raise FileNotFoundError(f"There is no file or folder at {os.fspath(source)!r}")
    return path


def _local(source: str | os.PathLike[str]) -> Path | None:
    """The file or folder, or None if `source` can only be a tensorflow-datasets name."""
    named = isinstance(source, str) and tfds.is_name(source)
    return None if named and not Path(Path(source).parts[0]).exists() else _existing(source)


def from_arrays(images: Any, labels: Any = None) -> Source:
    """Pictures (B, H, W, 3 or 1), which may be a memory map."""
    images = as_images(images)
    labels, names = _labels_for(images, labels)
    return Source(range(len(images)), images.__getitem__, labels, names, images.shape[1:3])


def from_pictures(pictures: Sequence[Any], labels: Any = None) -> Source:
    """Pillow images or arrays (H, W[, C]), each of its own size."""
    rgb = [
        pixels.as_shown(p, None, None) if isinstance(p, Image.Image) else as_images([p])[0]
        for p in pictures
    ]
    return Source(range(len(rgb)), rgb.__getitem__, *_labels_for(rgb, labels))


def from_files(paths: Sequence[Any], labels: Any = None) -> Source:
    """Image files, in the order given."""
    files = [os.path.expanduser(path) for path in paths]
    return _of_files(files, *_labels_for(files, labels))


def _of_files(files: list[str], labels: np.ndarray | None, names: list[str] | None) -> Source:
    return Source(files, open_image, labels, names, sound=np.zeros(len(files), bool))


def _labels_for(images: Any, labels: Any) -> tuple[np.ndarray | None, list[str] | None]:
    """The labels, and the class names if they were given by name."""
    if labels is None:
        return None, None
    if len(labels) != len(images):
        raise ValueError(f"There are {len(images)} images but {len(labels)} labels.")
    if not all(isinstance(label, str) for label in labels):
        return as_labels(labels), None
    named = [clean_name(label) for label in labels]
    names = in_order(named)
    return encode([[name] for name in named], names), names
