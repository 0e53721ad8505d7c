"""The one reader of Keras graphs: nested models, shared layers, and operations between layers."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras

from hxzoo.backend import private
from hxzoo.typing import Tensor

Visit = Callable[..., Any]
"""`visit(operation, *args, **kwargs)` stands in for one call of a layer, a model or an op."""


def has_graph(operation: keras.Operation) -> bool:
    """Whether this is a functional or sequential model, with no `call` of its own."""
    readable = isinstance(operation, keras.Model) and isinstance(
        operation, keras.Function | keras.Sequential
    )
    return readable and type(operation).call.__module__.startswith("keras.")


def operations(model: keras.Operation) -> list[Any]:
    """A model's layers and operations in the order in which they run, through nested models."""
    if not isinstance(model, keras.Model):
        return [model]
    return [x for part in getattr(model, "operations", model.layers) for x in operations(part)]


def layers(model: keras.Layer) -> list[keras.Layer]:
    """Each layer of a model, with the nested models and their layers."""
    return [x for layer in getattr(model, "layers", ()) for x in (layer, *layers(layer))]


def run(model: keras.Model, inputs: Any, visit: Visit) -> Any:
    """Carry values of any kind through a model that `has_graph`, and through those nested in it."""

    def enter(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        if has_graph(operation):
            return run(operation, args[0] if args else kwargs["inputs"], visit)
        return visit(operation, *args, **kwargs)

    return _run_level(model, inputs, enter)


def tap(
    model: keras.Model,
    inputs: Tensor,
    watch: Callable[[Any, Any, Any], Tensor | None] = lambda *_: None,
) -> Tensor:
    """Run any model in inference mode, and show `watch` each call. The model is left untouched.

    It needs less memory than a direct call, as it keeps no activation past its last use.

    Args:
        inputs: a batch, as the model takes it.
        watch: takes a layer, nested model or op, its first argument, and its output. What it
            returns, unless that is None, replaces the output. In a subclassed model it sees the
            layers that are attributes, or that lie in lists and dicts.

    Returns:
        The model's outputs.

    Examples:
        >>> maps = {}
        >>> logits = hxzoo.graph.tap(model, images, lambda x, _, y: maps.update({x.name: y}))
    """
    return _enter(watch, model, inputs, training=False)


# As closures these two would form a cycle, which keeps all that `watch` holds until a collection.


def _visit(watch: Visit, operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
    if isinstance(operation, keras.Layer):
        kwargs = kwargs | {"training": kwargs.get("training") or False}
    outputs = _enter(watch, operation, *args, **kwargs)
    replacement = watch(operation, [*args, *kwargs.values()][0], outputs)
    return outputs if replacement is None else replacement


def _enter(watch: Visit, operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
    visit = functools.partial(_visit, watch)
    if has_graph(operation):
        return _run_level(operation, args[0] if args else kwargs["inputs"], visit)
    symbolic = any(isinstance(x, keras.KerasTensor) for x in keras.tree.flatten(args))
    if symbolic or not isinstance(operation, keras.Model) or not operation.built:
        return operation(*args, **kwargs)
    if "training" not in inspect.signature(operation.call).parameters:
        del kwargs["training"]
    return type(operation).call(_View(operation, visit), *args, **kwargs)


def up_to(model: keras.Model, name: str) -> keras.Model:
    """The part of a functional or sequential model that ends at a layer, however deep it lies.

    It shares the model's weights. Of a layer that is called twice, it gives the first output.

    Raises:
        ValueError: if no layer has this `name`, or it lies in a subclassed model.
    """
    if not (has_graph(model) and getattr(model, "inputs", None)):
        raise ValueError(f"Only a built functional or sequential model can be cut at {name!r}.")
    names = {layer.name: layer for layer in reversed([*model.layers, *layers(model)])}
    if name not in names:
        raise ValueError(f"No such layer: {name}. The layers are: {[*reversed(names)]}.")
    try:
        return keras.Model(model.inputs[0], names[name].output)
    except (ValueError, AttributeError):  # its first call belongs to another graph
        inputs, found = keras.Input(batch_shape=model.inputs[0].shape), []
        tap(model, inputs, lambda layer, _, y: found.append(y) if layer is names[name] else None)
    if not found:
        raise ValueError(f"Layer {name!r} lies in a subclassed model, which cannot be cut.")
    return keras.Model(inputs, found[0])


def _run_level(model: keras.Model, inputs: Any, visit: Visit) -> Any:
    if isinstance(model, keras.Sequential):
        return functools.reduce(lambda x, layer: visit(layer, x), model.layers, inputs)
    outputs = private.run_graph(model, inputs, visit)
    return outputs[0] if isinstance(outputs, list | tuple) and len(outputs) == 1 else outputs


class _View:
    """Stands for a subclassed model in its own `call`, and hands its layers' calls to `visit`."""

    def __init__(self, target: keras.Layer, visit: Visit) -> None:
        self._viewed, self._visit = target, visit

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for `isinstance` and `super`
        return type(self._viewed)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._visit(self._viewed, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._viewed, name)
        own = inspect.ismethod(value) and not value.__module__.startswith("keras.")
        if own and value.__self__ is self._viewed:
            return functools.partial(value.__func__, self)
        return self._wrap(value)

    def _wrap(self, value: Any) -> Any:
        if isinstance(value, keras.Layer):
            return _View(value, self._visit)
        if inspect.ismethod(value) and value.__name__ == "get_layer":
            return lambda *args, **kwargs: self._wrap(value(*args, **kwargs))
        if any(isinstance(x, keras.Layer) for x in keras.tree.flatten(value)):
            return keras.tree.map_structure(self._wrap, value)
        return value
