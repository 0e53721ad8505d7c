"""Folders laid out as `[split/]class/file`."""

import functools
import os
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hxzoo.data import splits
from hxzoo.data.decoding import is_image
from hxzoo.data.labels import clean_name, in_order, refuse_lookalikes
from hxzoo.data.listing import Listing
from hxzoo.data.masks import looks_like_one

MASKS = ("masks", "Masks", "MASKS")
_HIDDEN = (".", "__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "~$", "Icon\r")
# Files that are plainly no images. Any other that is skipped gets a warning.
_STRAY = (
    *(".txt", ".md", ".csv", ".tsv", ".xls", ".xlsx", ".ods", ".json", ".xml", ".xmp", ".aae"),
    *(".yaml", ".yml", ".ini", ".db", ".log", ".html", ".docx", ".py", ".ipynb", ".lnk"),
    *("dicomdir", "license", "readme", ":zone.identifier"),
)


def _entries(folder: str | Path, masks: bool = False) -> Iterator[tuple[str, bool]]:
    """The visible paths in a folder, in one order on every system, and whether each is a folder."""
    with os.scandir(folder) as entries:
        found = {e.name: e.is_dir() for e in entries if not e.name.startswith(_HIDDEN)}
    for name in sorted(found, key=lambda name: unicodedata.normalize("NFC", name)):
        if masks or name not in MASKS or not holds_masks(Path(folder, name)):
            yield os.path.join(folder, name), found[name]


def holds_masks(folder: Path) -> bool:
    """Whether this is a folder `masks`, and not a class of photos that is called so."""
    if folder.name not in MASKS or not folder.is_dir():
        return False
    beside = {path.name.casefold() for path in folder.parent.iterdir()}
    return "images" in beside or not (first := _loose(folder)) or looks_like_one(first)


def _files(folder: str | Path, masks: bool, above: tuple[Path, ...] = ()) -> Iterator[str]:
    real = Path(folder).resolve()
    if not any(path.is_relative_to(real) for path in above):  # a link back up
        for path, is_folder in _entries(folder, masks):
            yield from _files(path, masks, (*above, real)) if is_folder else [path]


def image_files(folder: str | Path, quiet: bool = False, masks: bool = False) -> Iterator[str]:
    """Every image file under `folder`, sorted, less hidden ones and, by default, masks."""
    skipped = []
    for path in _files(folder, masks):
        if is_image(path):
            yield path
        elif not path.lower().endswith(_STRAY):
            skipped.append(path)
    if skipped and not quiet:
        more = f" and {len(skipped) - 3} more" if len(skipped) > 3 else ""
        warnings.warn(
            f"Left out, as not in an image format that hxzoo reads: {', '.join(skipped[:3])}{more}",
            stacklevel=2,
        )


def _filled(folder: Path) -> list[Path]:
    """The subfolders that hold an image, at any depth."""
    folders = (Path(path) for path, is_folder in _entries(folder) if is_folder)
    return [path for path in folders if any(image_files(path, quiet=True))]


def _loose(folder: Path) -> str | None:
    """The first image that lies in `folder` itself."""
    return next((p for p, is_folder in _entries(folder) if not is_folder and is_image(p)), None)


def _unwrapped(folder: Path) -> Path:
    """Step into the lone folder that unpacking an archive leaves, or that lies beside `masks`."""
    inner, names = _filled(folder), [folder.name]
    names += ["images", "Images"] * any((folder / name).is_dir() for name in MASKS)
    wraps = len(inner) == 1 and (inner[0].name in names or splits_of(inner[0]))
    return _unwrapped(inner[0]) if wraps and not _loose(folder) else folder


def splits_of(root: Path) -> dict[str, Path]:
    """The folders of `root` by their split's usual name, if it is laid out in splits."""
    folders = _filled(root)
    usual = [path for path in folders if splits.usual_name(path.name) in splits.USUAL]
    # One class among others may be called "train" or "valid" too. It holds images, not classes.
    lone = len(usual) == 1 < len(folders)
    if not usual or (lone and _loose(usual[0]) and len(_filled(usual[0])) < 2):
        return {}
    found: dict[str, Path] = {}
    for path in folders:
        if (other := found.setdefault(splits.usual_name(path.name), path)) != path:
            raise ValueError(f"{other} and {path} name the same split. Merge them, or rename one.")
    return found


def labelled_splits(root: Path) -> list[str]:
    return [name for name, path in splits_of(_unwrapped(root)).items() if _filled(_unwrapped(path))]


def read(root: Path, split: str | None) -> Listing:
    """The files of a split, with their labels and the class names if there are class folders."""
    outer, root = root, _unwrapped(root)
    parts, folder = splits_of(root), root
    if parts or split:
        folder = _unwrapped(parts[splits.choose(split, parts, root)])
    elif splits.usual_name(outer.resolve().name) in splits.USUAL:
        parts = _sibling_splits(outer.resolve().parent)

    @functools.cache
    def files_by_split() -> dict[str, list[str]]:
        return {k: list(image_files(v, quiet=True)) for k, v in (parts or {"": folder}).items()}

    classes, loose = _filled(folder), _loose(folder)
    if not classes:
        if not (files := list(image_files(folder))):
            raise ValueError(f"There are no images in {folder}")
        return Listing(files, files_by_split)
    if loose:
        raise ValueError(
            f"{loose} lies beside the class folders, so it has no class. Move it; or, if the "
            "images have no labels, pass a list of their files."
        )
    # Classes of the other splits count too, so that a label means the same in all of them.
    others = [_filled(_unwrapped(parts[name])) for name in splits.USUAL if name in parts]
    groups = [{clean_name(path.name) for path in group} for group in (classes, *others)]
    names = in_order(set().union(*groups))
    if set(names) not in groups:
        refuse_lookalikes(names, root)
    files, labels = [], []
    for path in classes:
        found = list(image_files(path))
        files += found
        labels.append(np.full(len(found), names.index(clean_name(path.name)), "int32"))
    return Listing(files, files_by_split, np.concatenate(labels), names)


def _sibling_splits(parent: Path) -> dict[str, Path]:
    """The usual splits in `parent`, whose other folders are none of our business."""
    named = {splits.usual_name(Path(p).name): Path(p) for p, is_dir in _entries(parent) if is_dir}
    return {name: named[name] for name in splits.USUAL if name in named}
