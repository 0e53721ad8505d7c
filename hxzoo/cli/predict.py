"""Print each image's likeliest classes, with their probabilities."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hxzoo
from hxzoo.arguments import whole
from hxzoo.cli.common import add_model_arguments, find_images, load_model
from hxzoo.storage import write_csv

_HEADER = ("path", "label", "probability")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", type=Path, help="files, folders and tables of files")
    parser.add_argument("--top", type=int, help="classes an image (1, or all over --threshold)")
    parser.add_argument("--threshold", type=float, help="the least probability to list")
    parser.add_argument("-o", "--output", type=Path, help="a .csv file to write instead")
    add_model_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if args.top is not None:
        whole("--top", args.top)
    if args.threshold is not None and not 0 <= args.threshold <= 1:
        raise ValueError(f"`--threshold` must lie from 0 to 1. Received: {args.threshold}")
    if args.output:
        _check_output(args.output)
    files = find_images(args.images)
    answers = zip(files, _answers(args, files), strict=True)
    if args.output:
        nothing: list[Any] = [("", "")]  # an image under the threshold keeps its row
        rows = ((file, *pair) for file, best in answers for pair in best or nothing)
        write_csv(args.output, [_HEADER, *rows])
        print(f"Wrote {args.output}")
        return
    encoding = sys.stdout.encoding or "utf-8"
    for file, best in answers:
        line = "\t".join([file, *(f"{name}\t{chance:.3f}" for name, chance in best)])
        print(line.encode(encoding, "backslashreplace").decode(encoding))


def _answers(args: argparse.Namespace, files: list[str]) -> Iterator[list[tuple[str, float]]]:
    """Each file's classes and their probabilities, the likeliest first."""
    from scipy.special import expit, softmax

    model = load_model(args)
    if not hasattr(model, "class_names"):
        raise ValueError(f"{args.preset} is a stock Keras model, which reads no files: use Python.")
    logits, names = model.predict(files).astype(float), model.class_names
    # A classifier judges each class by itself, and a tree chooses among them.
    independent = isinstance(model, hxzoo.models.Classifier)
    top = args.top or (1 if args.threshold is None else None)
    for row in logits:
        chances = expit(row) if independent else softmax(row)
        best = (i for i in (-row).argsort()[:top] if not chances[i] < (args.threshold or 0))
        yield [(names[i], round(float(chances[i]), 6)) for i in best]


def _check_output(path: Path) -> None:
    """Replace earlier predictions, but never a table of somebody's labels."""
    if path.suffix.lower() != ".csv":
        raise ValueError(f"`--output` must be a .csv file. Received: {path}")
    if path.exists():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            if file.readline().strip() not in ("", ",".join(_HEADER)):
                raise FileExistsError(
                    f"{path} exists, and holds no predictions. Choose a new name."
                )
