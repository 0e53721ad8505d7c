"""Each layer of a classifier in ONNX operators, on values (B, C, H, W), with its pullback.

A pullback holds every dynamic factor constant, as `hxzoo.explain` does.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from onnx import TensorProto

from hxzoo import layers
from hxzoo.backend.hooks import to_numpy
from hxzoo.ops import epsilon
from hxzoo.ops.linear import Window

Op = Callable[..., Any]
"""Adds an operator to the graph: `op(kind, *inputs, **attributes)`."""

_STOCK = keras.layers
_SLOPES = {"linear": 1.0, "relu": 0.0, "leaky_relu": 0.2}
_CURVES = {"elu": "Elu", "hard_silu": "HardSwish", "sigmoid": "Sigmoid", "tanh": "Tanh"}


class Step(NamedTuple):
    """A layer's output, and the map from its cotangent to those of the inputs, if it is linear."""

    output: str
    pull_back: Any = None


def translate(op: Op, layer: Any, inputs: list[str]) -> Step:
    rule = _RULES.get(type(layer))
    last = getattr(layer, "data_format", "channels_last") == "channels_last"
    along_channels = getattr(layer, "axis", -1) in (-1, 3)
    step = rule(op, layer, *inputs) if rule and last and along_channels else None
    if step is None:
        raise ValueError(
            f"Layer {layer.name!r} ({type(layer).__name__}) has no ONNX translation as it is set "
            "up. Export the model as a SavedModel."
        )
    return step


def _scaled(op: Op, x: str, factor: Any) -> Step:
    factor = op("Identity", factor)  # a constant is then stored once
    return Step(op("Mul", x, factor), lambda dy: op("Mul", dy, factor))


def _chained(first: Step, second: Step) -> Step:
    return Step(second.output, lambda dy: first.pull_back(second.pull_back(dy)))


def _channels(values: Any) -> np.ndarray:
    return to_numpy(keras.ops.convert_to_tensor(values))[:, None, None]


def _geometry(layer: Any, window: Window) -> tuple[dict[str, Any], list[int]]:
    """A window's attributes, and the last rows and columns, which its strides do not reach."""
    sizes = np.array(layer.input.shape[1:3])
    spanned = (np.array(window.output_shape(tuple(sizes))) - 1) * window.strides + window.reach + 1
    before, after = np.transpose(window.margins)
    if window.padding == "same":
        missing = np.maximum(spanned - sizes, 0)
        before, after = missing // 2, missing - missing // 2
    attributes = {"kernel_shape": window.size, "strides": window.strides}
    pads = [*before.tolist(), *after.tolist()]
    return attributes | {"pads": pads}, (sizes + before + after - spanned).tolist()


def _convolved(op: Op, layer: Any, x: str, kernel: np.ndarray, window: Window) -> Step:
    """With a `kernel` in Keras's layout."""
    attributes, spare = _geometry(layer, window)
    attributes |= {"dilations": window.dilation, "group": window.groups}
    filters = op("Identity", kernel.transpose(3, 2, 0, 1))
    return Step(
        op("Conv", x, filters, **attributes),
        lambda dy: op("ConvTranspose", dy, filters, output_padding=spare, **attributes),
    )


def _max_out(op: Op, layer: Any, x: str) -> Step:
    """The largest response of each set of adjacent unit kernels. The first wins a tie."""
    kernel, count = to_numpy(layer.kernel), layer.max_out
    kernel = kernel / np.sqrt(np.square(kernel).sum(axis=(0, 1, 2)) + epsilon.KERNEL)
    rivals = (_convolved(op, layer, x, kernel[..., i::count], layer.window) for i in range(count))

    def larger(best: Step, rival: Step) -> Step:
        def pull_back(dy: str) -> str:
            wins = op("Cast", op("Greater", rival.output, best.output), to=TensorProto.FLOAT)
            won = op("Mul", dy, wins)
            return op("Add", best.pull_back(op("Sub", dy, won)), rival.pull_back(won))

        return Step(op("Max", best.output, rival.output), pull_back)

    return functools.reduce(larger, rivals)


