"""Write one HTML file about a classifier on a set of images, or about a tree."""

import argparse
from pathlib import Path

import hxzoo
from hxzoo.arguments import whole
from hxzoo.cli.common import (
    add_model_arguments,
    add_table_arguments,
    held_out_split,
    load_model,
    table_options,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", nargs="?", help="images, class folders or a table; a tree can do without"
    )
    parser.add_argument("--split", help="by default val, or else test")
    parser.add_argument("-o", "--output", type=Path, default="report.html", help="(%(default)s)")
    parser.add_argument("--title", help="(the preset's name)")
    parser.add_argument("--limit", type=int, default=1000, help="images to show (%(default)s)")
    parser.add_argument(
        "--layer", dest="layers", action="append", help="a classifier's, for the atlas; repeatable"
    )
    parser.add_argument(
        "--pixel-range",
        nargs=2,
        type=float,
        metavar=("BLACK", "WHITE"),
        help="the values that a tree's teacher takes (0 255)",
    )
    add_table_arguments(parser)
    add_model_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from hxzoo.report import html

    output, limit = html.destination(args.output), whole("--limit", args.limit)
    columns = table_options(args)
    split = args.data and held_out_split(args.data, args.split, **columns)
    dataset = args.data and hxzoo.data.load(args.data, split, bit_depth=args.bit_depth, **columns)
    model = load_model(args)
    options = {name: value for name in ("layers", "pixel_range") if (value := getattr(args, name))}
    if ("layers" if isinstance(model, hxzoo.SurrogateTree) else "pixel_range") in options:
        raise ValueError("--layer is for a classifier, and --pixel-range is for a tree.")
    title = args.title or Path(args.preset).resolve().name
    hxzoo.report.write_html(model, dataset, output, title, limit, **options)
    print(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB)")
