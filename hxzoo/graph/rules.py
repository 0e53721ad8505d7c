"""What Keras's layers and ops, and our own layers, compute in inference, in primitives."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers as stock
from keras import ops

from hxzoo import layers
from hxzoo.graph.lowering import Rule, lower, opaque
from hxzoo.graph.primitives import Constant, Value
from hxzoo.ops import epsilon
from hxzoo.ops.bcos import unit_kernel
from hxzoo.ops.linear import Window


def _family(*names: str, of: Any = stock) -> list[type]:
    """The classes of these names, in which "#" stands for each of 1, 2 and 3."""
    return [getattr(of, name.replace("#", rank)) for name in names for rank in "123"]


def _channels_last(rule: Rule) -> Rule:
    """Extend a rule to layers whose channels come first."""

    def either(layer: Any, x: Value) -> Value | None:
        rank = len(x.shape)
        if getattr(layer, "data_format", None) != "channels_first" or rank < 3:
            return rule(layer, x)
        y = rule(layer, x.transpose(*range(2, rank), 1))
        return y.transpose(rank - 1, *range(1, rank - 1)) if y and len(y.shape) == rank else y

    return either


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


# Our own layers


@lower(layers.PixelEncoding)
def _encoding(layer: Any, x: Value) -> Value:
    return Value("encode", [x], layer.compute_output_shape(x.shape))


@lower(*_family("PHBcosConv#D", "PHBcosDense", of=layers))
@_channels_last
def _bcos(layer: Any, x: Value) -> Value:
    window, count, b = layer.window, layer.max_out, layer.b
    unit = Constant(lambda: unit_kernel(layer.kernel, 1, 1, "float32"))
    kernels = [lambda i=i: unit.array[..., i::count] for i in range(count)]
    y = functools.reduce(Value.maximum, (x.conv(k, window, layer.width) for k in kernels))
    if b == 1:
        return _scaled(y, layer.scale)
    squares, shape = x.apply("power", 2), (*window.size, layer.fan_in, layer.width)
    if window.groups == 1:  # all units share their patches
        squares, shape = squares.mean(-1) * layer.fan_in, (*window.size, 1, 1)
    squares = squares.conv(lambda: np.ones(shape), window, shape[-1])
    inverse_norm = (squares + epsilon.PATCH).apply("power", -0.5)
    if b == 2:
        return y.gate("power", 1) * _scaled(inverse_norm, layer.scale).hold()
    cosine = y.apply("power", 1) * inverse_norm + epsilon.COSINE
    return y * _scaled(cosine.apply("power", b - 1), layer.scale).hold()


@lower(layers.UncenteredBatchNorm)
def _uncentred_batch_norm(layer: Any, x: Value) -> Value:
    return x * _slope(layer)


@lower(layers.UncenteredPositionNorm, layers.UncenteredLayerNorm)
def _uncentred_norm(layer: Any, x: Value) -> Value:
    axes = range(1, len(x.shape)) if isinstance(layer, layers.UncenteredLayerNorm) else [-1]
    variance = (x - x.mean(*axes)).apply("power", 2).mean(*axes)
    return x * (variance + layer.epsilon).apply("power", -0.5).hold() * layer.gamma


@lower(layers.LogitLayer)
def _logits(layer: Any, x: Value) -> Value:
    return (x * (lambda: layer.factor)).offset(layer.bias)


# Kernels and norms


def _window(layer: Any, size: tuple[int, ...], groups: int = 1) -> Window:
    dilation = getattr(layer, "dilation_rate", (1,) * len(size))
    return Window(tuple(size), tuple(layer.strides), tuple(dilation), layer.padding, groups)


def _finished(layer: Any, y: Value) -> Value | None:
    return _activation(layer, y if layer.bias is None else y + layer.bias)


@lower(*_family("PHConv#D", "PHDense", of=layers))
@_channels_last
def _hypercomplex(layer: Any, x: Value) -> Value | None:
    return _finished(layer, x.conv(lambda: layer.kernel, layer.window, layer.width))


@lower(stock.Dense)
def _dense(layer: Any, x: Value) -> Value | None:
    return None if layer.quantization_mode else _finished(layer, x.conv(layer.kernel))


@lower(*_family("Conv#D"))
@_channels_last
def _conv(layer: Any, x: Value) -> Value | None:
    return _finished(layer, x.conv(layer.kernel, _window(layer, layer.kernel_size, layer.groups)))


@lower(stock.DepthwiseConv1D, stock.DepthwiseConv2D, stock.SeparableConv1D, stock.SeparableConv2D)
@_channels_last
def _depthwise(layer: Any, x: Value) -> Value | None:
    separable = hasattr(layer, "pointwise_kernel")
    kernel = layer.depthwise_kernel if separable else layer.kernel
    *size, groups, copies = kernel.shape
    window = _window(layer, layer.kernel_size, groups)
    y = x.conv(lambda: ops.reshape(kernel, (*size, 1, -1)), window, groups * copies)
    return _finished(layer, y.conv(layer.pointwise_kernel) if separable else y)


def _slope(norm: Any) -> Callable[[], np.ndarray]:
    """gamma / √(variance + epsilon) of a batch norm."""
    gamma = Constant(1 if norm.gamma is None else norm.gamma)
    return lambda: gamma.array / np.sqrt(Constant(norm.moving_variance).array + norm.epsilon)


def _on_channels(axis: Any, x: Value) -> bool:
    return [a % len(x.shape) for a in keras.tree.flatten(axis)] == [len(x.shape) - 1]


@lower(stock.BatchNormalization)
def _batch_norm(layer: Any, x: Value) -> Value:
    if not _on_channels(layer.axis, x):
        return opaque(layer, False, x)
    slope, beta = _slope(layer), Constant(layer.beta if layer.center else 0)
    return x * slope + (lambda: beta.array - slope() * Constant(layer.moving_mean).array)


@lower(stock.LayerNormalization)
def _layer_norm(layer: Any, x: Value) -> Value:
    if not _on_channels(layer.axis, x) or getattr(layer, "rms_scaling", False):
        return opaque(layer, False, x)
    x = x - x.mean(-1)
    x = x * (x.apply("power", 2).mean(-1) + layer.epsilon).apply("power", -0.5)
    x = x * layer.gamma if layer.scale else x
    return x + layer.beta if layer.center else x


@lower(stock.Rescaling)
def _rescaling(layer: Any, x: Value) -> Value:
    return x * layer.scale + layer.offset if np.any(layer.offset) else x * layer.scale


@lower(stock.Normalization)
def _normalization(layer: Any, x: Value) -> Value:
    if layer.invert:
        return opaque(layer, False, x)
    floor = keras.config.epsilon()
    return (x - layer.mean) * (lambda: 1 / ops.maximum(ops.sqrt(layer.variance), floor))


lower("LayerScale")(lambda layer, x: x * layer.gamma)  # of `keras.applications`' ConvNeXt

# Activations

ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "linear": lambda x: x,
    "relu": lambda x: x.gate("step"),
    "leaky_relu": lambda x: x.gate("step", 0.2),
    "relu6": lambda x: x.gate("cap", 6, held=False),
    "gelu": lambda x: x.gate("normal_cdf", held=False),
    "silu": lambda x: x.gate("sigmoid", held=False),
    "hard_silu": lambda x: x.gate("hard_sigmoid", held=False),
    "elu": lambda x: x.apply("elu", 1),
    **{
        name: operator.methodcaller("apply", name)
        for name in ("sigmoid", "hard_sigmoid", "tanh", "softmax")
    },
}
_BY_FUNCTION = {keras.activations.get(name): rule for name, rule in ACTIVATIONS.items()}


@lower(stock.Activation)
def _activation(layer: Any, x: Value) -> Value:
    if layer.activation in _BY_FUNCTION:
        return _BY_FUNCTION[layer.activation](x)
    stock_curve = getattr(layer.activation, "__module__", "").startswith("keras.")
    return Value("opaque", [x], x.shape, False if stock_curve else None, function=layer.activation)


@lower(stock.ReLU, stock.LeakyReLU, "LeakyRelu")
def _relu(layer: Any, x: Value) -> Value | None:
    slope, ceiling = layer.negative_slope, getattr(layer, "max_value", None)
    if getattr(layer, "threshold", 0):
        return None
    if slope and ceiling is not None:
        return -(-x.gate("step", slope)).maximum(-ceiling)
    return x.gate("step", slope) if ceiling is None else x.gate("cap", ceiling, held=False)


for _name in ("relu", "relu6", "silu", "hard_silu", "sigmoid", "hard_sigmoid", "tanh"):
    lower(_name.title().replace("_", ""))(lambda _, x, name=_name: ACTIVATIONS[name](x))
lower(stock.ELU)(lambda layer, x: x.apply("elu", layer.alpha))
lower(stock.Softmax, "Softmax")(
    lambda layer, x: x.apply("softmax") if _on_channels(layer.axis or 0, x) else None
)
lower("StopGradient")(lambda _, x: x.hold())

# Pooling and shapes


def _mode(layer: Any) -> Any:
    return "max" if "Max" in type(layer).__name__ else "mean"


@lower(*_family("AveragePooling#D", "MaxPooling#D"))
@_channels_last
def _pooling(layer: Any, x: Value) -> Value:
    return x.pool(_window(layer, layer.pool_size), _mode(layer))


@lower(*_family("GlobalAveragePooling#D", "GlobalMaxPooling#D"))
@_channels_last
def _global_pooling(layer: Any, x: Value) -> Value:
    grid = x.shape[1:-1]
    if _mode(layer) == "max":
        x = x.pool(Window(grid, grid, (1,) * len(grid)), "max")
    else:
        x = x.mean(*range(1, len(grid) + 1))
    return x if layer.keepdims else x.reshape(-1)


@lower("Mean")
def _mean(op: Any, x: Value) -> Value | None:
    axes = [axis % len(x.shape) for axis in keras.tree.flatten(op.axis or 0)]
    if 0 in axes:
        return None
    kept = [size for axis, size in enumerate(x.shape) if axis and axis not in axes]
    return x.mean(*axes) if op.keepdims else x.mean(*axes).reshape(*kept)


lower(stock.ZeroPadding2D)(_channels_last(lambda layer, x: x.pad(*layer.padding)))
lower(stock.Cropping2D)(
    _channels_last(lambda layer, x: x.pad(*np.negative(layer.cropping).tolist()))
)
lower(stock.Flatten)(_channels_last(lambda _, x: x.reshape(-1)))
lower(stock.Reshape)(lambda layer, x: x.reshape(*layer.target_shape))
lower(stock.Permute)(lambda layer, x: x.transpose(*layer.dims))
lower(stock.Concatenate, "Concatenate")(lambda layer, xs: Value.concat(*xs, axis=layer.axis))

# Merging

_MERGES = {
    "Add": operator.add,
    "Average": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "Maximum": Value.maximum,
    "Minimum": lambda a, b: -(-a).maximum(-b),
}


@lower(*(getattr(stock, name) for name in _MERGES))
def _merge(layer: Any, xs: list[Value]) -> Value:
    rank = max(len(x.shape) for x in xs)
    ones = [(1,) * (rank - len(x.shape)) for x in xs]
    xs = [x.reshape(*more, *x.shape[1:]) if more else x for x, more in zip(xs, ones, strict=True)]
    y = functools.reduce(_MERGES[type(layer).__name__], xs)
    return y * (1 / len(xs)) if isinstance(layer, stock.Average) else y


@lower("Add", "Subtract", "Multiply", "Divide", "TrueDivide")
def _arithmetic(op: Any, a: Any, b: Any) -> Value | None:
    name, ranks = type(op).__name__, {len(x.shape) for x in (a, b) if isinstance(x, Value)}
    if "Divide" in name:
        return None if isinstance(b, Value) else a * (lambda: 1 / Constant(b).array)
    if len(ranks) > 1:
        return None
    if isinstance(a, Value):
        return _MERGES[name](a, b)
    return _MERGES[name](b, a) if name != "Subtract" else -b + a


lower("Negative")(lambda _, x: -x)

# Layers that do nothing in inference, and those of which only their linearity is known


@lower(
    *(stock.InputLayer, stock.Identity, stock.GaussianNoise, stock.ActivityRegularization),
    *(getattr(stock, name) for name in dir(stock) if "Dropout" in name or name.startswith("Rand")),
    "StochasticDepth",
)
def idle(layer: Any, x: Value) -> Value:
    resizes = isinstance(layer, stock.RandomCrop)
    return opaque(layer, True, x) if resizes else x


@lower(
    *_family("UpSampling#D", "AdaptiveAveragePooling#D", "AdaptiveMaxPooling#D"),
    *(stock.ZeroPadding1D, stock.ZeroPadding3D, stock.Cropping1D, stock.Cropping3D),
    *(stock.Resizing, stock.CenterCrop, stock.RepeatVector, stock.PReLU),
)
def _linear(layer: Any, x: Value) -> Value:
    return opaque(layer, True, x)


@lower(*_family("Conv#DTranspose"), stock.EinsumDense)
def _other_kernel(layer: Any, x: Value) -> Value | None:
    return _activation(layer, opaque(layer, layer.bias is None, x))