def _bcos(op: Op, layer: Any, x: str) -> Step:
    y, window = _max_out(op, layer, x), layer.window
    if layer.b == 1:
        return _chained(y, _scaled(op, y.output, layer.scale))
    if window.groups == 1:
        squares, ones = op("ReduceSumSquare", x, [1]), np.ones((*window.size, 1, 1))
    else:
        squares, ones = op("Mul", x, x), np.ones((*window.size, layer.fan_in, layer.filters))
    norms = op(
        "Sqrt", op("Add", _convolved(op, layer, squares, ones, window).output, epsilon.PATCH)
    )
    if layer.b == 2:
        factor = op("Mul", op("Abs", y.output), op("Div", layer.scale, norms))
    else:
        cosine = op("Add", op("Div", op("Abs", y.output), norms), epsilon.COSINE)
        factor = op("Mul", op("Pow", cosine, layer.b - 1), layer.scale)
    return _chained(y, _scaled(op, y.output, factor))


def _plain(op: Op, layer: Any, x: str) -> Step | None:
    y = _convolved(op, layer, x, to_numpy(layer.kernel), layer.window)
    if layer.bias is not None:
        y = Step(op("Add", y.output, _channels(layer.bias)))
    activated = _activation(op, layer, y.output)
    return activated and _chained(y, activated)


def _rectified(op: Op, x: str, slope: float) -> Step:
    def pull_back(dy: str) -> str:
        return op("Where", op("Greater", x, 0.0), dy, op("Mul", dy, slope))

    return Step(op("LeakyRelu", x, alpha=slope) if slope else op("Relu", x), pull_back)


def _activation(op: Op, layer: Any, x: str) -> Step | None:
    name = str(keras.activations.serialize(layer.activation))
    if name in _SLOPES:
        return _rectified(op, x, _SLOPES[name])
    return Step(op(_CURVES[name], x)) if name in _CURVES else None


def _relu(op: Op, layer: Any, x: str) -> Step | None:
    if getattr(layer, "threshold", 0):
        return None
    y, ceiling = _rectified(op, x, float(layer.negative_slope)), getattr(layer, "max_value", None)
    return y if ceiling is None else Step(op("Min", y.output, float(ceiling)))


def _uncentred_batch_norm(op: Op, layer: Any, x: str) -> Step:
    return _scaled(op, x, _channels(layer.prepare()))


def _uncentred_norm(axes: list[int], op: Op, layer: Any, x: str) -> Step:
    centred = op("Sub", x, op("ReduceMean", x, axes))
    variance = op("Add", op("ReduceMean", op("Mul", centred, centred), axes), layer.epsilon)
    return _scaled(op, x, op("Div", _channels(layer.gamma), op("Sqrt", variance)))


def _batch_norm(op: Op, layer: Any, x: str) -> Step:
    gamma = _channels(layer.gamma) if layer.scale else 1
    slope = gamma / np.sqrt(_channels(layer.moving_variance) + layer.epsilon)
    offset = (_channels(layer.beta) if layer.center else 0) - slope * _channels(layer.moving_mean)
    return Step(op("Add", op("Mul", x, slope), offset))


def _pooling_window(layer: Any) -> Window:
    whole = layer.input.shape[1:3]  # that of global pooling
    size, strides = (tuple(getattr(layer, name, whole)) for name in ("pool_size", "strides"))
    return Window(size, strides, (1, 1), getattr(layer, "padding", "valid"))


def _average_pooling(op: Op, layer: Any, x: str) -> Step:
    window, (*sizes, channels) = _pooling_window(layer), layer.input.shape[1:]
    attributes, spare = _geometry(layer, window)

    def pull_back(dy: str) -> str:
        ones = np.ones((channels, 1, *window.size))
        counts = op("Conv", np.ones((1, 1, *sizes)), ones[:1], **attributes)  # less the padding
        shares = op("Div", dy, counts)
        return op("ConvTranspose", shares, ones, group=channels, output_padding=spare, **attributes)

    return Step(op("AveragePool", x, **attributes), pull_back)


