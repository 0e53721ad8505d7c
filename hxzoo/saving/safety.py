"""What a stranger's preset may ask of Keras: no code, no other file, and bounded memory."""

import io
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import h5py
import keras

from hxzoo.backend import private

MAX_PARAMETERS, MAX_TENSORS = 250_000_000, 20_000

_VALUES = re.compile("__(keras_tensor|tensor|numpy|tuple|slice|ellipsis|bytes)__")
# Keras's layers that neither call what a config names, unpickle it, nor open a path in it.
_LAYERS = frozenset(Path(__file__).with_name("stock_layers.txt").read_text("ascii").split())
_HOMES = re.compile(r"keras|keras(\.src)?\.(layers|models)(\.\w+)*")
_MATHS = re.compile(
    r"builtins|keras(\.src)?\.(activations|constraints|dtype_policies|initializers|losses|metrics"
    r"|ops|optimizers|regularizers)(\.\w+)*"
)


def check_config(config: Any) -> None:
    """Refuse all but Keras's plain building blocks, and what this process has registered."""
    pending = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            if "class_name" in item and "config" in item:
                _check_object(item)
            pending.extend(item.values())
        elif isinstance(item, list | tuple):
            pending.extend(item)


def _check_object(item: dict[str, Any]) -> None:
    name, registered = str(item["class_name"]), str(item.get("registered_name"))
    if name == "function":
        name = registered = str(item["config"])
    if _VALUES.fullmatch(name):
        return
    module, is_layer = str(item.get("module")), hasattr(keras.layers, name.rpartition(".")[2])
    listed = name in _LAYERS or name.endswith("DTypePolicy")
    maths = name.isidentifier() and name[0] != "_" and _MATHS.fullmatch(module)
    if (listed and name.isidentifier() and _HOMES.fullmatch(module)) or (
        maths and (listed or not is_layer)
    ):
        return
    if name.startswith("__") or keras.saving.get_registered_object(registered) is None:
        raise ValueError(
            f"The model names {name!r} from the module {module!r}. A preset imports no code, and "
            "may not hold a layer that could run code or open other files. If you trust it, "
            "import it yourself, and register it with `keras.saving.register_keras_serializable`."
        )


def check_weights(content: bytes) -> None:
    """Refuse an HDF5 file that declares more values than it holds."""
    sizes: list[int] = []
    with h5py.File(io.BytesIO(content)) as file:
        file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    if sum(sizes) > len(content):
        raise ValueError(f"A weights file of {len(content):,} bytes declares {sum(sizes):,}.")


def check_size(build: Callable[[], object], stored: int = MAX_PARAMETERS) -> None:
    """Refuse the model that `build` makes if it is past the limits, without allocating it.

    Args:
        stored: the most values that the preset's weights file can hold.
    """
    limit, total, tensors = min(stored, MAX_PARAMETERS), 0, 0

    def count(shape: Sequence[int]) -> None:
        nonlocal total, tensors
        total, tensors = total + math.prod(shape), tensors + 1
        if total > limit or tensors > MAX_TENSORS:
            raise ValueError(
                f"The model has at least {total:,} parameters in {tensors:,} tensors. The limit "
                f"for a preset is {MAX_PARAMETERS:,} in {MAX_TENSORS:,}, and no more than its "
                "weights file holds."
            )

    try:
        with private.trial_build(count):
            build()
    except ValueError as error:
        if "stateless scope" not in str(error):  # a user's own layer may need real weights
            raise
