"""What the report of a surrogate tree shows."""

import itertools
from typing import Any

import numpy as np

from hxzoo.data import inputs, kinds
from hxzoo.drawing import trees as drawing
from hxzoo.drawing.explanations import heat
from hxzoo.metrics.probing import evenly
from hxzoo.report.html import picture, short_names
from hxzoo.trees import SurrogateTree, Symbol, TreeExplanation
from hxzoo.trees.explanation import token_maps
from hxzoo.trees.patches import box
from hxzoo.typing import Images

PATCHES, MAPPED = 12, 6
"""How many patches show a symbol, and how many of a top symbol's get their pixel map."""


def describe(
    tree: SurrogateTree,
    images: Images | None,
    limit: int,
    pixel_range: tuple[float, float] | None = None,
) -> dict[str, Any]:
    """The values of `tree.html`."""
    knowledge, chains = tree.knowledge, tree.knowledge.tree().chains
    names, e = ([], None) if images is None else _explained(tree, images, limit, pixel_range)
    given = np.flatnonzero(knowledge.class_counts.any(axis=1)).tolist()
    classes = {
        number: {
            "name": knowledge.class_names[number],
            "bias": int(knowledge.biases[number]),
            "rule": [(str(symbol), points) for symbol, points in knowledge.rule(number).items()],
            "size": int(knowledge.class_counts[number].sum()) // tree.grid**2,
        }
        for number in given
    }
    examples = [
        {
            "name": name,
            "picture": picture(255 * drawing.stretch(e.images[row])),
            "answer": int(e.predictions[row]),
            "teacher": int(e.teacher_predictions[row]),
            "leaves": e.symbols[0][row].tolist(),
        }
        for row, name in enumerate(names)
        if e
    ]
    return {
        "template": "tree.html",
        "tree": {
            "grid": tree.grid,
            "cap": knowledge.cap,
            "placed": bool(tree.format_1),
            "names": knowledge.class_names,
            "classes": classes,
            "symbols": _symbols(tree, given, e),
            "chains": np.transpose(knowledge.ascend(np.arange(tree.codebook_sizes[0]))).tolist(),
            "windows": [box(token, tree.grid, (1000, 1000)) for token in range(tree.grid**2)],
            "examples": examples,
        },
        "exact": bool(e and e.has_pixel_maps),
        "agreement": e and np.mean(e.predictions == e.teacher_predictions),
        "disc": _disc(tree, chains),
    }


def _explained(
    tree: SurrogateTree, images: Any, limit: int, pixel_range: tuple[float, float] | None
) -> tuple[list[str], TreeExplanation]:
    """Up to `limit` images, with their names. The teacher gets arrays unchanged."""
    if kinds.is_stream(images):
        seen = itertools.chain.from_iterable(tree.reader.batches(images))
        images = np.stack([*itertools.islice(seen, limit)])
    if kinds.is_array(images):
        rows = evenly(len(images), limit).tolist()
        return [f"image {row}" for row in rows], tree.explain([images[row] for row in rows])
    dataset = inputs.as_dataset(images)
    rows = evenly(dataset.num_examples, limit).tolist()
    names, chosen = np.array(short_names(dataset))[rows].tolist(), dataset.take(rows)
    return names, tree.explain(tree.reader.batches(chosen, "Reading", pixel_range=pixel_range))


def _symbols(tree: SurrogateTree, classes: list[int], e: TreeExplanation | None) -> dict[str, Any]:
    """Each symbol's children, how often each class holds it, and its patches or its painting."""
    knowledge, rng = tree.knowledge, np.random.default_rng(0)
    whole, top = knowledge.tree(), len(knowledge.edges)
    painted = tree.symbol_pictures() if tree.has_decoder and not e else {}
    described = {}
    for symbol in whole.symbols:
        under = whole.chains[whole.chains[:, symbol.level] == symbol.number]
        children = np.unique(under[:, symbol.level - 1]).tolist() if symbol.level else []
        shares = np.nan_to_num(knowledge.occurrences(symbol), nan=-1).round(5)
        described[str(symbol)] = {
            **symbol._asdict(),
            "above": [str(Symbol(i, under[0, i])) for i in range(top, symbol.level, -1)],
            "children": [str(Symbol(symbol.level - 1, child)) for child in children],
            "shares": dict(zip(classes, shares[classes].tolist(), strict=True)),
            "patches": _patches(tree, e, symbol, rng) if e else [],
            "painting": picture(255 * drawing.stretch(painted[symbol])) if painted else None,
        }
    return described


def _patches(
    tree: SurrogateTree, e: TreeExplanation, symbol: Symbol, rng: np.random.Generator
) -> list[list[Any]]:
    """[image, token] and any pixel map, for members drawn at random, one from an image."""
    members = rng.permutation(np.argwhere(e.symbols[symbol.level] == symbol.number))
    members = members[np.sort(np.unique(members[:, 0], return_index=True)[1])[:PATCHES]]
    patches, mapped = members.tolist(), members[:MAPPED]
    if e.has_pixel_maps and symbol.level == len(e.symbols) - 1 and patches:
        maps = token_maps(tree, e.images[mapped[:, 0]], mapped[:, 1:], weights=False)
        for patch, [values] in zip(patches, maps.contributions, strict=False):
            patch.append(picture(heat(values)))
    return patches


def _disc(tree: SurrogateTree, chains: np.ndarray) -> dict[str, Any]:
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
