"""What a stranger's preset may ask of Keras: no code, no other file, and bounded memory."""

import contextlib
import io
import math
import re
import threading
from collections.abc import Iterator
from typing import Any

import h5py
import keras

MAX_PARAMETERS, MAX_TENSORS = 250_000_000, 20_000

_VALUES = re.compile("__(keras_tensor|tensor|numpy|tuple|slice|ellipsis|bytes)__")
_MODULES = re.compile(
    r"builtins|keras|keras(\.src)?\.(activations|constraints|dtype_policies|initializers|layers"
    r"|losses|metrics|models|ops|optimizers|regularizers)(\.\w+)*"
)
# Keras's own classes that call what a config names, unpickle it, or open a path in it.
_UNSAFE = re.compile("Lambda|TorchModuleWrapper|TFSM|JaxLayer|FlaxLayer|Lookup|TextVectorization")
_counting = threading.RLock()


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
    if name.startswith("__") or _UNSAFE.search(name):
        raise ValueError(
            f"A preset may not hold a {name}, which can run code or open other files. "
            "Write that step as a layer with `keras.saving.register_keras_serializable`."
        )
    stock = name.isidentifier() and _MODULES.fullmatch(str(item.get("module")))
    if not stock and keras.saving.get_registered_object(registered) is None:
        raise ValueError(
            f"The model names {name!r} from the module {item.get('module')!r}, and a preset "
            "imports no code. If you trust it, import it yourself, and register it with "
            "`keras.saving.register_keras_serializable`."
        )


def check_weights(content: bytes) -> None:
    """Refuse an HDF5 file that declares more values than it holds."""
    sizes: list[int] = []
    with h5py.File(io.BytesIO(content)) as file:
        file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    if sum(sizes) > len(content):
        raise ValueError(f"A weights file of {len(content):,} bytes declares {sum(sizes):,}.")


@contextlib.contextmanager
def limited(stored: int = MAX_PARAMETERS) -> Iterator[None]:
    """Refuse, before it is allocated, the weight that takes this thread's layers past the limits.

    Args:
        stored: the most values that the preset's weights file can hold.
    """
    limit, thread, sizes = min(stored, MAX_PARAMETERS), threading.get_ident(), []

    def counted(layer: keras.Layer, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() == thread:
            sizes.append(math.prod(map(int, (args[0] if args else kwargs.get("shape")) or ())))
            if sum(sizes) > limit or len(sizes) > MAX_TENSORS:
                raise ValueError(
                    f"Layer {layer.name!r} takes the model to {sum(sizes):,} parameters in "
                    f"{len(sizes):,} tensors. The limit for a preset is {MAX_PARAMETERS:,} in "
                    f"{MAX_TENSORS:,}, and no more than its weights file holds."
                )
        return add_weight(layer, *args, **kwargs)

    with _counting:  # Keras has no hook for this, and no way to discard a trial build
        add_weight, keras.Layer.add_weight = keras.Layer.add_weight, counted
        try:
            yield
        finally:
            keras.Layer.add_weight = add_weight
