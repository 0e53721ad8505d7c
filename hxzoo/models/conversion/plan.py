"""A trained network as plain data: what the readers write and the builder reads."""

from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from hxzoo import layers

INPUT = "encoding"


@dataclass
class Node:
    """One layer, applied to the outputs of the nodes that `inputs` names.

    Attributes:
        kind: a class of layers. A dense layer is a 1×1 `Conv2D`.
        options: its arguments, less those that its weights imply.
        weights: a kernel and perhaps a bias; or a norm's weights in Keras's order; or none.
    """

    name: str
    kind: Any
    inputs: list[str]
    options: dict[str, Any] = field(default_factory=dict)
    weights: list[np.ndarray] = field(default_factory=list)

    @property
    def is_conv(self) -> bool:
        return self.kind is keras.layers.Conv2D

    @property
    def is_norm(self) -> bool:
        return self.kind is keras.layers.BatchNormalization

    @property
    def is_strided(self) -> bool:
        return bool(np.max(self.options.get("strides", 1)) > 1)


@dataclass
class Plan:
    """A backbone, and perhaps a dense head on the spatial mean of its last node.

    Attributes:
        colours: (4, C), the affine map from [r, g, b, 1] in 0–1 to the network's input.
        head: a kernel (features, classes) and a bias.
        exclusive: whether the classes exclude each other, so that only logits' differences count.
    """

    name: str
    colours: np.ndarray
    image_size: Any = None
    nodes: list[Node] = field(default_factory=list)
    head: tuple[np.ndarray, np.ndarray] | None = None
    class_names: list[str] | None = None
    exclusive: bool = True

    def add(self, name: str, kind: Any, inputs: list[str], *weights: Any, **options: Any) -> str:
        """Append a node, and return its name, which is `name` unless that is taken."""
        taken = {
            INPUT,
            "images",
            "head_conv",
            "head_pool",
            "head_logits",
            *(node.name for node in self.nodes),
        }
        while name in taken:
            name += "_"
        arrays = [np.asarray(weight, "float64") for weight in weights]
        self.nodes.append(Node(name, kind, inputs, options, arrays))
        return name

    def readers(self, name: str) -> list[Node]:
        """The nodes that take the output of `name`."""
        return [node for node in self.nodes if name in node.inputs]

    def is_pixels(self, name: str) -> bool:
        """Whether `name` gives the encoded image, padded at most."""
        node = next((node for node in self.nodes if node.name == name), None)
        padded = node is not None and node.kind is keras.layers.ZeroPadding2D
        return node is None or (padded and self.is_pixels(node.inputs[0]))

    def gates(self) -> set[str]:
        """The nodes that reach the output only as the second input of a `Gate`."""
        signal = {self.nodes[-1].name}
        for node in reversed(self.nodes):
            if node.name in signal:
                signal.update(node.inputs[:1] if node.kind is layers.Gate else node.inputs)
        return {node.name for node in self.nodes} - signal

    def stages(self) -> list[str]:
        """The last feature map at each resolution."""
        halvings, last, gates = {INPUT: 0}, {}, self.gates()
        for node in (node for node in self.nodes if node.name not in gates):
            smaller = node.is_strided or node.options.get("keepdims", False)
            halvings[node.name] = max(halvings.get(name, 0) for name in node.inputs) + smaller
            if node.kind is not keras.layers.ZeroPadding2D or node is self.nodes[-1]:
                last[halvings[node.name]] = node.name
        return [last[count] for count in sorted(last)]
