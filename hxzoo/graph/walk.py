"""Reading a Keras graph."""

from typing import Any

import keras


def operations(model: Any) -> list[Any]:
    """A model's layers and operations in the order in which they run, through nested models."""
    if not isinstance(model, keras.Model):
        return [model]
    return [x for part in getattr(model, "operations", model.layers) for x in operations(part)]
