"""A model's primitives as torch modules, for the libraries that hook them.

Captum and Zennit choose their rules by a module's type, and pass over Keras layers in silence:
DeepLIFT and CRP would both come out as gradient × input. This needs torch, but not as the backend.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hxzoo.graph.lowering import Graph, require_rules
from hxzoo.graph.primitives import Value

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

Binary = Callable[[Value, Callable[..., Tensor], Tensor, Tensor], Tensor]
"""`binary(value, function, a, b)` is `function(a, b)`, with the gradient that a method asks for."""

_BINARY = {
    "add": torch.add,
    "multiply": torch.mul,
    "matmul": torch.matmul,
}
_FUNCTIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "power": lambda x, p: x * x if p == 2 else x.abs() if p == 1 else x.abs() ** p,
    "step": lambda x, p: torch.where(x > 0, 1.0, p),
    "cap": lambda x, p: (x > 0) * p / x.clamp_min(p),
    "sigmoid": lambda x, _: x.sigmoid(),
    "hard_sigmoid": lambda x, _: functional.hardsigmoid(x),
    "normal_cdf": lambda x, _: torch.special.ndtr(x),
    "tanh": lambda x, _: x.tanh(),
    "elu": functional.elu,
    "softmax": lambda x, _: x.softmax(-1),
}


def tensor(array: np.ndarray) -> Tensor:
    return torch.tensor(array, dtype=torch.float32, device=DEVICE)


class Function(nn.Module):
    """A step that neither library has a rule for."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.forward = function


class Average(nn.AvgPool2d):
    """A mean of any shape, under the type that Zennit knows."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__(1)
        self.forward = function  # type: ignore[assignment]


class Conv(nn.Conv2d):
    def __init__(self, value: Value) -> None:
        window, kernel = value.settings["window"], tensor(value.kernel).permute(3, 2, 0, 1)
        options = (window.size, window.strides, 0, window.dilation, window.groups, False)
        super().__init__(kernel.shape[1] * window.groups, len(kernel), *options, device="meta")
        self.weight, self.margins = nn.Parameter(kernel), value.margins[0]

    def forward(self, x: Tensor) -> Tensor:
        (top, bottom), (left, right) = self.margins
        x, even = x.movedim(-1, 1), (top, left) == (bottom, right)
        x, margins = (x, (top, left)) if even else (functional.pad(x, _sides(self.margins)), 0)
        options = (self.stride, margins, self.dilation, self.groups)
        return functional.conv2d(x, self.weight, None, *options).movedim(1, -1)


class FirstConv(Conv):
    """A convolution of the pixels."""


def _sides(margins: list[tuple[int, int]]) -> list[int]:
    """Pairs (before, after) in the order that `functional.pad` takes."""
    return [side for pair in reversed(margins) for side in pair]


def _activation(function: Callable[[Tensor], Tensor]) -> nn.Module:
    """Both libraries give every activation one rule, and know one only by its exact type."""
    module = nn.ReLU()
    module.forward = function  # type: ignore[assignment]
    # Captum overwrites the whole gradient of a module's input, so no other may share it.
    return nn.Sequential(Function(lambda x: x.view_as(x)), module)


def _max_pool(value: Value) -> nn.Module:
    """Captum's rule loses what overlapping windows share, so they are first laid side by side."""
    window, grid = value.settings["window"], value.inputs[0].shape[1:3]
    rows, columns = (
        np.add.outer(np.arange(count) * stride - before, range(size)).ravel().clip(0, length - 1)
        for count, stride, (before, _), size, length in zip(
            value.shape[1:3], window.strides, value.margins[0], window.size, grid, strict=True
        )
    )
    apart = Function(lambda x: x[:, rows][:, :, columns].movedim(-1, 1))
    return nn.Sequential(apart, nn.MaxPool2d(window.size), Function(lambda x: x.movedim(1, -1)))


