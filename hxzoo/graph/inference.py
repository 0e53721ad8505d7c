"""Inference: kernels are assembled once for each set of weights, and functions compiled once.

Nothing here trusts a counter or a flag. Each call compares the weights, by value, with the private
copy that the kernels were assembled from, and then computes on that copy alone.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import keras
import numpy as np

from hxzoo.backend import hooks, private
from hxzoo.layers import mode
from hxzoo.typing import Tensor

# The pixels of one pass. A CPU is fastest while a pass's activations stay in its cache.
_CPU_PIXELS, _ACCELERATOR_PIXELS = 8 * 224**2, 128 * 224**2
_LARGEST_PASS, _TARGETS_A_PASS = 256, 16
_PROGRAMS = 16  # kept for one model; each takes megabytes
_SETTINGS = (bool, int, float, str, keras.DTypePolicy)


def compiled(model: keras.Model, key: Hashable, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` of tensors, at the model's present weights and without gradients.

    It is compiled once for each `key`, so the key must tell apart all that it closes over. A model
    with code of the user's own runs eagerly, as in a direct call, since that code may do anything.
    """
    engine = engine_of(model)
    return functools.partial(engine.run, _Program(key, function), engine.state())


def engine_of(model: keras.Model) -> "_Engine":
    """The same object for as long as the model's layers and their settings are the same."""
    layers = private.all_layers(model)
    signature = [*_signature(model, layers), getattr(model, "compiles_whole", False)]
    engine = getattr(model, "_inference", None)
    if engine is None or engine.signature != signature:
        engine = model._inference = _Engine(model, layers, signature)
    return engine


def _signature(model: keras.Model, layers: Sequence[keras.Layer]) -> list[Any]:
    """All but the weights' values that a compiled function takes for constant."""
    settings = [
        [
            value
            for name, value in list(vars(layer).items())
            if (isinstance(value, _SETTINGS) and name[0] != "_") or name == "activation"
        ]
        for layer in layers
        if layer is not model  # whose attributes change with each `fit`
    ]
    policies = [layer.compute_dtype for layer in layers]
    return [[*map(id, layers)], [*map(id, model.variables)], settings, policies]


def _is_pure(layer: keras.Layer) -> bool:
    """Whether a layer is surely a function of its inputs, weights and settings."""
    code = [type(layer), getattr(layer, "activation", None) or type(layer)]
    ours = all(getattr(c, "__module__", "").split(".")[0] in ("keras", "hxzoo") for c in code)
    return ours and not isinstance(layer, keras.layers.Lambda)


@dataclass(frozen=True)
class _Program:
    """A function, known by its key."""

    key: Hashable
    function: Callable[..., Any] = field(compare=False)


class _State(NamedTuple):
    weights: list[Tensor]
    prepared: list[Tensor]


class _Engine:
    def __init__(self, model: keras.Model, layers: Sequence[keras.Layer], signature: Any) -> None:
        self.signature, self.variables = signature, model.variables
        self.pure = all(map(_is_pure, layers))
        ready = (x for x in layers if isinstance(x, mode.Preparable) and x.built)
        self.layers = list(filter(_is_pure, ready))
        self.prepare = hooks.jit(self._prepare)
        self.program = functools.lru_cache(_PROGRAMS)(self._compile)
        self.last: _State | None = None

    def state(self) -> _State:
        state = self.last
        if state is None or not all(map(hooks.holds, self.variables, state.weights)):
            weights = hooks.snapshot(self.variables)
            state = self.last = _State(weights, hooks.constants(self.prepare(weights)))
        return state

    def run(self, program: _Program, state: _State, *arrays: Any) -> Any:
        return self.program(program, *(tuple(array.shape) for array in arrays))(state, *arrays)

    def _holding(self, weights: Sequence[Tensor]) -> keras.StatelessScope:
        return keras.StatelessScope(list(zip(self.variables, weights, strict=True)))

    def _prepare(self, weights: Sequence[Tensor]) -> list[Tensor]:
        with self._holding(weights):
            return [layer.prepare() for layer in self.layers]

    def _compile(self, program: _Program, *shapes: tuple[int, ...]) -> Callable[..., Any]:
        def pure(state: _State, *tensors: Tensor) -> Any:
            prepared = dict(zip(map(id, self.layers), state.prepared, strict=True))
            with self._holding(state.weights), mode.using(gradient="none", prepared=prepared):
                return program.function(*tensors)

        return hooks.jit(pure, eager=not self.pure, asked=self.signature[-1])


def pass_size(*shapes: Sequence[int], copies: int = 1) -> int:
    """How many examples to run at once, if each has `copies` of the largest of `shapes`."""
    budget = _ACCELERATOR_PIXELS if hooks.on_accelerator() else _CPU_PIXELS
    fitting = budget // (copies * max(math.prod(shape) for shape in shapes))
    return 1 << max(min(fitting, _LARGEST_PASS).bit_length() - 1, 0)


def in_passes(
    function: Callable[..., Any], *arrays: np.ndarray, size: int | None = None
) -> list[np.ndarray]:
    """The flat results of `function`, given `size` rows of `arrays` at a time.

    By default that is the `pass_size` of the first. A short last pass is filled up to a power of
    two, so that few shapes are ever compiled.
    """
    total, size = len(arrays[0]), size or pass_size(arrays[0].shape[1:-1])
    results: list[np.ndarray] = []
    for start in range(0, total, size):
        count = min(size, total - start)
        rows = start + np.arange(min(size, 1 << (count - 1).bit_length())) % count
        parts = [*map(hooks.to_numpy, keras.tree.flatten(function(*(x[rows] for x in arrays))))]
        results = results or [np.empty((total, *part.shape[1:]), part.dtype) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[start : start + count] = part[:count]
    return results


def by_targets(
    function: Callable[..., Any],
    inputs: np.ndarray,
    *targets: np.ndarray,
    shared: int = 0,
    seen: Sequence[int] = (),
) -> list[np.ndarray]:
    """`in_passes`, some columns of `targets` (B, T) at a time, for results (B, T, ...).

    Args:
        shared: how many of the first results are of the inputs alone.
        seen: the size to which the model resizes them.
    """
    results: list[np.ndarray] = []
    for first in range(0, targets[0].shape[1], _TARGETS_A_PASS):
        columns = np.s_[:, first : first + _TARGETS_A_PASS]
        group = [array[columns] for array in targets]
        size = pass_size(inputs.shape[1:-1], seen, copies=group[0].shape[1])
        parts = in_passes(function, inputs, *group, size=size)
        if group[0].shape == targets[0].shape:
            return parts
        wide = (np.empty(targets[0].shape + part.shape[2:], part.dtype) for part in parts[shared:])
        results = results or [*parts[:shared], *wide]
        for result, part in zip(results[shared:], parts[shared:], strict=True):
            result[columns] = part
    return results


def outputs(model: keras.Model, inputs: np.ndarray) -> np.ndarray:
    """Those of any model, without the overhead of Keras's `predict`."""
    return in_passes(compiled(model, "predict", lambda x: model(x, training=False)), inputs)[0]
