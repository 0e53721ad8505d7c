"""Reading a functional or sequential Keras CNN, by the primitives of its layers."""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from hxzoo.arguments import per_axis
from hxzoo.backend import hooks
from hxzoo.graph import rules, walk
from hxzoo.graph.lowering import ANY_SIZE, claim, describe, lowered, rule_of
from hxzoo.graph.primitives import Value
from hxzoo.layers.gates import GATES, Gate, GatedActivation
from hxzoo.models.conversion.plan import INPUT, Plan
from hxzoo.ops.linear import Window
from hxzoo.typing import Tensor

_COLOUR_MAPS = (layers.Rescaling, layers.Normalization, layers.BatchNormalization, layers.Lambda)
_PROBABILITIES = ("softmax", "log_softmax", "sigmoid")
_GATED = {factor: name for name, factor in GATES.items()}
_NORMS = layers.BatchNormalization, layers.LayerNormalization
_POINTWISE = Window((1, 1), (1, 1), (1, 1))
_UNKNOWN = (
    "the known layers are 2-D convolutions, Dense, norms over the channels, activations, pooling, "
    "padding, merging, flattening, dropout, and layers that `hxzoo.graph.lower` makes of these."
)
_PROBE = np.random.default_rng(0).uniform(0, 255, (1, 4, 4, 3)).astype("float32")


def read_keras(
    model: keras.Model, preprocess: Callable[..., Any] | None, image_size: Any, exact: bool
) -> Plan:
    """Read `model`. If `exact`, refuse layers that would leave it without an exact explanation."""
    shapes = [x.shape for x in getattr(model, "inputs", None) or ()]
    if (
        not walk.has_graph(model)
        or len(shapes) != 1
        or len(model.outputs) != 1
        or shapes[0][3:] not in ((1,), (3,))
    ):
        raise ValueError(
            "Only a built functional or sequential model, with one input (B, H, W, 3 or 1) and one "
            f"output, can be converted. Received: {model.name!r}, with inputs {shapes}"
        )
    if preprocess is None and re.fullmatch(r"(resnet|densenet|vgg|mobilenet)v?_?\d.*", model.name):
        warnings.warn(
            f"{model.name} is taken to read RGB in 0–255. If it is from `keras.applications`, "
            "pass its `preprocess_input` as `preprocess`.",
            stacklevel=3,
        )
    _, *size, channels = shapes[0]
    pixels = _PROBE if channels == 3 else _PROBE.mean(-1, keepdims=True)
    own_size = tuple(size) if all(size) else None
    plan = Plan(model.name, np.empty(0), own_size if image_size is None else image_size)
    reader = _Reader(plan, pixels if preprocess is None else preprocess(pixels.copy()))
    reader.resized = own_size is None or per_axis("image_size", plan.image_size, 2) != own_size
    walk.run(model, reader.start([side or ANY_SIZE for side in size]), reader.visit)
    if not any(node.is_conv for node in plan.nodes):
        raise ValueError(f"{model.name} has no convolution or dense layer to convert.")
    _split_head(plan, flat=len(model.outputs[0].shape) == 2)
    inexact = reader.curved.keys() - plan.gates()
    for node in plan.nodes if exact else ():
        if node.name in inexact:
            raise _refusal(
                reader.curved[node.name],
                "it would leave the explanation inexact. With b=None it is kept as it is.",
            )
    return plan


def _refusal(layer: keras.Operation, reason: str) -> ValueError:
    return ValueError(f"{describe(layer)} cannot be converted: {reason}")


