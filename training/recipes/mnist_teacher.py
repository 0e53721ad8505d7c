"""Train the paper's 7-layer MNIST classifier, the trees' teacher, on clean or on noisy digits."""

import argparse
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import hxzoo  # before keras, to choose the backend

# isort: split
import keras
import numpy as np

from training.common.data_sets import DataSet

NAME, STEADY = "plain_cnn7_real_mnist", "plain_cnn7_real_noisymnist"
MNIST = DataSet(
    "mnist.npz",
    "MNIST",
    "test",
    "The 60,000 training digits of MNIST, by LeCun, Cortes and Burges.",
    "cc-by-sa-3.0",
    "MNIST is CC BY-SA 3.0: credit LeCun and Cortes.",
    ["It knows only centred white digits on black, and changes its answer under heavy noise."],
)
NOISY_MNIST = replace(
    MNIST,
    credit="The first 59,000 training digits of MNIST, by LeCun, Cortes and Burges, with up to "
    "70% of their pixels in random greys.",
    limits=["It knows only centred white digits on black."],
)
RECIPES = {NAME: (MNIST, 3), STEADY: (NOISY_MNIST, 8)}  # the data, and the epochs
WIDTHS = (16, 16, 32, 32, 32, 64, 64)
POOL_AFTER = (1, 3, 5)


def build() -> keras.Model:
    """Seven blocks of 3×3 convolution, batch norm and ReLU: (B, 28, 28, 1), 0–255 -> logits."""
    images = keras.Input((28, 28, 1), name="images")
    x = keras.layers.ZeroPadding2D(2, name="pad")(images)
    x = keras.layers.Rescaling(1 / 255, name="rescale")(x)
    for block, width in enumerate(WIDTHS, start=1):
        x = keras.layers.Conv2D(width, 3, padding="same", use_bias=False, name=f"conv{block}")(x)
        x = keras.layers.BatchNormalization(momentum=0.9, name=f"norm{block}")(x)
        x = keras.layers.ReLU(name=f"relu{block}")(x)
        if block in POOL_AFTER:
            x = keras.layers.MaxPooling2D(name=f"pool{block}")(x)
    x = keras.layers.GlobalAveragePooling2D(name="average")(x)
    return keras.Model(images, keras.layers.Dense(10, name="logits")(x), name="cnn7")


def train(images: np.ndarray, labels: np.ndarray, epochs: int, batch_size: int = 64) -> keras.Model:
    """AdamW under a cosine schedule with a short warm-up."""
    keras.utils.set_random_seed(0)
    model = build()
    steps = epochs * -(-len(images) // batch_size)
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 20, warmup_target=4e-3, warmup_steps=steps // 20
    )
    model.compile(
        keras.optimizers.AdamW(rate, weight_decay=0.05),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    model.fit(images, labels, batch_size=batch_size, epochs=epochs, verbose=2)
    return model


def for_any_picture(model: keras.Model, name: str) -> keras.Model:
    """Take grey or RGB pictures of any size, as every preset does."""
    images = keras.Input((None, None, None), name="pictures")
    grey = keras.ops.mean(images, axis=-1, keepdims=True)
    small = keras.layers.Resizing(28, 28, antialias=True, name="resize")(grey)
    return keras.Model(
        images, keras.Model(model.input, model.output, name="cnn7")(small), name=name
    )


def load_mnist(data: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Images (n, 28, 28, 1) in 0–255 and labels, of "train" or "test"."""
    with np.load(data / MNIST.folder) as mnist:
        return mnist[f"x_{split}"][..., None].astype("float32"), mnist[f"y_{split}"]


def speckled(images: np.ndarray) -> np.ndarray:
    """The first 59,000 images, with a share of each one's pixels in random greys.

    This is none of the three noises under which explanations are tested. The last 1,000 digits are
    left for choosing settings.
    """
    rng = np.random.default_rng(0)
    share = rng.uniform(-0.2, 0.7, (len(images), 1, 1, 1))
    chosen = rng.random(images.shape, "float32") < share
    return np.where(chosen, 255 * rng.random(images.shape, "float32"), images)[:59_000]


def parser(description: str | None) -> argparse.ArgumentParser:
    """The arguments that this recipe shares with those of the trees."""
    parser, data = argparse.ArgumentParser(description=description), os.environ.get("HXZOO_DATA")
    parser.add_argument("--data", type=Path, default=data, required=not data, help="$HXZOO_DATA")
    parser.add_argument("--runs", type=Path, default="runs", help="for scratch output")
    parser.add_argument("--out", type=Path, default="presets", help="for presets")
    return parser


def parse(arguments: argparse.ArgumentParser, recipes: Collection[str]) -> argparse.Namespace:
    """Those arguments, and the `names` of the recipes to run: by default all."""
    arguments.add_argument("names", nargs="*", default=recipes, help=f"of {', '.join(recipes)}")
    args = arguments.parse_args()
    if unknown := set(args.names) - set(recipes):
        arguments.error(f"no recipe for {', '.join(unknown)}")
    return args


def credits(source: DataSet) -> dict[str, Any]:
    """What a preset's record says of its data."""
    facts = {"data": source.credit, "split": f"{source.title} {source.split}"}
    return facts | {"license": source.license, "terms": source.terms, "limits": source.limits}


def make(name: str, args: argparse.Namespace) -> None:
    (source, epochs), trained = RECIPES[name], args.runs / name / "model.keras"
    if not trained.exists():
        trained.parent.mkdir(parents=True, exist_ok=True)
        images, labels = load_mnist(args.data, "train")
        images = speckled(images) if source is NOISY_MNIST else images
        train(images, labels[: len(images)], epochs).save(trained)
    model = for_any_picture(keras.saving.load_model(trained, compile=False), name)
    hxzoo.save_to_preset(
        model,
        args.out / name,
        description="An ordinary CNN of seven convolutions: the teacher of an MNIST tree.",
        recipe=f"{epochs} epochs from random weights, with AdamW: "
        f"`python -m training.recipes.mnist_teacher {name}`.",
        image_size=[28, 28],
        class_names=list("0123456789"),
        **credits(source),
    )
    held_out = hxzoo.data.load(args.data / MNIST.folder, "test", batch_size=250)
    record = hxzoo.presets.measure(args.out / name, held_out, "MNIST test")
    print(f"{name}: {record.accuracy:.2%} on MNIST test")


def main() -> None:
    for name in (args := parse(parser(__doc__), RECIPES)).names:
        make(name, args)


if __name__ == "__main__":
    main()