def _max_pooling(op: Op, layer: Any, x: str) -> Step:
    y, places = op("MaxPool", x, outputs=2, **_geometry(layer, _pooling_window(layer))[0])

    def pull_back(dy: str) -> str:
        flat = (op("Reshape", value, [-1]) for value in (op("Mul", x, 0.0), places, dy))
        return op("Reshape", op("ScatterElements", *flat, reduction="add"), op("Shape", x))

    return Step(y, pull_back)


def _padded(op: Op, x: str, margins: Any) -> Step:
    pads = np.transpose([(0, 0), (0, 0), *margins]).ravel()
    return Step(op("Pad", x, pads), lambda dy: op("Pad", dy, -pads))


def _reshape(op: Op, layer: Any, x: str) -> Step | None:
    def to(like: Any, value: str) -> str:
        reshaped = op("Reshape", op("Transpose", value, perm=[0, 2, 3, 1]), [-1, *like.shape[1:]])
        return op("Transpose", reshaped, perm=[0, 3, 1, 2])

    if len(layer.output.shape) != 4:
        return None
    return Step(to(layer.output, x), functools.partial(to, layer.input))


def _sum(op: Op, layer: Any, *xs: str) -> Step | None:
    if len({x.shape for x in layer.input}) > 1:
        return None
    total = Step(functools.reduce(functools.partial(op, "Add"), xs), lambda dy: [dy] * len(xs))
    if isinstance(layer, _STOCK.Average):
        return _chained(total, _scaled(op, total.output, 1 / len(xs)))
    return total


def _concatenate(op: Op, layer: Any, *xs: str) -> Step:
    widths = [x.shape[-1] for x in layer.input]
    return Step(
        op("Concat", *xs, axis=1), lambda dy: op("Split", dy, widths, axis=1, outputs=len(xs))
    )


def _encoding(op: Op, layer: Any, x: str) -> Step:
    sizes = op("Concat", op("Shape", x, end=2), layer.image_size, axis=0)
    resized = op("Resize", x, "", "", sizes, mode="linear", antialias=1, exclude_outside=1)
    rgb = op("Div", resized, 255.0)
    return Step(op("Concat", rgb, op("Sub", 1.0, rgb), axis=1))


def _logits(op: Op, layer: Any, x: str) -> Step:
    y = _scaled(op, x, layer.factor)
    return Step(op("Add", y.output, float(layer.bias)), y.pull_back)


_RULES: dict[type, Callable[..., Step | None]] = {
    layers.PixelEncoding: _encoding,
    layers.PHBcosConv2D: _bcos,
    layers.PHConv2D: _plain,
    layers.UncenteredBatchNorm: _uncentred_batch_norm,
    layers.UncenteredPositionNorm: functools.partial(_uncentred_norm, [1]),
    layers.UncenteredLayerNorm: functools.partial(_uncentred_norm, [1, 2, 3]),
    layers.LogitLayer: _logits,
    _STOCK.BatchNormalization: _batch_norm,
    _STOCK.Activation: _activation,
    _STOCK.ReLU: _relu,
    _STOCK.LeakyReLU: _relu,
    _STOCK.AveragePooling2D: _average_pooling,
    _STOCK.GlobalAveragePooling2D: _average_pooling,
    _STOCK.MaxPooling2D: _max_pooling,
    _STOCK.GlobalMaxPooling2D: _max_pooling,
    _STOCK.ZeroPadding2D: lambda op, layer, x: _padded(op, x, layer.padding),
    _STOCK.Cropping2D: lambda op, layer, x: _padded(op, x, np.negative(layer.cropping)),
    _STOCK.Reshape: _reshape,
    _STOCK.Add: _sum,
    _STOCK.Average: _sum,
    _STOCK.Concatenate: _concatenate,
}
