"""From a tree's parts to the plain arrays that `hxzoo.drawing` draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hxzoo.drawing.trees import plot_disc, plot_tree
from hxzoo.trees.knowledge import Knowledge, Subtree, Symbol

MAX_LEAVES = 12


def tree_figure(
    subtree: Subtree, image: np.ndarray, maps: Mapping[Symbol, np.ndarray], title: str
) -> Any:
    """Draw `subtree` under `image`, with each symbol's picture (H, W, C) or pixel map (H, W)."""
    [tops] = subtree.classes.values()
    nodes = {symbol: maps[symbol] for symbol in subtree.symbols}
    return plot_tree(subtree.chains, subtree.counts, nodes, image, tops, title)


def class_figure(
    knowledge: Knowledge, target: int | str, pictures: Mapping[Symbol, np.ndarray], leaves: int
) -> Any:
    subtree, name = (
        knowledge.class_tree(target),
        knowledge.class_names[knowledge.class_number(target)],
    )
    whole = np.sum([picture for symbol, picture in pictures.items() if not symbol.level], axis=0)
    shown = subtree.largest(leaves)
    title = f"class {name}\n{len(shown.leaves)} of {len(subtree.leaves)} leaves"
    return tree_figure(shown, whole.clip(0, 1), pictures, title)


def disc_figure(knowledge: Knowledge, points: Sequence[np.ndarray], radius: float | None) -> Any:
    chains = knowledge.tree().chains
    classes = knowledge.class_counts.argmax(axis=0)[chains[:, 0]]
    return plot_disc(points, chains, classes, knowledge.class_names, radius)
