"""From a model to a preset."""

import io
import math
import os
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hxzoo.saving import card, files
from hxzoo.saving.files import CARD, CONFIG, METADATA, RECORD, WEIGHTS
from hxzoo.saving.record import CHECKED, Record, checksum

if TYPE_CHECKING:
    import keras


def save_to_preset(
    model: "keras.Model", folder: str | os.PathLike[str], *, half: bool = False, **facts: Any
) -> Record:
    """Save any Keras model, without its optimizer, as a folder that `from_preset` and Keras load.

    A save that fails or is killed leaves the old preset whole. An edited card is kept.

    Args:
        folder: a new or empty folder, or a preset to replace.
        half: store kernels in float16, at half the size. They still load as float32.
        **facts: fields of `Record`, such as `description`, `license` and `accuracy`.

    Returns:
        The record of the new preset.

    Raises:
        FileExistsError: if `folder` holds something other than a preset.
        ValueError: if the model would not load again.

    Examples:
        >>> hxzoo.save_to_preset(model, "my_model", license="cc-by-4.0")
    """
    if os.fspath(folder).startswith("hf://"):
        raise ValueError(f"Save to a folder, then call `hxzoo.upload_preset({folder!r}, folder)`.")
    folder = Path(folder).expanduser()
    record = replace(describe(model, folder.resolve().name), **facts)
    check_destination(folder)
    copy = _uncompiled(model)
    with files.drafting(folder) as draft:
        contents = _serialised(copy, draft / "model.keras")
        if half:
            contents[WEIGHTS] = _halved(contents[WEIGHTS])
        record = replace(record, checksums={name: checksum(contents[name]) for name in CHECKED})
        files.commit(draft, contents | _documents(record, folder))
        if not record.sheet:  # it shows the earlier model's images
            (folder / files.SHEET).unlink(missing_ok=True)
    return record


def update_record(folder: Path, record: Record, more: dict[str, bytes] | None = None) -> Record:
    """Replace a preset's record and card, or write those of an architecture without weights.

    Args:
        more: other files, by name, such as a new config for the same weights.

    Returns:
        The record as it was written.

    Raises:
        ValueError: if the folder holds other weights than `record` describes.
    """
    more = more or {}
    check_destination(folder)
    with files.drafting(folder) as draft:
        stored = Record.read(folder).checksums if (folder / RECORD).exists() else {}
        if stored != record.checksums:
            raise ValueError(f"{folder} holds other weights than this record describes.")
        if CONFIG in more:
            record = replace(record, checksums=stored | {CONFIG: checksum(more[CONFIG])})
        files.commit(draft, more | _documents(record, folder))
    return record


def describe(model: "keras.Model", name: str) -> Record:
    """A record called `name`, of the facts that a `model` knows and the terms that it inherits."""
    origin = getattr(model, "origin", None)
    size, names = getattr(model, "image_size", None), getattr(model, "class_names", None)
    counted = (w for w in model.weights if not w.name.startswith(("moving_", "gain")))
    return Record(
        name,
        kind=type(model).__name__,
        params=sum(math.prod(weight.shape) for weight in counted),
        image_size=size and list(size),
        class_names=names and list(names),
        started_from=origin and origin.name,
        terms=origin and origin.terms,
        calibration=model.reliability.describe(names) if hasattr(model, "reliability") else None,
    )


def check_destination(folder: Path) -> None:
    """Refuse a folder that holds anything but a preset that this release can read."""
    if not folder.exists():
        return
    occupied = not folder.is_dir() or any(not p.name.startswith(".") for p in folder.iterdir())
    if files.read(folder, RECORD) is not None:  # read second, as a first save may be landing
        Record.read(folder)
    elif occupied:
        raise FileExistsError(f"{folder} exists and is not a preset. Choose a new or empty folder.")


def _documents(record: Record, folder: Path) -> dict[str, bytes]:
    present = files.read(folder, CARD)
    edited = present is not None and not card.is_generated(present)
    return {RECORD: record.to_json()} | ({} if edited else {CARD: card.render(record)})


def _uncompiled(model: Any) -> Any:
    """A copy without an optimizer, which shows that the model will load again."""
    import keras

    from hxzoo.graph.config import from_config, rebuilt
    from hxzoo.saving import safety

    if not model.built:
        raise ValueError(f"{model.name!r} has no weights yet. Call it on a batch, then save it.")
    config = keras.saving.serialize_keras_object(model) | {"compile_config": None}
    safety.check_config(config)
    safety.check_size(lambda: from_config(config))
    # A classifier's copy computes in float32, as all machines can.
    return rebuilt(model, "float32" if hasattr(model, "recipe") else None)


def _serialised(model: Any, scratch: Path) -> dict[str, bytes]:
    """Keras's three files. It builds an archive in memory, where HDF5 cannot meet a full disk."""
    model.save(scratch)
    with zipfile.ZipFile(scratch) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    scratch.unlink()
    if assets := set(contents) - {CONFIG, METADATA, WEIGHTS}:
        raise ValueError(f"A preset cannot hold this model's asset files: {sorted(assets)}")
    return contents


def _halved(weights: bytes) -> bytes:
    import h5py

    halved = io.BytesIO()
    with h5py.File(io.BytesIO(weights)) as source, h5py.File(halved, "w") as target:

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
    return halved.getvalue()
