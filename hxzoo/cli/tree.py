"""Distil a classifier into a knowledge tree, check it, and draw its rules."""

import argparse
from pathlib import Path
from typing import Any

import hxzoo
from hxzoo.arguments import whole
from hxzoo.cli.common import DEFAULT_PRESET, find_images, held_out_split

_HELD_OUT_SHARE = 0.15
_TREE_OPTIONS = ("codebook_sizes", "dim", "geometry", "curvature", "feature_layer")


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
    parser.add_argument("--sizes", dest="codebook_sizes", nargs="+", type=int, help="(128 32 4)")
    parser.add_argument("--dim", type=int, help="(16)")
    parser.add_argument("--geometry", help="hyperboloid, poincare or euclidean (hyperboloid)")
    parser.add_argument("--curvature", type=float, help="(1)")
    parser.add_argument("--feature-layer", help="(the teacher's last feature map)")
    parser.add_argument("--epochs", type=int, default=10, help="(%(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="(%(default)s)")
    parser.add_argument(
        "--pixel-range",
        nargs=2,
        type=float,
        default=(0, 255),
        metavar=("BLACK", "WHITE"),
        help="the values that the teacher takes (0 255)",
    )


def run(args: argparse.Namespace) -> None:
    files = find_images(args.explain)
    whole("--epochs", args.epochs)

    import keras

    from hxzoo.saving.writing import check_destination
    from hxzoo.trees import SurrogateTree

    keras.utils.set_random_seed(args.seed)
    load = keras.saving.load_model if args.preset.endswith(".keras") else hxzoo.from_preset
    tree = load(args.preset)
    options = {name: value for name in _TREE_OPTIONS if (value := getattr(args, name)) is not None}
    black, white = args.pixel_range

    def batches(images: Any) -> Any:
        pixels = images.for_inference(tree.image_size).images("Reading")
        return (black + batch * ((white - black) / 255) for batch in pixels)

    if isinstance(tree, SurrogateTree):
        if options:
            raise ValueError(f"{args.preset} is a tree already, so it takes no {list(options)}.")
        held_out = args.data and hxzoo.data.load(args.data, held_out_split(args.data, None))
    else:
        if not args.data:
            raise ValueError(
                f"{args.preset} is not a tree. Name a folder of images to distil it on."
            )
        check_destination(args.output / "preset")
        tree = SurrogateTree(tree, **options)
        training, held_out = _split(args.data)
        tree.fit(batches(training), epochs=args.epochs, verbose=2)
        tree.save_to_preset(args.output / "preset", name=args.output.resolve().name)

    _write_knowledge(tree, args.output)
    if held_out:
        report = hxzoo.metrics.check_tree(tree, batches(held_out))
        (args.output / "checks.txt").write_text(f"{report}\n", "utf-8")
        print(report)
    for number, file in enumerate(files):
        explanation = tree.explain(batches(hxzoo.data.load([file])))
        stem = args.output / f"image_{number}_{Path(file).stem}"
        explanation.save(f"{stem}.png")
        Path(f"{stem}.json").write_text(explanation.to_json(), "utf-8")
        answer = tree.class_names[explanation.predictions[0]]
        print(f"\n{file}: {answer}, uncertainty {explanation.uncertainty[0]:.2f}")
        print(explanation.rules[0])
    print(f"Wrote {args.output}")


def _split(data: str) -> tuple[Any, Any]:
    """The training images, and those of the held-out split or else a share of them."""
    training, split = hxzoo.data.load(data), held_out_split(data, None)
    return (training, hxzoo.data.load(data, split)) if split else training.hold_out(_HELD_OUT_SHARE)


def _write_knowledge(tree: Any, folder: Path) -> None:
    """The integers, the disc, and each class's rules and drawn tree."""
    folder.mkdir(parents=True, exist_ok=True)
    knowledge, rules = tree.knowledge, []
    (folder / "knowledge.json").write_text(knowledge.to_json(), "utf-8")
    tree.plot_disc().savefig(folder / "disc.png")
    for number, name in enumerate(tree.class_names):
        subtree = knowledge.class_tree(number)
        if len(subtree.leaves):
            rules.append(f"# class {name}\n{subtree.to_text()}\n")
            if tree.has_decoder:
                tree.plot_class(number).savefig(folder / f"class_{number}.png")
    (folder / "rules.txt").write_text("\n".join(rules), "utf-8")
