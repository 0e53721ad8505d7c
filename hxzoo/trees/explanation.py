"""What a tree says about particular images."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy.special import softmax

from hxzoo.drawing.notebook import notebook_html
from hxzoo.explanations import Explanation, explain
from hxzoo.explanations.checks import has_pixel_maps
from hxzoo.graph.walk import operations
from hxzoo.manifolds.vectors import norm
from hxzoo.trees import figures
from hxzoo.trees.knowledge import Knowledge, Subtree, Symbol
from hxzoo.trees.network import TreeNetwork
from hxzoo.typing import Tensor

LENGTH_SCALE = 0.2
"""σ in a token's softmax(−‖z − e‖²/σ) over the leaves."""


@dataclass(frozen=True, repr=False, eq=False)
class TreeExplanation:
    """The image trees of B images with T tokens each. Tokens run along the grid's rows.

    Attributes:
        images: (B, H, W, C), as the teacher saw them.
        predictions, teacher_predictions: (B,), indices into `class_names`.
        symbols: one array (B, T) a level, from the leaves up.
        trees: the chains that each image took.
        matches: (B, T), the cosine between each token and its leaf's code.
        confidence: (B, T), each chain's product over levels of softmax(−D/σ) among allowed symbols.
        uncertainty: (B,), the mean chance that a token would end at another top symbol.
        patches: (B, T, 32, 32, C), what each token paints. None without a decoder.
        weights: (B, T, H, W, 6), each match as an exact linear map of the encoded pixels.
        contributions: (B, T, H, W), which sum to `matches`. Both are None unless the teacher is a
            B-cos network.
    """

    images: np.ndarray
    class_names: Sequence[str]
    predictions: np.ndarray
    teacher_predictions: np.ndarray
    symbols: list[np.ndarray]
    trees: list[Subtree]
    matches: np.ndarray
    confidence: np.ndarray
    uncertainty: np.ndarray
    patches: np.ndarray | None
    weights: np.ndarray | None
    contributions: np.ndarray | None

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return f"<TreeExplanation of {len(self)} images>"

    def _repr_html_(self) -> str | None:
        """In a notebook, the first few image trees with their rules."""
        if self.patches is None and self.contributions is None:
            return None
        texts = [f"image {n} of {len(self)}\n{rules}" for n, rules in enumerate(self.rules[:3], 1)]
        return notebook_html([(self.plot(n), text) for n, text in enumerate(texts)])

    @property
    def rules(self) -> list[str]:
        """For each image, its pf(a, b) atoms, one a line."""
        return [tree.to_text() for tree in self.trees]

    def to_json(self) -> str:
        """A list with each image's class, the teacher's, the uncertainty, atoms and chains."""
        return json.dumps(
            [
                {
                    "class": self.class_names[self.predictions[row]],
                    "teacher_class": self.class_names[self.teacher_predictions[row]],
                    "uncertainty": float(self.uncertainty[row]),
                    **tree.to_dict(),
                }
                for row, tree in enumerate(self.trees)
            ]
        )

    def pictures(self, row: int = 0) -> dict[Symbol, np.ndarray]:
        """For each symbol of one image, (32, 32, C): what the decoder loses without its leaves."""
        if self.patches is None:
            raise ValueError("There are no pictures: the tree was made with decoder=False.")
        return self._by_symbol(self.patches, row)

    def pixel_maps(self, row: int = 0) -> dict[Symbol, np.ndarray]:
        """For each symbol of one image, (H, W): each pixel's exact share in its tokens' matches."""
        if self.contributions is None:
            raise ValueError("Exact pixel maps need a B-cos teacher, and `pixels=True`.")
        return self._by_symbol(self.contributions, row)

    def _by_symbol(self, by_token: np.ndarray, row: int) -> dict[Symbol, np.ndarray]:
        return {
            symbol: by_token[row, self.symbols[symbol.level][row] == symbol.number].sum(axis=0)
            for symbol in self.trees[row].symbols
        }

    def plot(self, row: int = 0, leaves: int = figures.MAX_LEAVES) -> Any:
        """A matplotlib figure of one image's tree, with pixel maps or pictures on its nodes."""
        exact = self.contributions is not None
        answer, teacher = (
            self.class_names[classes[row]]
            for classes in (self.predictions, self.teacher_predictions)
        )
        return figures.tree_figure(
            self.trees[row].largest(leaves),
            self.images[row],
            self.pixel_maps(row) if exact else self.pictures(row),
            f"class {answer}\nteacher: {teacher}\nuncertainty {self.uncertainty[row]:.2f}",
        )

    def save(self, path: str | os.PathLike[str], row: int = 0) -> None:
        """Write `plot(row)` to a file, in the format that its suffix names."""
        self.plot(row).savefig(path)


def confidences(distances: np.ndarray, knowledge: Knowledge) -> tuple[np.ndarray, np.ndarray]:
    """Distances (B, T, leaves) -> the chances (B, T) of a token's leaf and of its top symbol."""
    chances = softmax(-distances / LENGTH_SCALE, axis=-1)
    tops = knowledge.ascend(np.arange(distances.shape[-1]))[-1]
    alike = tops == tops[distances.argmin(axis=-1)][..., None]
    return chances.max(axis=-1), np.minimum(np.sum(chances * alike, axis=-1), 1)


class _Matches(keras.Model):
    """Images -> (B, T), each token's cosine with its code: dynamic linear if the teacher is."""

    def __init__(self, tree: TreeNetwork) -> None:
        super().__init__(name="matches", dtype="float32")
        self.reader, self.modulation, self.quantizer = tree.reader, tree.modulation, tree.quantizer
        self.built = True

    def call(self, images: Tensor) -> Tensor:
        tokens = self.modulation(self.reader(images)["features"])
        codes = ops.take(self.quantizer.codes(), self.quantizer.symbols(tokens), axis=0)
        return ops.sum(tokens * ops.stop_gradient(codes / norm(tokens)), axis=-1)


def pixel_maps(tree: TreeNetwork, images: np.ndarray) -> Explanation | None:
    """The exact map of every token's match, or None if the teacher is not a B-cos network."""
    if not has_pixel_maps(operations(tree.teacher)):
        return None
    # In a closure, out of sight of Keras's tracking and saving; kept, so that it compiles once.
    if "_matches" not in vars(tree):
        model = _Matches(tree)
        tree.__dict__["_matches"] = lambda: model
    return explain(tree._matches(), images, "all")
