"""From a preset to a model."""

import json
import math
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import hxzoo
from hxzoo.arguments import one_of
from hxzoo.presets.catalogue import locate
from hxzoo.saving.files import CONFIG, WEIGHTS
from hxzoo.saving.record import Record, read_verified
from hxzoo.saving.writing import update_record

_BUILDERS = ("DenseNet", "ResNet")


def from_preset(
    preset: str | os.PathLike[str],
    *,
    num_classes: int | None = None,
    class_names: Sequence[str] | None = None,
    load_weights: bool = True,
    image_size: Any = None,
    dtype: Any = None,
    token: str | None = None,
) -> Any:
    """Load a model by its name, its folder or "hf://org/name[@revision]".

    A classifier comes compiled. No code in a preset is ever run, and its files must match their
    checksums.

    Args:
        num_classes, class_names: either gives a classifier a new, untrained head.
        load_weights: False gives the architecture with random weights.
        image_size: the size to which pictures are resized, in place of the preset's.
        dtype: a Keras dtype policy, or "auto" for the fastest on this machine.
        token: for a private repository; by default HF_TOKEN, or that of `hf auth login`.
    """
    folder = locate(preset, token)
    record, contents = read_verified(folder)
    if load_weights and not record.pretrained:
        raise ValueError(
            f"{record.name} is an architecture with no trained weights. "
            "Pass load_weights=False to start from random ones."
        )
    is_classifier = record.kind == "Classifier"
    if not is_classifier and (num_classes, class_names, image_size, dtype) != (None,) * 4:
        raise ValueError(f"{record.name} is a {record.kind}: it loads only as it was saved.")

    from hxzoo.graph import config as editing
    from hxzoo.layers import mode  # Keras only now, so that a wrong name fails at once

    dtype = editing.resolve_dtype(dtype) if is_classifier else None
    try:
        with mode.using(blank=load_weights):
            model = _build(record, contents, dtype, image_size)
    except (TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"{folder} holds no model that can be built: {error!r:.300}") from error
    if load_weights:
        _load_weights(model, contents[WEIGHTS])
    if num_classes is not None or class_names is not None:
        model = model.with_new_head(num_classes, class_names)
    model.origin = record if load_weights else None  # whatever is made from it inherits its terms
    if is_classifier:
        model.start_from(model.origin)
    return model


def measure(folder: str | os.PathLike[str], dataset: Any, split: str, **more: float) -> Record:
    """Score a saved model on `dataset`, and write the figures into its record and card.

    Args:
        split: what to call `dataset`, such as "Imagenette val".
        **more: other figures to record.
    """
    model = from_preset(Path(folder))
    figures = hxzoo.metrics.score(model, dataset) | more
    figures = {name: value for name, value in figures.items() if math.isfinite(value)}
    record = replace(model.origin, accuracy=figures.pop("accuracy"), split=split, metrics=figures)
    update_record(Path(folder).expanduser(), record)
    return record


def _build(record: Record, contents: dict[str, bytes], dtype: str | None, image_size: Any) -> Any:
    """The preset's model, with random weights."""
    from hxzoo.graph import config as editing
    from hxzoo.saving import safety

    if record.architecture:
        builder = one_of("builder", record.architecture["builder"], _BUILDERS)
        changes = {"dtype": dtype} | ({} if image_size is None else {"image_size": image_size})
        with safety.limited():
            return getattr(hxzoo.models, builder)(**record.architecture["arguments"] | changes)
    config = json.loads(contents[CONFIG])
    safety.check_config(config)
    with safety.limited(len(contents[WEIGHTS])):
        return editing.from_config(config, dtype, image_size)


def _load_weights(model: Any, weights: bytes) -> None:
    """From the bytes that were verified, whatever has been saved to their folder since."""
    from hxzoo.saving import safety

    safety.check_weights(weights)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, WEIGHTS).write_bytes(weights)
        model.load_weights(Path(scratch, WEIGHTS))
