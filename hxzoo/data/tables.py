"""Tables of images, with their labels and splits."""

import functools
import os
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from hxzoo.data import sheets, splits
from hxzoo.data.decoding import SUFFIXES
from hxzoo.data.folders import image_files
from hxzoo.data.labels import clean_name, encode, fold, in_order, refuse_lookalikes
from hxzoo.data.sheets import Sheet, key

# What the columns may be called, the likeliest first.
_LABEL_COLUMNS = (
    r"labels?\d*",
    r"(class|category|label)name|class(es)?|categor(y|ies)|tags?|diagnos[ie]s|dx|findings?"
    r"|findinglabels",
    r"targets?|y",
)
_SPLIT_COLUMNS = ("split|subset|partition|isvalid", "set|phase|usage")
_OTHER_COLUMNS = r"|id|index|unnamed0|notes?|remarks?|comments?"
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-"}
_FLAGS = dict.fromkeys(("1", "1,0", "true", "yes", "y", "x"), True)
_FLAGS |= dict.fromkeys(("0", "0,0", "false", "no", "n", ""), False)


@dataclass(slots=True)
class _Entry:
    where: str
    row: int
    image: str
    split: str | None
    labels: list[str]

    def __str__(self) -> str:
        return f"{self.where}, row {self.row}"


def labelled_splits(path: Path, label_columns: Sequence[str] | None = None) -> list[str]:
    return sorted({e.split for e in _entries(path, label_columns)[0] if e.split and e.labels})


def all_files(path: Path) -> list[str]:
    """The images of every split, in the table's order."""
    entries = [entry for sheet in sheets.read(path) for entry in _unlabelled(sheet)]
    return _locate(list({_spelling(entry.image): entry for entry in entries}.values()), path.parent)


def read(
    path: Path, split: str | None, label_columns: Sequence[str] | None = None
) -> tuple[list[str], np.ndarray | None, list[str] | None]:
    """The files of a split, with their labels and the class names if it has labels."""
    entries, flags = _entries(path, label_columns)
    entries = everything = _merged(entries)
    if (available := {entry.split for entry in entries if entry.split}) or split:
        chosen = splits.choose(split, available, path)
        entries = [entry for entry in entries if entry.split == chosen]
    if not any(entry.labels for entry in entries):
        return _locate(entries, path.parent), None, None
    several = bool(flags) or any(len(entry.labels) > 1 for entry in everything)
    if not several and (bare := [entry for entry in entries if not entry.labels]):
        raise ValueError(
            f"{bare[0]}: {bare[0].image} has no label. Label or remove all {len(bare)} such rows."
        )
    # Classes of the other splits count too, so that a label means the same in all of them.
    for other in _sibling_splits(path):
        everything = everything + _entries(other, label_columns)[0]
    names = in_order([*flags, *(name for entry in everything for name in entry.labels)])
    refuse_lookalikes(names, path)
    return _locate(entries, path.parent), encode([e.labels for e in entries], names), names


def _sibling_splits(path: Path) -> list[Path]:
    """The likes of val.csv, beside a train.csv."""
    if splits.usual_name(path.stem) not in splits.USUAL:
        return []
    others = (other for other in path.parent.glob(f"[!.]*{path.suffix}") if other.name != path.name)
    return [other for other in others if splits.usual_name(other.stem) in splits.USUAL]


def _entries(path: Path, label_columns: Sequence[str] | None) -> tuple[list[_Entry], list[str]]:
    """Every row, and the names of the classes if they have a column each."""
    found, entries = sheets.read(path), []
    if len(found) > 1 and any(splits.usual_name(s.name) not in splits.USUAL for s in found):
        raise ValueError(
            f"{path} lists images on the sheets {[sheet.name for sheet in found]}. "
            "Keep one, or call them train, val and test."
        )
    for sheet in found:
        rows, split_column = _unlabelled(sheet), _column(sheet, _SPLIT_COLUMNS)[:1]
        columns, is_flags = _label_columns(sheet, label_columns, split_column)
        labels = (_flagged if is_flags else _named)(sheet, columns)
        for entry, (_, cells), names in zip(rows, sheet.rows, labels, strict=True):
            entry.labels = names
            if split_column:
                entry.split = _split(entry, sheet.header[split_column[0]], cells[split_column[0]])
            elif len(found) > 1:
                entry.split = splits.usual_name(sheet.name)
        entries += rows
    return entries, [sheet.header[i] for i in columns] if is_flags else []


