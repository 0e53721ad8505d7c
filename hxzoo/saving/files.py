"""A preset's files on disk: reading them safely, and replacing them all at once.

A save takes the folder's lock and fills a hidden draft. Renaming the draft commits it, and then its
files move into place. A reader looks among the committed files first, so it needs neither the lock
nor the right to write, and sees a whole preset wherever a save was killed.
"""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from hxzoo.storage import flush

RECORD, CARD, SHEET = "preset.json", "README.md", "explanations.jpg"
CONFIG, METADATA, WEIGHTS = "config.json", "metadata.json", "model.weights.h5"
MAX_BYTES = {WEIGHTS: 2**30} | dict.fromkeys([CONFIG, METADATA, SHEET, CARD, RECORD], 2**24)
"""All the files that belong to a preset, and how large each may be."""

_LOCK, _DRAFT, _COMMITTED = ".preset-lock", ".preset-draft", ".committed"


def check_size(where: object, name: str, size: int) -> None:
    if size > MAX_BYTES[name]:
        raise ValueError(
            f"{name} of {where} has {size:,} bytes, and the limit is {MAX_BYTES[name] >> 20} MiB."
        )


def read(folder: Path, name: str) -> bytes | None:
    """The content of one of a preset's files, or None if it has no such file."""
    for path in (folder / _COMMITTED / name, folder / name):
        if not any(path.resolve().is_relative_to(home) for home in _homes(folder)):
            raise ValueError(f"{path} is a link that leads out of its preset. Copy the file in.")
        with contextlib.suppress(FileNotFoundError):  # a save has just moved it into place
            if path.is_file():
                check_size(folder, name, path.stat().st_size)
                return path.read_bytes()
    return None


def _homes(folder: Path) -> list[Path]:
    """Where a folder's links may lead. Those of the hub's cache lead to its stores of blobs."""
    folder = folder.resolve()
    if folder.match("models--*/snapshots/*"):
        return [folder, folder.parents[1] / "blobs", folder.parents[2] / "blobs"]
    return [folder]


@contextlib.contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Wait for other saves to end, tidy up after killed ones, and yield an empty draft."""
    from filelock import FileLock

    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / _DRAFT
    with FileLock(folder / _LOCK):
        _move_into_place(folder)
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def commit(draft: Path, contents: Mapping[str, bytes]) -> None:
    """Make `contents` the files of the folder that `draft` is in. Its other files stay."""
    for name, content in contents.items():
        check_size(draft.parent, name, len(content))
        (draft / name).write_bytes(content)
        flush(draft / name)
    draft.rename(draft.with_name(_COMMITTED))
    _move_into_place(draft.parent)


def _move_into_place(folder: Path) -> None:
    committed = folder / _COMMITTED
    if committed.is_symlink():
        raise ValueError(f"{committed} is a link, which no save leaves. Delete it.")
    if committed.is_dir():
        for name in MAX_BYTES:
            if (committed / name).exists():
                (committed / name).replace(folder / name)
        committed.rmdir()
