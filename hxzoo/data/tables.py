"""Tables of images, with their labels, splits, groups and masks."""

import contextlib
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hxzoo.data import groups, sheets, splits
from hxzoo.data.columns import Columns, Options, value
from hxzoo.data.labels import as_rows, encode, in_order, refuse_lookalikes
from hxzoo.data.listing import Listing
from hxzoo.data.locating import Locator, spelling
from hxzoo.data.masks import Box, Mask


@dataclass(slots=True)
class _Entry:
    sheet: sheets.Sheet
    row: int
    cells: list[str]
    split: str | None = None
    labels: list[str] | None = None
    group: str = ""
    mask: str | list[Box] = ""
    writes_zeros: bool = False

    @property
    def image(self) -> str:
        return self.cells[self.sheet.image_column]

    def __str__(self) -> str:
        return f"{self.sheet.where}, row {self.row}"


def labelled_splits(path: Path, options: Options) -> list[str]:
    return sorted({e.split for e in _entries(path, options)[0] if e.split and e.labels})


def everything(path: Path, options: Options) -> Listing:
    """The images of every split, in the table's order, without their labels."""
    found = sheets.read(path, options.path_column)
    entries = _merged([_Entry(sheet, *row) for sheet in found for row in sheet.rows])
    files = _located(entries, Locator(path.parent), options)
    return Listing(files, lambda: {"": files}, columns=_cells(entries))


def read(path: Path, split: str | None, options: Options) -> Listing:
    """The images of one split."""
    rows, flags = _entries(path, options)
    entries = merged = _merged(rows)
    if (available := {entry.split for entry in entries if entry.split}) or split:
        chosen = splits.choose(split, available, path)
        entries = [entry for entry in entries if entry.split == chosen]
    sides: dict[str, list[_Entry]] = {}
    for entry in merged:
        sides.setdefault(entry.split or path.name, []).append(entry)
    for other in _sibling_splits(path):
        with contextlib.suppress(ValueError):  # its faults are named when it is opened
            sides[other.name], more = _entries(other, options)
            flags += more
    groups.refuse_parted({k: [e.group for e in v if e.group] for k, v in sides.items()}, path)
    locator = Locator(path.parent)

    def files_by_split() -> dict[str, list[str]]:
        return {k: [f for e in v for f in locator.fits(e.image)[:1]] for k, v in sides.items()}

    files = _located(entries, locator, options)
    labels, names = _labels(entries, [e for side in sides.values() for e in side], flags, path)
    drawn = [_mask(entry, locator) for entry in entries] if any(e.mask for e in rows) else None
    return Listing(files, files_by_split, labels, names, _groups(entries), drawn, _cells(entries))


def _sibling_splits(path: Path) -> list[Path]:
    """The likes of val.csv, beside a train.csv."""
    if (own := splits.usual_name(path.stem)) not in splits.USUAL:
        return []
    others = sorted(path.parent.glob(f"[!.]*{path.suffix}"))
    return [other for other in others if splits.usual_name(other.stem) in set(splits.USUAL) - {own}]


def _entries(path: Path, options: Options) -> tuple[list[_Entry], list[str]]:
    """Every row, and the names of the classes if they have a column each."""
    found, entries, flags = sheets.read(path, options.path_column, options.mask_column), [], []
    if len(found) > 1 and any(splits.usual_name(s.name) not in splits.USUAL for s in found):
        raise ValueError(
            f"{path} lists images on the sheets {[sheet.name for sheet in found]}. "
            "Keep one, or call them train, val and test."
        )
    for sheet in found:
        columns, named = Columns(sheet, options), splits.usual_name(sheet.name)
        flags += columns.flags
        for row, labels in zip(sheet.rows, columns.labels(), strict=True):
            split = columns.split_of(*row) or (named if len(found) > 1 else None)
            group = "".join(value(row[1][i]) for i in columns.group)
            group = "" if groups.is_nobody(group) else group
            mask = columns.mask_of(*row)
            entries.append(_Entry(sheet, *row, split, labels, group, mask, columns.writes_zeros))
    return entries, flags


