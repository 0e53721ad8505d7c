"""From a model to a preset.

A save is written to a hidden draft inside the folder. Renaming the draft commits it, and then its
files move into place. A crash before that leaves the old preset; after it, the next load or save
finishes the move. Other files in the folder are left alone.
"""

import math
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from hxzoo.presets import card
from hxzoo.presets.record import CARD, CONFIG, RECORD, WEIGHTS, Record, checksum
from hxzoo.storage import flush

_DRAFT, _COMMITTED = ".draft-", ".committed"


def save_to_preset(
    model: Any, folder: str | os.PathLike[str], *, half: bool = False, **facts: Any
) -> Record:
    """Save a model, without its optimizer, as a folder that `from_preset` and Keras can load.

    Args:
        folder: a new or empty folder, or a preset to replace.
        half: store kernels in float16, at half the size. They still load as float32.
        **facts: fields of `Record`, such as `description`, `license` and `accuracy`.
    """
    folder = Path(folder).expanduser()
    record = replace(describe(model, folder.resolve().name), **facts)
    check_destination(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=folder) as scratch:
        draft = Path(scratch, "preset")
        _uncompiled(model).save(draft, zipped=False)
        if half:
            _halve(draft / WEIGHTS)
        record = replace(record, checksums={n: checksum(draft / n) for n in (CONFIG, WEIGHTS)})
        _commit(record, draft, folder)
    return record


def update_record(folder: Path, record: Record) -> None:
    """Replace a preset's record and card, or write those of an architecture without weights."""
    check_destination(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=folder) as scratch:
        draft = Path(scratch, "preset")
        draft.mkdir()
        _commit(record, draft, folder)


def describe(model: Any, name: str) -> Record:
    """The facts that a model knows of itself, and the terms that it inherits."""
    origin = getattr(model, "origin", None)
    size, names = getattr(model, "image_size", None), getattr(model, "class_names", None)
    counted = (w for w in model.weights if not w.name.startswith("moving_"))
    return Record(
        name,
        kind=type(model).__name__,
        params=sum(math.prod(weight.shape) for weight in counted),
        image_size=size and list(size),
        class_names=names and list(names),
        started_from=origin and origin.name,
        terms=origin and origin.terms,
    )


def check_destination(folder: Path) -> None:
    """Refuse a folder that holds anything but a preset that this release can read."""
    if not folder.exists():
        return
    finish_interrupted_save(folder)
    if (folder / RECORD).exists():
        Record.read(folder)
    elif not folder.is_dir() or any(not p.name.startswith(".") for p in folder.iterdir()):
        raise FileExistsError(f"{folder} exists and is not a preset. Choose a new or empty folder.")


def finish_interrupted_save(folder: Path) -> None:
    committed = folder / _COMMITTED
    if committed.is_dir():
        for path in list(committed.iterdir()):
            path.replace(folder / path.name)
        committed.rmdir()


def _commit(record: Record, draft: Path, folder: Path) -> None:
    record.write(draft)
    if not (folder / CARD).exists() or card.is_generated((folder / CARD).read_bytes()):
        (draft / CARD).write_bytes(card.render(record))
    for path in list(draft.iterdir()):
        shutil.rmtree(path) if path.is_dir() else flush(path)  # Keras leaves an empty assets/
    draft.rename(folder / _COMMITTED)
    finish_interrupted_save(folder)


def _uncompiled(model: Any) -> Any:
    """A copy without an optimizer. A classifier's computes in float32, as all machines can."""
    from hxzoo.models import Classifier, editing

    return editing.rebuilt(model, "float32" if isinstance(model, Classifier) else None)


def _halve(path: Path) -> None:
    import h5py

    whole = path.rename(path.with_suffix(".whole"))
    with h5py.File(whole) as source, h5py.File(path, "w") as target:

        def fits(item: Any) -> bool:
            return bool(1e-2 < abs(item[()]).max() < 6e4)

        def copy(name: str, item: Any) -> None:
            if isinstance(item, h5py.Group):
                target.require_group(name).attrs.update(item.attrs)
            elif item.dtype == "float32" and item.ndim > 1 and item.size > 1024 and fits(item):
                target[name] = item[()].astype("float16")
            else:
                source.copy(item, target, name)

        source.visititems(copy)
    whole.unlink()
