"""Fine-tune a preset on labelled images. Run it again to resume."""

import argparse
import hashlib
import shutil
from pathlib import Path

import hxzoo
from hxzoo.arguments import whole
from hxzoo.cli.common import add_model_arguments, held_out_split, load_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="a folder of class folders, or a tensorflow-datasets name")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the preset to write")
    parser.add_argument("--epochs", type=int, default=5, help="(%(default)s)")
    parser.add_argument("--batch-size", type=int, default=32, help="(%(default)s)")
    parser.add_argument("--learning-rate", type=float, help="the peak rate of the optimizer")
    parser.add_argument("--augment", default="light", help="none, light, strong or paper")
    parser.add_argument("--freeze", action="store_true", help="train only the head")
    parser.add_argument("--scratch", action="store_true", help="start from random weights")
    parser.add_argument("--seed", type=int, default=0)
    add_model_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from hxzoo.presets.saving import check_destination

    check_destination(args.output)
    epochs = whole("--epochs", args.epochs)

    import keras

    from hxzoo.models.checkpoints import fit_resumably

    options = {"batch_size": args.batch_size, "augment": args.augment, "seed": args.seed}
    dataset = hxzoo.data.load(args.data, **options)
    split = held_out_split(args.data, None)
    held_out = split and hxzoo.data.load(args.data, split)
    keras.utils.set_random_seed(args.seed)
    model = load_model(args, num_classes=dataset.num_classes, load_weights=not args.scratch)
    model.backbone.trainable = not args.freeze
    model.compile()
    if args.learning_rate is not None:
        model.optimizer.learning_rate = args.learning_rate

    examples = repr((list(dataset.source.keys), dataset.labels.tolist()))
    settings = {key: value for key, value in vars(args).items() if key not in ("run", "output")}
    settings["data"] = hashlib.sha256(examples.encode()).hexdigest()
    checkpoints = args.output / ".checkpoints"
    fit_resumably(model, dataset, epochs=epochs, folder=checkpoints, settings=settings)

    facts = {"recipe": f"{epochs} epochs of `hxzoo train`, with {args.augment} augmentation."}
    model.save_to_preset(args.output, **facts)
    shutil.rmtree(checkpoints)
    print(f"Saved {args.output}")
    if held_out:
        record = hxzoo.presets.measure(args.output, held_out, f"the {split} split")
        print(f"Accuracy on {record.split}: {record.accuracy:.2%}")
