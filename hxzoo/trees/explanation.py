"""What a tree says about particular images."""

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import keras
import numpy as np
from keras import ops
from scipy.special import softmax

from hxzoo import explanations
from hxzoo.backend.hooks import to_numpy
from hxzoo.drawing.notebook import notebook_html
from hxzoo.explanations.checks import explains_pixels
from hxzoo.manifolds.vectors import norm
from hxzoo.storage import write_picture
from hxzoo.trees import figures
from hxzoo.trees.knowledge import Knowledge, Subtree, Symbol
from hxzoo.typing import Images, Path, Shape, Tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hxzoo.trees.surrogate import SurrogateTree

LEAF_SCALE, PARENT_SCALE = 0.2, 0.5
"""σ in softmax(−D/σ): of a token's squared distances to the codes, and of a symbol's to parents."""

NO_PIXELS = "Exact pixel maps need a B-cos teacher, and `pixels=True`."


@dataclass(frozen=True, repr=False, eq=False)
class TreeExplanation:
    """The image trees of B images with T tokens each. Tokens run along the grid's rows.

    Attributes:
        images: (B, H, W, C), as the teacher saw them.
        predictions, teacher_predictions: (B,), indices into `class_names`.
        symbols: one array (B, T) a level, from the leaves up.
        matches: (B, T), the cosine of each token with its code, less its constant part.
        confidence: (B, T), each chain's product over levels of softmax(−D/σ) among allowed symbols.
        uncertainty: (B,), the chance that the teacher answers otherwise than the tree.
        knowledge: the tree's `Knowledge`.
    """

    images: np.ndarray
    knowledge: Knowledge
    predictions: np.ndarray
    teacher_predictions: np.ndarray
    symbols: list[np.ndarray]
    matches: np.ndarray
    confidence: np.ndarray
    uncertainty: np.ndarray
    _decode: Callable[..., np.ndarray]
    _maps: Callable[..., explanations.Explanation] | None

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return f"<TreeExplanation of {len(self)} images>"

    def _repr_html_(self) -> str:
        """In a notebook, the first few image trees with their rules."""
        texts = [f"image {n} of {len(self)}\n{rules}" for n, rules in enumerate(self.rules[:3], 1)]
        return notebook_html([(self.plot(n), text) for n, text in enumerate(texts)])

    @property
    def class_names(self) -> Sequence[str]:
        """The tree's."""
        return self.knowledge.class_names

    @property
    def has_pixel_maps(self) -> bool:
        """Whether `pixel_maps`, `contributions` and `weights` can be had."""
        return self._maps is not None

    @functools.cached_property
    def trees(self) -> list[Subtree]:
        """The chains that each image took."""
        return [self.knowledge.image_tree(row) for row in self.symbols[0]]

    @property
    def rules(self) -> list[str]:
        """For each image, its pf(a, b) atoms, one a line."""
        return [tree.to_text() for tree in self.trees]

    @property
    def patches(self) -> np.ndarray:
        """(B, T, 32, 32, C), what each token paints."""
        return self._decode(self.symbols[0][:, None], np.eye(self.matches.shape[1]))

    @functools.cached_property
    def contributions(self) -> np.ndarray | None:
        """(B, T, H, W), which sum to `matches`; None unless the teacher is a B-cos network."""
        return self._maps and self._maps(self.images, "all", weights=False).contributions  # type: ignore[return-value]

    @functools.cached_property
    def weights(self) -> np.ndarray | None:
        """(B, T, H, W, 6), each match as an exact linear map of the encoded pixels; or None."""
        return self._maps and self._maps(self.images, "all").weights  # type: ignore[return-value]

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

    def _members(self, row: int, subtree: Subtree | None = None) -> dict[Symbol, np.ndarray]:
        symbols = (subtree or self.trees[row]).symbols
        return {symbol: self.symbols[symbol.level][row] == symbol.number for symbol in symbols}

    def pictures(self, row: int = 0) -> dict[Symbol, np.ndarray]:
        """For each symbol of the image `row`, (32, 32, C): what the decoder loses without it."""
        return {s: self._decode(self.symbols[0][row], m) for s, m in self._members(row).items()}

    def pixel_maps(self, row: int = 0) -> dict[Symbol, np.ndarray]:
        """For each symbol of the image `row`, (H, W): each pixel's share in its tokens' matches.

        The shares are exact.

        Raises:
            ValueError: unless `has_pixel_maps`.
        """
        if self._maps is None:
            raise ValueError(NO_PIXELS)
        if not (members := self._members(row)):
            return {}
        tokens = np.flatnonzero(np.any([*members.values()], axis=0))
        [maps] = self._maps(self.images[row][None], tokens[None], weights=False).contributions
        return {symbol: maps[held[tokens]].sum(axis=0) for symbol, held in members.items()}

    def plot(self, row: int = 0, leaves: int = figures.MAX_LEAVES) -> "Figure":
        """One image's tree. A node shows its symbol's pixel map, or else its part of the image.

        Args:
            row: the image's place in the batch.
            leaves: the most to draw, from the largest down.
        """
        shown, grid = self.trees[row].largest(leaves), round(self.matches.shape[1] ** 0.5)
        cells = {s: held.reshape(grid, grid) for s, held in self._members(row, shown).items()}
        answer, teacher = (
            self.class_names[classes[row]]
            for classes in (self.predictions, self.teacher_predictions)
        )
        title = f"class {answer}\nteacher: {teacher}\nuncertainty {self.uncertainty[row]:.2f}"
        maps = self.pixel_maps(row) if self._maps else cells
        return figures.tree_figure(shown, self.images[row], maps, title)

    def save(self, path: Path, row: int = 0) -> None:
        """Write `plot(row)` to `path`, in the format that its suffix names."""
        write_picture(path, self.plot(row).savefig)


