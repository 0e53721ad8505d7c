"""What the columns of a table mean. Where that is unclear, an error names the option to set."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from hxzoo.data import masks, splits
from hxzoo.data.labels import clean_name, fold
from hxzoo.data.sheets import Sheet, fitting, is_file, key

_LABELS = (
    r"labels?\d*",
    r"(class|category|label)name|class(es)?|categor(y|ies)|tags?|diagnos[ie]s|dx|targets?"
    r"|findings?|findinglabels",
)
_ID = "(u?id|identifier|no|nr|num|number|code|name)"
_PATIENTS = (f"(anon)?patient{_ID}?|(pat|pt){_ID}|mrn", f"(subject|participant|person|case){_ID}")
_MASKS = "mask(file)?(path|name)?s?"
_NO_LABELS = r"|id|index|unnamed0|notes?|remarks?|comments?|pred(ict(ed|ion).*)?|unfamiliar"
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-"}
_MISSING |= {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}  # a formula's errors
_FLAGS = dict.fromkeys(("1", "1,0", "true", "yes", "y", "x"), True)
_FLAGS |= dict.fromkeys(("0", "0,0", "false", "no", "n", ""), False)
_CHOOSE = "Choose the column of true labels with `label_columns` (--label-column)."


@dataclass(frozen=True)
class Options:
    """The arguments of `load` that say how to read a table."""

    label_columns: str | Sequence[str] | None = None
    path_column: str | None = None
    separator: str | None = None
    group_column: str | Literal[False] | None = None
    mask_column: str | Sequence[str] | Literal[False] | None = None


class Columns:
    """Which columns of a sheet hold the splits, groups, masks and labels."""

    def __init__(self, sheet: Sheet, options: Options) -> None:
        self.sheet, self.separator = sheet, options.separator
        header = [h if i != sheet.image_column else "" for i, h in enumerate(sheet.header)]
        chosen = self._named(options.label_columns)
        self.split = [i for i in range(len(header)) if i not in chosen and self._is_split(i)][:1]
        patients = fitting(header, *_PATIENTS)
        if chosen or fitting(header, *_LABELS):  # else these may be what the images show
            patients = patients or fitting(header, "subject|participant")
        patients = [i for i in patients if i not in chosen and not self._is_status(i)]
        drawn = [i for i in fitting(header, _MASKS) if any(map(is_file, sheet.cells(i)))]
        self.group = self._named(options.group_column, patients)[:1]
        self.mask = self._named(options.mask_column, drawn[:1])
        taken = [sheet.image_column, *self.split, *patients, *drawn, *self.group, *self.mask]
        self.label = chosen or self._label_columns(taken)
        numbered = fitting(header, r"labels?\d+")
        listed = set(self.label) <= set(numbered) and not self._are_flags(self.label)
        self.flags = [] if len(self.label) < 2 or listed else [header[i] for i in self.label]
        marks = {fold(value(c)) for i in self.label for c in set(sheet.cells(i))} - {""}
        # Where 0 is written out, an empty cell is a gap, and does not mean "no".
        self.writes_zeros = bool(self.flags) and not all(_FLAGS.get(mark, True) for mark in marks)

    def _named(
        self, names: str | Sequence[str] | Literal[False] | None, default: Sequence[int] = ()
    ) -> list[int]:
        if not names:
            return [] if names is False else list(default)
        header, found = self.sheet.header, []
        for name in [names] if isinstance(names, str) else names:
            same = [i for i, heading in enumerate(header) if heading == name]
            if len(same := same or fitting(header, key(name))) != 1:
                count = "more than one" if same else "no"
                raise ValueError(
                    f"{self.sheet.where} has {count} column {name!r}. It has: {header}"
                )
            found += same
        return found

    def _is_split(self, column: int) -> bool:
        heading = key(self.sheet.header[column])
        if heading in ("split", "subset", "partition", "isvalid"):
            return True
        cells = set(self.sheet.cells(column)) - {""}
        usual = len(cells) < 20 and [splits.usual_name(cell) in splits.USUAL for cell in cells]
        if not usual or fitting([heading], *_LABELS):
            return False
        return any(usual) if heading in ("set", "phase", "usage") else all(usual)

    def _is_status(self, column: int) -> bool:
        """Whether a column `patient` tells patients from controls."""
        cells = {fold(value(cell)) for cell in self.sheet.cells(column)}
        return key(self.sheet.header[column]) == "patient" and len(cells & set(_FLAGS)) == len(
            cells
        )

    def _are_flags(self, columns: list[int]) -> bool:
        """Going by most of a column's cells lets an error name the row of an odd one."""
        counts = (sum(fold(value(c)) in _FLAGS for c in self.sheet.cells(i)) for i in columns)
        return all(2 * count > len(self.sheet.rows) for count in counts)

    def _label_columns(self, taken: list[int]) -> list[int]:
        header, where = self.sheet.header, self.sheet.where
        if fitting(header, "label") and fitting(header, "probability"):
            raise ValueError(f"{where} holds a model's predictions, not the truth. {_CHOOSE}")
        if any(header):
            taken += fitting(header, _NO_LABELS) + fitting(header, "probability.*")
        rest = [i for i in range(len(header)) if i not in taken]
        named = [rest[i] for i in fitting([header[i] for i in rest], *_LABELS)]
        found = named or rest
        apart = len({key(header[i]) for i in found}) == len(found)
        numbered = set(found) <= set(fitting(header, r"labels?\d+"))
        if len(found) > 1 and not (apart and (numbered or self._are_flags(found))):
            raise ValueError(
                f"In {where}, any of the columns {[header[i] for i in found]} could hold the "
                f"labels. {_CHOOSE}"
            )
        return found

    def split_of(self, number: int, cells: list[str]) -> str | None:
        for i in self.split:
            if not cells[i]:
                raise self._error(number, i, "is empty. Put train, val or test there.")
            if key(self.sheet.header[i]) == "isvalid" and fold(cells[i]) in _FLAGS:
                return "val" if _FLAGS[fold(cells[i])] else "train"
            return splits.usual_name(cells[i])
        return None

    def mask_of(self, number: int, cells: list[str]) -> str | list[masks.Box]:
        """A file, or boxes, of which there may be none."""
        text = " ".join(cells[i] for i in self.mask if cells[i].casefold() not in _MISSING)
        if (boxes := masks.boxes_in(text)) is None and len(self.mask) > 1:
            raise self._error(number, self.mask[0], f"starts no box of four numbers: {text!r}")
        if boxes and re.search("(width|w)$", key(self.sheet.header[self.mask[-2:][0]])):
            return [(x, y, x + width, y + height) for x, y, width, height in boxes]
        return text if boxes is None else boxes

    def labels(self) -> list[list[str] | None]:
        """Each row's classes, or None where its cells are empty."""
        if self.flags:
            ticks = zip(*map(self._ticks, self.label), strict=True)
            rows = [[n for n, tick in zip(self.flags, row, strict=True) if tick] for row in ticks]
            given = (any(cells[i] for i in self.label) for _, cells in self.sheet.rows)
            return [row if known else None for row, known in zip(rows, given, strict=True)]
        names = {i: self._names(i) for i in self.label}
        listed = ([n for i in names for n in names[i][cells[i]]] for _, cells in self.sheet.rows)
        return [list(dict.fromkeys(row)) or None for row in listed]

    def _ticks(self, column: int) -> list[bool]:
        marks = [fold(value(cell)) for cell in self.sheet.cells(column)]
        zeros = any(mark and not _FLAGS.get(mark, True) for mark in set(marks))
        for (number, cells), mark in zip(self.sheet.rows, marks, strict=True):
            if mark not in _FLAGS or (zeros and not mark and any(cells[i] for i in self.label)):
                raise self._error(
                    number, column, f"is {cells[column]!r}. A class's own column holds 1 or 0."
                )
        return [_FLAGS[mark] for mark in marks]

    def _names(self, column: int) -> dict[str, list[str]]:
        """The labels in each of a column's distinct cells."""
        rows = {cells[column]: number for number, cells in self.sheet.rows}
        loose = {cell: _parts(cell, "[;|,]") for cell in rows}
        leading = {parts[0] for parts in loose.values() if parts}
        gaps = not all(loose.values())
        plural = re.search("(?<![is])s$", key(self.sheet.header[column]))

        def names(cell: str) -> list[str]:
            if self.separator is not None:
                return _parts(cell, re.escape(self.separator) or "(?!)")
            parts, listed = loose[cell], _is_list(cell)
            if "|" in cell and not listed:
                return _parts(cell, "[;|]")
            # What follows a comma or a semicolon may be a remark, unless it is a label elsewhere.
            labels = leading.issuperset(parts) and not re.fullmatch(r"[-+]?\d+,\d+", cell)
            if listed or labels or len(parts) < 2:
                return parts
            if ";" in cell and (plural or not (gaps or "; " in cell)):
                return _parts(cell, ";")
            if not (";" in cell or plural or [parts[0]] in loose.values() or cell[0].isdigit()):
                return [value(cell)]
            raise self._error(
                rows[cell],
                column,
                f"is {cell!r}, which may be one label or several. Say what parts labels with "
                '`separator` (--separator): ",", ";", or "" for nothing.',
            )

        return {cell: names(cell) for cell in rows}

    def _error(self, number: int, column: int, text: str) -> ValueError:
        return ValueError(f"{self.sheet.where}, row {number}: {self.sheet.header[column]} {text}")


def value(cell: str) -> str:
    """A cell as a name. Programs export the number 1 as 1.0 and as 1.0e+00 too."""
    text = re.sub(r"^\N{MINUS SIGN}(?=\d)", "-", clean_name(cell))
    if re.fullmatch(r"-?(\d+\.0+|\d(\.\d+)?[eE]\+\d\d?)", text) and float(text).is_integer():
        return str(int(float(text)))
    return fold(text) if text.isdecimal() else text


def _is_list(cell: str) -> bool:
    """Whether a cell is a list, as pandas writes one."""
    return cell.startswith("[") and cell.endswith("]")


def _parts(cell: str, separators: str) -> list[str]:
    if _is_list(cell):
        quoted = [a or b for a, b in re.findall(r"'([^']*)'|\"([^\"]*)\"", cell)]
        parts = quoted or re.split(r",|(?<=\d) (?=\d)", cell[1:-1])
    else:
        parts = re.split(separators, cell)
    return [name for name in map(value, parts) if name.casefold() not in _MISSING]
