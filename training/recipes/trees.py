"""Fit the shipped trees, and check them on held-out images.

Each tree is saved from one seed. Other `--seeds` only add rows to the results.
"""

import argparse
import json
import pickle
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import hxzoo
from training.common.data_sets import CHEST_XRAY, IMAGENETTE, DataSet
from training.recipes import mnist_teacher
from training.recipes.mnist_teacher import MNIST, NOISY_MNIST, credits, load_mnist, speckled

RECIPES = {
    "tree_cnn7_real_mnist": (mnist_teacher.NAME, MNIST),
    "tree_cnn7_real_noisymnist": (mnist_teacher.STEADY, NOISY_MNIST),
    "tree_resnet_tiny_n3_chest_xray": ("phbcos_resnet_tiny_n3_chest_xray", CHEST_XRAY),
    "tree_resnet_tiny_n3_imagenette": ("phbcos_resnet_tiny_n3_imagenette", IMAGENETTE),
}
SEEDS = {"tree_cnn7_real_mnist": 2}
"""The saved seed, where it is not 0. This one has the most local symbols of the first three."""
LAYERS = {"tree_cnn7_real_noisymnist": "relu4"}
"""Speckles make the next layer of this teacher seem local, but its tree fails check 3."""
RESULTS = Path("docs/results/trees.json")
LIMIT = "It imitates its teacher, mistakes included, and differs from it on a few images."


def load(source: DataSet, teacher: Any, root: Path) -> tuple[Any, Any, np.ndarray]:
    """The training images, the held-out ones, and the labels of those."""
    if source.folder == MNIST.folder:
        return load_mnist(root, "train")[0], *load_mnist(root, "test")
    held_out = teacher.align(source.load(root, source.split))
    return source.load(root), held_out, held_out.labels


def readings(name: str, args: argparse.Namespace) -> tuple[Any, Any]:
    """The teacher's view of both splits. It is kept under `--runs` until the teacher changes."""
    teacher, source = hxzoo.from_preset(RECIPES[name][0]), RECIPES[name][1]
    path = args.runs / f"{name}_{teacher.origin.checksums['model.weights.h5'][:12]}.pickle"
    if not path.exists():
        tree = hxzoo.SurrogateTree(teacher, feature_layer=LAYERS.get(name))
        images, held_out, _ = load(source, teacher, args.data)
        train = tree.read(speckled(images) if source is NOISY_MNIST else images)
        if source is NOISY_MNIST:  # the teacher sees the noise, and the symbols paint without it
            train = train._replace(thumbnails=tree.read(images[: len(train.logits)]).thumbnails)
        args.runs.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_bytes(pickle.dumps((train, tree.read(held_out))))
        path.with_suffix(".part").replace(path)
    with path.open("rb") as file:
        return pickle.load(file)


def make(name: str, args: argparse.Namespace) -> list[dict[str, Any]]:
    teacher, source = hxzoo.from_preset(RECIPES[name][0]), RECIPES[name][1]
    (train, cache), (_, held_out, labels) = readings(name, args), load(source, teacher, args.data)
    rows, saved = [], SEEDS.get(name, 0)
    for seed in args.seeds or [saved]:
        tree, started = hxzoo.SurrogateTree(teacher, name=name), time.process_time()
        tree.fit(train, verbose=0, seed=seed)
        row = {"seed": seed, "cpu_seconds": round(time.process_time() - started)}
        if seed == saved:
            record = tree.save_to_preset(
                args.out / name,
                half=source.folder != MNIST.folder,  # as those teachers are stored
                description=f"Short rules over parts of images, which give the answers of "
                f"`{RECIPES[name][0]}`. The tree contains that teacher.",
                recipe=f"Fitted without labels: `python -m training.recipes.trees {name}`.",
                started_from=RECIPES[name][0],
                **credits(source) | {"limits": [*source.limits, LIMIT]},
            )
            tree = hxzoo.from_preset(args.out / name)
        report = hxzoo.metrics.check_tree(tree, held_out, cache=cache, seed=seed)
        row |= {
            "layer": tree.feature_layer[0],
            "grid": tree.grid,
            "sizes": tree.codebook_sizes,
            "cited_symbols": int(tree.knowledge.points.any(axis=1).sum()),
            "several_parents": float(np.mean(tree.hierarchy.allowed[0].numpy().sum(axis=1) > 1)),
            "agreement": report.agreement,
            "mean_probability": float(tree.probabilities(cache).max(axis=1).mean()),
            "accuracy": float(np.mean(report.predictions == labels)),
            "checks": {c.name: {"passed": c.passed, **c.figures} for c in report.checks.values()},
        }
        if seed == saved:
            verdicts = [check.passed for check in report.checks.values()]
            counts = {"checks_passed": verdicts.count(True), "checks_failed": verdicts.count(False)}
            figures = {"agreement": report.agreement, **counts}
            record = replace(record, accuracy=row["accuracy"], metrics=figures)
            hxzoo.presets.update_record(args.out / name, record)
        print(f"{name}, seed {seed}, {row['cpu_seconds']} s of CPU time\n{report}", flush=True)
        rows.append(row)
    return rows


def main() -> None:
    parser = mnist_teacher.parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", help="(the saved one)")
    parser.add_argument("--results", type=Path, default=RESULTS, help="(%(default)s)")
    for name in (args := mnist_teacher.parse(parser, RECIPES)).names:
        rows = make(name, args)
        results = json.loads(args.results.read_text()) if args.results.exists() else {}
        kept = {row["seed"]: row for row in [*results.get(name, ()), *rows]}
        args.results.write_text(json.dumps(results | {name: [*kept.values()]}, indent=1) + "\n")


if __name__ == "__main__":
    main()
