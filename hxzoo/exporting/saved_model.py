"""A model as a TensorFlow SavedModel."""

import tempfile
from pathlib import Path
from typing import Any

import keras
from keras import ops

import hxzoo
from hxzoo.backend import export, hooks
from hxzoo.layers import PixelEncoding, mode
from hxzoo.typing import Tensor


def write(model: Any, path: Path, explain: bool, targets: bool) -> None:
    """Write the folder under a hidden name, and give it its own once it is whole."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as scratch:
        draft, preset = Path(scratch, "saved_model"), Path(scratch, "preset")
        if export.WRITES_SAVED_MODELS:
            _archive(model, explain, targets).write_out(str(draft), verbose=False)
        else:
            hxzoo.save_to_preset(model, preset)
            flags = ["--explain" if explain else "--no-explain", *["--targets"] * targets]
            export.run_on_tensorflow(["export", str(preset), str(draft), *flags])
        if path.exists():
            path.rmdir()
        draft.rename(path)


def _archive(model: Any, explain: bool, targets: bool) -> keras.export.ExportArchive:
    def serve(*inputs: Tensor) -> dict[str, Tensor]:
        if explain:
            return _explained(model, *inputs)
        with mode.using(gradient="none"):
            return {"logits": model(inputs[0], training=False)}

    shape = getattr(model, "input_shape", (None, None, None, 3))
    signature = [keras.InputSpec("float32", shape, name="images")]
    signature += [keras.InputSpec("int64", (None,), name="targets")] * targets
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", serve, signature)
    return archive


def _explained(model: Any, images: Tensor, targets: Tensor = None) -> dict[str, Tensor]:
    def forward(encoded: Tensor) -> Tensor:
        with mode.using(gradient="linear", encoded=encoded):
            return model(images, training=False)

    def seeds(logits: Tensor) -> Tensor:
        chosen = ops.argmax(logits, axis=-1) if targets is None else targets
        return ops.one_hot(chosen, model.num_classes)[None]

    encoded = next(x for x in model.layers if isinstance(x, PixelEncoding))(images)
    logits, _, weights = hooks.pull_back(forward, encoded, seeds)
    contributions = ops.sum(weights[0] * encoded, axis=-1)
    return {"logits": logits, "contributions": contributions, "weights": weights[0]}
