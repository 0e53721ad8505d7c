"""Draw why a model answers as it does. With no images, it explains a bundled photo."""

import argparse
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hxzoo
from hxzoo.backend import select
from hxzoo.cli.common import add_model_arguments, load_classifier, open_images
from hxzoo.storage import write_atomically

if TYPE_CHECKING:
    from hxzoo.explanations import Explanation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", nargs="*", type=Path, help="files, folders and tables of files")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        help="one figure for them all, or a folder for one each "
        "(explanation.png for one image, else explanations/)",
    )
    parser.add_argument(
        "-t", "--target", action="append", help="a class's name or number, or 'all'; repeatable"
    )
    parser.add_argument("--layer", help="explain a neuron of this layer")
    parser.add_argument("--unit", type=int, action="append", help="that neuron; repeatable")
    parser.add_argument("--size", type=int, help="of a panel, in pixels (the image's, up to 1024)")
    parser.add_argument(
        "--scale",
        type=lambda text: text if text in ("shared", "each") else float(text),
        default="shared",
        help="of the maps: 'shared' within a file, 'each' its own, or a number for all files",
    )
    parser.add_argument(
        "--overlay", action="store_true", help="write only each overlay, at its image's own size"
    )
    parser.add_argument("--path-column", metavar="NAME", help="a table's column of image files")
    add_model_arguments(parser)


def run(args: argparse.Namespace) -> None:
    select.start_quickly()
    from hxzoo.drawing.explanations import MAX_PANELS

    dataset, _ = open_images(args.images or [hxzoo.data.SAMPLE_PHOTO], args)
    files = dataset.paths or []
    output = args.output or Path("explanation.png" if len(files) == 1 else "explanations")
    together = bool(output.suffix) and not output.is_dir()
    pictures = [output] * len(files) if together else _pictures(files, output)
    if clash := {Path(file).resolve() for file in files} & {p.resolve() for p in pictures}:
        raise ValueError(f"That would overwrite the input {clash.pop()}. Choose another --output.")
    if args.overlay and together and len(files) > 1:
        raise ValueError("An overlay is of one image. Make --output a folder.")
    if together and len(files) > MAX_PANELS // 3:
        raise ValueError(f"{len(files)} images do not fit one figure. Make --output a folder.")
    model = load_classifier(args)
    dataset = dataset.with_levels(model.levels).check()
    targets: Any = args.target and [
        int(t) if t.isdecimal() and t not in model.class_names else t for t in args.target
    ]
    if args.overlay and (targets == ["all"] or len(targets or args.unit or ()) > 1):
        raise ValueError("An overlay is of one class or unit. Name only one.")
    options = {"targets": "all" if targets == ["all"] else targets}
    options |= {"layer": args.layer, "unit": args.unit}
    if together:
        _save(hxzoo.explain(model, dataset, **options), files, output, args)
        return
    batches = hxzoo.explain_batches(model, dataset, verbose=False, **options)
    singles = (batch[row] for batch in batches for row in range(len(batch)))
    for explanation, file, picture in zip(singles, files, pictures, strict=True):
        _save(explanation, [file], picture, args)


def _pictures(files: list[str], folder: Path) -> list[Path]:
    """A figure's path for each file, in the same subfolders, so that no two share a name."""
    paths = [Path(os.path.abspath(file)) for file in files]
    root = os.path.commonpath([path.parent for path in paths])
    return [folder / f"{path.relative_to(root)}.png" for path in paths]


def _save(e: "Explanation", files: list[str], path: Path, args: argparse.Namespace) -> None:
    if args.overlay:
        from PIL import Image

        write_atomically(path, Image.fromarray(e.overlay(scale=args.scale)).save)
    else:
        e.save(path, args.size, args.scale)
    for row, file in enumerate(files):
        positions = [f"positions {e.offset_share[row].max():.0%}"] * bool(e.offsets[row].any())
        print(file, ", ".join(e.names[row]), path, *positions, sep="\t")
        if e.unfamiliar[row]:
            warnings.warn(f"{file} is unfamiliar: do not trust its answer.", stacklevel=1)
