"""The layers that hold a fitted tree. The trainer sets their weights; no gradient does."""

import itertools
from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from hxzoo.trees.knowledge import Knowledge
from hxzoo.trees.teacher import THUMBNAIL_SIDE
from hxzoo.typing import Shape, Tensor

MIN_PAINTED = 20
"""A leaf that fewer images hold paints the mean of all patches, so it gives away no image."""


class Stored(keras.Layer):
    def __init__(self, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self.built = True

    def store(self, name: str, shape: Shape, dtype: str = "float32") -> keras.Variable:
        return self.add_weight(shape, "zeros", dtype, trainable=False, name=name)


class Projection(Stored):
    """Features (B, T, F) -> tokens (B, T, D), by one affine map for all places."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__("modulation")
        self.kernel = self.store("kernel", (channels, width))
        self.bias = self.store("bias", (width,))

    def call(self, features: Tensor) -> Tensor:
        return ops.matmul(features, self.kernel) + self.bias


class Hierarchy(Stored):
    """Each symbol's place, the edges that Bop allowed, and the nearest of those.

    Attributes:
        initial_tops: each leaf's top symbol before training, which `check_tree` compares with.
        flips: how many times Bop has flipped an edge.
    """

    def __init__(self, sizes: Sequence[int], dim: int) -> None:
        super().__init__("hierarchy")
        pairs = list(enumerate(itertools.pairwise(sizes)))
        self.tangents = [self.store(f"places_{i}", (size, dim)) for i, size in enumerate(sizes)]
        self.allowed = [self.store(f"allowed_{i}", pair, "uint8") for i, pair in pairs]
        self.parents = [self.store(f"parents_{i}", pair[:1], "int32") for i, pair in pairs]
        self.initial_tops = self.store("initial_tops", (sizes[0],), "int32")
        self.flips = self.store("flips", (), "int32")

    def places(self, codes: np.ndarray) -> list[np.ndarray]:
        return [level.numpy() for level in self.tangents]


class Head(Stored):
    """Top symbols (B, T) -> logits (B, N): a scale times the scores of `Knowledge`."""

    def __init__(self, tokens: int, sizes: Sequence[int], classes: int) -> None:
        super().__init__("head")
        self.points = self.store("points", (sizes[-1], classes), "int32")
        self.biases = self.store("biases", (classes,), "int32")
        self.cap, self.scale = self.store("cap", (), "int32"), self.store("scale", ())
        self.presence = self.store("presence", (classes, sum(sizes)))

    def call(self, tops: Tensor) -> Tensor:
        cap, points, biases = (ops.cast(x, "float32") for x in (self.cap, self.points, self.biases))
        counts = ops.sum(ops.one_hot(tops, points.shape[0], dtype="float32"), axis=1)
        return self.scale * (ops.matmul(ops.minimum(counts, cap), points) + biases)

    def temper(self, scores: np.ndarray) -> np.ndarray:
        return scores * float(self.scale.numpy())

    def knowledge(self, edges: list[np.ndarray], counts: np.ndarray, names: list[str]) -> Knowledge:
        points, biases, cap = (x.numpy() for x in (self.points, self.biases, self.cap))
        return Knowledge(edges, points, biases, int(cap), counts, names, self.presence.numpy())


class Painter(Stored):
    """Each token paints a patch two cells wide, under a tent window, and the patches add up."""

    def __init__(self, grid: int) -> None:
        super().__init__("decoder")
        self.lines, self.windows = _patch_lines(grid)

    def paint(self, leaves: np.ndarray, shares: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Leaves and their shares (..., T) -> (..., 32, 32, C)."""
        (grid, side), parts = self.lines.shape, []
        rows = [array.reshape(-1, grid**2) for array in (leaves, shares)]
        for start in range(0, max(len(rows[0]), 1), 256):
            some, weights = (array[start : start + 256] for array in rows)
            patches = self.patches(some, codes) * weights[..., None]
            patches = patches.reshape(-1, grid, grid, side, side, patches.shape[-1] // side**2)
            windows = self.windows
            parts.append(
                np.einsum("bijyxc,iyh,jxw->bhwc", patches, windows, windows, optimize=True)
            )
        return np.concatenate(parts).reshape(*leaves.shape[:-1], *parts[0].shape[1:])


class Decoder(Painter):
    """The patch that each leaf paints, in 0–1: the mean of the thumbnails under its tokens."""

    def __init__(self, grid: int, leaves: int, colours: int) -> None:
        super().__init__(grid)
        self.table = self.store("table", (leaves, self.lines.shape[1] ** 2 * colours))

    def adapt(self, leaves: np.ndarray, thumbnails: np.ndarray) -> None:
        lines, size = self.lines, self.table.shape[0]
        thumbnails = (thumbnails - thumbnails.min()) / (np.ptp(thumbnails) or 1)
        sums = np.zeros(self.table.shape)
        for column, (rows, columns) in zip(leaves.T, itertools.product(lines, lines), strict=True):
            np.add.at(sums, column, thumbnails[:, rows[:, None], columns].reshape(len(leaves), -1))
        tokens = np.bincount(leaves.ravel(), minlength=size)[:, None]
        images = np.bincount(np.concatenate([np.unique(row) for row in leaves]), minlength=size)
        common = sums.sum(axis=0) / leaves.size
        table = np.where(images[:, None] >= MIN_PAINTED, sums / np.maximum(tokens, 1), common)
        self.table.assign(table.astype("float32"))

    def patches(self, leaves: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return self.table.numpy()[leaves]


def _patch_lines(grid: int) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis, the pixel that each line of each patch lies on, (grid, side), and a matrix
    (grid, side, 32) that puts it there at its tent's weight. The tents add up to 1."""
    cell, pixels = THUMBNAIL_SIDE / grid, np.arange(THUMBNAIL_SIDE)
    centres = (np.arange(grid)[:, None] + 0.5) * cell
    tents = np.maximum(1 - abs(pixels + 0.5 - centres) / cell, 0)
    lines = (np.floor(centres - cell + 0.5) + np.arange(np.ceil(2 * cell))).astype(int)
    windows = (lines[..., None] == pixels) * (tents / tents.sum(axis=0))[:, None]
    return lines.clip(0, THUMBNAIL_SIDE - 1), windows.astype("float32")
