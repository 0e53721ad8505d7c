"""Each primitive in ONNX operators, with its pullback. Values of rank 4 have their channels first.

A translation takes `op`, the primitive and the names of its inputs. It returns the name of the
output, and for each input a function from the output's cotangent to that input's.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from hxzoo.graph.primitives import Value

Op = Callable[..., Any]
"""Adds an operator to the graph: `op(kind, *inputs, **attributes)`."""

Translated = tuple[str, Sequence[Callable[[str], str]]]


def stored(items: Sequence[Any]) -> list[Any]:
    """One item for each axis, in the order in which ONNX holds the axes."""
    return [items[axis] for axis in (0, 3, 1, 2)] if len(items) == 4 else list(items)


def to_onnx(op: Op, x: str, like: Value) -> str:
    return op("Transpose", x, perm=[0, 3, 1, 2]) if len(like.shape) == 4 else x


def to_keras(op: Op, x: str, like: Value) -> str:
    return op("Transpose", x, perm=[0, 2, 3, 1]) if len(like.shape) == 4 else x


def _axes(value: Value, axes: Sequence[int]) -> list[int]:
    return [stored(range(len(value.shape))).index(axis) for axis in axes]


def _encode(op: Op, value: Value, x: str) -> Translated:
    size, short_side = value.shape[1:3], getattr(value.layer.image_size, "short_side", None)
    sides = size
    if short_side:
        given = op("Shape", x, start=2)
        scaled = op("Div", op("Mul", given, short_side), op("ReduceMin", given))
        misfit = op("ReduceMax", op("Abs", op("Sub", given, size)))
        sides = op("Where", op("Equal", misfit, 0), given, scaled)
    sizes = op("Concat", op("Shape", x, end=2), sides, axis=0)
    resized = op("Resize", x, "", "", sizes, mode="linear", antialias=1, exclude_outside=1)
    if short_side:
        spare = op("Cast", op("Sub", sides, size), to=TensorProto.FLOAT)
        first = op("Cast", op("Round", op("Div", spare, 2.0)), to=TensorProto.INT64)
        resized = op("Slice", resized, first, op("Add", first, size), [2, 3])
    rgb = op("Div", resized, 255.0)
    return op("Concat", rgb, op("Sub", 1.0, rgb), axis=1), []


def _geometry(value: Value) -> tuple[dict[str, Any], list[int]]:
    window, (margins, spare) = value.settings["window"], value.margins
    pads = np.transpose(margins).ravel().tolist()
    return {"kernel_shape": window.size, "strides": window.strides, "pads": pads}, spare


def _conv(op: Op, value: Value, x: str) -> Translated:
    window = value.settings["window"]
    if not window.size:
        matrix = op("Identity", value.kernel)
        return op("MatMul", x, matrix), [lambda dy: op("MatMul", dy, op("Transpose", matrix))]
    attributes, spare = _geometry(value)
    attributes |= {"dilations": window.dilation, "group": window.groups}
    filters = op("Identity", value.kernel.transpose(3, 2, 0, 1))  # which is then stored once
    y = op("Conv", x, filters, **attributes)
    return y, [lambda dy: op("ConvTranspose", dy, filters, output_padding=spare, **attributes)]


def _pool(op: Op, value: Value, x: str) -> Translated:
    (attributes, spare), (*grid, channels) = _geometry(value), value.inputs[0].shape[1:]

    def spread(dy: str) -> str:
        ones = np.ones((channels, 1, *attributes["kernel_shape"]))
        counts = op("Conv", np.ones((1, 1, *grid)), ones[:1], **attributes)  # less the padding
        shares = op("Div", dy, counts)
        return op("ConvTranspose", shares, ones, group=channels, output_padding=spare, **attributes)

    def scatter(dy: str) -> str:
        flat = (op("Reshape", part, [-1]) for part in (op("Mul", x, 0.0), places, dy))
        return op("Reshape", op("ScatterElements", *flat, reduction="add"), op("Shape", x))

    if value.settings["mode"] == "mean":
        return op("AveragePool", x, **attributes), [spread]
    y, places = op("MaxPool", x, outputs=2, **attributes)
    return y, [scatter]


def _mean(op: Op, value: Value, x: str) -> Translated:
    shape, axes = (1, *value.inputs[0].shape[1:]), value.settings["axes"]
    share = 1 / math.prod(shape[axis] for axis in axes)
    y = op("ReduceMean", x, _axes(value, axes))
    return y, [lambda dy: op("Expand", op("Mul", dy, share), stored(shape))]


def _function(op: Op, value: Value, x: str) -> str:
    p = value.settings["p"]
    match value.settings["function"]:
        case "power" if p == 2:
            return op("Mul", x, x)
        case "power":
            return op("Abs", x) if p == 1 else op("Pow", op("Abs", x), p)
        case "step":
            return op("Where", op("Greater", x, 0.0), 1.0, p)
        case "cap":
            return op("Where", op("Greater", x, 0.0), op("Div", p, op("Max", x, p)), 0.0)
        case "normal_cdf":
            return op("Mul", op("Add", op("Erf", op("Mul", x, 0.5**0.5)), 1.0), 0.5)
        case "hard_sigmoid":
            return op("HardSigmoid", x, alpha=1 / 6)
        case "elu":
            return op("Elu", x, alpha=p)
        case "softmax":
            return op("Softmax", x, axis=_axes(value, [len(value.shape) - 1])[0])
    return op(value.settings["function"].title(), x)


def _gate(op: Op, value: Value, x: str) -> Translated:
    if value.settings["function"] == "step":
        y = op("LeakyRelu", x, alpha=value.settings["p"])
        return y, [lambda dy: op("Mul", dy, _function(op, value, x))]
    factor = _function(op, value, x)
    return op("Mul", x, factor), [lambda dy: op("Mul", dy, factor)]


def _binary(op: Op, value: Value, a: str, b: str) -> Translated:
    def to(index: int) -> Callable[[str], str]:
        def pull_back(dy: str) -> str:
            if value.kind == "multiply":
                dy = op("Mul", dy, (b, a)[index])
            elif value.kind == "maximum":
                wins = op("Greater" if index else "LessOrEqual", b, a)
                dy = op("Mul", dy, op("Cast", wins, to=TensorProto.FLOAT))
            own = value.inputs[index].shape
            spread = [axis for axis, size in enumerate(value.shape) if size != own[axis]]
            return op("ReduceSum", dy, _axes(value, spread)) if spread else dy

        return pull_back

    return op(value.kind[:3].title(), a, b), [to(0), to(1)]


def _matmul(op: Op, value: Value, a: str, b: str) -> Translated:
    a, b, rank = to_keras(op, a, value), to_keras(op, b, value), len(value.shape)
    swap = [*range(rank - 2), rank - 1, rank - 2]

    def product(*pair: str) -> str:
        return to_onnx(op, op("MatMul", *pair), value)

    return product(a, b), [
        lambda dy: product(to_keras(op, dy, value), op("Transpose", b, perm=swap)),
        lambda dy: product(op("Transpose", a, perm=swap), to_keras(op, dy, value)),
    ]


def _pad(op: Op, value: Value, x: str) -> Translated:
    pads = np.transpose(stored(value.settings["pads"])).ravel()
    return op("Pad", x, pads), [lambda dy: op("Pad", dy, -pads)]


def _rearrange(op: Op, value: Value, x: str) -> Translated:
    def move(x: str, old: Value, new: Value, order: Any) -> str:
        x = to_keras(op, x, old)
        x = op("Transpose", x, perm=order) if order else op("Reshape", x, [-1, *new.shape[1:]])
        return to_onnx(op, x, new)

    source, order = value.inputs[0], value.settings.get("order", ())
    y = move(x, source, value, order)
    return y, [lambda dy: move(dy, value, source, np.argsort(order).tolist())]


def _concat(op: Op, value: Value, *xs: str) -> Translated:
    axis = _axes(value, [value.settings["axis"]])
    ends = np.cumsum([0, *(x.shape[value.settings["axis"]] for x in value.inputs)])[:, None]
    parts = [lambda dy, i=i: op("Slice", dy, ends[i], ends[i + 1], axis) for i in range(len(xs))]
    return op("Concat", *xs, axis=axis[0]), parts


TRANSLATIONS: dict[str, Callable[..., Translated]] = {
    "input": lambda op, value: (to_onnx(op, "images", value), []),
    "encode": _encode,
    "conv": _conv,
    "pool": _pool,
    "mean": _mean,
    "apply": lambda op, value, x: (_function(op, value, x), []),
    "gate": _gate,
    "hold": lambda op, value, x: (x, []),
    **dict.fromkeys(["add", "multiply", "maximum"], _binary),
    "matmul": _matmul,
    "pad": _pad,
    **dict.fromkeys(["reshape", "transpose"], _rearrange),
    "concat": _concat,
}