class _Reader:
    """Writes a node for each primitive. A vector (B, C) becomes a map (B, 1, 1, C).

    Attributes:
        curved: the nodes that no recovery makes dynamic linear, with the layers that they are from.
    """

    def __init__(self, plan: Plan, pixels: Tensor) -> None:
        self.plan, self.resized = plan, False
        self.names: dict[Value, str] = {}
        self.curved: dict[str, keras.Operation] = {}
        if not self.follow_colours(pixels):
            raise ValueError(
                "`preprocess` must only scale, shift and reorder each pixel's colours."
            )

    def follow_colours(self, pixels: Tensor) -> bool:
        """Note what has become of the probe, and tell whether that is an affine map of colours."""
        self.pixels = hooks.to_numpy(pixels)
        if self.pixels.shape[:-1] != _PROBE.shape[:-1]:
            return False
        given = np.column_stack([_PROBE.reshape(-1, 3) / 255, np.ones(_PROBE[..., 0].size)])
        wanted = self.pixels.reshape(len(given), -1).astype("float64")
        self.plan.colours = np.linalg.lstsq(given, wanted)[0]
        error = np.abs(given @ self.plan.colours - wanted).max()
        return bool(error <= 1e-2 * np.abs(wanted).max())  # it may compute in 16 bits

    def start(self, size: Sequence[int]) -> Value:
        """The image, with its colours as they are by now."""
        [x] = claim(self, Value("input", [], (None, *size, self.pixels.shape[-1])))
        self.names = {x: INPUT}
        return x

    def visit(self, layer: Any, *args: Any, **kwargs: Any) -> Value:
        x, *others = (x for x in keras.tree.flatten((args, kwargs)) if isinstance(x, Value))
        if not self.names.keys() >= {x, *others}:
            raise _refusal(layer, "the image may be preprocessed in one way only.")
        if rule_of(layer) is rules.idle:
            return x
        if getattr(layer, "data_format", "channels_last") != "channels_last":
            raise _refusal(layer, "its channels must come last.")
        recolours = isinstance(layer, _COLOUR_MAPS) or not isinstance(layer, layers.Layer)
        if recolours and not self.plan.nodes:
            args, kwargs = keras.tree.map_structure(
                lambda x: keras.ops.convert_to_tensor(self.pixels) if isinstance(x, Value) else x,
                (args, kwargs),
            )
            if not self.follow_colours(layer(*args, **kwargs)):
                raise _refusal(layer, "it does more than scale, shift and reorder colours.")
            return self.start(x.shape[1:3])
        y = lowered(layer, *args, **kwargs)
        values = claim(layer, y)
        if type(layer) in _NORMS and y.kind != "opaque":
            self.names[y] = self.norm(layer, self.names[x], x.shape[-1])
            return y
        convs = [value for value in values if value.kind == "conv"]
        for value in values:
            name = layer.name if value is (convs or values)[-1] else f"{layer.name}_{value.kind}"
            if (found := len(value.shape) in (2, 4) and self.node(name, value)) in (None, False):
                raise _refusal(layer, _UNKNOWN)
            self.names[value] = found
        return y

    def add(self, name: str, kind: type, inputs: list[str], *weights: Any, **options: Any) -> str:
        dense = kind is layers.Conv2D and options["groups"] == 1
        if any(map(self.plan.is_pixels, inputs)) and not (dense or kind is layers.ZeroPadding2D):
            raise ValueError(
                f"Layer {name!r} cannot be converted: the image must first go through an ungrouped "
                "Conv2D."
            )
        return self.plan.add(name, kind, inputs, *weights, **options)

    def norm(self, layer: Any, x: str, channels: int) -> str:
        """It stays one layer, so that it can go on learning."""
        gamma = layer.gamma.numpy() if layer.scale else np.ones(channels)
        beta = layer.beta.numpy() if layer.center else np.zeros(channels)
        weights, options = [gamma, beta], {"epsilon": layer.epsilon}
        if isinstance(layer, layers.BatchNormalization):
            weights += [layer.moving_mean.numpy(), layer.moving_variance.numpy()]
            options["momentum"] = 0.9
        return self.add(layer.name, type(layer), [x], *weights, **options)

    def node(self, name: str, value: Value) -> str | None:
        """Write a primitive, and return the name of its output, or None if no layer computes it."""
        settings, inputs = value.settings, [self.names[x] for x in value.sources]
        source = value.sources[0]

        def add(kind: type, *weights: Any, **options: Any) -> str:
            added = self.add(name, kind, inputs, *weights, **options)
            self.curved |= {} if value.linear else {added: value.layer}
            return added

        match value.kind:
            case "conv":
                window = settings["window"] if len(value.shape) == 4 else _POINTWISE
                kernel = value.kernel.reshape(*window.size, *value.kernel.shape[-2:])
                options = {"dilation_rate": window.dilation, "groups": window.groups}
                options |= {"strides": window.strides, "padding": window.padding}
                return add(layers.Conv2D, kernel, **options)
            case "add" | "multiply" if len(inputs) == 1:
                return self.affine(name, value)
            case "multiply" if (gate := _gate_among(value.sources)) is not None:
                return self.add(name, Gate, [inputs[1 - gate], inputs[gate]])
            case "gate" if gated := _GATED.get((settings["function"], settings["p"])):
                return self.add(name, GatedActivation, inputs, activation=gated)
            case "add" | "multiply" | "maximum" if len(inputs) == 2:
                return add(getattr(layers, value.kind.title()))
            case "concat" if settings["axis"] == len(value.shape) - 1:
                return add(layers.Concatenate)
            case "gate" | "apply" | "opaque" if activation := _activation(value):
                return add(activation[0], **activation[1])
            case "hold":
                return inputs[0]
            case "mean" if settings["axes"] == (1, 2):
                return add(layers.GlobalAveragePooling2D, keepdims=True)
            case "pool" if isinstance(value.layer, layers.GlobalMaxPooling2D):
                return add(layers.GlobalMaxPooling2D, keepdims=True)
            case "pool":
                window, maximum = settings["window"], settings["mode"] == "max"
                kind = layers.MaxPooling2D if maximum else layers.AveragePooling2D
                return add(
                    kind, pool_size=window.size, strides=window.strides, padding=window.padding
                )
            case "pad" if len(value.shape) == 4 and not any(settings["pads"][3]):
                pads = np.array(settings["pads"][1:3])
                if pads.min() >= 0:
                    return add(layers.ZeroPadding2D, padding=pads.tolist())
                return (
                    add(layers.Cropping2D, cropping=(-pads).tolist()) if pads.max() <= 0 else None
                )
            case "reshape" if set(value.shape[1:-1]) <= {1}:
                if set(source.shape[1:-1]) <= {1}:
                    return inputs[0]
                if self.resized:
                    raise _refusal(value.layer, "flattening needs the model's own image size.")
                return add(layers.Reshape, target_shape=(1, 1, value.shape[-1]))
        return None

    def affine(self, name: str, value: Value) -> str | None:
        """A constant for each channel: a convolution's bias, a factor, or a fixed batch norm."""
        (source, constant), channels = value.inputs, value.shape[-1]
        x, values = self.names[source], constant.array
        if values.size > 1 and values.shape[-1] != values.size:
            return None
        values = np.broadcast_to(values.ravel(), channels)
        ones, zeros = np.ones(channels), np.zeros(channels)
        if constant.source is getattr(value.layer, "bias", None) and source.kind == "conv":
            self.plan.nodes[-1].weights.append(values.astype("float64"))
            return x
        if value.kind == "multiply" and not np.ptp(values):
            return self.add(name, layers.Rescaling, [x], scale=float(values[0]))
        weights = (ones, values) if value.kind == "add" else (values, zeros)
        options = {"epsilon": 1e-5, "trainable": False}
        return self.add(
            name, layers.BatchNormalization, [x], *weights, zeros, ones - 1e-5, **options
        )