class _Matches(keras.Layer):
    """Features -> (B, T): linear in the features, once the codes and the lengths are held."""

    dynamic_linear = True

    def __init__(self, tree: "SurrogateTree") -> None:
        super().__init__(name="matches", dtype="float32")
        self.modulation, self.quantizer, self.tokens = tree.modulation, tree.quantizer, tree.grid**2
        self.built = True

    def call(self, features: Tensor) -> Tensor:
        tokens = self.modulation(features)
        codes = ops.take(self.quantizer.codes(), self.quantizer.symbols(tokens), axis=0)
        linear = tokens - self.modulation(ops.zeros_like(features[:1]))
        return ops.sum(linear * ops.stop_gradient(codes / norm(tokens)), axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.tokens


def token_maps(
    tree: "SurrogateTree", images: np.ndarray, tokens: np.ndarray | str, weights: bool = True
) -> explanations.Explanation:
    """The exact maps of some tokens' matches, in conformed images."""
    matchers, shape = tree.reader.matchers, images.shape[1:]
    if shape not in matchers:
        inputs = keras.Input(shape)
        features = tree.reader.layout.run(tree.teacher, inputs)[0]
        matchers[shape] = keras.Model(inputs, _Matches(tree)(features))
    return explanations.explain(matchers[shape], images, tokens, weights=weights)


def explain(tree: "SurrogateTree", images: Images, pixels: bool) -> TreeExplanation:
    knowledge, reader, matches = tree.knowledge, tree.reader, _Matches(tree)

    def function(features: Tensor) -> list[Tensor]:
        distances = tree.quantizer.distances(tree.modulation(features))
        chances = ops.max(ops.softmax(distances / -LEAF_SCALE), axis=-1)
        return [tree.leaves_of(features), chances, matches(features)]

    parts = []
    for batch in reader.batches(images, "Explaining"):
        features, logits, *_ = reader.read(batch)
        seen = to_numpy(reader.layout.conform(batch))
        parts.append((seen, logits.argmax(axis=1), *reader.run("explain", function, features, 32)))
    seen, answers, leaves, confidence, found = map(np.concatenate, zip(*parts, strict=True))
    symbols, places = knowledge.ascend(leaves), tree.places()
    for level, allowed in enumerate(tree.hierarchy.allowed):
        distances = tree.space.distances(*places[level : level + 2])
        links = (allowed.numpy() > 0) | (knowledge.edges[level] > 0)
        chances = softmax(np.where(links, -distances / PARENT_SCALE, -np.inf), axis=1)
        confidence *= chances[symbols[level], symbols[level + 1]]
    exact = pixels and explains_pixels(tree.teacher)
    return TreeExplanation(
        seen,
        knowledge,
        knowledge.predict(leaves),
        answers,
        symbols,
        found,
        confidence,
        1 - softmax(tree.head.temper(knowledge.scores(leaves)), axis=1).max(axis=1),
        tree.decode,
        functools.partial(token_maps, tree) if exact else None,
    )
