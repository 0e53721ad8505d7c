"""Where examples come from. A source lists them all, and reads one only when asked."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from hxzoo.data.images import as_images, open_image
from hxzoo.data.labels import as_labels

SPLITS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_SPLIT_OF = {name: split for split, names in SPLITS.items() for name in names}
_SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}  # fmt: skip


@dataclass(frozen=True)
class Source:
    """Examples: `read(keys[i])` is a picture, and `labels[i]` its label."""

    keys: Sequence[Any]
    read: Callable[[Any], Image.Image | np.ndarray]
    labels: np.ndarray | None = None
    class_names: list[str] | None = None

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, indices: Any) -> "Source":
        labels = None if self.labels is None else self.labels[indices]
        return replace(self, keys=[self.keys[i] for i in indices], labels=labels)


def is_training_split(split: str | None) -> bool:
    """False for the usual names of held-out splits."""
    return _SPLIT_OF.get((split or "").lower(), "train") == "train"


def from_arrays(images: Any, labels: Any = None) -> Source:
    """Pictures (B, H, W, 3 or 1), which may be a memory map."""
    images = as_images(images)
    return Source(range(len(images)), images.__getitem__, _labels_for(images, labels))


def from_files(paths: Sequence[Any], labels: Any = None) -> Source:
    """Image files, in the order given."""
    return Source([os.fspath(path) for path in paths], open_image, _labels_for(paths, labels))


def _labels_for(images: Any, labels: Any) -> np.ndarray | None:
    if labels is not None and len(labels) != len(images):
        raise ValueError(f"There are {len(images)} images but {len(labels)} labels.")
    return None if labels is None else as_labels(labels)


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _folders(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.is_dir()]


def image_files(folder: Path) -> Iterator[str]:
    """Every image file under `folder`, sorted, less hidden ones."""
    for path in _visible(folder):
        if path.is_dir():
            yield from image_files(path)
        elif path.suffix.lower() in _SUFFIXES:
            yield str(path)


def splits_of(root: Path) -> dict[str, Path]:
    """The folders of `root` by their split's usual name, if it is laid out in splits."""
    found = {_SPLIT_OF[p.name.lower()]: p for p in _folders(root) if p.name.lower() in _SPLIT_OF}
    # A class may be called "train" too, but then it holds pictures and has other classes by it.
    nested = any(_folders(path) for path in found.values())
    return found if nested or len(found) == len(_folders(root)) else {}


def from_folder(root: Path, split: str | None) -> Source:
    """`root/[split/]class/file`. A folder with no class folders gives unlabelled images."""
    splits = splits_of(root)
    if splits or split:
        wanted = _SPLIT_OF.get((split or "train").lower(), split or "")
        folder = splits.get(wanted, root / wanted)
        if not folder.is_dir():
            raise ValueError(f"{root} has no split {split or 'train'!r}. It has: {list(splits)}")
    else:
        folder = root
        if root.name.lower() in _SPLIT_OF:
            splits = splits_of(root.resolve().parent)
    classes = {path.name: list(image_files(path)) for path in _folders(folder)}
    loose = [p for p in _visible(folder) if p.suffix.lower() in _SUFFIXES and p.is_file()]
    if not any(classes.values()):
        if not loose:
            raise ValueError(f"There are no images in {folder}")
        return from_files(loose)
    if loose:
        raise ValueError(f"{loose[0]} lies beside the class folders, so it has no class. Move it.")
    # Classes of the other splits count too, so that a label means the same in all of them.
    everywhere = (path for place in (folder, *splits.values()) for path in _folders(place))
    names = sorted({path.name for path in everywhere if any(image_files(path))})
    labels = [label for label, name in enumerate(names) for _ in classes.get(name, ())]
    files = [file for name in names for file in classes.get(name, ())]
    return replace(from_files(files, labels), class_names=names)


def from_tfds(name: str, split: str | None) -> Source:
    """A tensorflow-datasets set with an `image` and a `label`, prepared on first use."""
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise FileNotFoundError(
            f"There is no folder {name!r}. If that is a tensorflow-datasets name, "
            "install hxzoo's `tfds` extra."
        ) from None
    if name.split("/")[0].split(":")[0] not in tfds.list_builders(with_community_datasets=False):
        raise FileNotFoundError(f"{name!r} is neither a folder nor a tensorflow-datasets name.")
    sources = tfds.data_source(name, decoders={"image": tfds.decode.SkipDecoding()})
    aliases = SPLITS.get(_SPLIT_OF.get(split or "train", ""), (split,))
    chosen = next((alias for alias in aliases if alias in sources), None)
    if chosen is None:
        raise ValueError(f"{name} has no split {split!r}. It has: {list(sources)}")
    records = sources[chosen]
    indices = range(len(records))
    labels = [records[i]["label"] for i in tqdm(indices, "Reading labels", delay=1, leave=False)]
    names = list(records.dataset_info.features["label"].names)
    return Source(
        indices, lambda i: open_image(io.BytesIO(records[i]["image"])), as_labels(labels), names
    )
