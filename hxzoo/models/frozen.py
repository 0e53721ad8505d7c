"""Inference at fixed weights: kernels assembled once, functions compiled once."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from hxzoo.backend import hooks
from hxzoo.layers import mode
from hxzoo.typing import Tensor

# The pixels of one pass. A CPU is fastest while a pass's activations stay in its cache.
_CPU_PIXELS, _ACCELERATOR_PIXELS = 8 * 224**2, 128 * 224**2
_LARGEST_PASS = 256


def leaves(model: Any) -> list[Any]:
    """A model's layers and operations in the order in which they run, through nested models."""
    if not isinstance(model, keras.Model):
        return [model]
    return [leaf for part in getattr(model, "operations", model.layers) for leaf in leaves(part)]


class Frozen:
    """Compiles functions that call a model, and follows its weights as they change."""

    def __init__(self, model: keras.Model) -> None:
        self.leaves = leaves(model)
        self.signature = self._signature(model)
        self.variables = model.variables
        self.layers = [x for x in self.leaves if isinstance(x, mode.Preparable) and x.built]
        self.functions: dict[Hashable, Callable[..., Any]] = {}
        self.parts: dict[str, keras.Model] = {}  # models that end at one of its layers
        self.prepare = hooks.jit(self._prepare)
        self.state: Any = None
        self.is_fresh: Callable[[], bool] = lambda: False

    @staticmethod
    def of(model: keras.Model) -> "Frozen":
        """The one that belongs to `model`."""
        frozen = vars(model).get("_frozen")
        if frozen is None or frozen.signature != frozen._signature(model):
            frozen = vars(model)["_frozen"] = Frozen(model)  # out of sight of Keras's tracking
        return frozen

    def _signature(self, model: keras.Model) -> list[Any]:
        return [len(model.layers), *(getattr(x, "compute_dtype", None) for x in self.leaves)]

    def _holding(self, values: Sequence[Tensor]) -> keras.StatelessScope:
        return keras.StatelessScope(list(zip(self.variables, values, strict=True)))

    def _prepare(self, values: Sequence[Tensor]) -> list[Tensor]:
        with self._holding(values):
            return [layer.prepare() for layer in self.layers]

    def compile(self, key: Hashable, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return `function` of tensors, at the model's present weights and without gradients.

        It is compiled once for each `key`, so the key must tell apart all that it closes over.
        """

        def pure(state: Any, *tensors: Tensor) -> Any:
            prepared = dict(zip(map(id, self.layers), state[1], strict=True))
            with self._holding(state[0]), mode.using(gradient="none", prepared=prepared):
                return function(*tensors)

        if key not in self.functions:
            self.functions[key] = hooks.jit(pure)
        if not self.is_fresh():
            values = [keras.ops.stop_gradient(variable.value) for variable in self.variables]
            self.state, self.is_fresh = (values, self.prepare(values)), hooks.watch(self.variables)
        state, compiled = self.state, self.functions[key]
        return lambda *tensors: compiled(state, *tensors)


def pass_size(*shapes: Sequence[int], copies: int = 1) -> int:
    """How many examples to run at once, if each has `copies` of the largest of `shapes`."""
    budget = _ACCELERATOR_PIXELS if hooks.on_accelerator() else _CPU_PIXELS
    fitting = budget // (copies * max(math.prod(shape) for shape in shapes))
    return 1 << max(min(fitting, _LARGEST_PASS).bit_length() - 1, 0)


def in_passes(
    function: Callable[..., Any], size: int, *arrays: np.ndarray
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Apply `function` to `size` rows of `arrays` at a time; yield the rows and the results.

    A short last pass is filled up to a power of two, so that few shapes are ever compiled.
    """
    for start in range(0, len(arrays[0]), size):
        count = min(size, len(arrays[0]) - start)
        rows = start + np.arange(min(size, 1 << (count - 1).bit_length())) % count
        results = keras.tree.flatten(function(*(array[rows] for array in arrays)))
        yield slice(start, start + count), [hooks.to_numpy(r)[:count] for r in results]
