"""A Keras image model as plain torch modules with the same weights, for libraries that hook them.

Captum and Zennit choose their rules by a module's type, and pass over Keras layers in silence:
DeepLIFT and CRP would both come out as gradient × input. So the twin has a module for each step
that needs a rule. It is channels-first, and needs torch installed but not as Keras's backend.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hxzoo.backend.hooks import to_numpy
from hxzoo.ops import epsilon

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def tensor(values: Any) -> Tensor:
    """An array, or a tensor of any backend, as float32 on the twin's device."""
    return torch.tensor(to_numpy(values), dtype=torch.float32, device=DEVICE)


class Function(nn.Module):
    """A step without weights. Each subclass names a kind of step that has a rule of its own."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


class Pointwise(Function):
    """A nonlinear function of each number."""


class Power(Pointwise):
    """y · |y|^(B − 1)."""


class Quadratic(Function):
    """A polynomial of degree two."""


class Gate(Quadratic):
    """Multiplies all channels but the last by the last."""


class Affine(Function):
    """Scales and shifts each channel."""


class Sum(Function):
    """Adds along a new first axis."""


def _alias() -> nn.Module:
    return Function(lambda x: x.view_as(x))


def _apart(module: nn.Module) -> nn.Module:
    """Captum overwrites the whole gradient of a module's input, so no other may share it."""
    return nn.Sequential(_alias(), module)


def _same(x: Tensor, size: Sequence[int], strides: Sequence[int]) -> list[int]:
    """Keras's "same" padding, in the order that `functional.pad` takes."""
    axes = zip(x.shape[2:], size, strides, strict=True)
    totals = [max((math.ceil(n / s) - 1) * s + k - n, 0) for n, k, s in axes]
    return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]


class Conv(nn.Conv2d):
    """The window of `layer`, with another `kernel` in Keras's layout."""

    def __init__(self, layer: Any, kernel: Tensor, bias: Any = None) -> None:
        window = (layer.kernel_size, layer.strides, 0, layer.dilation_rate, layer.groups)
        super().__init__(kernel.shape[2] * layer.groups, kernel.shape[3], *window, device="meta")
        self.weight = nn.Parameter(kernel.permute(3, 2, 0, 1))
        self.bias = None if bias is None else nn.Parameter(tensor(bias))
        self.margins = (0, 0) if layer.padding == "valid" else layer.padding

    def forward(self, x: Tensor) -> Tensor:
        margins = self.margins
        if margins == "same":
            reach = [(k - 1) * d + 1 for k, d in zip(self.kernel_size, self.dilation, strict=True)]
            left, right, top, bottom = sides = _same(x, reach, self.stride)
            even = (left, top) == (right, bottom)
            x, margins = (x, (top, left)) if even else (functional.pad(x, sides), (0, 0))
        options = (self.stride, margins, self.dilation, self.groups)
        return functional.conv2d(x, self.weight, self.bias, *options)


class AveragePool(nn.AvgPool2d):
    """Leaves the padding out of the mean, as Keras does."""

    def __init__(self, layer: Any) -> None:
        super().__init__(layer.pool_size, layer.strides)
        self.same = layer.padding == "same"

    def forward(self, x: Tensor) -> Tensor:
        pool, sides = super().forward, _same(x, self.kernel_size, self.stride)
        if not (self.same and any(sides)):
            return pool(x)
        inside = functional.pad(torch.ones_like(x[:1, :1]), sides)
        return pool(functional.pad(x, sides)) / pool(inside)


