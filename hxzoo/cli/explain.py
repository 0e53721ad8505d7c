"""Draw why a model answers as it does. With no images, it explains a bundled photo."""

import argparse
import os
from pathlib import Path
from typing import Any

import hxzoo
from hxzoo.cli.common import add_model_arguments, find_images, load_classifier


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", nargs="*", type=Path, help="files and folders")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        help="a picture file for them all, or a folder for one each "
        "(explanation.png for one image, else explanations/)",
    )
    parser.add_argument(
        "-t", "--target", action="append", help="a class's name or number, or 'all'; repeatable"
    )
    parser.add_argument("--layer", help="explain a neuron of this layer")
    parser.add_argument("--unit", type=int, action="append", help="that neuron; repeatable")
    add_model_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from hxzoo.drawing.explanations import MAX_PANELS

    files = find_images(args.images or [hxzoo.data.SAMPLE_PHOTO])
    output = args.output or Path("explanation.png" if len(files) == 1 else "explanations")
    together = bool(output.suffix) and not output.is_dir()
    pictures = [output] * len(files) if together else _pictures(files, output)
    if clash := {Path(file).resolve() for file in files} & {p.resolve() for p in pictures}:
        raise ValueError(f"That would overwrite the input {clash.pop()}. Choose another --output.")
    model = load_classifier(args)
    targets: Any = args.target and [
        int(t) if t.isdecimal() and t not in model.class_names else t for t in args.target
    ]
    options = {"targets": "all" if targets == ["all"] else targets}
    options |= {"layer": args.layer, "unit": args.unit}
    if together:
        if len(files) > MAX_PANELS // 3:
            raise ValueError(f"{len(files)} images do not fit one picture. Make --output a folder.")
        _save(hxzoo.explain(model, files, **options), files, output)
        return
    done = 0
    for batch in hxzoo.explain_batches(model, files, verbose=False, **options):
        for row in range(len(batch)):
            _save(batch[row], [files[done]], pictures[done])
            done += 1


def _pictures(files: list[str], folder: Path) -> list[Path]:
    """A picture for each file, in the same subfolders, so that no two share a name."""
    paths = [Path(os.path.abspath(file)) for file in files]
    root = os.path.commonpath([path.parent for path in paths])
    return [folder / f"{path.relative_to(root)}.png" for path in paths]


def _save(explanation: Any, files: list[str], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    explanation.save(path)
    for file, names in zip(files, explanation.names, strict=True):
        print(file, ", ".join(names), path, sep="\t")