def _unlabelled(sheet: Sheet) -> list[_Entry]:
    return [_Entry(sheet.where, n, cells[sheet.image_column], None, []) for n, cells in sheet.rows]


def _split(entry: _Entry, heading: str, cell: str) -> str:
    if not cell:
        raise ValueError(f"{entry}: its {heading} is empty. Put train, val or test there.")
    if key(heading) == "isvalid" and fold(cell) in _FLAGS:
        return "val" if _FLAGS[fold(cell)] else "train"
    return splits.usual_name(cell)


def _column(sheet: Sheet, patterns: Sequence[str]) -> list[int]:
    """The columns whose names fit the first pattern that any fits."""
    keys = [(i, key(name)) for i, name in enumerate(sheet.header) if i != sheet.image_column]
    matches = ([i for i, name in keys if re.fullmatch(pattern, name)] for pattern in patterns)
    return next(filter(None, matches), [])


def _label_columns(
    sheet: Sheet, chosen: Sequence[str] | None, taken: list[int]
) -> tuple[list[int], bool]:
    """The columns that hold labels, and whether each of them is a class to tick."""
    keys = [key(name) for name in sheet.header]
    if chosen:
        if absent := [name for name in chosen if key(name) not in keys]:
            raise ValueError(f"{sheet.where} has no column {absent[0]!r}. It has: {sheet.header}")
        columns = [keys.index(key(name)) for name in chosen]
    else:
        rest = [i for i in range(len(keys)) if i not in (sheet.image_column, *taken)]
        if any(keys):
            rest = [i for i in rest if not re.fullmatch(_OTHER_COLUMNS, keys[i])]
        columns = _column(sheet, _LABEL_COLUMNS) or rest
    # Going by most of a column's cells lets an error name the row of an odd one.
    flags = (sum(fold(_value(cells[i])) in _FLAGS for _, cells in sheet.rows) for i in columns)
    ticks = all(2 * count > len(sheet.rows) for count in flags)
    numbered = len({keys[i] for i in columns}) == len(columns)
    numbered &= all(re.fullmatch(r"labels?\d*", keys[i]) for i in columns)
    if len(columns) <= 1 or (numbered and not ticks):
        return columns, False
    if not (chosen or (ticks and all(keys[i] for i in columns))):
        raise ValueError(
            f"In {sheet.where}, any of the columns {[sheet.header[i] for i in columns]} could hold "
            "the labels. Call one `label`, or choose with `label_columns` (--label-column)."
        )
    return columns, True


def _value(cell: str) -> str:
    """A cell as a name. Programs export the number 1 as 1.0 and as 1.0e+00 too."""
    text = clean_name(cell)
    if re.fullmatch(r"\d+\.0+|\d(\.\d+)?[eE]\+?\d\d?", text) and float(text).is_integer():
        return str(int(float(text)))
    return unicodedata.normalize("NFKC", text) if text.isdecimal() else text


def _flagged(sheet: Sheet, columns: list[int]) -> list[list[str]]:
    def ticked(number: int, cells: list[str], column: int) -> bool:
        if (value := fold(_value(cells[column]))) not in _FLAGS:
            raise ValueError(
                f"{sheet.where}, row {number}: {sheet.header[column]} is {cells[column]!r}. "
                "A class's own column holds 1 or 0."
            )
        return _FLAGS[value]

    for i in columns:
        gaps = [number for number, cells in sheet.rows if not cells[i]]
        if gaps and any(cells[i] and not ticked(n, cells, i) for n, cells in sheet.rows):
            warnings.warn(
                f"{sheet.where}, row {gaps[0]}: {sheet.header[i]} is empty, which counts as 0. "
                f"Rows like it: {len(gaps)}.",
                stacklevel=2,
            )
    return [[sheet.header[i] for i in columns if ticked(*row, i)] for row in sheet.rows]


