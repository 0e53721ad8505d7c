"""Changing the dtype or the image size of a serialised model."""

from copy import deepcopy
from typing import Any

import keras

from hxzoo.backend import hooks
from hxzoo.typing import Ints


def resolve_dtype(dtype: str | keras.DTypePolicy | None) -> str:
    """The name of a dtype policy. None is Keras's global one, and "auto" the fastest here."""
    return hooks.fastest_dtype() if dtype == "auto" else keras.dtype_policies.get(dtype).name


def rebuilt(
    model: keras.Model, dtype: str | None = None, image_size: Ints | None = None
) -> keras.Model:
    """An uncompiled copy of `model` with the same weights, and what is given changed.

    Args:
        dtype: a Keras dtype policy, or "auto" for the fastest on this machine.
        image_size: that to which its `PixelEncoding` resizes images.
    """
    config = keras.saving.serialize_keras_object(model)
    copy = from_config(config, dtype, image_size)
    copy.set_weights(model.get_weights())
    return copy


def from_config(
    config: dict[str, Any], dtype: str | None = None, image_size: Ints | None = None
) -> keras.Model:
    """An uncompiled model with random weights. No code in `config` is run."""
    config = deepcopy(config | {"compile_config": None})  # Keras takes a config apart
    config = config if dtype is None else _edit(config, "DTypePolicy", name=resolve_dtype(dtype))
    if image_size is not None:
        config = _edit(config, "PixelEncoding", image_size=image_size)
    return keras.saving.deserialize_keras_object(config, safe_mode=True)


def _edit(config: Any, class_name: str, **changes: Any) -> Any:
    if isinstance(config, list | tuple):
        return type(config)(_edit(item, class_name, **changes) for item in config)
    if not isinstance(config, dict):
        return config
    if config.get("class_name") == class_name:
        return config | {"config": config["config"] | changes}
    return {key: _edit(item, class_name, **changes) for key, item in config.items()}
