"""Changing the dtype or the image size of a serialised model."""

from typing import Any

import keras

from hxzoo.backend import hooks


def resolve_dtype(dtype: Any) -> str:
    """The name of a dtype policy. None is Keras's global one, and "auto" the fastest here."""
    return hooks.fastest_dtype() if dtype == "auto" else keras.dtype_policies.get(dtype).name


def with_dtype(config: Any, dtype: str) -> Any:
    """Give every layer the policy `dtype`."""
    return _edit(config, "DTypePolicy", name=dtype)


def with_image_size(config: Any, image_size: Any) -> Any:
    """Have the encoding resize pictures to `image_size`."""
    return _edit(config, "PixelEncoding", image_size=image_size)


def rebuilt(model: keras.Model, dtype: str | None = None, image_size: Any = None) -> Any:
    """An uncompiled copy of `model` with the same weights, and what is given changed."""
    config = keras.saving.serialize_keras_object(model)
    copy = from_config(config, dtype, image_size)
    copy.set_weights(model.get_weights())
    return copy


def from_config(config: dict[str, Any], dtype: str | None = None, image_size: Any = None) -> Any:
    """An uncompiled model with random weights. No code in `config` is run."""
    config = {key: value for key, value in config.items() if key != "compile_config"}
    config = config if dtype is None else with_dtype(config, dtype)
    config = config if image_size is None else with_image_size(config, image_size)
    return keras.saving.deserialize_keras_object(config, safe_mode=True)


def _edit(config: Any, class_name: str, **changes: Any) -> Any:
    if isinstance(config, list | tuple):
        return type(config)(_edit(item, class_name, **changes) for item in config)
    if not isinstance(config, dict):
        return config
    if config.get("class_name") == class_name:
        return config | {"config": config["config"] | changes}
    return {key: _edit(item, class_name, **changes) for key, item in config.items()}
