"""Fine-tune a preset on labelled images. Run it again to resume."""

import argparse
import hashlib
import math
import os
import sys
from pathlib import Path
from typing import Any

import hxzoo
from hxzoo.arguments import whole
from hxzoo.cli import common

# With the examples, these decide a run's result. The learning rate may change when it resumes.
_SETTINGS = ("preset", "image_size", "dtype", "batch_size", "augment", "freeze", "scratch", "seed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help=common.DATA_HELP)
    parser.add_argument("-o", "--output", type=Path, required=True, help="the preset to write")
    held_out = parser.add_mutually_exclusive_group()
    held_out.add_argument("--validation", help="data to score on (the val or test split, if any)")
    held_out.add_argument(
        "--hold-out", type=float, metavar="SHARE", help="score on this share of each class"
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
    from hxzoo.saving.writing import check_destination

    output, epochs = args.output.expanduser(), whole("--epochs", args.epochs)
    if args.learning_rate is not None and not 0 < args.learning_rate < math.inf:
        raise ValueError(f"`--learning-rate` must be positive. Received: {args.learning_rate}")
    check_destination(output)
    dataset, held_out, split = _data(args)

    import keras

    from hxzoo.models.checkpoints import fit_resumably, remove_checkpoints

    keras.utils.set_random_seed(args.seed)
    model = common.load_model(args, class_names=dataset.class_names, load_weights=not args.scratch)
    model.backbone.trainable = not args.freeze
    model.compile()
    held_out = held_out and model.align(held_out)
    checkpoints = output / ".checkpoints"
    fit_resumably(
        model,
        dataset,
        epochs=epochs,
        folder=checkpoints,
        settings={name: getattr(args, name) for name in _SETTINGS} | {"data": _digest(dataset)},
        learning_rate=args.learning_rate,
        verbose=1 if sys.stdout.isatty() else 2,
    )
    recipe = f"{epochs} epochs of `hxzoo train`, with {args.augment} augmentation."
    model.save_to_preset(output, recipe=recipe)
    print(f"Saved {output}")
    if held_out:
        record = hxzoo.presets.measure(output, held_out, split)
        print(f"Accuracy on {record.split}: {record.accuracy:.2%}")
        for name, value in record.metrics.items():
            print(f"{name}\t{value:.4f}")
    else:
        print("No images were held out, so it has no accuracy. `--hold-out 0.2` measures one.")
    remove_checkpoints(checkpoints)  # last, so that a kill up to here costs no training


def _data(args: argparse.Namespace) -> tuple[Any, Any, str]:
    """The images to learn from, any to score on, and what to call those. All have been read."""
    columns = args.label_columns
    options = {"batch_size": args.batch_size, "augment": args.augment, "seed": args.seed}
    dataset: Any = hxzoo.data.load(args.data, label_columns=columns, **options)
    held_out, title = None, ""
    if dataset.num_classes < 2:
        raise ValueError(
            f"All the images in {args.data} have the one class {dataset.class_names[0]!r}. "
            "Name the folder that holds the class folders."
        )
    scored = args.validation or args.data
    if args.hold_out is not None:
        dataset, held_out = dataset.hold_out(args.hold_out)
        title = f"a held-out {args.hold_out:.0%} of the training images"
    elif (split := common.held_out_split(scored, None, columns)) or args.validation:
        held_out = hxzoo.data.load(scored, split, label_columns=columns)
        title = f"the {split} split" if split else "the validation images"
    for part in filter(None, (dataset, held_out)):
        part.check()
    counts = hxzoo.data.labels.class_counts(dataset.labels, dataset.num_classes)
    listed = ", ".join(f"{name} ({n})" for name, n in zip(dataset.class_names, counts, strict=True))
    print(f"Training on {dataset.num_examples} images: {listed}", flush=True)
    return dataset, held_out, title


def _digest(dataset: Any) -> str:
    """The same for the same files and labels, wherever they lie and however they were named."""
    digest = hashlib.sha256(ascii(dataset.class_names).encode() + dataset.labels.tobytes())
    for path in dataset.paths or ():
        digest.update(ascii((os.path.basename(path), os.path.getsize(path))).encode())
    return f"{dataset.num_examples} images, {digest.hexdigest()[:16]}"
