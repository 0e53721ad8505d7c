"""A compiler for torch that needs no C++ toolchain and no wait.

It runs a function once, notes the torch calls that depend on its inputs, and from then on repeats
only those. That leaves out Keras's bookkeeping and all work on constants, and frees each
activation after its last use, so that the next one reuses memory that is still in the cache.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

_READS_VALUES = {"__bool__", "__float__", "__int__", "__index__", "item", "numpy", "tolist"}


class _Slot(NamedTuple):
    """Stands for a tensor that depends on the inputs."""

    number: int


def _map(function: Callable[[Any], Any], nest: Any) -> Any:
    if type(nest) in (list, tuple):
        return type(nest)([_map(function, item) for item in nest])
    if type(nest) is dict:
        return {key: _map(function, item) for key, item in nest.items()}
    return function(nest)


def _tensors(result: Any) -> list[torch.Tensor]:
    items = result if isinstance(result, list | tuple) else [result]
    return [item for item in items if isinstance(item, torch.Tensor)]


class _Recording(TorchFunctionMode):
    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.steps: list[tuple[Any, ...]] = []
        self.last_use: dict[int, int] = {}
        self.slots = torch.utils.weak.WeakIdKeyDictionary()
        self.size = 0
        self.repeatable = True
        self.add(inputs)

    def add(self, tensors: Sequence[torch.Tensor]) -> list[int]:
        for tensor in tensors:
            self.slots[tensor] = _Slot(self.size)
            self.size += 1
        return list(range(self.size - len(tensors), self.size))

    def abstract(self, nest: Any) -> tuple[Any, list[int]]:
        """Put slots in place of the tensors that have one; also list those slots."""
        used = []

        def swap(item: Any) -> Any:
            if isinstance(item, torch.Tensor) and item in self.slots:
                item = self.slots[item]
                used.append(item.number)
            return item

        return _map(swap, nest), used

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        call, used = self.abstract((tuple(args), kwargs or {}))
        if not used:
            return result
        name = getattr(func, "__name__", "")
        in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if name in _READS_VALUES or (in_place and not isinstance(call[0][0], _Slot)):
            self.repeatable = False
        outputs = _tensors(result)
        if in_place or (outputs and not (args and result is args[0])):
            self.last_use.update(dict.fromkeys(used, len(self.steps)))
            self.steps.append((func, *call, torch.is_grad_enabled(), self.add(outputs), []))
        return result

    def finish(self, result: Any) -> None:
        self.result, kept = self.abstract(result)
        for slot, step in self.last_use.items():
            if slot not in kept:
                self.steps[step][-1].append(slot)

    def repeat(self, inputs: Sequence[torch.Tensor]) -> Any:
        values: dict[int, torch.Tensor] = dict(enumerate(inputs))

        def fill(item: Any) -> Any:
            if type(item) is _Slot:
                return values[item.number]
            return _map(fill, item) if type(item) in (list, tuple, dict) else item

        for func, args, kwargs, grad, outputs, dead in self.steps:
            if grad != torch.is_grad_enabled():
                torch.set_grad_enabled(grad)
            result = func(*map(fill, args), **(kwargs and fill(kwargs)))
            if type(result) is torch.Tensor:
                values[outputs[0]] = result
            else:
                values.update(zip(outputs, _tensors(result), strict=True))
            for slot in dead:
                del values[slot]
        result = fill(self.result)
        values.clear()  # `fill` refers to itself, and would hold them until a garbage collection
        return result


class Replay:
    """`function(state, *tensors)`, recorded anew for each state and each set of shapes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.state: Any = None
        self.recordings: dict[Any, _Recording] = {}

    @torch.no_grad()
    def __call__(self, state: Any, *inputs: torch.Tensor) -> Any:
        if state is not self.state:
            self.state, self.recordings = state, {}
        key = tuple((x.shape, x.stride(), x.dtype) for x in inputs)
        known = self.recordings.get(key)
        if known and known.repeatable:
            return known.repeat(inputs)
        if known or not inputs:
            return self.function(state, *inputs)
        with _Recording(inputs) as recording:
            result = self.function(state, *inputs)
        recording.finish(result)
        self.recordings[key] = recording
        return result
