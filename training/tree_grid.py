"""Table 1 of the tree paper on MNIST: sizes × dimension × geometry. A stopped run resumes."""

import itertools
import json
import time
from collections import defaultdict
from typing import Any

import hxzoo  # before keras, to choose the backend

# isort: split
import keras
import mnist_teacher
import numpy as np
from scipy.sparse import csgraph

from hxzoo.backend.hooks import to_numpy
from hxzoo.metrics.tree_checks import MIN_SEEDS, check_geometry
from hxzoo.trees import SurrogateTree

SIZES = [(512, 64, 4), (256, 64, 4), (256, 32, 4), (128, 32, 4), (64, 16, 4)]
REPEATED = (128, 32, 4)
DIMS = (2, 4, 16)
GEOMETRIES = ("poincare", "hyperboloid", "euclidean")
COLUMNS = list(itertools.product(GEOMETRIES, DIMS))


def path_correlation(tree: SurrogateTree) -> float:
    """How well the space holds the tree: Pearson's r between distances and path lengths."""
    ends = np.cumsum([0, *tree.codebook_sizes])
    links = np.zeros((ends[-1] + 1,) * 2)
    links[ends[-2] : -1, -1] = 1  # One root joins the top symbols.
    for i, edges in enumerate(tree.edges):
        links[ends[i] : ends[i + 1], ends[i + 1] : ends[i + 2]] = edges
    paths = csgraph.shortest_path(links, directed=False)[:-1, :-1]
    space = hxzoo.manifolds.get("euclidean" if tree.geometry == "euclidean" else "poincare")
    points = np.concatenate(tree.embeddings())
    pairs = np.triu_indices(len(points), 1)
    return np.corrcoef(paths[pairs], to_numpy(space.pairwise_distance(points, points))[pairs])[0, 1]


def table(rows: dict[str, list[str]]) -> str:
    header = ["", *(f"{geometry} {dim}" for geometry, dim in COLUMNS)]
    lines = [header, ["---"] * len(header), *([name, *cells] for name, cells in rows.items())]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def summary(results: list[dict[str, Any]]) -> str:
    runs: dict[Any, list[dict[str, Any]]] = defaultdict(list)
    for result in sorted(results, key=lambda result: result["seed"]):
        runs[tuple(result["sizes"]), result["geometry"], result["dim"]].append(result)

    def repeated(figure: str, column: tuple[str, int]) -> list[float]:
        return [run[figure] for run in runs[REPEATED, *column]]

    rows = {
        str(sizes): [f"{100 * runs[sizes, *column][0]['agreement']:.2f}" for column in COLUMNS]
        for sizes in SIZES
    }
    seeds, verdicts = {}, []
    for figure, scale in (("agreement", 100), ("path_correlation", 1)):
        values = scale * np.array([repeated(figure, column) for column in COLUMNS])
        seeds[figure] = [f"{v.mean():.2f} ± {v.std(ddof=1):.2f}" for v in values]
        seeds[f"lowest {figure}"] = [f"{v.min():.2f}" for v in values]
        for geometry, dim in COLUMNS[: -len(DIMS)]:
            twins = (repeated(figure, (name, dim)) for name in (geometry, "euclidean"))
            verdicts.append(f"{figure}, {geometry} {dim}: {check_geometry(*twins)}")
    slowest = max(result["seconds"] for result in results)
    return "\n\n".join(
        [table(rows), table(seeds), "\n".join(verdicts), f"Slowest: {slowest:.0f} s"]
    )


def main() -> None:
    parser = mnist_teacher.parser(__doc__)
    parser.add_argument("--steps", type=int, default=100, help="of each run (%(default)s)")
    args = parser.parse_args()
    folder = args.runs / f"tree_grid_{args.steps}"
    folder.mkdir(parents=True, exist_ok=True)
    teacher, caches, results = hxzoo.from_preset(mnist_teacher.NAME), {}, []
    cells = [(REPEATED, seed) for seed in range(MIN_SEEDS)]
    cells += [(sizes, 0) for sizes in SIZES if sizes != REPEATED]
    for (sizes, seed), (geometry, dim) in itertools.product(cells, COLUMNS):
        path = folder / f"{'_'.join(map(str, sizes))}_{geometry}_{dim}_{seed}.json"
        if not path.exists():
            keras.utils.set_random_seed(seed)
            tree = SurrogateTree(teacher, sizes, dim, geometry, decoder=False)
            for split in {"train", "test"} - set(caches):
                caches[split] = tree.read(mnist_teacher.load_mnist(args.data, split)[0])
            started = time.process_time()
            tree.fit(caches["train"], epochs=1, steps_per_epoch=args.steps, verbose=0)
            result = {"sizes": sizes, "geometry": geometry, "dim": dim, "seed": seed}
            result["seconds"] = time.process_time() - started
            answers = tree.knowledge.predict(tree.symbols(caches["test"])[0])
            result["agreement"] = np.mean(answers == caches["test"].logits.argmax(axis=1))
            result["path_correlation"] = path_correlation(tree)
            path.with_suffix(".part").write_text(json.dumps(result))
            path.with_suffix(".part").replace(path)
            print(path.read_text(), flush=True)
        results.append(json.loads(path.read_text()))
    print(summary(results))


if __name__ == "__main__":
    main()
