"""Small image models that explain themselves, on any Keras 3 backend.

Importing the package loads no backend: each name below is imported when it is first used.
"""

import importlib
import sys
from typing import Any

from hxzoo.backend import select

__version__ = "0.1.0"

_MODULES = (
    "data",
    "finetune",
    "graph",
    "layers",
    "manifolds",
    "metrics",
    "models",
    "ops",
    "optimizers",
    "presets",
    "quantizers",
    "report",
    "trees",
)
_NAMES = {
    "Explanation": "explanations",
    "SurrogateTree": "trees",
    "atlas": "explanations",
    "contrast": "explanations",
    "convert": "models",
    "differentiable_explanation": "explanations",
    "explain": "explanations",
    "explain_batches": "explanations",
    "export": "exporting",
    "from_preset": "presets",
    "list_presets": "presets",
    "save_to_preset": "presets",
    "upload_preset": "presets",
}
__all__ = [*_MODULES, *_NAMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"hxzoo.{name}")
    if name in _NAMES:
        return getattr(importlib.import_module(f"hxzoo.{_NAMES[name]}"), name)
    raise AttributeError(f"module 'hxzoo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)


select.choose_backend()
if "keras" in sys.modules:  # so that `keras.saving` knows our classes
    importlib.import_module("hxzoo.models")
    importlib.import_module("hxzoo.trees")
