"""Trees that hxzoo 0.1 saved. They answer as they did, and cannot be trained further.

Their tokens see the whole image, and their points depend on a token's place. The weights file is
keyed by these classes' names and by the order of their weights.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from hxzoo.trees.knowledge import Knowledge
from hxzoo.trees.layers import Painter, Stored
from hxzoo.trees.teacher import Layout, namesakes
from hxzoo.typing import Tensor


def migrate(config: dict[str, Any], teacher: keras.Model) -> dict[str, Any]:
    """The config in today's terms. An unfitted tree keeps only its settings."""
    shapes = config["shapes"]
    config = {k: v for k, v in config.items() if k not in ("context", "commitment", "shapes")}
    if not shapes:
        return config
    ranks = []
    for name in shapes["feature_layers"]:  # a subclassed teacher's have new numbers
        names = [layer.name for layer in namesakes(teacher, name)]
        ranks.append(names.index(name) if name in names else 0)
    layout = {key: shapes[key] for key in shapes if key in Layout.__annotations__}
    widths = [shapes["width"], shapes["code_dim"]]
    return config | {"layout": layout | {"ranks": ranks}, "format_1": widths}


@dataclass(frozen=True, eq=False)
class PlacedKnowledge(Knowledge):
    """A score is a sum of `votes` (tokens, top symbols, classes). `points` only marks the symbols
    that favour a class most at some token."""

    votes: np.ndarray

    background = None

    def scores(self, leaves: np.ndarray) -> np.ndarray:
        return self.votes[np.arange(len(self.votes)), self.ascend(leaves)[-1]].sum(axis=1)

    def rule_text(self, target: int | str) -> str:
        name, symbols = self.class_names[self.class_number(target)], map(str, self.rule(target))
        return f"{name} = votes of {', '.join(symbols)}, which depend on their places"


class Modulation(Stored):
    def __init__(self, layout: Layout, tokens: int, width: int, code_dim: int) -> None:
        super().__init__("modulation")
        cells, channels = layout.cells**2, layout.channels
        self.projection = self.store("projection", (cells, channels, width))
        self.window = self.store("window", (tokens, cells, width))
        self.lift = self.store("lift", (tokens, width, code_dim))
        self.rms, self.gain = self.store("rms", (channels,)), 4 / (channels * cells * width**0.5)

    def call(self, features: Tensor) -> Tensor:
        projection = ops.divide(self.projection, self.rms[:, None] / self.gain)
        cells = ops.einsum("bpf,pfh->bph", features, projection)
        return ops.einsum("bth,thd->btd", ops.einsum("bph,tph->bth", cells, self.window), self.lift)


class Hierarchy(Stored):
    def __init__(self, sizes: Sequence[int], dim: int, code_dim: int) -> None:
        super().__init__("hierarchy")
        self.kernels, self.allowed = [self.store("kernel_0", (code_dim, dim))], []
        for i, pair in enumerate(itertools.pairwise(sizes), start=1):
            self.kernels.append(self.store(f"kernel_{i}", (dim, dim)))
            self.allowed.append(self.store(f"allowed_{i}", pair))
        self.parents = [self.store(f"parents_{i}", (n,), "int32") for i, n in enumerate(sizes[:-1])]

    def places(self, codes: np.ndarray) -> list[np.ndarray]:
        """Each level is the mean of its children, centred and drawn towards a radius."""
        levels = [codes]
        for i, kernel in enumerate(self.kernels):
            u = levels[-1] @ kernel.numpy()
            if i:
                links = self.allowed[i - 1].numpy().copy()
                links[np.arange(len(links)), self.parents[i - 1].numpy()] = 1
                u = (links / np.maximum(links.sum(axis=0), 1)).T @ u
            u -= u.mean(axis=0)
            squares = np.sum(u * u, axis=1, keepdims=True)
            length = np.sqrt(0.8 * squares + 0.2 * squares.mean() + 1e-20)
            levels.append(3 * (1 - i / len(self.kernels)) * u / length)
        return levels[1:]


class Head(Stored):
    def __init__(self, tokens: int, sizes: Sequence[int], classes: int) -> None:
        super().__init__("head")
        self.latent = self.store("latent", (tokens, sizes[-1], classes))
        self.log_scale = self.store("log_scale", ())

    def call(self, tops: Tensor) -> Tensor:
        tokens, symbols, _ = self.latent.shape
        chosen, votes = ops.one_hot(tops, symbols, dtype="float32"), ops.round(16 * self.latent)
        return ops.exp(self.log_scale) / tokens * ops.einsum("btm,tmn->bn", chosen, votes)

    def temper(self, scores: np.ndarray) -> np.ndarray:
        return scores * np.exp(self.log_scale.numpy()) / self.latent.shape[0]

    def knowledge(self, edges: list[np.ndarray], counts: np.ndarray, names: list[str]) -> Knowledge:
        votes = np.round(16 * self.latent.numpy()).astype(int)
        best = (votes - votes.mean(axis=2, keepdims=True)).argmax(axis=1)
        points = np.eye(votes.shape[1], dtype=int)[best].max(axis=0).T
        return PlacedKnowledge(edges, points, 0 * points[0], len(votes), counts, names, None, votes)


class Decoder(Painter):
    def __init__(self, grid: int, code_dim: int, colours: int) -> None:
        super().__init__(grid)
        self.hidden = self.store("hidden", (grid**2, code_dim, 64))
        self.basis = self.store("basis", (64, self.lines.shape[1] ** 2 * colours))
        self.value_range = self.store("value_range", (2,))

    def patches(self, leaves: np.ndarray, codes: np.ndarray) -> np.ndarray:
        hidden = np.einsum("btd,tdh->bth", codes[leaves], self.hidden.numpy(), optimize=True)
        return np.maximum(16 * hidden, 0) @ self.basis.numpy()
