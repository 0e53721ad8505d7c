"""The cells of a CSV file or a spreadsheet, and where in them the table of images lies."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hxzoo.data.decoding import SUFFIXES
from hxzoo.data.labels import clean_name, fold

_TEXT, _WORKBOOKS = (".csv", ".tsv", ".txt"), (".xlsx", ".xlsm", ".xls", ".ods")
_TOP = 50  # the rows within which a table starts
_IMAGE = "(image|img|photo|picture|scan)"
_IMAGE_HEADINGS = (  # the likeliest first
    f"{_IMAGE}?(file|full|rel|relative)?paths?",
    f"{_IMAGE}?(f|file)names?|{_IMAGE}?files?",
    f"{_IMAGE}(name|id|index)?s?",
    "id(code)?|name",
)
NAME_IT = "Name the heading over the images with `path_column` (--path-column)."

Row = tuple[int, list[str]]
"""A row's number as an editor shows it, and its cells."""


@dataclass(frozen=True)
class Sheet:
    """A table with all rows as wide as its `header`, which is blank if the file has none."""

    name: str
    where: str
    header: list[str]
    rows: list[Row]
    image_column: int

    def cells(self, column: int) -> list[str]:
        return [cells[column] for _, cells in self.rows]


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (*_TEXT, *_WORKBOOKS) and not path.is_dir()


def is_file(cell: str) -> bool:
    return cell.lower().endswith(SUFFIXES)


def is_known(heading: str) -> bool:
    """Whether this is one of the usual headings over images."""
    return bool(fitting([heading], *_IMAGE_HEADINGS))


def key(heading: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", fold(heading))


def fitting(header: Sequence[str], *patterns: str) -> list[int]:
    """The columns whose headings fit the first pattern that any fits."""
    keys = list(enumerate(map(key, header)))
    return next(filter(None, ([i for i, k in keys if re.fullmatch(p, k)] for p in patterns)), [])


def read(path: Path, path_column: str | None = None, mask_column: object = None) -> list[Sheet]:
    """Each sheet that holds a table of images."""
    headings = [key(path_column)] if path_column else _IMAGE_HEADINGS
    grids = {"": _text_rows(path, headings)} if path.suffix.lower() in _TEXT else _workbook(path)
    found = (
        _table(path, name, rows, headings, key(str(mask_column))) for name, rows in grids.items()
    )
    if not (sheets := [sheet for sheet in found if sheet]):
        raise ValueError(
            f"{path} lists no images. It needs a column `{path_column or 'path'}`, with a row for "
            f"each image file. {NAME_IT}"
        )
    return sheets


def _text_rows(path: Path, headings: Sequence[str]) -> list[Row]:
    try:
        text = path.read_text("utf-8-sig").replace("\0", "")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ValueError(
            f'{path}, row {line}, is not UTF-8 text. Save it as "CSV UTF-8", or as .xlsx.'
        ) from None

    def parse(mark: str, strict: bool = False) -> Any:
        return csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True, strict=strict)

    def width(mark: str) -> int:
        rows = _filled(itertools.islice(parse(mark), _TOP))
        return 0 if (start := _start(rows, headings)) is None else _width(rows[max(start - 1, 0)])

    try:
        return _filled(parse(max(",;\t|", key=width), strict=True))
    except csv.Error as error:
        raise ValueError(f"{path} has a quotation mark out of place: {error}") from None


def _workbook(path: Path) -> dict[str, list[Row]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = (book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names)
        return {sheet.name: _filled(sheet.to_python(skip_empty_area=False)) for sheet in sheets}
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read as a spreadsheet: {error}") from None


def _filled(grid: Iterable[list[Any]]) -> list[Row]:
    def text(cell: Any) -> str:
        cell = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
        return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell  # no formula

    rows = ((number, list(map(text, cells))) for number, cells in enumerate(grid, 1))
    return [row for row in rows if any(row[1])]


def _width(row: Row) -> int:
    return sum(map(bool, row[1]))


def _start(rows: list[Row], headings: Sequence[str]) -> int | None:
    """The first row of data, below any titles. The row above it, if any, is the header."""
    top = rows[:_TOP]
    first = next((i for i, (_, cells) in enumerate(top) if any(map(is_file, cells))), None)
    named = [i for i, (_, cells) in enumerate(top[:first]) if fitting(cells, *headings)]
    if not named:
        return first if headings is _IMAGE_HEADINGS else None
    # Titles and rows of group names are narrower than the header, and data is no wider.
    return max(named if first is None else named[::-1], key=lambda i: _width(top[i])) + 1


def _table(
    path: Path, name: str, rows: list[Row], headings: Sequence[str], masks: str
) -> Sheet | None:
    where = f"{path}, sheet {name!r}" if name else str(path)
    if (start := _start(rows, headings)) is None:
        return None
    header = rows[start - 1][1] if start else [""] * len(rows[0][1])
    rows = [row for row in rows[start:] if row[1] != header]  # joined files repeat it
    for number, cells in rows:
        if any(cells[len(header) :]):
            raise ValueError(
                f"{where}, row {number}, has more cells than the header {header}: {cells}. "
                f"Put quotation marks around a cell that holds the delimiter. {NAME_IT}"
            )
        cells[:] = (cells + [""] * len(header))[: len(header)]
    if not rows:
        return None
    others = fitting(header, f"{masks}|.*(mask|segmentation).*")
    files = [i for i, cell in enumerate(rows[0][1]) if is_file(cell) and i not in others]
    if files and headings is _IMAGE_HEADINGS:
        found = [files[i] for i in fitting([header[i] for i in files], *headings)] or files
    else:
        found = fitting(header, *headings)
    if len(found) != 1:
        raise ValueError(f"{where} has {'several' if found else 'no'} columns of files. {NAME_IT}")
    return Sheet(name, where, [clean_name(cell) for cell in header], rows, found[0])
