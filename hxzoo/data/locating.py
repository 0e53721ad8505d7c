"""Finding the file that a table's cell means, and the image that a mask file belongs to."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from hxzoo.data import folders, splits
from hxzoo.data.decoding import SUFFIXES
from hxzoo.data.listing import Listing
from hxzoo.data.masks import Mask

_Index = dict[str, list[tuple[tuple[str, ...], str]]]


def spelling(path: str) -> str:
    """The same for a path as Windows, macOS and Linux write it."""
    return os.path.normpath(unicodedata.normalize("NFC", path).replace("\\", "/"))


def _parts(path: str) -> tuple[str, ...]:
    return tuple(spelling(path).casefold().split("/"))


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if name.endswith(SUFFIXES) else name


def _by_stem(files: Iterable[str], root: str | Path) -> _Index:
    index = defaultdict(list)
    for file in files:
        parts = _parts(os.path.relpath(file, root))
        index[_stem(parts[-1])].append((parts, file))
    return index


class Locator:
    """The files below a table's folder."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @functools.cached_property
    def _index(self) -> _Index:
        return _by_stem(folders.image_files(self.root, quiet=True, masks=True), self.root)

    def fits(self, cell: str, mask: bool = False) -> list[str]:
        """The file at that path, or else those whose paths end like it."""
        for spelt in (cell, *(unicodedata.normalize(form, cell) for form in ("NFC", "NFD"))):
            if os.path.isfile(file := os.path.join(self.root, spelt.replace("\\", "/"))):
                return [file]
        given, found = _parts(cell), []
        moved = bool(PureWindowsPath(cell).root)  # a whole path, from another computer
        for parts, file in self._index.get(_stem(given[-1]), ()):
            parts = parts if parts[-1] == given[-1] else (*parts[:-1], _stem(parts[-1]))
            if parts[-len(given) :] == given or (moved and given[-len(parts) :] == parts):
                found.append((file, self._is_drawn(file)))
        wanted = [file for file, drawn in found if drawn == mask]
        return wanted or [file for file, _ in found if mask]

    def _is_drawn(self, file: str) -> bool:
        return any(
            folders.holds_masks(self.root / p) for p in Path(file).relative_to(self.root).parents
        )


def mirrored_masks(listing: Listing, root: Path, complete: bool) -> list[Mask | None] | None:
    """Each image's file in a folder `masks` that lies beside the images, or above them.

    Args:
        complete: whether every image below `root` is listed, so that a mask of none is a mistake.
    """
    top = root = Path(os.path.abspath(root))
    while top.name.casefold() == "images" or splits.usual_name(top.name) in splits.USUAL:
        top = top.parent
    homes = {Path(os.path.abspath(home)) for home in set(map(os.path.dirname, listing.files))}
    above = {p for home in homes for p in (home, *home.parents) if p.is_relative_to(top)}
    stores = [p / n for p in sorted(above) for n in folders.MASKS if folders.holds_masks(p / n)]
    if not stores:
        return None
    images = _by_stem({file for files in listing.splits().values() for file in files}, top)
    found: dict[str, str] = {}
    for store in stores:
        for mask in folders.image_files(store):
            fits = _images_of(Path(mask), store, top, images)
            if len(fits) > 1 or (not fits and complete and store.is_relative_to(root)):
                whose = " or ".join(sorted(fits)[:2]) or "no image: none has its name"
                raise ValueError(
                    f"The mask {mask} could belong to {whose}. Lay {store} out as the images are, "
                    "or pass `masks=False`."
                )
            for image in fits:
                if not os.path.samefile(other := found.setdefault(image, mask), mask):
                    raise ValueError(f"{image} has two masks: {other} and {mask}.")
    return [found.get(os.path.abspath(file)) for file in listing.files] if found else None


def _images_of(mask: Path, store: Path, top: Path, images: _Index) -> set[str]:
    """Those at the mask's own place beside `store`, or else those whose paths end like its."""
    *inner, name = _parts(str(mask.relative_to(store)))
    base = [part for part in _parts(str(store.parent.relative_to(top))) if part != "."]
    stem = _stem(name)
    stem = stem if stem in images else _stem(re.sub(r"[-_ .](mask|seg|segmentation)$", "", stem))
    exact: set[str] = set()
    ending: set[str] = set()
    for (*home, _), file in images.get(stem, ()):
        below = [part for part in home[len(base) :] if part != "images"]
        if home[: len(base)] == base and below[max(len(below) - len(inner), 0) :] == inner:
            (exact if below == inner else ending).add(os.path.abspath(file))
    return exact or ending
