"""A small discrete tree that gives a classifier's answers, and what can be read from it."""

import os
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from hxzoo.backend.hooks import to_numpy
from hxzoo.drawing.notebook import notebook_html
from hxzoo.graph.inference import compiled, in_passes
from hxzoo.saving.writing import save_to_preset
from hxzoo.trees import figures
from hxzoo.trees.distiller import ROWS_A_PASS, Distiller
from hxzoo.trees.explanation import TreeExplanation, confidences, pixel_maps
from hxzoo.trees.knowledge import Knowledge, Symbol
from hxzoo.typing import Tensor


@keras.saving.register_keras_serializable(package="hxzoo")
class SurrogateTree(Distiller):
    """The hyperbolic knowledge tree of Santhirasekaram et al. (2023), over any image classifier.

    An image becomes grid² tokens. Each token takes its nearest leaf, the edges lead from that leaf
    to a top symbol, and the top symbols vote for the class.

        tree = SurrogateTree(teacher)
        tree.fit(images)
        tree.explain(images[:1]).save("why.png")

    Args:
        teacher: a Keras model from images (B, H, W[, C]) to logits or probabilities. It is never
            changed, and is saved with the tree.
        codebook_sizes: the number of symbols on each of two or more levels, from the leaves up.
            The default is (128, 32, 4), and larger above ten classes.
        dim, geometry, curvature: the space of the symbols. See `hxzoo.manifolds.get`.
        feature_layer: the name of the teacher's layer to read, or several names. By default, its
            last feature map.
        grid: the side of the grid of tokens, from 2 to 8.
        context: the share of a token's class evidence that starts as coming from the whole image,
            from 0 to 1. Less makes symbols more local and the tree less faithful. By default, the
            least that costs under half a point of agreement.
        commitment: whether to use the paper's optional commitment loss.
        decoder: whether to train the decoder, which the symbols' pictures need.
        class_names: by default the teacher's, or else numbers.
    """

    @property
    def edges(self) -> list[np.ndarray]:
        """For each pair of levels, {0, 1} (children, parents)."""
        self._require_fit()
        return [
            np.eye(size, dtype=int)[parents.numpy()]
            for parents, size in zip(self.hierarchy.parents, self.codebook_sizes[1:], strict=True)
        ]

    @property
    def knowledge(self) -> Knowledge:
        """The tree as integers, with its knowledge tree, class trees and rules."""
        edges, votes = self.edges, to_numpy(self.head.votes()).astype(int)
        return Knowledge(edges, votes, self.class_counts.numpy(), list(self.class_names))

    def symbols(self, images: Any) -> list[np.ndarray]:
        """Each token's symbol: one int array (B, tokens) a level, from the leaves up."""
        return self.knowledge.ascend(self._leaves(self.read(images)))

    def uncertainty(self, images: Any) -> np.ndarray:
        """(B,), in 0–1: the mean chance that a token would end at another top symbol."""
        knowledge = self.knowledge
        parts = (confidences(d, knowledge)[1] for d in self._distances(self.read(images)))
        return 1 - np.concatenate(list(parts)).mean(axis=1)

    def decode(self, leaves: np.ndarray, shares: np.ndarray | float = 1.0) -> np.ndarray:
        """Pictures (..., 32, 32, C) in 0–1, of leaves (..., tokens), each painted at its share."""
        self._require_fit()
        if self.decoder is None:
            raise ValueError("This tree has no pictures: it was made with decoder=False.")
        leaves, shares = np.broadcast_arrays(leaves, np.asarray(shares, "float32"))
        rows = (array.reshape(-1, leaves.shape[-1]) for array in (leaves.astype("int32"), shares))
        run = compiled(self, "decode", self._paint)
        pictures = np.concatenate([part for _, [part] in in_passes(run, ROWS_A_PASS, *rows)])
        return pictures.reshape(*leaves.shape[:-1], *pictures.shape[1:])

    def _paint(self, leaves: Tensor, shares: Tensor) -> Tensor:
        assert self.decoder is not None
        return self.decoder(ops.take(self.quantizer.codes(), leaves, axis=0) * shares[..., None])

    def explain(self, images: Any, pixels: bool = True) -> TreeExplanation:
        """Image trees, rules, uncertainty and the symbols' pictures.

        Args:
            images: an array, files, a folder or a dataset.
            pixels: whether to add exact pixel maps, where the teacher is a B-cos network. They
                take one backward pass for each token.
        """
        knowledge = self.knowledge
        images = np.concatenate(list(self._batches(images)))
        data = self.read(images)
        distances = np.concatenate(list(self._distances(data)))
        leaves = distances.argmin(axis=-1)
        confidence, steadiness = confidences(distances, knowledge)
        symbols = knowledge.ascend(leaves)
        for level, chances in enumerate(self._geometry()[1:]):
            confidence *= chances[symbols[level], symbols[level + 1]]
        seen = to_numpy(self.reader.conform(images))
        maps = pixel_maps(self, seen) if pixels else None
        alone = np.eye(leaves.shape[1])
        return TreeExplanation(
            images=seen if maps is None else maps.images,
            class_names=knowledge.class_names,
            predictions=knowledge.predict(leaves),
            teacher_predictions=data.logits.argmax(axis=1),
            symbols=symbols,
            trees=[knowledge.image_tree(row) for row in leaves],
            matches=1 - distances.min(axis=-1) / 2,
            confidence=confidence,
            uncertainty=1 - steadiness.mean(axis=1),
            patches=None if self.decoder is None else self.decode(leaves[:, None], alone),
            weights=None if maps is None else maps.weights,
            contributions=None if maps is None else maps.contributions,
        )

    def _geometry(self) -> list[np.ndarray]:
        """Every symbol's place, then each level's chances of its allowed parents."""

        def run() -> list[Tensor]:
            points, chances, *_ = self.hierarchy.wire(self.quantizer.codes())
            flat = self.geometry == "euclidean"
            return [points if flat else self.hierarchy.space.to_ball(points), *chances]

        return [to_numpy(result) for result in compiled(self, "geometry", run)()]

    def symbol_pictures(self, target: int | str | None = None) -> Mapping[Symbol, np.ndarray]:
        """What each symbol paints in the mean training image, or in that of one class."""
        knowledge = self.knowledge
        subtree = knowledge.tree() if target is None else knowledge.class_tree(target)
        places = self.token_counts.numpy().T[subtree.leaves]
        uses = subtree.counts * places.shape[1] / subtree.counts.sum()
        shares = places * (uses / places.sum(axis=1))[:, None]
        pictures = self.decode(subtree.leaves[:, None], shares)
        return {s: pictures[subtree.chains[:, s.level] == s.number].sum(0) for s in subtree.symbols}

    def embeddings(self) -> list[np.ndarray]:
        """The symbols' places, (Mᵢ, dim) a level: in the Poincaré ball, or in flat space."""
        self._require_fit()
        return np.split(self._geometry()[0], np.cumsum(self.codebook_sizes)[:-1])

    def plot_class(self, target: int | str, leaves: int = figures.MAX_LEAVES) -> Any:
        """A matplotlib figure of a class tree's most frequent `leaves`, with their pictures."""
        return figures.class_figure(self.knowledge, target, self.symbol_pictures(target), leaves)

    def plot_disc(self) -> Any:
        """A matplotlib figure of the knowledge tree in the Poincaré disc."""
        radius = None if self.geometry == "euclidean" else self.curvature**-0.5
        return figures.disc_figure(self.knowledge, self.embeddings(), radius)

    def _repr_html_(self) -> str | None:
        """In a notebook, the disc and the rules."""
        if not self.fitted:
            return None
        return notebook_html([(self.plot_disc(), self.knowledge.tree().to_text())])

    def save_to_preset(self, folder: str | os.PathLike[str], **facts: Any) -> Any:
        """Save the tree with its teacher, for `hxzoo.from_preset`: see `hxzoo.save_to_preset`."""
        self._require_fit()
        return save_to_preset(self, folder, **facts)

    def _require_fit(self) -> None:
        if not self.fitted:
            raise ValueError("This tree has learned nothing yet. Call `fit(images)` first.")
