"""SavedModels are written on TensorFlow. Keras cannot change backend, so that may take a child."""

import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from hxzoo.backend import hooks

WRITES_SAVED_MODELS = hooks.NAME == "tensorflow"


def run_on_tensorflow(arguments: Sequence[str]) -> None:
    """Run `hxzoo ARGUMENTS` in a process whose backend is TensorFlow."""
    if not find_spec("tensorflow"):
        raise ImportError(
            "Only TensorFlow writes a SavedModel: install hxzoo's `tensorflow` extra."
        )
    changes = {"KERAS_BACKEND": "tensorflow", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-m", "hxzoo", *arguments]
    child = subprocess.run(command, env=os.environ | changes, capture_output=True)
    if child.returncode:
        raise ValueError(
            "The export failed in its TensorFlow process. A model with layers of your own needs "
            f"KERAS_BACKEND=tensorflow in yours.\n{child.stderr.decode(errors='replace')[-1500:]}"
        )
