"""Train an MLP whose weights and hidden activations are all ±1 on MNIST, with Bop.

python -m training.experiments.binary_mlp --data FOLDER    # FOLDER holds mnist.npz
"""

import argparse
import os
import time
from pathlib import Path

import keras
import numpy as np

from hxzoo import layers, metrics, optimizers

BATCH = 100
HELD_OUT = 5000


def build(width: int, steps: int) -> keras.Model:
    model = keras.Sequential(
        [keras.Input((28, 28)), keras.layers.Flatten(), keras.layers.Rescaling(1 / 127.5, -1)]
    )
    for units, quantizer in [(width, None), (width, "ste_sign"), (10, "ste_sign")]:
        model.add(layers.BinaryDense(units, input_quantizer=quantizer, use_bias=False))
        model.add(keras.layers.BatchNormalization(momentum=0.9))
    decay = keras.optimizers.schedules.ExponentialDecay
    model.compile(
        optimizers.Router(
            keras.optimizers.Adam(decay(1e-2, steps, 0.03)),
            optimizers.Bop(threshold=1e-6, gamma=decay(3e-3, steps, 0.01)),
        ),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("HXZOO_DATA"))
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--validate", action="store_true", help="score held-out training images, for tuning"
    )
    args = parser.parse_args()
    if args.data is None or not (args.data / "mnist.npz").is_file():
        parser.error(f"--data or $HXZOO_DATA must be a folder with mnist.npz, not {args.data}")

    mnist = np.load(args.data / "mnist.npz")
    x, y, scored = mnist["x_train"], mnist["y_train"], (mnist["x_test"], mnist["y_test"])
    if args.validate:
        x, y, scored = x[:-HELD_OUT], y[:-HELD_OUT], (x[-HELD_OUT:], y[-HELD_OUT:])

    keras.utils.set_random_seed(args.seed)
    model = build(args.width, steps=args.epochs * len(x) // BATCH)
    start = time.perf_counter()
    model.fit(x, y, BATCH, args.epochs, verbose=2, callbacks=[metrics.FlipRatioLogger()])
    seconds = time.perf_counter() - start
    _, accuracy = model.evaluate(*scored, batch_size=1000, verbose=0)
    split = "validation" if args.validate else "test"
    print(f"{split} accuracy {accuracy:.2%} after {seconds:.0f} s")


if __name__ == "__main__":
    main()
