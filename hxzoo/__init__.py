"""Small image models that explain themselves, on any Keras 3 backend.

Importing the package loads no backend: each name below is imported when it is first used.
"""

import importlib
from typing import Any

from hxzoo.backend import startup

__version__ = "0.1.0"

_MODULES = (
    "data",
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


startup.choose_backend()
startup.import_with_keras(["hxzoo.layers", "hxzoo.optimizers", "hxzoo.models", "hxzoo.trees"])