class Bcos(nn.Module):
    """A B-cos convolution, as y · |y|^(B − 1) times scale / ‖patch‖^(B − 1)."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        kernel, b, scale = tensor(layer.kernel), layer.b, layer.scale
        self.conv = Conv(layer, kernel * (kernel.square().sum((0, 1, 2)) + epsilon.KERNEL).rsqrt())
        self.leads = nn.ModuleList(_apart(Pointwise(torch.relu)) for _ in range(layer.max_out - 1))
        self.power = _apart(Power(lambda y: y * y.abs() if b == 2 else y.sign() * y.abs() ** b))
        self.squares = _apart(Quadratic(lambda x: x.square().sum(1, keepdim=True)))
        # Behind a function, so that Zennit takes it for no layer with weights.
        window = Conv(layer, torch.ones_like(kernel[..., :1, :1])).requires_grad_(False)
        self.window = Function(window.forward)
        self.factor = _apart(
            Pointwise(lambda s: scale * (s.abs() + epsilon.PATCH) ** ((1 - b) / 2))
        )
        self.gate = Gate(lambda both: both[:, :-1] * both[:, -1:])

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv(x)
        if self.leads:
            y, *rivals = y.unflatten(1, (-1, len(self.leads) + 1)).unbind(2)
            for lead, rival in zip(self.leads, rivals, strict=True):
                y = y + lead(rival - y)
        factor = self.factor(self.window(self.squares(x)))
        return self.gate(torch.cat([self.power(y), factor], dim=1))


def _affine(scale: Any, shift: Any = 0) -> nn.Module:
    scale, shift = tensor(scale), tensor(shift)

    def apply(x: Tensor) -> Tensor:
        shape = (-1, *[1] * (x.ndim - 2))
        return torch.addcmul(shift.view(shape), x, scale.view(shape))

    return Affine(apply)


def _batch_norm(layer: Any) -> nn.Module:
    gamma, beta, mean = (
        default if (weight := getattr(layer, name, None)) is None else to_numpy(weight)
        for name, default in (("gamma", 1), ("beta", 0), ("moving_mean", 0))
    )
    scale = gamma / np.sqrt(to_numpy(layer.moving_variance) + layer.epsilon)
    return _affine(scale, beta - mean * scale)


def _activated(layer: Any, *before: nn.Module) -> nn.Module:
    kinds = {"relu": nn.ReLU, "elu": nn.ELU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}
    kinds |= {"linear": _alias, "softmax": lambda: nn.Softmax(1)}
    return nn.Sequential(*before, _apart(kinds[layer.activation.__name__]()))


def _dense(layer: Any) -> nn.Module:
    linear = nn.Linear(*layer.kernel.shape, device="meta")
    linear.weight = nn.Parameter(tensor(layer.kernel).T)
    linear.bias = None if layer.bias is None else nn.Parameter(tensor(layer.bias))
    return _activated(layer, linear)


def _max_pool(layer: Any) -> nn.Module:
    size, strides, same = layer.pool_size, layer.strides, layer.padding == "same"
    pad = Function(lambda x: functional.pad(x, _same(x, size, strides), "replicate"))
    return nn.Sequential(pad if same else _alias(), nn.MaxPool2d(size, strides))


def _zero_padding(layer: Any) -> nn.Module:
    rows, columns = layer.padding
    return nn.ZeroPad2d((*columns, *rows))


class Add(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.sum = Sum(lambda terms: terms.sum(0))

    def forward(self, *terms: Tensor) -> Tensor:
        return self.sum(torch.stack(terms))


_BUILDERS: dict[str, Callable[[Any], nn.Module]] = {
    "PHBcosConv2D": Bcos,
    **dict.fromkeys(
        ["Conv2D", "PHConv2D"], lambda x: _activated(x, Conv(x, tensor(x.kernel), x.bias))
    ),
    **dict.fromkeys(["Dense", "PHDense"], _dense),
    **dict.fromkeys(["BatchNormalization", "UncenteredBatchNorm"], _batch_norm),
    **dict.fromkeys(["Dropout", "SpatialDropout2D", "Identity"], lambda _: _alias()),
    "PixelEncoding": lambda _: _alias(),  # `Twin.encode` has done it
    "Rescaling": lambda x: _affine(x.scale, x.offset),
    "LogitLayer": lambda x: _affine(x.factor, x.bias),
    "Activation": _activated,
    "ReLU": lambda _: _apart(nn.ReLU()),
    "AveragePooling2D": AveragePool,
    "MaxPooling2D": _max_pool,
    "GlobalAveragePooling2D": lambda _: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    "ZeroPadding2D": _zero_padding,
    "Flatten": lambda _: Function(lambda x: x.movedim(1, -1).flatten(1)),
    "Concatenate": lambda _: Function(lambda *parts: torch.cat(parts, dim=1)),
    "Add": lambda _: Add(),
}


def _module(layer: Any) -> nn.Module:
    if hasattr(layer, "operations") or isinstance(layer, keras.Sequential):
        return Twin(layer)
    try:
        return _BUILDERS[type(layer).__name__](layer)
    except KeyError as unknown:
        raise ValueError(
            f"This method runs on a torch twin of the model, which has no {unknown} for layer "
            f"{layer.name!r}. LIME and SHAP take any model."
        ) from None


class Twin(nn.Module):
    """A functional or sequential CNN, from the result of `encode` to its scores (B, classes).

    Attributes:
        features: a module that passes on the last feature map before the head's weights.
        bias: the constant of a closing `LogitLayer`, or 0.
    """

    def __init__(self, model: keras.Model) -> None:
        super().__init__()
        if not getattr(model, "inputs", None):
            raise ValueError(
                "This method needs a functional or sequential model. Try LIME or SHAP."
            )
        graph = keras.Model(model.inputs[0], model.outputs[0])
        _, *layers = graph.operations  # the first is the input, whose place is -1
        self.steps = nn.ModuleList(map(_module, layers))
        self.encoded = any(type(x).__name__ == "PixelEncoding" for x in _walk(graph))
        places = {layer.name: place for place, layer in enumerate(graph.operations, -1)}
        calls = {entry["name"]: entry["inbound_nodes"] for entry in graph.get_config()["layers"]}
        self.sources = [[places[name] for name in _sources(calls[x.name][0])] for x in layers]
        self.last_use = {s: place for place, sources in enumerate(self.sources) for s in sources}
        kernels = [p for p, x in enumerate(layers) if any(hasattr(y, "kernel") for y in _walk(x))]
        before_head = range(kernels[0], kernels[-1]) if kernels else ()
        maps = [place for place in before_head if len(layers[place].output.shape) == 4]
        self.features, self.features_at = _alias(), maps[-1] if maps else None
        self.bias = layers[-1].bias if type(layers[-1]).__name__ == "LogitLayer" else 0
        self.requires_grad_(False).eval()

    def encode(self, images: np.ndarray) -> Tensor:
        """Images (B, H, W, C) at the model's size, as the input (B, C or 6, H, W)."""
        x = tensor(images)
        return (torch.cat([x / 255, 1 - x / 255], -1) if self.encoded else x).movedim(-1, 1)

    def forward(self, x: Tensor) -> Tensor:
        values = {-1: x}
        for place, (step, sources) in enumerate(zip(self.steps, self.sources, strict=True)):
            x = step(*(values[source] for source in sources))
            values = {s: value for s, value in values.items() if self.last_use.get(s, 0) > place}
            values[place] = x = self.features(x) if place == self.features_at else x
        return x


def _walk(layer: Any) -> list[Any]:
    return [layer, *(inner for part in getattr(layer, "layers", ()) for inner in _walk(part))]


def _sources(call: dict[str, Any]) -> list[str]:
    """The names of the layers whose outputs a call in a model's config takes."""
    [tensors] = call["args"]
    return [x["config"]["keras_history"][0] for x in np.ravel(tensors)]
