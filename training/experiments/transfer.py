"""Fine-tune a preset, or the network that it came from, and print the held-out accuracy."""

import argparse
import time
from pathlib import Path

import numpy as np

import hxzoo


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a preset; with --original, a timm model or its folder")
    parser.add_argument("data", nargs="+", help="folders with a train and a val or test split")
    parser.add_argument("--original", action="store_true", help="a plain network, unconverted")
    parser.add_argument(
        "--rates",
        nargs="+",
        metavar="RATE[:HEAD]",
        help="try these Muon rates, each with a factor for the head, on a fifth of the train split",
    )
    parser.add_argument("--per-class", type=int, help="train on only this many images a class")
    parser.add_argument("--frozen", action="store_true", help="train only the head")
    parser.add_argument("--alignment", type=float, help="in place of the recipe's")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--image-size", type=int, default=160)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--workers", type=int)
    parser.add_argument("--dtype", default="auto")
    args = parser.parse_args()
    for folder in args.data:
        for seed in args.seeds:
            for rate in args.rates or [None]:
                print(transfer(args, folder, seed, rate), flush=True)


def transfer(args: argparse.Namespace, folder: str, seed: int, rate: str | None) -> str:
    import keras

    start = time.perf_counter()
    keras.utils.set_random_seed(seed)
    train = hxzoo.data.load(folder, "train", seed=seed, workers=args.workers)
    options = {"num_classes": train.num_classes, "image_size": args.image_size, "dtype": args.dtype}
    if args.original:
        model = hxzoo.convert(args.model, b=None, **options)
    else:
        model = hxzoo.from_preset(args.model, **options)
    if args.alignment is not None:
        model.recipe.alignment = args.alignment
    if args.frozen:
        model.backbone.trainable = False
        model.compile()
    if rate is None:
        split = "val" if Path(folder, "val").is_dir() else "test"
        held_out = hxzoo.data.load(folder, split)
    else:
        split = f"a fifth of train, rate {rate}"
        train, held_out = train.hold_out(0.2)
        peak, _, head = rate.partition(":")
        rates = {"head": float(head)} if head else model.optimizer.rates
        model.compile(hxzoo.optimizers.Muon(float(peak), rates=rates))
    if args.per_class:
        order = np.random.default_rng(seed).permutation(train.num_examples)
        classes = [order[train.labels[order] == number] for number in range(train.num_classes)]
        train = train.take(np.concatenate([rows[: args.per_class] for rows in classes]))
    model.fit(train, epochs=args.epochs, verbose=0)
    seconds = time.perf_counter() - start
    scores = ", ".join(f"{k} {v:.4f}" for k, v in hxzoo.metrics.score(model, held_out).items())
    return f"{args.model} on {folder} ({split}, seed {seed}): {scores}; trained in {seconds:.0f} s"


if __name__ == "__main__":
    main()
