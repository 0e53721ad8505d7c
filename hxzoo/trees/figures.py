"""From a tree's parts to the plain arrays that `hxzoo.drawing` draws."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hxzoo.drawing.trees import plot_disc, plot_patches, plot_tree
from hxzoo.trees.knowledge import Knowledge, Subtree, Symbol

MAX_LEAVES = 12


def tree_figure(
    subtree: Subtree, image: np.ndarray, maps: Mapping[Symbol, np.ndarray], title: str
) -> Any:
    """Draw `subtree` under `image`, with each symbol's picture (h, w, C), pixel map or cells."""
    [tops] = subtree.classes.values()
    nodes = {symbol: maps[symbol] for symbol in subtree.symbols}
    return plot_tree(subtree.chains, subtree.counts, nodes, image, tops, title)


def class_figure(
    knowledge: Knowledge, target: int | str, pictures: Mapping[Symbol, np.ndarray], leaves: int
) -> Any:
    subtree = knowledge.class_tree(target)
    name = knowledge.class_names[knowledge.class_number(target)]
    if not pictures:
        raise ValueError(f"The rule of class {name!r} cites no symbol, so it has no tree.")
    whole = np.sum([picture for symbol, picture in pictures.items() if not symbol.level], axis=0)
    shown = subtree.largest(leaves)
    title = f"class {name}\n{len(shown.leaves)} of {len(subtree.leaves)} leaves"
    return tree_figure(shown, whole.clip(0, 1), pictures, title)


def rule_figure(knowledge: Knowledge, target: int | str, patches: Mapping[Symbol, Any]) -> Any:
    """A row of patches for each symbol of a class's rule."""
    rows = {}
    for symbol, points in knowledge.rule(target).items():
        here, elsewhere = knowledge.occurrence(symbol, target)
        label = f"{points} × {symbol}\n{here.tokens:.1%} of this class's cells\n"
        label += f"{elsewhere.tokens:.1%} of the others'"
        rows[label] = [(patch.image, patch.box, patch.pixel_map) for patch in patches[symbol]]
    return plot_patches(rows, knowledge.rule_text(target))


def disc_figure(knowledge: Knowledge, points: Sequence[np.ndarray], radius: float | None) -> Any:
    chains = knowledge.tree().chains
    classes = knowledge.class_counts.argmax(axis=0)[chains[:, 0]]
    return plot_disc(points, chains, classes, knowledge.class_names, radius)


def save_rules(tree: Any, folder: Path, images: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    knowledge = tree.knowledge
    subtrees = {number: knowledge.class_tree(number) for number in range(len(tree.class_names))}
    subtrees = {number: subtree for number, subtree in subtrees.items() if len(subtree.leaves)}
    atoms = (f"# class {tree.class_names[n]}\n{t.to_text()}\n" for n, t in subtrees.items())
    (folder / "rules.txt").write_text("\n".join([f"{knowledge}\n", *atoms]), "utf-8")
    (folder / "knowledge.json").write_text(knowledge.to_json(), "utf-8")
    tree.plot_disc().savefig(folder / "disc.png")
    patches = None if images is None else tree.patches(images)
    for number in subtrees if patches or tree.has_decoder else ():
        figure = rule_figure(knowledge, number, patches) if patches else tree.plot_class(number)
        figure.savefig(folder / f"class_{number}.png")
