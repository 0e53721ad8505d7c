"""What the alignment loss does to accuracy, to colour fidelity and to the time of a step."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hxzoo  # before keras, to choose the backend

# isort: split
import keras
import numpy as np

from training.common import results
from training.common.results import DEFAULT_PRESET, Row, having

# The data, the preset (None is a narrow ResNet with random weights), images, epochs, and pixels.
TRIALS = {
    "flowers, from the backbone": ("flowers", "bcos_resnet18_real_imagenet", 290, 2, 128),
    "flowers, from the default preset": ("flowers", DEFAULT_PRESET, 600, 4, 64),
    "flowers, from random weights": ("flowers", None, 1500, 6, 64),
    "X-rays, from the default preset": ("chest_xray", DEFAULT_PRESET, 600, 4, 64),
}


class _Steps(keras.callbacks.Callback):
    def __init__(self) -> None:
        super().__init__()
        self.ends: list[float] = []

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.ends.append(time.process_time())


def trial(name: str, alignment: float, args: argparse.Namespace) -> Row:
    folder, preset, count, epochs, size = TRIALS[name]
    keras.utils.set_random_seed(0)
    images = hxzoo.data.load(args.data / folder, "train")
    order = np.random.default_rng(0).permutation(images.num_examples)
    train, scored = images.take(order[:count]), images.take(order[-400:])
    if not args.tune:
        scored = hxzoo.data.load(args.data / folder, "val" if folder == "flowers" else "test")
    options: dict[str, Any] = {"num_classes": images.num_classes, "image_size": size}
    if preset:
        model = hxzoo.from_preset(preset, **options)
    else:
        model = hxzoo.models.ResNet(widths=(32, 64, 128), stem_width=24, **options)
    model.recipe.alignment, steps = alignment, _Steps()
    model.fit(train, epochs=epochs, verbose=0, callbacks=[steps])
    own, wrong = hxzoo.metrics.controlled_colour_fidelity(model, scored, 60)
    if args.figures:
        few = scored.take(results.evenly(scored.num_examples, 4))
        targets = np.stack([few.labels, (few.labels + 1) % images.num_classes], axis=1)
        model.explain(few, targets).save(args.figures / f"{name} {alignment}.png")
    row = {"accuracy": hxzoo.metrics.score(model, scored)["accuracy"], "own": own, "wrong": wrong}
    return row | {"step": float(np.median(np.diff(steps.ends)))}


def measure(args: argparse.Namespace, rows: list[Row]) -> Iterator[Row]:
    for name in args.presets:
        for alignment in args.weights:
            if not having(rows, **(key := {"trial": name, "alignment": alignment})):
                yield key | trial(name, alignment, args)


def tabulate(rows: list[Row]) -> list[list[str]]:
    table = [["Trial", "Weight", "Accuracy", "Colour fidelity", "Wrong class", "A step"]]
    cells = "{trial}|{alignment}|{accuracy:.1%}|{own:.2f}|{wrong:.2f}|{step:.2f} s"
    return table + [cells.format(**row).split("|") for row in rows]


if __name__ == "__main__":
    parser = results.parser(__doc__, list(TRIALS))
    parser.add_argument("--weights", type=float, nargs="+", default=[0, 0.2])
    parser.add_argument("--tune", action="store_true", help="score on held-out training images")
    parser.add_argument("--figures", type=Path, help="a folder for explanations")
    results.run(parser.parse_args(), measure, tabulate)
