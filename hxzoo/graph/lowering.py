"""From a Keras model to primitives, by the one table of rules."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras

from hxzoo.graph import walk
from hxzoo.graph.primitives import Value

Rule = Callable[..., Value | None]
"""`rule(layer, *arguments of its call)` gives the output in inference, or None if it cannot."""

RULES: dict[type | str, Rule] = {}
ANY_SIZE = 224
_WRAPPERS = keras.Model, keras.layers.Lambda, keras.layers.Wrapper, keras.layers.Pipeline


def lower(*kinds: type | str) -> Callable[[Rule], Rule]:
    """Register a rule that says in primitives what a layer computes: see `Value`.

    From it come the check of linearity, ONNX with its explanation, DeepLIFT, CRP and `convert`. It
    holds for these classes and not for their subclasses. A layer's own method `lower` is a rule
    too. A class of Keras's that has no public name, such as an op, is given by its `__name__`.

    Args:
        *kinds: the classes of layer that the rule is for.

    Returns:
        A decorator for the rule, a function from the layer and its inputs to a `Value`.

    Examples:
        >>> @hxzoo.graph.lower(SelfGate)
        ... def self_gate(layer, x):
        ...     return x * x.conv(layer.kernel).apply("sigmoid").hold()
    """

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def rule_of(layer: keras.Operation) -> Rule | None:
    kind = type(layer)
    named = RULES.get(kind.__name__) if kind.__module__.startswith("keras.") else None
    return RULES.get(kind) or vars(kind).get("lower") or named


def lowered(layer: keras.Operation, *args: Any, **kwargs: Any) -> Any:
    """A layer's output as a `Value`. A rule calls this for the layers within its own.

    Args:
        *args, **kwargs: those of the layer's call, with a `Value` for each tensor.
    """
    if walk.has_graph(layer):
        return walk.run(layer, args[0], lowered)
    rule = None if kwargs.get("training") else rule_of(layer)
    given = [value for name, value in kwargs.items() if name not in ("training", "mask")]
    output = rule(layer, *args, *given) if rule else None
    if output is not None:
        return output
    stock = isinstance(layer, keras.Layer) and type(layer).__module__.startswith("keras.")
    curved = stock and not rule and not isinstance(layer, _WRAPPERS)
    linear = getattr(layer, "dynamic_linear", False if curved else None)
    return opaque(layer, linear, *args, **kwargs)


def opaque(layer: keras.Operation, linear: bool | None, *args: Any, **kwargs: Any) -> Any:
    """The output of a layer that has no primitives, of which at most its linearity is known."""
    sources = [x for x in keras.tree.flatten((args, kwargs)) if isinstance(x, Value)]
    args, kwargs = keras.tree.map_structure(
        lambda x: keras.KerasTensor(x.shape) if isinstance(x, Value) else x, (args, kwargs)
    )
    return keras.tree.map_structure(
        lambda spec: Value("opaque", sources, spec.shape, linear),
        layer.compute_output_spec(*args, **kwargs),
    )


def claim(layer: keras.Operation, outputs: Any) -> list[Value]:
    """The values, in order, that lead to `outputs` and have no layer yet. They get this one."""
    found = []
    for value in keras.tree.flatten(outputs):
        if value.layer is None:
            value.layer = layer
            found += [*claim(layer, value.sources), value]
    return found


class Graph:
    """A functional or sequential model in primitives.

    Args:
        shape: that of one input. By default it is the model's own, with 224 for any free size.

    Attributes:
        values: all that the model computes, in order.
        calls: each call of a layer or op, with its output.
        start: the output of its `PixelEncoding`, or else its input.

    Raises:
        ValueError: unless it `can_read` the model.
    """

    def __init__(self, model: keras.Model, shape: Sequence[int] | None = None) -> None:
        if not self.can_read(model):
            raise ValueError(
                f"{model.name} is not a built functional or sequential model with one input, so "
                "its layers cannot be read."
            )
        sizes = shape or [size or ANY_SIZE for size in model.inputs[0].shape[1:]]
        self.values = claim(model, Value("input", [], (None, *sizes)))
        self.calls: list[tuple[Any, Any]] = []
        self.output = walk.run(model, self.values[0], self._visit)
        self.start = next((x for x in self.values if x.kind == "encode"), self.values[0])

    @staticmethod
    def can_read(model: keras.Model) -> bool:
        """Whether this is a built functional or sequential model with one input."""
        return walk.has_graph(model) and len(getattr(model, "inputs", None) or ()) == 1

    def _visit(self, layer: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        outputs = lowered(layer, *args, **kwargs)
        self.values += claim(layer, outputs)
        self.calls.append((layer, outputs))
        return outputs

    def explained(self) -> list[Value]:
        """The values, in order, through which an explanation flows."""
        reached = set(keras.tree.flatten(self.output))
        for value in reversed(self.values):
            if value in reached and value.varies:
                reached.update(value.sources)
        return [value for value in self.values if value in reached and value.varies]

    def last_feature_map(self) -> int:
        """The place in `calls` of the last map larger than 1×1 that lies between two kernels.

        Raises:
            ValueError: if there is no such map.
        """
        weighted = {x.layer for x in self.values if x.kind == "conv" or _has_kernel(x)}
        kernels = [place for place, (layer, _) in enumerate(self.calls) if layer in weighted]
        between = range(kernels[0], kernels[-1]) if kernels else ()
        shapes = {place: getattr(self.calls[place][1], "shape", ()) for place in between}
        maps = [(s[1:3] != (1, 1), place) for place, s in shapes.items() if len(s) == 4]
        if not maps:
            raise ValueError("Grad-CAM and CRP need a feature map, and this model has none.")
        return max(maps)[1]


def _has_kernel(value: Value) -> bool:
    weights = getattr(value.layer, "weights", ()) if value.kind == "opaque" else ()
    return any(len(weight.shape) > 1 for weight in weights)


def require_rules(values: Iterable[Value], advice: str) -> None:
    """Refuse the first layer that has no primitives, or a window that is not 2-D."""
    for value in values:
        window = value.settings.get("window")
        if value.kind == "opaque" or (window and len(window.size) not in (0, 2)):
            raise ValueError(
                f"{describe(value.layer)} has no rule as it is set up. Give it one with "
                f"`hxzoo.graph.lower`. {advice}"
            )


def describe(layer: keras.Operation) -> str:
    return f"Layer {layer.name!r} ({type(layer).__name__})"
