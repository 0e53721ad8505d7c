"""What the report of a surrogate tree shows."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from hxzoo import data
from hxzoo.drawing import trees as drawing
from hxzoo.metrics.probing import evenly
from hxzoo.report.html import picture, short_names
from hxzoo.trees.knowledge import Symbol

_BATCH = 64


def describe(
    tree: Any, images: Any, limit: int, pixel_range: tuple[float, float] = (0, 255)
) -> dict[str, Any]:
    """The values of `tree.html`."""
    knowledge = tree.knowledge
    examples = [] if images is None else list(_examples(tree, images, limit, pixel_range))
    classes = [_class(tree, knowledge, number) for number in range(len(knowledge.class_names))]
    agrees = [example["class"] == example["teacher"] for example in examples]
    return {
        "template": "tree.html",
        "tree": {"grid": tree.grid, "classes": classes, "examples": examples},
        "sizes": tree.codebook_sizes,
        "agreement": np.mean(agrees) if agrees else None,
        "disc": _disc(tree, knowledge.tree().chains),
    }


def _class(tree: Any, knowledge: Any, number: int) -> dict[str, Any]:
    """A class as the root of its symbols. Each has its rule, its picture and its share."""
    subtree = knowledge.class_tree(number)
    root = {"name": knowledge.class_names[number], "children": []}
    if not len(subtree.leaves):
        return root
    pictures = {}
    if tree.has_decoder:
        painted = tree.symbol_pictures(number)
        whole = drawing.stretch(np.sum([p for s, p in painted.items() if not s.level], axis=0))
        root["picture"] = picture(255 * drawing.zoom(whole, (128, 128, 3)))
        pictures = {s: picture(255 * p) for s, p in drawing._overlays(painted, whole).items()}
    nodes, rules = {}, {atom.part: str(atom) for atom in subtree.atoms}
    for symbol in subtree.symbols:  # from the top down
        under = subtree.chains[:, symbol.level] == symbol.number
        nodes[symbol] = {
            "name": str(symbol),
            **symbol._asdict(),
            "rule": rules[str(symbol)],
            "picture": pictures.get(symbol),
            "share": float(subtree.counts[under].sum() / subtree.counts.sum()),
            "children": [],
        }
        above = subtree.chains[under][0, symbol.level + 1 :].tolist()
        parent = nodes[Symbol(symbol.level + 1, above[0])] if above else root
        parent["children"].append(nodes[symbol])
    return root


def _examples(
    tree: Any, images: Any, limit: int, pixel_range: tuple[float, float]
) -> Iterator[dict[str, Any]]:
    """Up to `limit` images, with their classes and symbols. The teacher gets arrays unchanged."""
    if hasattr(images, "shape"):
        rows = evenly(len(images), limit)
        names = iter([f"image {row}" for row in rows])
        batches = (images[part] for part in np.array_split(rows, -(-len(rows) // _BATCH)))
    else:
        dataset = images if isinstance(images, data.Dataset) else data.load(images)
        rows, (black, white) = evenly(dataset.num_examples, limit), pixel_range
        names = iter(np.array(short_names(dataset))[rows].tolist())
        pixels = dataset.take(rows).for_inference(tree.image_size).images("Reading")
        batches = (black + batch * ((white - black) / 255) for batch in pixels)
    for e in (tree.explain(batch, pixels=False) for batch in batches):
        for row, image in enumerate(e.images):
            yield {
                "name": next(names),
                "picture": picture(255 * drawing.stretch(image)),
                "class": int(e.predictions[row]),
                "teacher": int(e.teacher_predictions[row]),
                "uncertainty": round(float(e.uncertainty[row]), 3),
                "symbols": [level[row].tolist() for level in e.symbols],
                "matches": e.matches[row].astype(float).round(3).tolist(),
            }


def _disc(tree: Any, chains: np.ndarray) -> dict[str, Any]:
    """The symbols' places and the geodesics between them, for an SVG of radius 100."""
    points, curved = tree.embeddings(), tree.geometry != "euclidean"
    places = drawing.flatten(points, chains)
    radius = tree.curvature**-0.5 if curved else 1.05 * max(abs(x).max() for x in places)
    places = [level / radius for level in places]
    edges = {}
    for level, (below, above) in enumerate(itertools.pairwise(places)):
        for child, parent in np.unique(chains[:, level : level + 2], axis=0):
            path = 100 * drawing.geodesic(below[child], above[parent], curved)
            edges[str(Symbol(level, child))] = " ".join(f"{p.real:.1f},{-p.imag:.1f}" for p in path)
    nodes = [
        {"name": str(Symbol(level, n)), "level": level, "place": 100 * places[level][n]}
        for level in range(len(places))
        for n in np.unique(chains[:, level])
    ]
    return {"nodes": nodes, "edges": edges, "curved": curved, "dim": points[0].shape[1]}
