"""From a plan to networks: plain, B-cos, or fading from the one to the other."""

import inspect
import math
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from hxzoo import layers
from hxzoo.layers.hypercomplex import resolve_algebra
from hxzoo.models.blocks import Blocks
from hxzoo.models.classifier import Classifier
from hxzoo.models.conversion.fading import (
    Centred,
    Crossfade,
    Fade,
    FadingConv,
    FadingHead,
    FadingNorm,
    FadingPositionNorm,
)
from hxzoo.models.conversion.kernels import column_norms, fold_colours, nearest_kronecker_sum
from hxzoo.models.conversion.plan import INPUT, Node, Plan
from hxzoo.typing import Tensor

_SMOOTHER = {
    keras.layers.MaxPooling2D: keras.layers.AveragePooling2D,
    keras.layers.GlobalMaxPooling2D: keras.layers.GlobalAveragePooling2D,
}


@dataclass
class Network:
    """A built plan.

    Attributes:
        maps: each node's output, by the node's name.
        norms: the layers that fade, by the name of the node whose output they give.
    """

    images: Tensor
    maps: dict[str, Tensor]
    norms: dict[str, FadingNorm]

    @property
    def features(self) -> Tensor:
        return next(reversed(self.maps.values()))


@dataclass(frozen=True)
class Builder:
    """Builds `plan` from layers of the kind that `parts` says, with the trained weights.

    Attributes:
        smooth: in a B-cos network, average in place of max pooling, and blur before a stride.
        fade: makes a B-cos network start as the original does. Without it, the network has our
            ordinary layers, and weights that a recovery has yet to fill in.
    """

    plan: Plan
    parts: Blocks
    smooth: bool = False
    fade: Fade | None = None

    def original(self) -> "Builder":
        """The builder of the network as it was trained."""
        return Builder(self.plan, Blocks(b=None, dtype=self.parts.dtype))

    def fading(self) -> "Builder":
        """The builder of the network that a recovery trains."""
        return replace(self, fade=Fade())

    def network(self) -> Network:
        images, encoded = self.parts.encode(self.plan.image_size)
        network, gates = Network(images, {INPUT: encoded}, {}), self.plan.gates()
        plain = Builder(self.plan, replace(self.parts, b=None))  # explanations hold a gate
        pending: dict[str, tuple[Any, Any]] = {}  # the gain and the offset that a norm has to apply
        for node in self.plan.nodes:
            builder = plain if node.name in gates else self
            network.maps[node.name] = builder._apply(node, network, pending, gates)
        return network

    def _apply(self, node: Node, network: Network, pending: Any, gates: set[str]) -> Tensor:
        inputs = [network.maps[name] for name in node.inputs]
        if node.is_conv:
            x, affine = self._conv(node, inputs[0])
            first, *others = self.plan.readers(node.name) or [node]
            if first.is_norm and not others and first.name not in gates:
                pending[node.name] = affine
            elif self.parts.b is not None:
                x = self._norm(network, node, x, f"{node.name}_gain", *affine)
            return x
        if node.is_norm and self.parts.b is not None:
            gain, offset = pending.get(node.inputs[0], (1, 0))
            gamma, beta, mean, variance = node.weights
            slope = gamma / np.sqrt(variance + node.options["epsilon"])
            affine = slope * gain, slope * (offset - mean) + beta
            return self._norm(network, node, inputs[0], node.name, *affine)
        if node.kind is keras.layers.LayerNormalization and self.parts.b is not None:
            options: dict[str, Any] = node.options | {"dtype": self.parts.dtype, "name": node.name}
            if self.fade is None:
                return layers.CenteredPositionNorm(**options)(inputs[0])
            x = (norm := FadingPositionNorm(self.fade, **options))(inputs[0])
            norm.gamma.assign(node.weights[0])
            norm.beta.assign(node.weights[1])
            return x
        return self._stock(node, inputs if len(inputs) > 1 else inputs[0])

    def classifier(self, num_classes: int | None) -> Classifier:
        """The network under the plan's head, or under a new one for `num_classes`."""
        network, head, b = self.network(), self.plan.head, self.parts.b
        backbone = keras.Model(network.images, network.features, name="backbone")
        count: Any = num_classes if head is None else len(head[1])
        options: dict[str, Any] = {"dtype": self.parts.dtype, "use_gain": head is None}
        options["linear_head"] = head is not None and b is not None
        model = Classifier(backbone, count, self.plan.class_names, b=b, **options)
        if head is not None and b is None:
            model.head.conv.set_weights([head[0][None, None], head[1] - model.head.logits.bias])
        return model

    def logits(self, features: Tensor, like: Classifier) -> Tensor:
        """Apply the plan's head to `features`, in the form of the head of `like`."""
        assert self.plan.head is not None
        kernel, offset = self.plan.head[0], self.plan.head[1] - like.head.logits.bias
        options: dict[str, Any] = {"filters": len(offset), "kernel_size": 1}
        options |= {"data_format": "channels_last", "dtype": self.parts.dtype}
        options["name"] = like.head.conv.name
        if self.parts.b is None:
            head, weights = layers.PHConv2D(**options), [kernel[None, None], offset]
        else:
            assert self.fade is not None
            centred = self.plan.exclusive and len(offset) > 1
            options |= {"use_bias": False, "kernel_constraint": Centred() if centred else None}
            head = FadingHead(self.fade, **options)
            head.common, head.offset = kernel.mean(1, keepdims=True) * centred, offset
            weights = [(kernel - head.common)[None, None]]
        x = head(features)
        for variable, value in zip(head.trainable_weights, weights, strict=True):
            variable.assign(value)
        for layer in (like.head.pool, like.head.logits):
            x = type(layer).from_config(layer.get_config())(x)
        return x

    def _conv(self, node: Node, x: Tensor) -> tuple[Tensor, tuple[Any, Any]]:
        """The output, and the gain and the offset that a B-cos layer leaves to a norm."""
        kernel, *bias = node.weights
        parts, first = self.parts, self.plan.is_pixels(node.inputs[0])
        if first:
            kernel = fold_colours(kernel, self.plan.colours)
        if self.smooth and node.is_strided:
            name = f"{node.name}_blur"
            blurred = parts.pool(x, 2, 1, name) if first else self._blur(x, name)  # keeps detail
            x = self._blend(x, blurred, f"{node.name}_blend")
        groups = node.options.get("groups", 1)
        n, fixed = resolve_algebra(parts.n, parts.algebra)
        options: dict[str, Any] = node.options | {"dtype": parts.dtype, "name": node.name}
        options |= {"filters": kernel.shape[-1], "kernel_size": kernel.shape[:2]}
        options["data_format"] = "channels_last"
        real = n == 1 or first or min(kernel.shape[2], kernel.shape[3] // groups) < n
        if not real:
            options |= {"n": n, "algebra": parts.algebra}
        if parts.b is None:
            layer = layers.PHConv2D(use_bias=bool(bias), **options)
        else:  # a typical cosine is 1 / √fan-in, and this scale keeps its factor near 1
            options |= {"b": parts.b, "scale": math.prod(kernel.shape[:3]) ** ((parts.b - 1) / 2)}
            layer = (
                FadingConv(self.fade, **options) if self.fade else layers.PHBcosConv2D(**options)
            )
        x = layer(x)
        if parts.b is not None and self.fade is None:
            return x, (1, 0)
        if real:
            gain = column_norms(kernel)
            layer.components.assign(kernel if parts.b is None else kernel / gain)
        else:
            algebra, components = nearest_kronecker_sum(kernel, n, fixed, groups)
            layer.components.assign(components)
            if layer.matrices is not None:
                layer.matrices.assign(algebra)
            gain = column_norms(keras.ops.convert_to_numpy(layer.kernel))
        if parts.b is None and layer.bias is not None:
            layer.bias.assign(bias[0])
        return x, (gain, bias[0] if bias else np.zeros_like(gain))

    def _norm(
        self, network: Network, node: Node, x: Tensor, name: str, gain: Any, offset: Any
    ) -> Tensor:
        if self.fade is None:
            return layers.UncenteredBatchNorm(dtype=self.parts.dtype, name=name)(x)
        norm = network.norms[node.name] = FadingNorm(self.fade, dtype=self.parts.dtype, name=name)
        x = norm(x)
        norm.initialise(gain, offset)
        return x

    def _stock(self, node: Node, x: Any) -> Tensor:
        options: dict[str, Any] = node.options | {"dtype": self.parts.dtype}
        if "data_format" in inspect.signature(node.kind).parameters:
            options["data_format"] = "channels_last"
        if self.smooth and node.kind in _SMOOTHER:
            old = node.kind(name=f"{node.name}_old", **options)(x)
            if tuple(np.broadcast_to(options.get("pool_size", 0), 2)) == (3, 3):
                padding, options["pool_size"] = options.get("padding", "valid"), 2
                x = self.parts.pool(x, 2, 1, f"{node.name}_blur", padding)  # as in `_blur`
            new = _SMOOTHER[node.kind](name=node.name, **options)(x)
            return self._blend(old, new, f"{node.name}_blend")
        layer = node.kind(name=node.name, **options)
        x = layer(x)
        layer.set_weights(node.weights)
        return x

    def _blur(self, x: Tensor, name: str) -> Tensor:
        """The filter [1, 2, 1]. Under a stride, a box of three leaves dots in explanations."""
        pad = keras.layers.ZeroPadding2D(
            1, "channels_last", dtype=self.parts.dtype, name=f"{name}0"
        )
        x = self.parts.pool(pad(x), 2, 1, f"{name}1", "valid")
        return self.parts.pool(x, 2, 1, f"{name}2", "valid")

    def _blend(self, old: Tensor, new: Tensor, name: str) -> Tensor:
        if self.fade is None:
            return new
        return Crossfade(self.fade, dtype=self.parts.dtype, name=name)([old, new])
