"""Where examples come from. A source lists them all, and reads one only when asked."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from hxzoo.data import (
    archives,
    dicom,
    folders,
    groups,
    locating,
    masks,
    progress,
    sheets,
    tables,
    tfds,
)
from hxzoo.data.columns import Options
from hxzoo.data.images import Size, as_images, as_rgb, check_range
from hxzoo.data.labels import (
    as_labels,
    as_rows,
    by_name_or_number,
    clean_name,
    encode,
    in_order,
    name_of,
    places_in,
    refuse_lookalikes,
)
from hxzoo.data.levels import Levels, UnknownDepthError
from hxzoo.data.listing import Listing
from hxzoo.data.masks import Mask
from hxzoo.data.reader import Reader

_CHECKED_AT_ONCE, _NAMED = 128, 20


@dataclass(frozen=True)
class Source:
    """Examples: `read(keys[i])` is an image, and `labels[i]` its label.

    Attributes:
        size: that of all the images, if it is known.
        kind: whether the keys are files, or stand for arrays in memory, or for anything else.
        checked: which examples `check` has read, if there is anything to check.
        indices: each example's place in the source that this one was taken from.
        reader: what decodes the files.
    """

    keys: Sequence[Any]
    read: Callable[[Any], Image.Image | np.ndarray]
    labels: np.ndarray | None = None
    class_names: list[str] | None = None
    size: Size | None = None
    kind: Literal["files", "arrays", "records"] = "records"
    checked: np.ndarray | None = None
    groups: np.ndarray | None = None
    masks: list[Mask | None] | None = None
    columns: dict[str, list[str]] | None = None
    indices: np.ndarray | None = None
    reader: Reader | None = None

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, indices: Any) -> "Source":
        """The examples at a slice, a mask or a list of indices."""
        places = np.arange(len(self))[indices]

        def part(values: Any) -> Any:
            if isinstance(values, np.ndarray):
                return values[places]
            return None if values is None else [values[i] for i in places]

        names = ("keys", "labels", "checked", "groups", "masks")
        return replace(
            self,
            **{name: part(getattr(self, name)) for name in names},
            columns=self.columns and {name: part(cells) for name, cells in self.columns.items()},
            indices=places if self.indices is None else self.indices[places],
        )

    def name(self, index: int) -> str:
        """What a message calls an example."""
        key = self.keys[index]
        return key if isinstance(key, str) else f"example {key}"

    def mask(self, index: int, image: Image.Image | np.ndarray) -> Image.Image | None:
        """The mask of an example whose image has been read, at that image's size."""
        if self.masks is None or (mask := self.masks[index]) is None:
            return None
        return masks.read(mask, image, self.name(index))

    def annotated(self, names: Iterable[object] | None, drawn: Iterable[Any] | None) -> "Source":
        """With the groups and the masks that a user gives, if any."""
        changes: dict[str, Any] = {}
        if names is not None:
            changes["groups"] = groups.given(names)
        if drawn is not None:
            changes["masks"] = masks.listed(drawn)
        for name, values in changes.items():
            if len(values) != len(self):
                raise ValueError(f"There are {len(self)} images but {len(values)} {name}.")
        if drawn is not None:
            changes["checked"] = np.zeros(len(self), bool)
        return replace(self, **changes)

    def with_levels(self, known: Levels | None, bit_depth: int | None = None) -> "Source":
        if not self.reader or (reader := self.reader.with_levels(known, bit_depth)) is self.reader:
            return self
        return replace(self, read=reader, reader=reader, checked=np.zeros(len(self), bool))

    def _fault(self, index: int) -> Exception | None:
        try:
            if self.masks and self.masks[index] is not None:
                self.mask(index, self.read(self.keys[index]))
            elif self.reader:
                self.reader(self.keys[index], quick=True)
        except (ValueError, FileNotFoundError) as error:
            if not isinstance(error.__cause__, UnknownDepthError):  # a model may yet know it
                return type(error)(str(error))  # without the traceback, which holds the image
        return None

    def check(self, threads: int | None = None) -> None:
        """Read every file and mask once, and name those that are broken."""
        if self.checked is None or self.checked.all():
            return

        def faults(indices: np.ndarray) -> list[Exception]:
            return [fault for i in indices if (fault := self._fault(i))]

        unread = np.flatnonzero(~self.checked)
        parts = np.array_split(unread, -(-len(unread) // _CHECKED_AT_ONCE))
        errors = []
        with progress.bar("Checking", len(unread)) as bar:
            for part, found in zip(parts, thread_pool(threads).map(faults, parts), strict=True):
                errors += found
                bar.update(len(part))
        if len(errors) == 1:
            raise errors[0]
        if errors:
            lines = [*map(str, errors[:_NAMED]), *["and more"] * (len(errors) > _NAMED)]
            raise ValueError("\n  ".join([f"{len(errors)} images cannot be read:", *lines]))
        self.checked[:] = True

    def relabelled(self, class_names: Sequence[str], aliases: Mapping[str, str]) -> "Source | None":
        """With labels that index `class_names`, or None if an example's class is not there."""
        names = list(class_names)
        if self.labels is None:
            return self
        if not self.class_names:
            labels = as_labels(by_name_or_number(self.labels, names), len(names))
            return replace(self, labels=labels, class_names=names)
        places = places_in(names, [aliases.get(name, name) for name in self.class_names])
        if self.labels.ndim == 2:
            labels = (self.labels @ as_rows(places, len(names))).clip(max=1)
            used = self.labels.any(axis=0)
        else:
            labels, used = places[self.labels], self.labels
        if (places[used] < 0).any():
            return None
        if len(names) == 1:
            labels = as_rows(labels, 1)  # a single logit has a target, not a class number
        return replace(self, labels=labels, class_names=names)

    def with_class_names(self, class_names: Sequence[str]) -> "Source":
        """Put the classes in this order, or name those that are only numbers."""
        names = list(map(str, class_names))
        if self.labels is None:
            return self
        if not self.class_names:
            return replace(self, labels=as_labels(self.labels, len(names)), class_names=names)
        found = self.relabelled(names, {})
        if found is None and (places_in(names, self.class_names) < 0).all():
            found = self.relabelled(names, {str(i): name for i, name in enumerate(names)})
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


def find(
    source: str | os.PathLike[str],
    split: str | None = None,
    label_columns: str | Sequence[str] | None = None,
    **choices: Any,
) -> Source:
    """The examples of a folder, a table, an archive, an image file or a named set.

    Args:
        **choices: the other `columns.Options`.
    """
    options, path = Options(label_columns, **choices), _local(source)
    if path and sheets.is_table(path):
        listing = tables.read(path, split, options)
        if not options.mask_column and options.mask_column is not False and not listing.masks:
            listing = replace(listing, masks=locating.mirrored_masks(listing, path.parent, False))
        return _of_listing(listing, False if options.group_column is False else None, path)
    refuse_columns(replace(options, group_column=None) if path and path.is_dir() else options)
    if path is None:
        return Source(*tfds.read(os.fspath(source), split))
    if archives.is_archive(path):
        images, labels, names = archives.read(path, split)
        return replace(from_arrays(images, labels), class_names=names)
    if not path.is_dir():
        if split:
            raise ValueError(f"{path} is one image, and has no splits. Received: {split=}")
        return from_files([path])
    listing = folders.read(path, split)
    if options.mask_column is not False:
        listing = replace(listing, masks=locating.mirrored_masks(listing, path, True))
    return _of_listing(listing, options.group_column, path)


def refuse_columns(options: Options) -> None:
    if given := {name: value for name, value in asdict(options).items() if value}:
        raise ValueError(
            f"Only a table has columns, and these images are in none. Received: {given}"
        )


def labelled_splits(
    source: str | os.PathLike[str], label_columns: str | Sequence[str] | None = None, **choices: Any
) -> list[str]:
    """The usual names of the splits that have labels. The arguments are those of `find`."""
    if (path := _local(source)) is None:
        return tfds.labelled_splits(os.fspath(source))
    if sheets.is_table(path):
        return tables.labelled_splits(path, Options(label_columns, **choices))
    if archives.is_archive(path):
        return list(archives.labelled_splits(path))
    return folders.labelled_splits(path) if path.is_dir() else []


def everything(path: str | os.PathLike[str], path_column: str | None = None) -> Source:
    """An image file itself, or every image under a folder or in a table, whatever its split."""
    path = _existing(path)
    if sheets.is_table(path):
        return _of_listing(tables.everything(path, Options(path_column=path_column)), False, path)
    if not (files := list(folders.image_files(path)) if path.is_dir() else [str(path)]):
        raise ValueError(f"There are no images in {path}")
    return from_files(files, group_column=False)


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
    """Images (B, H, W, 3 or 1), which may be a memory map."""
    images = as_images(images)
    labels, names = _labels_for(images, labels)
    size = images.shape[1:3]
    return Source(range(len(images)), images.__getitem__, labels, names, size, "arrays")


def from_images(images: Sequence[Any], labels: Any = None) -> Source:
    """Pillow images or arrays (H, W[, C]), each of its own size."""
    arrays = [image for image in images if not isinstance(image, Image.Image)]
    reader = Reader(lambda: [image for image in images if isinstance(image, Image.Image)])
    rgb = [
        reader(x) if isinstance(x, Image.Image) else as_rgb(np.atleast_3d(x)[None])[0]
        for x in images
    ]
    if arrays:  # as a whole, since one image may be nearly black
        check_range(np.array([(image.min(), image.max()) for image in arrays]))
    return Source(range(len(rgb)), rgb.__getitem__, *_labels_for(rgb, labels), kind="arrays")


def from_files(
    paths: Sequence[Any], labels: Any = None, group_column: str | Literal[False] | None = None
) -> Source:
    """Image files, in the order given."""
    files = [os.path.expanduser(path) for path in paths]
    listing = Listing(files, lambda: {"": files}, *_labels_for(files, labels))
    return _of_listing(listing, group_column, "The list of files")


def _of_listing(listing: Listing, keyword: str | Literal[False] | None, where: object) -> Source:
    """Where the listing has no groups, DICOM files have theirs under `keyword`."""
    found = listing.groups
    if found is None and keyword is not False:
        found = groups.of_dicom(listing, keyword or dicom.PATIENT, where)
        if keyword and found is None:
            raise ValueError(f"{where} has no DICOM files that differ in a {keyword!r}.")
    reader = Reader(lambda: list({*listing.files}.union(*listing.splits().values())))
    return Source(
        listing.files,
        reader,
        listing.labels,
        listing.class_names,
        kind="files",
        checked=np.zeros(len(listing.files), bool),
        groups=found,
        masks=listing.masks,
        columns=listing.columns,
        reader=reader,
    )


def _labels_for(images: Any, labels: Any) -> tuple[np.ndarray | None, list[str] | None]:
    """The labels, and the class names if they were given by name."""
    if labels is None:
        return None, None
    if len(labels) != len(images):
        raise ValueError(f"There are {len(images)} images but {len(labels)} labels.")
    if (columns := getattr(labels, "columns", None)) is not None and len(columns) > 1:
        return as_labels(labels), [clean_name(str(name)) for name in columns]  # a data frame
    values = np.asarray(labels)
    if values.dtype.kind not in "OSU" or values.size != len(values):
        return as_labels(values.tolist() if values.dtype == object else values), None
    items = np.asarray(labels, object).ravel().tolist()
    if not any(isinstance(item, str | bytes) for item in items):
        return as_labels(items), None
    named = [name_of(item) for item in items]
    if "" in named:
        raise ValueError(f"Example {named.index('')} has no label.")
    names = in_order(named)
    refuse_lookalikes(names, "The list of labels")
    return encode([[name] for name in named], names), names
