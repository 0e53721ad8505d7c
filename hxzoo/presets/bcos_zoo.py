"""Opening the B-cos authors' checkpoints as classifiers."""

import difflib
import hashlib
import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hxzoo.arguments import per_axis
from hxzoo.presets.bcos_catalogue import CHECKPOINTS, IMAGE_SIZE, RELEASE, Checkpoint, record_of
from hxzoo.presets.catalogue import SHIPPED
from hxzoo.saving.record import Record
from hxzoo.typing import Ints

if TYPE_CHECKING:
    import numpy as np

    from hxzoo.models import Classifier

_CLASSES, _NAMED_PRESET = 1000, "bcos_resnet18_real_imagenet"


def load_checkpoint(
    address: str,
    weights: str | os.PathLike[str] | None,
    load_weights: bool,
    image_size: Ints | None,
    dtype: str | None,
) -> tuple["Classifier", Record]:
    """The model of "bcos://NAME" and its record. The arguments are those of `from_preset`."""
    if address not in CHECKPOINTS:
        nearest = ", ".join(difflib.get_close_matches(address, CHECKPOINTS, 3, 0))
        raise ValueError(
            f"The B-cos authors have no {address!r}. The nearest names are: {nearest}. "
            "`hxzoo list 'bcos://*'` shows all."
        )
    checkpoint, record, state, path = CHECKPOINTS[address], record_of(address), None, None
    if load_weights:
        path, official, state = _read(checkpoint, weights)
        if not official:  # the authors' accuracy says nothing of these weights
            own = f"{path.name}, in the layout of the B-cos authors' {address}."
            record = replace(record, description=own, accuracy=None, split=None, data=None)

    import numpy as np

    from hxzoo.data.images import CenterCrop
    from hxzoo.graph.config import resolve_dtype
    from hxzoo.layers import mode
    from hxzoo.models import Classifier, get_builder
    from hxzoo.presets import bcos_weights

    head = (state or {}).get(f"{bcos_weights.HEADS[checkpoint.builder]}.linear.weight")
    classes = len(head) if head is not None and head.ndim else _CLASSES
    size = per_axis("image_size", IMAGE_SIZE if image_size is None else image_size, 2)
    crop = CenterCrop(size, round(max(size) * checkpoint.short_side / IMAGE_SIZE))
    names = Record.read(SHIPPED / _NAMED_PRESET).class_names if classes == _CLASSES else None
    with mode.using(blank=load_weights):
        build = get_builder(checkpoint.builder)
        model = build(classes, image_size=crop, dtype=dtype, **checkpoint.arguments)
        if state is None:
            return model, record
        options: dict[str, Any] = {"dtype": resolve_dtype(dtype), "use_gain": True}
        model = Classifier(model.backbone, classes, names, recipe=model.recipe, **options)
    model.head.logits.set_weights([np.array(1 / model.head.conv.scale)])  # their head has no scale
    bcos_weights.assign(model, checkpoint.builder, state, str(path))
    return model, replace(record, class_names=names)


def _read(
    checkpoint: Checkpoint, weights: str | os.PathLike[str] | None
) -> tuple[Path, bool, dict[str, "np.ndarray"]]:
    """The file, whether it is the authors' own, and its tensors."""
    if not find_spec("torch"):
        raise ImportError(
            "Reading the B-cos authors' files needs torch once, on any backend: install hxzoo's "
            "`torch` extra. After `model.save_to_preset(folder)`, that folder loads without it."
        )
    from hxzoo.backend import torch_files

    if weights is None:
        release = os.environ.get("HXZOO_BCOS_URL", RELEASE).rstrip("/")
        path = torch_files.download(f"{release}/{checkpoint.file}", checkpoint.hash_prefix)
    else:
        path = Path(weights).expanduser()
    with path.open("rb") as file:
        official = (
            hashlib.file_digest(file, "sha256").hexdigest().startswith(checkpoint.hash_prefix)
        )
    if not official and (weights is None or path.name == checkpoint.file):
        raise ValueError(
            f"{path} does not have the hash in its name: it was cut short or changed. Delete it "
            "and download it again, or rename it if it holds weights of your own."
        )
    return path, official, torch_files.read_state(path)
