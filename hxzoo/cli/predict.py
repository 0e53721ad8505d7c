"""Print each image's class and its probability, and flag those unlike the training images."""

import argparse
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import hxzoo
from hxzoo.arguments import whole
from hxzoo.backend import select
from hxzoo.cli.common import add_model_arguments, load_model, open_images


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", type=Path, help="files, folders and tables of files")
    parser.add_argument("--top", type=int, help="list this many classes, in place of the decision")
    parser.add_argument("--threshold", type=float, help="list all classes at least this probable")
    parser.add_argument("-o", "--output", type=Path, help="a .csv file to write, one row an image")
    parser.add_argument("--path-column", metavar="NAME", help="a table's column of image files")
    add_model_arguments(parser)


def run(args: argparse.Namespace) -> None:
    select.start_quickly()
    from hxzoo.metrics.answers import check_table, joined_columns

    if args.top is not None:
        whole("--top", args.top)
    if args.threshold is not None and not 0 <= args.threshold <= 1:
        raise ValueError(f"`--threshold` must lie from 0 to 1. Received: {args.threshold}")
    dataset, parts = open_images(args.images, args)
    files, columns = dataset.paths or [], joined_columns(parts)
    if args.output:
        check_table(args.output, columns)
    dataset.check()  # before the wait for the model
    found = replace(hxzoo.metrics.predictions(load_model(args), dataset), columns=columns)
    flags = found.assessment.unfamiliar
    for note in found.notes:
        warnings.warn(note, stacklevel=1)
    if args.output:
        found.write_csv(args.output, args.top, args.threshold)
        print(f"Wrote {args.output}")
        return
    encoding = sys.stdout.encoding or "utf-8"
    for row, answers in enumerate(found.answers(args.top, args.threshold)):
        cells = [files[row], *(f"{name}\t{chance:.3f}" for name, chance in answers)]
        line = "\t".join(cells + ["unfamiliar"] * bool(flags is not None and flags[row]))
        print(line.encode(encoding, "backslashreplace").decode(encoding))
