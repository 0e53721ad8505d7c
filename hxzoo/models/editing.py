"""Changing the dtype or the image size of a serialised model."""

from collections.abc import Callable
from typing import Any

import keras

from hxzoo.backend import hooks


def resolve_dtype(dtype: Any) -> str:
    """The name of a dtype policy. None is Keras's global one, and "auto" the fastest here."""
    return hooks.fastest_dtype() if dtype == "auto" else keras.dtype_policies.get(dtype).name


def with_dtype(config: Any, dtype: str) -> Any:
    """Give every layer the policy `dtype`."""
    policy = keras.dtype_policies.serialize(keras.DTypePolicy(dtype))
    return _edit(config, "DTypePolicy", lambda _: policy)


def with_image_size(config: Any, image_size: Any) -> Any:
    """Have the encoding resize pictures to `image_size`."""

    def resized(layer: dict[str, Any]) -> dict[str, Any]:
        return layer | {"config": layer["config"] | {"image_size": image_size}}

    return _edit(config, "PixelEncoding", resized)


def _edit(config: Any, class_name: str, change: Callable[[dict[str, Any]], Any]) -> Any:
    if isinstance(config, list | tuple):
        return type(config)(_edit(item, class_name, change) for item in config)
    if not isinstance(config, dict):
        return config
    if config.get("class_name") == class_name:
        return change(config)
    return {key: _edit(item, class_name, change) for key, item in config.items()}
