"""A model as a TensorFlow SavedModel."""

import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import keras
from keras import ops

from hxzoo.backend import hooks
from hxzoo.explanations import differentiable_explanation
from hxzoo.layers import mode
from hxzoo.presets import save_to_preset
from hxzoo.typing import Tensor

_CHILD = """import sys
from pathlib import Path
from hxzoo.exporting.saved_model import write
from hxzoo.presets import from_preset
preset, path, *flags = sys.argv[1:]
write(from_preset(preset), Path(path), *(flag == "True" for flag in flags))
"""


def write(model: keras.Model, path: Path, *flags: bool) -> None:
    """Write the folder under a hidden name, and give it its own once it is whole.

    The flags are `export`'s `explain`, `targets` and `probabilities`.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as scratch:
        draft, preset = Path(scratch, "saved_model"), Path(scratch, "preset")
        if hooks.NAME == "tensorflow":
            _archive(model, *flags).write_out(str(draft), verbose=False)
        else:
            save_to_preset(model, preset)
            _write_on_tensorflow(preset, draft, *flags)
        if path.exists():
            path.rmdir()
        draft.rename(path)


def _write_on_tensorflow(*arguments: object) -> None:
    """Keras cannot change its backend, so this takes another process."""
    if not find_spec("tensorflow"):
        raise ImportError(
            "Only TensorFlow writes a SavedModel: install hxzoo's `tensorflow` extra."
        )
    changes = {"KERAS_BACKEND": "tensorflow", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-c", _CHILD, *map(str, arguments)]
    child = subprocess.run(command, env=os.environ | changes, capture_output=True)
    if child.returncode:
        raise ValueError(
            "The export failed in its TensorFlow process. A model with layers of your own needs "
            f"KERAS_BACKEND=tensorflow in yours.\n{child.stderr.decode(errors='replace')[-1500:]}"
        )


def _archive(
    model: Any, explain: bool, targets: bool, probabilities: bool
) -> keras.export.ExportArchive:
    calibration = probabilities and model.reliability.calibration

    def answers(*inputs: Tensor) -> dict[str, Tensor]:
        if explain:
            why = differentiable_explanation(model, *inputs, through_factors=False)
            return {name: getattr(why, name) for name in ("logits", "contributions", "weights")}
        with mode.using(gradient="none"):
            return {"logits": model(inputs[0], training=False)}

    def serve(*inputs: Tensor) -> dict[str, Tensor]:
        outputs = answers(*inputs)
        if not probabilities:
            return outputs
        logits = outputs["logits"]
        if calibration:
            logits = logits * calibration.scale + calibration.offsets
        return outputs | {
            "probabilities": (ops.softmax if model.exclusive else ops.sigmoid)(logits)
        }

    shape = getattr(model, "input_shape", (None, None, None, 3))
    signature = [keras.InputSpec("float32", shape, name="images")]
    signature += [keras.InputSpec("int64", (None,), name="targets")] * targets
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", serve, signature)
    return archive
