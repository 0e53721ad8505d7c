"""From a preset to a model."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import hxzoo
from hxzoo.presets.catalogue import locate
from hxzoo.presets.record import CONFIG, WEIGHTS, Record
from hxzoo.presets.saving import update_record


def from_preset(
    preset: str | os.PathLike[str],
    *,
    num_classes: int | None = None,
    class_names: Sequence[str] | None = None,
    load_weights: bool = True,
    image_size: Any = None,
    dtype: Any = None,
) -> Any:
    """Load a model by its name, or from a folder. A classifier comes compiled.

    No code in a preset is ever run, and its files must match their checksums.

    Args:
        num_classes, class_names: either gives a classifier a new, untrained head.
        load_weights: False gives the architecture with random weights.
        image_size: the size to which pictures are resized, in place of the preset's.
        dtype: a Keras dtype policy, or "auto" for the fastest on this machine.
    """
    folder = locate(preset)
    record = Record.read(folder)
    if load_weights and not record.pretrained:
        raise ValueError(
            f"{record.name} is an architecture with no trained weights. "
            "Pass load_weights=False to start from random ones."
        )
    record.verify(folder)

    import keras  # only now, so that a wrong name fails at once

    from hxzoo.models import editing

    if record.architecture:
        config = keras.saving.serialize_keras_object(_build(**record.architecture))
    else:
        config = json.loads((folder / CONFIG).read_bytes())
    is_classifier = record.kind == "Classifier"
    if not is_classifier and (num_classes, class_names, image_size, dtype) != (None,) * 4:
        raise ValueError(f"{record.name} is a {record.kind}: it loads only as it was saved.")
    dtype = editing.resolve_dtype(dtype) if is_classifier else None
    model = editing.from_config(config, dtype, image_size)
    if load_weights:
        model.load_weights(folder / WEIGHTS)
    if is_classifier:
        if num_classes is not None or class_names is not None:
            model = model.with_new_head(num_classes, class_names)
        model.origin = record if load_weights else None
        model.compile()
    return model


def measure(folder: str | os.PathLike[str], dataset: Any, split: str, **more: float) -> Record:
    """Score a saved classifier on `dataset`, and write the figures into its record and card.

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


def _build(builder: str, arguments: dict[str, Any]) -> Any:
    builders = {"DenseNet": hxzoo.models.DenseNet, "ResNet": hxzoo.models.ResNet}
    return builders[builder](**arguments)
