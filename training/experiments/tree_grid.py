"""Table 1 of the tree paper on MNIST: sizes × dimension × geometry. A stopped run resumes."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np

import hxzoo
from training.recipes import mnist_teacher, trees

SIZES = [(512, 64, 4), (256, 64, 4), (256, 32, 4), (128, 32, 4), (64, 16, 4), (256, 64, 24)]
"""The paper's five, and one with more top symbols. The background comes on top of each level."""
COLUMNS = list(itertools.product(("poincare", "hyperboloid", "euclidean"), (2, 4, 16)))
FIGURES = {"agreement": ".1%", "sibling_cosine": ".2f", "path_correlation": ".2f"}


def sibling_cosine(tree: hxzoo.SurrogateTree) -> float:
    """The mean cosine between the codes of two leaves that have one parent."""
    codes, edges = tree.quantizer.codebook.numpy(), tree.edges[0][:, 1:]
    return float((codes @ codes.T)[np.triu(edges @ edges.T, 1) > 0].mean())


def path_correlation(tree: hxzoo.SurrogateTree) -> float:
    """How well the space holds the tree: Pearson's r of distances and path lengths among leaves."""
    chains = tree.knowledge.tree().chains
    places, pairs = tree.places()[0][chains[:, 0]], np.triu_indices(len(chains), 1)
    paths = np.sum(chains[:, None] != chains, axis=-1)
    return float(np.corrcoef(paths[pairs], tree.space.distances(places, places)[pairs])[0, 1])


def table(rows: list[dict[str, Any]], figure: str) -> str:
    """Means over the seeds. A cell has the three dimensions."""
    geometries = list(dict(COLUMNS))
    lines = [[figure, *geometries], ["---"] * 4]
    for sizes in SIZES:
        cells = dict.fromkeys(geometries, "")
        for geometry, dim in COLUMNS:
            key = [list(sizes), geometry, dim]
            runs = [r[figure] for r in rows if [r["sizes"], r["geometry"], r["dim"]] == key]
            cells[geometry] += f" / {np.mean(runs):{FIGURES[figure]}}"
        lines.append([str(sizes), *(cell[3:] for cell in cells.values())])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = mnist_teacher.parser(__doc__)
    parser.add_argument("--rows", type=Path, default="docs/results/tree_grid.jsonl")
    parser.add_argument("--images", type=int, default=5000, help="to fit on (%(default)s)")
    parser.add_argument("--steps", type=int, default=200, help="of each run (%(default)s)")
    parser.add_argument("--seeds", type=int, default=1, help="(%(default)s)")
    args = parser.parse_args()
    teacher = hxzoo.from_preset(mnist_teacher.NAME)
    train, test = trees.readings("tree_cnn7_real_mnist", args)
    rows = [*map(json.loads, args.rows.read_text().splitlines())] if args.rows.exists() else []
    for seed, sizes, (geometry, dim) in itertools.product(range(args.seeds), SIZES, COLUMNS):
        row = {"sizes": list(sizes), "geometry": geometry, "dim": dim, "seed": seed}
        if any(row.items() <= done.items() for done in rows):
            continue
        tree = hxzoo.SurrogateTree(teacher, [n + 1 for n in sizes], dim, geometry, decoder=False)
        options = {"steps_per_epoch": args.steps, "max_images": args.images, "verbose": 0}
        row["flips"] = tree.fit(train, epochs=1, seed=seed, **options).history["flips"][0]
        row["agreement"] = tree.evaluate(test, return_dict=True)["agreement"]
        row |= {"sibling_cosine": sibling_cosine(tree), "path_correlation": path_correlation(tree)}
        rows.append(row)
        with args.rows.open("a") as file:
            print(json.dumps(row), file=file)
    print("\n\n".join(table(rows, figure) for figure in FIGURES))


if __name__ == "__main__":
    main()
