"""Measure a model on labelled images: its answers, and if asked, its explanations."""

import argparse
import sys
import warnings
from pathlib import Path

import hxzoo
from hxzoo.arguments import one_of, whole
from hxzoo.cli import common
from hxzoo.storage import write_atomically

_MEASURES = "colour_fidelity deletion random_weights robustness images grids copies"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help=common.DATA_HELP)
    common.add_table_arguments(parser)
    parser.add_argument("--split", help="by default val, or else test")
    parser.add_argument(
        "--table", action="store_true", help="print the scores as a table, as a terminal gets them"
    )
    parser.add_argument(
        "--plot", type=Path, help="a .png, .pdf or .svg of ROC, precision-recall and calibration"
    )
    common.add_model_arguments(parser)
    group = parser.add_argument_group("measures of the explanations")
    group.add_argument("--colour-fidelity", action="store_true", help="and its control")
    group.add_argument(
        "--pointing", type=int, action="append", metavar="SIDE", help="the grid game; repeatable"
    )
    group.add_argument("--deletion", action="store_true", help="and insertion: the curves' areas")
    group.add_argument("--random-weights", action="store_true", help="maps should then change")
    group.add_argument("--robustness", action="store_true", help="to three noises, on ten images")
    group.add_argument(
        "--method",
        action="append",
        help="bcos (the default), gradient_x_input, grad_cam, deeplift, crp, lime, shap or random; "
        "repeatable",
    )
    group.add_argument("--images", type=int, default=100, help="for a measure (%(default)s)")
    group.add_argument("--grids", type=int, default=500, help="for --pointing (%(default)s)")
    group.add_argument("--copies", type=int, default=100, help="for --robustness (%(default)s)")


def run(args: argparse.Namespace) -> None:
    for name, least in (("images", 1), ("grids", 1), ("copies", 2)):
        whole(f"--{name}", getattr(args, name), least)
    of_maps = args.pointing or args.deletion or args.random_weights or args.robustness
    if args.method and not of_maps:
        raise ValueError("--method needs --pointing, --deletion, --random-weights or --robustness.")
    for method in args.method or ():
        one_of("--method", method, hxzoo.metrics.methods.METHODS)
    if args.plot:
        one_of("--plot", args.plot.suffix.lower(), [".png", ".pdf", ".svg"])
    columns = common.table_options(args)
    split = common.held_out_split(args.data, args.split, **columns)
    dataset = hxzoo.data.load(args.data, split, bit_depth=args.bit_depth, **columns)
    model = (common.load_classifier if of_maps or args.colour_fidelity else common.load_model)(args)
    found = hxzoo.metrics.predictions(model, hxzoo.metrics.probing.labelled(dataset))
    scores, logits = found.scores(), found.assessment.logits
    for note in found.notes:
        warnings.warn(note, stacklevel=1)
    print(scores if args.table or sys.stdout.isatty() else scores.to_lines(), flush=True)
    if args.plot:
        write_atomically(args.plot, scores.plot().savefig)
    options = {name: getattr(args, name) for name in _MEASURES.split()}
    options |= {"pointing": args.pointing or (), "logits": logits}
    for name, value in hxzoo.metrics.measure_explanations(model, dataset, args.method, **options):
        print(f"{name}\t{value:{'.4e' if 'variance' in name else '.4f'}}", flush=True)
