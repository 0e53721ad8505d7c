"""Writing files so that a crash or a full disk loses nothing, and tables that are safe to open."""

import csv
import os
import re
import secrets
from collections.abc import Callable, Iterable
from pathlib import Path

DRAFT = ".draft-"

# Where a spreadsheet could start a cell, under any of its separators, and then see a formula.
_FORMULA = re.compile(r"(^|[,;\t\r\n])(?=[\s\"]*[=+\-@＝＋－＠])")


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on the disk."""
    if path.is_dir() and os.name == "nt":  # which cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    """Let `write` fill a hidden file beside `path`, and only then give it that name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{DRAFT}{secrets.token_hex(4)}-{path.name}")
    try:
        write(draft)
        flush(draft)
        draft.replace(path)
        flush(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def write_picture(path: str | os.PathLike[str], save: Callable[[Path], object]) -> None:
    """`write_atomically`, in the format that the suffix names, or else as PNG."""
    path = Path(path).expanduser()
    write_atomically(path.with_suffix(path.suffix or ".png"), save)


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write UTF-8 that Excel recognises. Text that could run as a formula gets a leading '."""

    def write(draft: Path) -> None:
        with draft.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
            csv.writer(file).writerows(
                [_FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell for cell in row]
                for row in rows
            )

    write_atomically(path, write)