def _merged(entries: list[_Entry]) -> list[_Entry]:
    """One entry an image, with the labels and the boxes of all its rows."""
    merged: dict[str, _Entry] = {}
    repeats = []
    for entry in entries:
        if not entry.image:
            raise ValueError(f"{entry} names no image.")
        if (first := merged.setdefault(spelling(entry.image), entry)) is entry:
            continue
        if isinstance(first.mask, list) and isinstance(entry.mask, list):
            first.mask = entry.mask = first.mask + entry.mask
        first.mask = first.mask or entry.mask
        pairs = (first.split, entry.split), (first.group, entry.group), (first.mask, entry.mask)
        for one, other in pairs:
            if other and one != other:
                raise ValueError(
                    f"{entry}: {entry.image} is in {other}, but row {first.row} has it in {one}. "
                    "An image has one split, one group and one mask."
                )
        if more := [name for name in entry.labels or [] if name not in (first.labels or [])]:
            first.labels = (first.labels or []) + more
            repeats.append(entry)
    if repeats:
        warnings.warn(
            f"{repeats[0]}: {repeats[0].image} is listed again, so it gets the labels of all its "
            f"rows. Rows like it: {len(repeats)}.",
            stacklevel=2,
        )
    return list(merged.values())


def _labels(
    entries: list[_Entry], everyone: list[_Entry], flags: list[str], path: Path
) -> tuple[np.ndarray | None, list[str] | None]:
    """The other splits count too, so that a label means the same in all of them."""
    if all(entry.labels is None for entry in entries):
        return None, None
    several = any(e.labels is not None and len(e.labels) != 1 for e in everyone)
    bare = [entry for entry in entries if entry.labels is None]
    if bare and (bare[0].writes_zeros or not (several or flags)):
        raise ValueError(
            f"{bare[0]}: {bare[0].image} has no label. Label or remove all {len(bare)} such rows."
        )
    names = in_order([*flags, *(name for entry in everyone for name in entry.labels or [])])
    refuse_lookalikes(names, path)
    labels = encode([entry.labels or [] for entry in entries], names)
    return as_rows(labels, len(names)) if several else labels, names


def _groups(entries: list[_Entry]) -> np.ndarray | None:
    if not any(entry.group for entry in entries):
        return None
    if bare := [entry for entry in entries if not entry.group]:
        raise ValueError(
            f"{bare[0]}: {bare[0].image} has no patient or group. Fill in all {len(bare)} such "
            "rows, or pass `group_column=False` (--group-column none)."
        )
    return groups.spelt_alike(entry.group for entry in entries)


def _mask(entry: _Entry, locator: Locator) -> Mask | None:
    if not entry.mask or isinstance(entry.mask, list):
        return entry.mask or None
    found = locator.fits(entry.mask, mask=True)
    if len(found) > 1:
        raise ValueError(f"{entry}: the mask {entry.mask} could be {' or '.join(found[:2])}.")
    return found[0] if found else str(locator.root / entry.mask)


def _cells(entries: list[_Entry]) -> dict[str, list[str]]:
    """The table's own columns. A blank or repeated heading gets its column's number."""
    columns: dict[str, list[str]] = {}
    places: dict[str, list[list[str]]] = {}
    for row, entry in enumerate(entries):
        if (name := entry.sheet.name) not in places:
            header, image = entry.sheet.header, entry.sheet.image_column
            headings = [
                h if h and h not in header[:i] else f"{h or 'column'} {i + 1}"
                for i, h in enumerate(header)
            ]
            headings[image] = header[image] or "path"
            places[name] = [columns.setdefault(h, [""] * len(entries)) for h in headings]
        for column, cell in zip(places[name], entry.cells, strict=True):
            column[row] = cell
    return {h: cells for h, cells in columns.items() if any(cells) or not h.startswith("column ")}


def _located(entries: list[_Entry], locator: Locator, options: Options) -> list[str]:
    sheet = entries[0].sheet
    heading = sheet.header[sheet.image_column]
    if heading and not (options.path_column or sheets.is_known(heading)) and locator.fits(heading):
        raise ValueError(f"{sheet.where} has no header above {heading}. {sheets.NAME_IT}")
    located: dict[str, _Entry] = {}
    missing = []
    for entry in entries:
        files = locator.fits(entry.image)
        if len(files) > 1:
            raise ValueError(f"{entry}: {entry.image} could be {' or '.join(files[:2])}.")
        if not files:
            missing.append(entry)
        elif (first := located.setdefault(files[0], entry)) is not entry:
            raise ValueError(f"{entry}: {entry.image} is the same file as row {first.row}'s.")
    if missing:
        raise FileNotFoundError(
            f"{missing[0]}: there is no image {missing[0].image!r} under "
            f"{locator.root.absolute()}. Rows without their file: {len(missing)} of {len(entries)}."
        )
    return list(located)