def _named(sheet: Sheet, columns: list[int]) -> list[list[str]]:
    """Semicolons and bars part labels. So do commas, unless they could be part of a name."""
    alone = {_value(cells[i]) for _, cells in sheet.rows for i in columns}

    @functools.cache
    def names(cell: str, column: int) -> list[str]:
        text = _value(cell)
        if text.startswith("[") and text.endswith("]"):  # a list, as pandas writes it
            parts = [part.strip(" '\"") for part in text[1:-1].split(",")]
        else:
            parts = [part.strip() for part in re.split("[;|,]", text)]
            plural = re.search("(labels|classes|ies|tags|ses|ings)$", key(sheet.header[column]))
            if re.search("[;|]", text) or not (plural or alone.issuperset(parts)):
                parts = [part.strip() for part in re.split("[;|]", text)]
        return [part for part in parts if part.casefold() not in _MISSING]

    listed = ([name for i in columns for name in names(cells[i], i)] for _, cells in sheet.rows)
    return [list(dict.fromkeys(found)) for found in listed]


def _spelling(image: str) -> str:
    return os.path.normpath(unicodedata.normalize("NFC", image).replace("\\", "/"))


def _merged(entries: list[_Entry]) -> list[_Entry]:
    """One entry an image, with the labels of all its rows."""
    merged: dict[str, _Entry] = {}
    repeats = []
    for entry in entries:
        if not entry.image:
            raise ValueError(f"{entry} names no image.")
        first = merged.setdefault(_spelling(entry.image), entry)
        if first.split != entry.split:
            raise ValueError(
                f"{entry}: {entry.image} is in {entry.split}, but row {first.row} has it in "
                f"{first.split}. An image belongs to one split."
            )
        if more := [name for name in entry.labels if name not in first.labels]:
            first.labels = first.labels + more
            repeats.append(entry)
    if repeats:
        warnings.warn(
            f"{repeats[0]}: {repeats[0].image} is listed again, so it gets the labels of all its "
            f"rows. Rows like it: {len(repeats)}.",
            stacklevel=2,
        )
    return list(merged.values())


def _parts(path: str) -> tuple[str, ...]:
    return tuple(_spelling(path).casefold().split("/"))


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if name.endswith(SUFFIXES) else name


def _locate(entries: list[_Entry], root: Path) -> list[str]:
    """Each entry's file: at its path from `root`, or else the one image below that fits it."""

    @functools.cache
    def by_stem() -> dict[str, list[tuple[tuple[str, ...], str]]]:
        index = defaultdict(list)
        for file in image_files(root, quiet=True):
            parts = _parts(os.path.relpath(file, root))
            index[_stem(parts[-1])].append((parts, file))
        return index

    def matches(image: str) -> list[str]:
        if os.path.isfile(file := os.path.join(root, image.replace("\\", "/"))):
            return [file]
        given, found = _parts(image), []
        moved = bool(PureWindowsPath(image).root)  # a whole path, from another computer
        for parts, file in by_stem().get(_stem(given[-1]), ()):
            parts = parts if parts[-1] == given[-1] else (*parts[:-1], _stem(parts[-1]))
            if parts[-len(given) :] == given or (moved and given[-len(parts) :] == parts):
                found.append(file)
        return found

    located: dict[str, _Entry] = {}
    missing = []
    for entry in entries:
        files = matches(entry.image)
        if len(files) > 1:
            raise ValueError(f"{entry}: {entry.image} could be {' or '.join(files[:2])}.")
        if not files:
            missing.append(entry)
        elif (first := located.setdefault(files[0], entry)) is not entry:
            raise ValueError(f"{entry}: {entry.image} is the same file as row {first.row}'s.")
    if missing:
        raise FileNotFoundError(
            f"{missing[0]}: there is no image {missing[0].image!r} under {root.absolute()}. "
            f"Rows without their file: {len(missing)} of {len(entries)}."
        )
    return list(located)
