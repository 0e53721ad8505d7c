"""Each private name of a library that hxzoo rests on, once. A test watches each of them."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras

from hxzoo.typing import Tensor

FROM_FIT = "_use_cached_eval_dataset"
"""The argument by which Keras's `fit` tells `evaluate` that it has its batches already."""


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """`model` and every layer within it, also those that a layer holds as attributes."""
    return model._flatten_layers()


def random_states(model: keras.Model) -> list[keras.Variable]:
    """The states of dropout and its like: the variables that are no weights, and are not saved."""
    weights = set(map(id, model.weights))
    return [variable for variable in model.variables if id(variable) not in weights]


class Optimizer(keras.optimizers.Optimizer):
    """Keras's optimizer, with public names for what a subclass needs of it."""

    def index_of(self, variable: keras.Variable) -> int:
        """The place of a variable among those that `build` got."""
        return self._get_variable_index(variable)

    def step_constants(self, learning_rate: Tensor) -> Tensor:
        """What `update_step` gets as its learning rate. It is computed once for all weights."""
        return learning_rate

    def _backend_update_step(self, grads: Any, variables: Any, learning_rate: Tensor) -> None:
        super()._backend_update_step(grads, variables, self.step_constants(learning_rate))


@contextlib.contextmanager
def trial_build(on_weight: Callable[[Sequence[int]], None]) -> Iterator[None]:
    """In this thread, tell `on_weight` the shape of each new variable, and allocate none."""

    class Pending(list):
        def append(self, variable: keras.Variable) -> None:
            on_weight(variable.shape)

    state: Any = inspect.getmodule(keras.StatelessScope)
    state, name = state.global_state, "uninitialized_variables"
    before = state.get_global_attribute(name)
    state.set_global_attribute(name, Pending())
    try:
        with keras.StatelessScope(initialize_variables=False):
            yield
    finally:
        state.set_global_attribute(name, before)


def is_stateless() -> bool:
    """Whether a `keras.StatelessScope` holds the variables' values, which are then its caller's."""
    scopes: Any = inspect.getmodule(keras.StatelessScope)
    return scopes.in_stateless_scope()


def run_graph(model: keras.Model, inputs: Any, visit: Callable[..., Any]) -> Any:
    """Run a functional model, with `visit(operation, *args, **kwargs)` in place of each call.

    Unlike Keras's own loop, it drops each value after its last use. The next one then reuses that
    memory, which saves a CPU up to a third of its time.
    """
    levels = sorted(model._nodes_by_depth.items(), reverse=True)
    nodes = [node for _, level in levels for node in level if not node.is_input]
    last_use = {id(x): node for node in nodes for x in node.input_tensors}
    last_use |= dict.fromkeys(map(id, model.outputs))
    values = dict(zip(map(id, model.inputs), keras.tree.flatten(inputs), strict=False))
    for node in (node for node in nodes if all(id(x) in values for x in node.input_tensors)):
        args, kwargs = node.arguments.fill_in(values)
        for x in node.input_tensors:
            if last_use[id(x)] is node:
                values.pop(id(x), None)
        outputs = keras.tree.flatten(visit(node.operation, *args, **kwargs))
        values.update(zip(map(id, node.outputs), outputs, strict=False))
    outputs = [values[id(x)] for x in model.outputs]
    return keras.tree.pack_sequence_as(model._outputs_struct, outputs)


def is_vmapped(x: Tensor) -> bool:
    """Whether a torch tensor stands for a batch of them, inside `torch.vmap`."""
    return sys.modules["torch"]._C._functorch.is_batchedtensor(x)


def compiler_error() -> type[Exception]:
    """What `torch.compile` raises where it cannot compile, as without a C++ compiler."""
    return sys.modules["torch"]._dynamo.exc.BackendCompilerFailed
