"""Measure a model on labelled images: its answers, and if asked, its explanations."""

import argparse
from collections.abc import Iterator
from typing import Any

import hxzoo
from hxzoo.arguments import one_of, whole
from hxzoo.cli import common

_NOISY_IMAGES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help=common.DATA_HELP)
    common.add_table_arguments(parser)
    parser.add_argument("--split", help="by default val, or else test")
    common.add_model_arguments(parser)
    group = parser.add_argument_group("measures of the explanations")
    group.add_argument("--colour-fidelity", action="store_true", help="of the colour pictures")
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
    split = common.held_out_split(args.data, args.split, args.label_columns)
    dataset = hxzoo.data.load(args.data, split, label_columns=args.label_columns)
    methods = [
        one_of("--method", m, hxzoo.metrics.methods.METHODS) for m in args.method or ["bcos"]
    ]
    model = (common.load_classifier if of_maps or args.colour_fidelity else common.load_model)(args)
    logits, labels = hxzoo.metrics.scores.answers(model, dataset)
    figures = hxzoo.metrics.scores.score_logits(logits, labels)
    print(f"images\t{dataset.num_examples}")
    for part in (figures.items(), _measures(model, dataset, logits, methods, args)):
        for name, value in part:
            print(f"{name}\t{value:{'.4e' if 'variance' in name else '.4f'}}", flush=True)


def _measures(
    model: Any, dataset: Any, logits: Any, methods: list[str], args: argparse.Namespace
) -> Iterator[tuple[str, float]]:
    """Each figure that was asked for. Its name starts with its method, where those are named."""
    if args.colour_fidelity:
        yield "colour_fidelity", hxzoo.metrics.mean_colour_fidelity(model, dataset, args.images)
    games = [
        hxzoo.metrics.PointingGame(model, dataset, side, args.grids, logits=logits)
        for side in args.pointing or ()
    ]
    for method in methods:
        for name, value in _of_method(model, dataset, games, method, args):
            yield f"{method}.{name}" if args.method else name, value


def _of_method(
    model: Any, dataset: Any, games: list[Any], method: str, args: argparse.Namespace
) -> Iterator[tuple[str, float]]:
    metrics = hxzoo.metrics
    for game in games:
        yield f"pointing_{game.side}x{game.side}", game.scores(method).mean()
    if args.deletion or args.random_weights:
        images, labels = metrics.probing.sample(model, dataset, args.images)
        arguments = model, images, labels[:, None], method
    if args.deletion:
        yield from metrics.deletion_insertion(*arguments).areas.items()
    if args.random_weights:
        yield "random_weights", abs(metrics.random_weights_check(*arguments)).mean()
    if args.robustness:
        images, _ = metrics.probing.sample(model, dataset, _NOISY_IMAGES)
        for kind in metrics.noise.NOISES:
            figures = metrics.map_robustness(model, images, kind, method, args.copies)
            yield from ((f"{kind}_{name}", value) for name, value in figures._asdict().items())
