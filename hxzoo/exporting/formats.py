"""Choosing what to export, and in which format."""

import os
from importlib.util import find_spec
from pathlib import Path

import keras

from hxzoo.arguments import one_of
from hxzoo.explanations.checks import check_model
from hxzoo.exporting import saved_model
from hxzoo.graph import config as editing
from hxzoo.models import Classifier
from hxzoo.presets import from_preset
from hxzoo.typing import Ints


def export(
    model: keras.Model | str | os.PathLike[str],
    path: str | os.PathLike[str],
    format: str | None = None,
    *,
    explain: bool | None = None,
    targets: bool = False,
    probabilities: bool = False,
    image_size: Ints | None = None,
) -> list[str]:
    """Write a model, in float32, for a runtime without Keras. Returns the names of its outputs.

    The input "images" is RGB (B, H, W, 3) in 0–255. The outputs are "logits" (B, classes), and the
    "contributions" (B, h, w) and "weights" (B, h, w, 6) of each prediction, at the image size.

    Args:
        model: a model, or anything that `from_preset` takes.
        path: the ONNX file, or the SavedModel's folder.
        format: "onnx" or "saved_model". By default, ONNX for NAME.onnx and a SavedModel for NAME.
        explain: by default, whenever the model is a classifier with exact explanations.
        targets: add the input "targets" (B,) int64: the classes to explain.
        probabilities: add a last output (B, classes), as `model.probabilities` gives it.
        image_size: in place of a classifier's own.

    Raises:
        ValueError: for ONNX, naming a layer that has no rule.
        FileExistsError: if a SavedModel's folder is not empty.
        ImportError: for ONNX, without the `onnx` extra.

    Examples:
        >>> hxzoo.export(model, "model.onnx")
    """
    path = Path(path).expanduser()
    format = format or {".onnx": "onnx", "": "saved_model"}.get(path.suffix.lower())
    one_of("format", format, ["onnx", "saved_model"])
    if format == "onnx" and not find_spec("onnx"):
        raise ImportError("Exporting to ONNX needs the onnx package: install hxzoo's `onnx` extra.")
    if format == "saved_model" and path.exists() and (path.is_file() or any(path.iterdir())):
        raise FileExistsError(f"{path} exists. A SavedModel needs a new or empty folder.")
    if isinstance(model, str | os.PathLike):
        model = from_preset(model)
    if isinstance(model, Classifier):
        model = editing.rebuilt(model, "float32", image_size)
    elif format == "onnx" or explain or targets or probabilities or image_size:
        raise ValueError(
            f"A {type(model).__name__} exports only as it is, to a SavedModel. ONNX and the "
            "options are for classifiers from `hxzoo.models` or `hxzoo.convert`."
        )
    if targets and explain is False:
        raise ValueError("`targets` are the classes to explain, so they need the explanation.")
    explain = _explains(model, True if targets else explain)
    if format == "onnx":
        from hxzoo.exporting import onnx_model

        onnx_model.write(model, path, explain, targets, probabilities)
    else:
        saved_model.write(model, path, explain, targets, probabilities)
    return ["logits", *["contributions", "weights"] * explain, *["probabilities"] * probabilities]


def _explains(model: keras.Model, wanted: bool | None) -> bool:
    if wanted is False or not isinstance(model, Classifier):
        return False
    try:
        check_model(model)
    except ValueError:
        if wanted:
            raise
        return False
    return True