def _mean_pool(value: Value) -> nn.Module:
    window, sides = value.settings["window"], _sides(value.margins[0])

    def mean(x: Tensor) -> Tensor:
        x = functional.pad(x.movedim(-1, 1), sides) if any(sides) else x.movedim(-1, 1)
        return functional.avg_pool2d(x, window.size, window.strides).movedim(1, -1)

    inside = mean(torch.ones(1, *value.inputs[0].shape[1:3], 1, device=DEVICE))
    return Average(lambda x: mean(x) / inside)


def _module(value: Value, binary: Binary, first: bool) -> nn.Module:
    settings: dict[str, Any] = value.settings
    match value.kind:
        case "conv" if settings["window"].size:
            return (FirstConv if first else Conv)(value)
        case "conv":
            dense = nn.Linear(*value.kernel.shape, bias=False, device="meta")
            dense.weight = nn.Parameter(tensor(value.kernel).T)
            return dense
        case "pool":
            return (_max_pool if settings["mode"] == "max" else _mean_pool)(value)
        case "mean":
            return Average(lambda x: x.mean(settings["axes"], keepdim=True))
        case "apply" | "gate":
            f, p = _FUNCTIONS[settings["function"]], settings["p"]
            return _activation(lambda x: f(x, p) if value.kind == "apply" else x * f(x, p))
        case "maximum":
            return _Maximum()
        case "add" | "multiply" | "matmul":
            return Function(functools.partial(binary, value, _BINARY[value.kind]))
        case "pad":
            return Function(lambda x: functional.pad(x, _sides(settings["pads"])))
        case "reshape":
            return Function(lambda x: x.reshape(-1, *value.shape[1:]))
        case "transpose":
            return Function(lambda x: x.permute(settings["order"]))
        case "concat":
            return Function(lambda *parts: torch.cat(parts, settings["axis"]))
    return Function(lambda x: x)  # "hold" concerns our own explanations


class _Maximum(nn.Module):
    """a + relu(b − a), by a module that Captum knows, and that Zennit leaves to the winner."""

    def __init__(self) -> None:
        super().__init__()
        self.lead = nn.LeakyReLU(0)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a + self.lead(b - a)


class Network(nn.Module):
    """A graph from the result of `encode` to its scores (B, classes).

    Attributes:
        features: a module that passes on the value `watched`, with its channels first.
    """

    def __init__(self, graph: Graph, binary: Binary, watched: Value | None = None) -> None:
        super().__init__()
        self.graph, self.watched = graph, watched
        self.values = graph.values[graph.values.index(graph.start) + 1 :]
        require_rules(graph.values, "LIME, SHAP, Grad-CAM and gradient × input need no rules.")
        pixels, self.steps = {graph.start}, nn.ModuleList()
        for value in self.values:
            first = pixels.issuperset(value.sources)
            self.steps.append(_module(value, binary, first))
            pixels.update([value] if first and value.kind != "conv" else [])
        operands = (x for value in self.values if value.kind != "conv" for x in value.inputs)
        self.constants = {x: tensor(x.array) for x in operands if not isinstance(x, Value)}
        self.last_use = {x: value for value in self.values for x in value.sources}
        self.features = Function(lambda x: x.view_as(x))
        self.requires_grad_(False).eval()

    def encode(self, images: np.ndarray) -> Tensor:
        """Images (B, H, W, C) at the model's size, as the input (B, C or 6, H, W)."""
        x, encoded = tensor(images), self.graph.start.kind == "encode"
        return (torch.cat([x / 255, 1 - x / 255], -1) if encoded else x).movedim(-1, 1)

    def forward(self, x: Tensor) -> Tensor:
        known: dict[Any, Tensor] = self.constants | {self.graph.start: x.movedim(1, -1)}
        for value, step in zip(self.values, self.steps, strict=True):
            y = step(*(known[x] for x in value.inputs if x in known))
            if value is self.watched:
                y = self.features(y.movedim(-1, 1)).movedim(1, -1)
            known[value] = y
            for source in {x for x in value.sources if self.last_use[x] is value}:
                del known[source]
        return known[self.graph.output]
