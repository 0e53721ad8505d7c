"""Distil a classifier into a knowledge tree, check it, and draw its rules."""

import argparse
from pathlib import Path
from typing import Any

import hxzoo
from hxzoo.arguments import whole
from hxzoo.cli.common import DEFAULT_PRESET, find_images, held_out_split

_HELD_OUT_SHARE = 0.15
_TREE_OPTIONS = ("codebook_sizes", "dim", "geometry", "curvature", "feature_layer", "grid")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        nargs="?",
        help="a folder of images or a tensorflow-datasets name, with or without labels: a "
        "classifier is distilled on it, and a tree is checked on it",
    )
    parser.add_argument(
        "-p",
        "--preset",
        default=DEFAULT_PRESET,
        help="a teacher or a tree: a name, folder, hf://org/name or .keras file (%(default)s)",
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("tree"), help="a folder (tree)")
    parser.add_argument("--explain", nargs="+", type=Path, default=[], help="files and folders")
    parser.add_argument(
        "--sizes", dest="codebook_sizes", nargs="+", type=int, help="(by the images)"
    )
    parser.add_argument("--dim", type=int, help="(2)")
    parser.add_argument("--geometry", help="hyperboloid, poincare or euclidean (hyperboloid)")
    parser.add_argument("--curvature", type=float, help="(1)")
    parser.add_argument("--feature-layer", help="(the teacher's deepest local one)")
    parser.add_argument("--grid", type=int, help="(that layer's own, up to 14)")
    parser.add_argument("--epochs", type=int, default=10, help="(%(default)s)")
    parser.add_argument("--quick", action="store_true", help="leave out check 6, the slowest")
    parser.add_argument("--seed", type=int, default=0, help="(%(default)s)")
    parser.add_argument(
        "--pixel-range",
        nargs=2,
        type=float,
        metavar=("BLACK", "WHITE"),
        help="the values that the teacher takes (0 255)",
    )


def run(args: argparse.Namespace) -> None:
    files = find_images(args.explain)
    whole("--epochs", args.epochs, least=0)

    import keras

    from hxzoo.saving.writing import check_destination
    from hxzoo.trees import SurrogateTree

    load = keras.saving.load_model if args.preset.endswith(".keras") else hxzoo.from_preset
    tree = load(args.preset)
    options = {name: value for name in _TREE_OPTIONS if (value := getattr(args, name)) is not None}
    split = args.data and held_out_split(args.data, None)
    held_out: Any = args.data and hxzoo.data.load(args.data, split)
    if isinstance(tree, SurrogateTree):
        if options:
            raise ValueError(f"{args.preset} is a tree already, so it takes no {list(options)}.")
        tree.pixel_range = args.pixel_range or tree.pixel_range
    else:
        if not args.data:
            raise ValueError(
                f"{args.preset} is not a tree. Name a folder of images to distil it on."
            )
        check_destination(args.output / "preset")
        tree = SurrogateTree(tree, **options, pixel_range=args.pixel_range)
        if split:
            training = hxzoo.data.load(args.data)
        else:
            training, held_out = held_out.hold_out(_HELD_OUT_SHARE)
        tree.fit(training, epochs=args.epochs, verbose=2, seed=args.seed)
        tree.save_to_preset(args.output / "preset", name=args.output.resolve().name)

    tree.save_rules(args.output, held_out)
    print(tree.knowledge)
    if held_out:
        report = hxzoo.metrics.check_tree(tree, held_out, planted_parts=not args.quick)
        (args.output / "checks.txt").write_text(f"{report}\n", "utf-8")
        print(report)
    for number, file in enumerate(files):
        explanation = tree.explain([file])
        stem = args.output / f"image_{number}_{Path(file).stem}"
        explanation.save(f"{stem}.png")
        Path(f"{stem}.json").write_text(explanation.to_json(), "utf-8")
        answer = tree.class_names[explanation.predictions[0]]
        print(f"\n{file}: {answer}, uncertainty {explanation.uncertainty[0]:.2f}")
        print(explanation.rules[0])
    print(f"Wrote {args.output}")
