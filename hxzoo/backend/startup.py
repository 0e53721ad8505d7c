"""What has to happen before and just after Keras is imported."""

import contextlib
import gc
import importlib
import json
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

BACKENDS = ("torch", "tensorflow", "jax")
"""Best first, on a CPU."""


def choose_backend() -> None:
    """Set `KERAS_BACKEND` to the fastest installed backend, unless a working one is chosen."""
    if "keras" in sys.modules:
        return
    if not os.environ.get("KERAS_BACKEND"):
        settings = Path(os.environ.get("KERAS_HOME", "~/.keras"), "keras.json").expanduser()
        configured = []
        with contextlib.suppress(OSError, ValueError, KeyError):
            configured = [json.loads(settings.read_text())["backend"]]
        if chosen := next((name for name in (*configured, *BACKENDS) if find_spec(name)), None):
            os.environ["KERAS_BACKEND"] = chosen
            # Keras would write "tensorflow" here, and the next run would take that for a choice.
            with contextlib.suppress(OSError):
                settings.parent.mkdir(exist_ok=True)
                with settings.open("x") as file:
                    json.dump({"backend": chosen}, file)
    if advice := _missing_backend():
        warnings.warn(advice, stacklevel=3)


def _missing_backend() -> str | None:
    name = os.environ.get("KERAS_BACKEND")
    if not name:
        return (
            "hxzoo needs a Keras backend, and none is installed. "
            "Run `pip install torch` (the fastest on a CPU), or install jax or tensorflow."
        )
    if name in BACKENDS and not find_spec(name):
        return f"KERAS_BACKEND is {name!r}, which is not installed. Run `pip install {name}`."
    return None


def import_with_keras(modules: Sequence[str]) -> None:
    """Import `modules` as soon as Keras is there, so that `keras.saving` knows their classes."""
    watcher = _KerasWatcher(modules)
    sys.meta_path.insert(0, watcher)
    watcher.settle()


class _KerasWatcher:
    """Waits until Keras has been imported and no module of ours is half imported."""

    def __init__(self, modules: Sequence[str]) -> None:
        self.modules = modules
        self.unfinished = 0

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "keras" and not name.startswith("hxzoo."):
            return None
        spec = PathFinder.find_spec(name, path)
        loader: Any = spec and spec.loader
        if not loader:
            return None
        execute = loader.exec_module

        def execute_and_settle(module: ModuleType) -> None:
            if name == "keras" and (advice := _missing_backend()):
                raise ImportError(advice)
            self.unfinished += 1
            collecting = gc.isenabled()
            gc.disable()  # an import makes no garbage, and looking for it takes a fifth of the time
            try:
                execute(module)
            finally:
                self.unfinished -= 1
                if collecting:
                    gc.enable()
            self.settle()

        loader.exec_module = execute_and_settle
        return spec

    def settle(self) -> None:
        if "keras" in sys.modules and not self.unfinished and self in sys.meta_path:
            sys.meta_path.remove(self)
            for name in self.modules:
                importlib.import_module(name)
