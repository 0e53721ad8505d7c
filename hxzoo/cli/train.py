"""Fine-tune a preset on labelled images. Run it again to resume."""

import argparse
import sys
from pathlib import Path
from typing import Any

import hxzoo
from hxzoo.arguments import positive, whole
from hxzoo.cli import common

_PASSED = "epochs batch_size learning_rate augment freeze scratch seed weights image_size dtype"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help=common.DATA_HELP)
    parser.add_argument("-o", "--output", type=Path, required=True, help="the preset to write")
    held_out = parser.add_mutually_exclusive_group()
    held_out.add_argument("--validation", help="data to score on (the val or test split, if any)")
    held_out.add_argument(
        "--hold-out", type=float, metavar="SHARE", help="score on this share of each class"
    )
    parser.add_argument(
        "--folds", type=int, help="first cross-validate, and write OUTPUT-folds.csv out of fold"
    )
    parser.add_argument(
        "--sensitivity",
        action="append",
        metavar="CLASS=SHARE",
        help="choose the operating point that reaches it, as in PNEUMONIA=0.95; repeatable for "
        "independent classes",
    )
    parser.add_argument("--epochs", type=int, default=5, help="(%(default)s)")
    parser.add_argument("--batch-size", type=int, default=32, help="(%(default)s)")
    parser.add_argument("--learning-rate", type=float, help="the peak rate of the optimizer")
    parser.add_argument("--augment", default="light", help="none, light, strong or paper")
    parser.add_argument("--freeze", action="store_true", help="train only the head")
    parser.add_argument("--scratch", action="store_true", help="start from random weights")
    parser.add_argument("--seed", type=int, default=0)
    common.add_table_arguments(parser)
    common.add_model_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from hxzoo.presets.training import train
    from hxzoo.saving.writing import check_destination

    whole("--epochs", args.epochs)
    if args.learning_rate is not None:
        positive("--learning-rate", args.learning_rate)
    check_destination(args.output.expanduser())
    columns = common.table_options(args)
    dataset: Any = hxzoo.data.load(args.data, seed=args.seed, bit_depth=args.bit_depth, **columns)
    held_out, title, scored = None, "", args.validation or args.data
    if args.hold_out is not None:
        dataset, held_out = dataset.hold_out(args.hold_out)
        title = f"a held-out {args.hold_out:.0%} of the training images"
    elif (split := common.held_out_split(scored, None, **columns)) or args.validation:
        held_out = hxzoo.data.load(scored, split, bit_depth=args.bit_depth, **columns)
        title = f"the {split} split" if split else "the validation images"
    validation, sensitivity = None, _goals(args.sensitivity)
    if sensitivity and held_out is not None and (args.hold_out is not None or split != "test"):
        validation = held_out  # a test split never sets an operating point, and scores it if it can
        if "test" in hxzoo.data.sources.labelled_splits(args.data, **columns):
            held_out = hxzoo.data.load(args.data, "test", bit_depth=args.bit_depth, **columns)
            title = "the test split"
    counts = hxzoo.data.labels.class_counts(dataset.labels, dataset.num_classes)
    listed = ", ".join(f"{name} ({n})" for name, n in zip(dataset.class_names, counts, strict=True))
    print(f"Training on {dataset.num_examples} images: {listed}", flush=True)

    options = {name: getattr(args, name) for name in _PASSED.split()}
    options["verbose"] = 1 if sys.stdout.isatty() else 2
    options |= {"validation": validation, "sensitivity": sensitivity, "folds": args.folds}
    record = train(args.preset, dataset, args.output, held_out, split=title, **options)
    print(f"Saved {args.output}\n{record.calibration}")
    if held_out is None:
        if not args.folds:
            print("No images were held out, so it has no accuracy. `--hold-out 0.2` measures one.")
        return
    print(f"Accuracy on {record.split}: {record.accuracy:.2%}")
    for name, value in record.metrics.items():
        ends = record.intervals.get(name)
        print(
            f"{name}\t{value:.4f}" + ("\t95% interval {:.3f}-{:.3f}".format(*ends) if ends else "")
        )


def _goals(texts: list[str] | None) -> dict[str, float] | float | None:
    """From each CLASS=SHARE, or from one bare share for all independent classes."""
    try:
        goals = {name: float(share) for name, _, share in (x.rpartition("=") for x in texts or ())}
    except ValueError:
        raise ValueError(f"`--sensitivity` takes CLASS=SHARE. Received: {texts}") from None
    return goals[""] if list(goals) == [""] else goals or None
