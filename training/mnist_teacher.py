"""Train the paper's 7-layer MNIST classifier, the teacher of the MNIST tree."""

import argparse
import os
from pathlib import Path
from typing import Any

import hxzoo  # before keras, to choose the backend

# isort: split
import keras
import numpy as np
from data_sets import DataSet

NAME = "plain_cnn7_real_mnist"
EPOCHS = 3
MNIST = DataSet(
    "mnist.npz",
    "MNIST",
    "test",
    "The 60,000 training digits of MNIST, by LeCun, Cortes and Burges.",
    "cc-by-sa-3.0",
    "MNIST is CC BY-SA 3.0: credit LeCun and Cortes.",
    ["It knows only centred white digits on black, and changes its answer under heavy noise."],
)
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


def for_any_picture(model: keras.Model) -> keras.Model:
    """Take grey or RGB pictures of any size, as every preset does."""
    images = keras.Input((None, None, None), name="pictures")
    grey = keras.ops.mean(images, axis=-1, keepdims=True)
    small = keras.layers.Resizing(28, 28, antialias=True, name="resize")(grey)
    return keras.Model(
        images, keras.Model(model.input, model.output, name="cnn7")(small), name=NAME
    )


def load_mnist(data: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Images (n, 28, 28, 1) in 0–255 and labels, of "train" or "test"."""
    with np.load(data / MNIST.folder) as mnist:
        return mnist[f"x_{split}"][..., None].astype("float32"), mnist[f"y_{split}"]


def parser(description: str | None) -> argparse.ArgumentParser:
    """The arguments that this recipe shares with those of the trees."""
    parser, data = argparse.ArgumentParser(description=description), os.environ.get("HXZOO_DATA")
    parser.add_argument("--data", type=Path, default=data, required=not data, help="$HXZOO_DATA")
    parser.add_argument("--runs", type=Path, default="runs", help="for scratch output")
    parser.add_argument("--out", type=Path, default="presets", help="for presets")
    return parser


def credits(source: DataSet) -> dict[str, Any]:
    """What a preset's record says of its data."""
    facts = {"data": source.credit, "split": f"{source.title} {source.split}"}
    return facts | {"license": source.license, "terms": source.terms, "limits": source.limits}


def main() -> None:
    args = parser(__doc__).parse_args()
    trained = args.runs / "mnist_teacher" / "model.keras"
    if not trained.exists():
        trained.parent.mkdir(parents=True, exist_ok=True)
        train(*load_mnist(args.data, "train"), EPOCHS).save(trained)
    model = for_any_picture(keras.saving.load_model(trained, compile=False))
    images, labels = load_mnist(args.data, "test")
    accuracy = np.mean(model.predict(images, batch_size=250, verbose=0).argmax(axis=1) == labels)
    hxzoo.save_to_preset(
        model,
        args.out / NAME,
        description="An ordinary CNN of seven convolutions: the teacher of the MNIST tree.",
        recipe=f"{EPOCHS} epochs from random weights, with AdamW: "
        "`python training/mnist_teacher.py`.",
        image_size=[28, 28],
        class_names=list("0123456789"),
        accuracy=float(accuracy),
        **credits(MNIST),
    )
    print(f"{NAME}: {accuracy:.2%} on MNIST test")


if __name__ == "__main__":
    main()