def _gate_among(factors: Sequence[Value]) -> int | None:
    """Which of two factors gates the other: a held one, a smaller one, or a sigmoid."""
    ranks = [(not x.varies, -math.prod(x.shape[1:]), x.kind == "apply") for x in factors]
    return None if ranks[0] == ranks[1] else int(ranks[1] > ranks[0])


def _activation(value: Value) -> tuple[type, dict[str, Any]] | None:
    """The stock layer, with its options, that computes a function of each number."""
    function, p = value.settings.get("function"), value.settings.get("p")
    if value.kind == "gate" and function in ("step", "cap"):
        return layers.ReLU, {"negative_slope" if function == "step" else "max_value": p}
    if value.kind == "apply" and function == "elu":
        return layers.ELU, {"alpha": p}
    name = None if value.kind == "gate" else getattr(function, "__name__", function)
    stock = getattr(keras.activations, str(name), None)
    known = stock and (value.kind != "opaque" or stock is function)
    return (layers.Activation, {"activation": name}) if known else None


def _split_head(plan: Plan, flat: bool) -> None:
    """Take a last softmax away, and a dense layer and the mean beside it, which commute."""
    nodes = plan.nodes

    def drop_mean() -> None:
        if nodes[-1].kind is layers.GlobalAveragePooling2D:
            nodes.pop()

    if not flat:
        return
    if nodes[-1].options.get("activation") in _PROBABILITIES:
        plan.exclusive = nodes.pop().options["activation"] != "sigmoid"
    drop_mean()
    last = nodes[-1]
    pointwise = last.is_conv and last.weights[0].shape[:2] == (1, 1) and not last.is_strided
    if pointwise and last.options.get("groups", 1) == 1 and not plan.is_pixels(last.inputs[0]):
        kernel, *bias = nodes.pop().weights
        plan.head = kernel[0, 0], bias[0] if bias else np.zeros(kernel.shape[-1])
        drop_mean()
