"""Robustness to noise of a tree, and of its teacher's maps, on ten held-out images."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import hxzoo
from hxzoo import metrics
from hxzoo.metrics.noise import NOISES
from training.common import results as common
from training.common.data_sets import CHEST_XRAY, IMAGENETTE
from training.common.results import SAMPLING, Row, distinct, having, sample

TITLES = {"tree": "Tree"} | common.TITLES


def _images(preset: str, model: Any, root: Path) -> np.ndarray:
    """Ten held-out images of the data that the preset's name ends in."""
    for source in (IMAGENETTE, CHEST_XRAY):
        if Path(preset).name.endswith(source.folder):
            return sample(model, hxzoo.data.load(root / source.folder, source.split), 10)[0]
    mnist = np.load(root / "mnist.npz")
    return mnist["x_test"][np.unique(mnist["y_test"], return_index=True)[1], ..., None]


def measure(args: argparse.Namespace, rows: list[Row]) -> Iterator[Row]:
    for preset in args.presets:
        tree = common.load_preset(preset)
        model = getattr(tree, "teacher", tree)
        if hasattr(model.layers[-1], "layers"):  # MNIST's network, behind layers that resize
            model = model.layers[-1]
        images = _images(preset, model, args.data)
        absent = {
            "tree": not isinstance(tree, hxzoo.SurrogateTree),
            "bcos": not isinstance(model, hxzoo.models.Classifier),
        }
        for method in (name for name in args.methods if not absent.get(name)):
            slow = method in SAMPLING
            copies = min(args.copies, args.slow_copies) if slow else args.copies
            for kind in NOISES:
                row = {"preset": preset, "method": method, "kind": kind}
                if having(rows, **row):
                    continue
                if method == "tree":
                    row |= metrics.tree_robustness(tree, images, kind, copies)._asdict()
                    figures = row.pop("pictures")
                else:
                    options = {"samples": args.samples} if slow else {}
                    figures = metrics.map_robustness(model, images, kind, method, copies, **options)
                yield row | figures._asdict() | {"copies": copies}


def tabulate_maps(rows: list[Row]) -> list[list[str]]:
    """Each cell has the three noises: Gaussian / salt and pepper / Poisson."""
    table = [["Preset", "Method", "Copies", "Ratio ↓", "Drift ↓", "Raw variance"]]
    for preset, method, copies in distinct(rows, "preset", "method", "copies"):
        own = having(rows, preset=preset, method=method)
        styles = {"ratio": ".3f", "drift": ".3f", "variance": ".1e"}
        cells = [" / ".join(format(r[name], s) for r in own) for name, s in styles.items()]
        table.append([f"`{preset}`", TITLES[method], str(copies), *cells])
    return table


def tabulate_leads(rows: list[Row]) -> list[list[str]]:
    """Our ratio over that of the best baseline, for each noise."""
    table = [["Preset", "Method", *(kind.replace("_", " ").capitalize() for kind in NOISES)]]
    baselines = [row for row in rows if row["method"] in metrics.methods.BASELINES]
    for preset, method in distinct(rows, "preset", "method"):
        cells = []
        for own in having(rows, preset=preset, method=method) * (method in ("tree", "bcos")):
            if rivals := having(baselines, preset=preset, kind=own["kind"]):
                best = min(rivals, key=lambda row: row["ratio"])
                cells.append(f"{own['ratio'] / best['ratio']:.2f} of {TITLES[best['method']]}'s")
        table += [[f"`{preset}`", TITLES[method], *cells]] * bool(cells)
    return table


def tabulate_trees(rows: list[Row]) -> list[list[str]]:
    """Levels run from the leaves up."""
    table = [
        ["Preset", "Noise", "Teacher flips", "Tree flips", "Image tree changes", "Tokens that move"]
    ]
    for row in having(rows, method="tree"):
        shares = [[row["flip_rate"]], [row["class_flips"]], row["changed"], row["moved"]]
        cells = [" / ".join(f"{share:.0%}" for share in cell) for cell in shares]
        table.append([f"`{row['preset']}`", row["kind"].replace("_", " "), *cells])
    return table


def main(argv: Sequence[str] | None = None) -> None:
    trees = [record.name for record in hxzoo.list_presets("tree_*")]
    parser = common.parser(__doc__, trees, list(TITLES))
    parser.add_argument("--copies", type=int, default=100, help="of each image, for each noise")
    parser.add_argument("--slow-copies", type=int, default=5, help="for LIME and SHAP")
    parser.add_argument("--samples", type=int, default=200, help="of LIME and SHAP")
    common.run(parser.parse_args(argv), measure, tabulate_leads, tabulate_maps, tabulate_trees)


if __name__ == "__main__":
    main()
