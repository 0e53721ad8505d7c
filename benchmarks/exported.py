"""Time a preset's ONNX export in onnxruntime against the preset in Keras, in float32 on the CPU.

KERAS_BACKEND=torch python benchmarks/exported.py [PRESET ...]
"""

import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import hxzoo

# isort: split
import keras
import numpy as np
import onnxruntime

PRESETS = ("phbcos_resnet_tiny_n3_imagenette", "phbcos_densenet121_n6_imagenette")
BATCH = 8


def rate(function: Callable[[], object]) -> float:
    """Images a second: the median of five calls, after one that warms up."""
    return BATCH / statistics.median(timeit.repeat(function, number=1, repeat=6)[1:])


def compare(preset: str, explain: bool) -> dict:
    model = hxzoo.from_preset(preset)
    height, width = model.image_size
    photo = hxzoo.data.read_image(hxzoo.data.SAMPLE_PHOTO, (height + BATCH, width))
    images = np.stack([photo[top : top + height] for top in range(BATCH)])
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry(
        "session.intra_op.allow_spinning", "0"
    )  # leave Keras the cores
    with tempfile.TemporaryDirectory() as scratch:
        hxzoo.export(model, path := Path(scratch, "model.onnx"), explain=explain)
        session = onnxruntime.InferenceSession(path, options)
    exported = partial(session.run, None, {"images": images})
    original = partial(model.explain if explain else model.predict, images)
    expected = original().contributions[:, 0] if explain else original()
    difference = float(np.abs(exported()[1 if explain else 0] - expected).max())
    keras_rate, onnx_rate = rate(original), rate(exported)
    return {
        "name": f"{'explain' if explain else 'predict'}, {preset}",
        "backend": keras.backend.backend(),
        "keras_images_per_s": round(keras_rate, 1),
        "onnxruntime_images_per_s": round(onnx_rate, 1),
        "speedup": round(onnx_rate / keras_rate, 2),
        "max_difference": difference,
        "relative_difference": difference / float(np.abs(expected).max()),
    }


def run(presets: Sequence[str] = PRESETS) -> list[dict]:
    """Two rows a preset: both rates, and the largest difference of the logits or of the maps."""
    return [compare(preset, explain) for preset in presets for explain in (False, True)]


if __name__ == "__main__":
    for row in run(sys.argv[1:] or PRESETS):
        print(row)
