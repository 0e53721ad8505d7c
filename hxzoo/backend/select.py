"""Choosing Keras's backend, which has to happen before Keras is imported."""

import contextlib
import gc
import importlib
import json
import os
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

BACKENDS = ("torch", "tensorflow", "jax")
"""Best first, on a CPU."""
_UNUSED = ("matplotlib.pyplot", "pandas", "scipy.signal", "sklearn")  # which Keras does without


def choose_backend() -> None:
    """Set `KERAS_BACKEND` to Keras's own choice or, if that is not installed, to one that is."""
    if "keras" in sys.modules:
        return
    if not os.environ.get("KERAS_BACKEND"):
        settings = Path(os.environ.get("KERAS_HOME", "~/.keras"), "keras.json").expanduser()
        configured = "tensorflow"  # which Keras writes there on its first run
        with contextlib.suppress(OSError, ValueError, KeyError):
            configured = json.loads(settings.read_text())["backend"]
        if chosen := next((name for name in (configured, *BACKENDS) if find_spec(name)), None):
            os.environ["KERAS_BACKEND"] = chosen
    name = os.environ.get("KERAS_BACKEND")
    if not name:
        warnings.warn(
            "hxzoo needs a Keras backend, and none is installed. "
            "Run `pip install torch` (the fastest on a CPU), or install jax or tensorflow.",
            stacklevel=3,
        )
    elif name in BACKENDS and not find_spec(name):
        warnings.warn(
            f"KERAS_BACKEND is {name!r}, which is not installed. Run `pip install {name}`.",
            stacklevel=3,
        )


def start_quickly() -> None:
    """Import Keras in a process that is hxzoo's own, and has no use for the other backends.

    Keras would import each that is installed, and more. JAX keeps its compiled programs on disk.
    """
    if "keras" in sys.modules:
        return
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "hxzoo", "jax").expanduser()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    others = {*BACKENDS, *_UNUSED} - {os.environ.get("KERAS_BACKEND"), *sys.modules}
    sys.modules.update(dict.fromkeys(others))  # type: ignore[arg-type]
    gc.disable()  # importing makes a million objects, and no garbage
    try:
        importlib.import_module("keras").KerasTensor([])  # which looks for TensorFlow, once
    finally:
        gc.freeze()
        gc.enable()
        for name in others:
            del sys.modules[name]
