"""DeepLIFT from Captum, and CRP from Zennit-CRP.

Their rules cover modules of one input. Sums and products carry theirs in their own gradients.
"""

import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import torch
from captum import attr
from crp.attribution import CondAttribution
from torch import Tensor, nn
from zennit.composites import EpsilonPlus
from zennit.core import Composite, stabilize
from zennit.rules import Flat, Pass

from hxzoo.graph.inference import outputs, pass_size
from hxzoo.graph.lowering import Graph
from hxzoo.graph.primitives import Value
from hxzoo.metrics.baselines.torch_graph import DEVICE, FirstConv, Network

_TOLERANCE = 0.1  # of the largest score: wide enough for a model in bfloat16


def deeplift(model: keras.Model, images: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """DeepLIFT's rescale rule, against the image's mean colour."""
    network = Network(Graph(model, images.shape[1:]), _midpoint_rule)

    def maps(x: Tensor, classes: list[int]) -> Tensor:
        reference = x.detach().mean((2, 3), keepdim=True).expand_as(x)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Setting forward, backward hooks")
            return attr.DeepLift(network).attribute(x, reference, classes).sum(1)

    return _batched(model, network, maps, images, classes)


def _midpoint_rule(value: Value, function: Callable[..., Tensor], a: Tensor, b: Tensor) -> Tensor:
    product = value.kind != "add" and len(value.sources) == 2
    return _Product.apply(function, a, b) if product else function(a, b)


class _Product(torch.autograd.Function):
    """A product with its slopes halfway to the reference, which give its Shapley values.

    Captum's batch holds the images and then their references.
    """

    @staticmethod
    def forward(context: Any, function: Callable[..., Tensor], a: Tensor, b: Tensor) -> Tensor:
        context.function = function
        context.save_for_backward(a, b)
        return function(a, b)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        middles = tuple(torch.lerp(*x.chunk(2), 0.5) for x in context.saved_tensors)
        _, slopes = torch.autograd.functional.vjp(context.function, middles, upstream.chunk(2)[0])
        return None, *(torch.cat([slope, slope]) for slope in slopes)


def crp(
    model: keras.Model,
    images: np.ndarray,
    classes: np.ndarray,
    concepts: int = 8,
    composite: Composite | None = None,
) -> np.ndarray:
    """The relevance that flows through a class's most relevant channels of the last feature map.

    Args:
        concepts: the number of those channels. With them all, CRP is LRP.
        composite: Zennit's rules for the layers with weights; by default CRP's own, ε z⁺ ♭.
    """
    graph = Graph(model, images.shape[1:])
    network = Network(graph, _relevance_rule, graph.calls[graph.last_feature_map()][1])
    if composite is None:
        composite = EpsilonPlus()
        composite.layer_map.insert(0, (FirstConv, Flat()))
    rules = _Rules(composite)
    last = graph.output
    offset = last.kind == "add" and last.linear and len(last.sources) == 1
    bias = float(last.inputs[1].array) if offset else 0

    def seed(logits: Tensor) -> Tensor:
        """±1. The rules divide by the summed evidence, so another sign would turn the map over."""
        return (logits.detach() - bias).sign()

    def maps(x: Tensor, classes: list[int]) -> Tensor:
        features: list[Tensor] = []

        def cut(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            features.append(output.detach().requires_grad_())
            return features[0]

        with rules.context(network), network.features.register_forward_hook(cut):
            chosen = network(x.detach())[range(len(classes)), classes]
            relevance = torch.autograd.grad(chosen, features, seed(chosen))[0].sum((2, 3))
        best = relevance.argsort(descending=True)[:, :concepts].tolist()
        conditions = [{"y": [y], "features": c} for y, c in zip(classes, best, strict=True)]
        options = {"composite": rules, "init_rel": seed, "exclude_parallel": False}
        return CondAttribution(network, DEVICE)(x, conditions, **options).heatmap

    return _batched(model, network, maps, images, classes)


class _Rules(Composite):
    """A composite's rules, with relevance passing through activations and to a maximum's winner."""

    def __init__(self, given: Composite) -> None:
        def rule(context: Any, name: str, module: nn.Module) -> Any:
            if isinstance(module, nn.ReLU | nn.LeakyReLU):
                return Pass() if isinstance(module, nn.ReLU) else None
            return given.module_map(context, name, module)

        super().__init__(rule, given.canonizers)


def _relevance_rule(value: Value, function: Callable[..., Tensor], a: Tensor, b: Tensor) -> Tensor:
    """A gate gets no relevance. Otherwise each term of a sum gets its share."""
    y = function(a.detach(), b.detach())
    if len(value.sources) < 2:
        return _WithGradientOf.apply(y, a)
    first, second = value.sources
    if value.kind == "multiply":
        to_second = (second.varies, b.numel()) > (first.varies, a.numel())
        return _WithGradientOf.apply(y, (b if to_second else a).expand_as(y))
    a, b = (_WithGradientOf.apply(x.detach(), x * x.detach()) for x in (a, b))
    if value.kind == "matmul":
        a, b = (a.detach(), b) if second.varies else (a, b.detach())
    return _WithGradientOf.apply(y, function(a, b) / stabilize(y))


class _WithGradientOf(torch.autograd.Function):
    """The values of one tensor, with the gradient of another."""

    @staticmethod
    def forward(context: Any, values: Tensor, route: Tensor) -> Tensor:
        return values.view_as(values)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[None, Tensor]:
        return None, upstream


def _batched(
    model: keras.Model,
    network: Network,
    maps: Callable[[Tensor, list[int]], Tensor],
    images: np.ndarray,
    classes: np.ndarray,
) -> np.ndarray:
    expected = outputs(model, images[:1])
    with torch.no_grad():
        error = np.abs(network(network.encode(images[:1])).numpy(force=True) - expected).max()
    if not error <= _TOLERANCE * np.abs(expected).max():
        raise ValueError(
            f"The rules of this model's layers give scores that miss its own by {error:.3g}. "
            "Check each rule that you gave to `hxzoo.graph.lower`."
        )
    rows, size = np.indices(classes.shape)[0].ravel(), pass_size(images.shape[1:3], copies=6)
    found = np.empty((classes.size, *images.shape[1:3]), "float32")
    for start in range(0, classes.size, size):
        part = slice(start, start + size)
        with torch.enable_grad():
            x = network.encode(images[rows[part]]).requires_grad_()
            found[part] = maps(x, classes.flat[part].tolist()).numpy(force=True)
    return found.reshape(classes.shape + found.shape[1:])
