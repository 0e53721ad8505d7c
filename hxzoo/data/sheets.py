"""The cells of a CSV file or a spreadsheet, and where in them the table of images lies."""

import csv
import io
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hxzoo.data import decoding
from hxzoo.data.labels import clean_name, fold

_TEXT, _WORKBOOKS = (".csv", ".tsv", ".txt"), (".xlsx", ".xlsm", ".xls", ".ods")
_TOP = 50  # the rows within which a table starts
# What the column of images may be called, the likeliest first.
_IMAGE = "(image|img|photo|picture|scan)"
_IMAGE_COLUMNS = (
    f"{_IMAGE}?(file|full|rel|relative)?paths?",
    f"{_IMAGE}?f(ile)?(name)s?|{_IMAGE}?files?",
    f"{_IMAGE}(name|id|index)?s?",
    "id(code)?|name",
)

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


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (*_TEXT, *_WORKBOOKS) and not path.is_dir()


def key(heading: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", fold(heading))


def read(path: Path) -> list[Sheet]:
    """Each sheet that holds a table of images."""
    if path.suffix.lower() in _TEXT:
        found = [_table("", str(path), _text_rows(path))]
    else:
        grids = _workbook_rows(path).items()
        found = [_table(name, f"{path}, sheet {name!r}", rows) for name, rows in grids]
    if not (sheets := [sheet for sheet in found if sheet]):
        raise ValueError(
            f"{path} lists no images. It needs a column `path`, with a row for each image file."
        )
    return sheets


def _text_rows(path: Path) -> list[Row]:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ValueError(
            f'{path}, row {line}, is not UTF-8 text. Save it as "CSV UTF-8", or as .xlsx.'
        ) from None

    def parse(delimiter: str, strict: bool = False) -> Any:
        lines = io.StringIO(text.replace("\0", ""))
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)

    def width(delimiter: str) -> int:
        rows = _filled(itertools.islice(parse(delimiter), _TOP))
        start = _start(rows)
        return 0 if start is None else _width(rows[max(start - 1, 0)])

    try:
        return _filled(parse(max(",;\t|", key=width), strict=True))
    except csv.Error as error:
        raise ValueError(f"{path} has a quotation mark out of place: {error}") from None


def _workbook_rows(path: Path) -> dict[str, list[Row]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = (
            book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names
        )
        return {sheet.name: _filled(sheet.to_python(skip_empty_area=False)) for sheet in sheets}
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read as a spreadsheet: {error}") from None


def _filled(grid: Iterable[list[Any]]) -> list[Row]:
    def text(cell: Any) -> str:
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()

    rows = ((number, list(map(text, cells))) for number, cells in enumerate(grid, 1))
    return [row for row in rows if any(row[1])]


def _width(row: Row) -> int:
    return sum(map(bool, row[1]))


def _is_file(cell: str) -> bool:
    return cell.lower().endswith(decoding.SUFFIXES)


def _rank(heading: str) -> int | None:
    ranks = (i for i, name in enumerate(_IMAGE_COLUMNS) if re.fullmatch(name, key(heading)))
    return next(ranks, None)


def _start(rows: list[Row]) -> int | None:
    """The first row of data, below any titles. The row above it, if any, is the header."""
    top = rows[:_TOP]
    first = next((i for i, (_, cells) in enumerate(top) if any(map(_is_file, cells))), None)
    named = [i for i, row in enumerate(top[:first]) if any(_rank(c) is not None for c in row[1])]
    if not named:
        return first
    # Titles and rows of group names are narrower than the header, and data is no wider.
    return max(named if first is None else named[::-1], key=lambda i: _width(top[i])) + 1


def _table(name: str, where: str, rows: list[Row]) -> Sheet | None:
    start = _start(rows)
    if start is None or start == len(rows):
        return None
    header = rows[start - 1][1] if start else [""] * len(rows[0][1])
    rows = [row for row in rows[start:] if row[1] != header]  # joined files repeat it
    for number, cells in rows:
        if any(cells[len(header) :]):
            raise ValueError(
                f"{where}, row {number}, has more cells than the first row: {cells}. "
                "Put quotation marks around a cell that holds the separator."
            )
    rows = [(number, (cells + [""] * len(header))[: len(header)]) for number, cells in rows]
    if not rows:
        return None
    ranks = {i: rank for i, cell in enumerate(header) if (rank := _rank(cell)) is not None}
    files = [i for i, cell in enumerate(rows[0][1]) if _is_file(cell)] or list(ranks)
    best = min(ranks.get(i, len(_IMAGE_COLUMNS)) for i in files)
    column, *ties = (i for i in files if ranks.get(i, len(_IMAGE_COLUMNS)) == best)
    if ties:
        raise ValueError(f"{where} has several columns of files. Call the images' one `path`.")
    return Sheet(name, where, [clean_name(cell) for cell in header], rows, column)
