"""Train a small ConvNeXt, EfficientNet and MobileNetV3, convert each, and score every stage.

python benchmarks/conversion.py DATA/imagenette  # a folder with train/ and val/
"""

import argparse
from pathlib import Path

import keras
import numpy as np
from keras.src.applications import convnext, efficientnet, mobilenet_v3

import hxzoo

SIDE, EPOCHS = 48, 6
SHAPE = {"weights": None, "input_shape": (SIDE, SIDE, 3), "classes": 10}


def small_convnext() -> keras.Model:
    options = {"layer_scale_init_value": 0.1, "weights_name": "convnext"}
    return convnext.ConvNeXt([1, 1, 1, 0], [24, 48, 64, 64], **options, **SHAPE)


def small_efficientnet() -> keras.Model:
    return efficientnet.EfficientNet(0.35, 0.3, SIDE, blocks_args=_BLOCKS, **SHAPE)


_BLOCKS = [block | {"expand_ratio": 3} for block in efficientnet.DEFAULT_BLOCKS_ARGS[1:4]]
_BLOCKS[0]["filters_in"] = 32


def small_mobilenet() -> keras.Model:
    def stack(x: keras.KerasTensor, kernel: int, activation: object, ratio: float) -> object:
        for index, width in enumerate((16, 24, 40), 1):
            x = mobilenet_v3._inverted_res_block(x, 3, width, kernel, 2, ratio, activation, index)
        return x

    return mobilenet_v3.MobileNetV3(stack, 128, **SHAPE)


def arrays(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    dataset = hxzoo.data.load(folder, image_size=SIDE).for_inference()
    return np.concatenate(list(dataset.images())), dataset.labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data
    (x, y), (held_x, held_y) = arrays(folder / "train"), arrays(folder / "val")

    def accuracy(model: keras.Model) -> str:
        return f"{np.mean(model.predict(held_x, verbose=0).argmax(1) == held_y):.1%}"

    def fidelity(model: keras.Model) -> str:
        own, wrong = hxzoo.metrics.controlled_colour_fidelity(model, (held_x, held_y), 200)
        return f"{accuracy(model)}; {own:.2f}, {wrong:.2f}"

    print("After an accuracy come the colour fidelity, and that of a wrong class.")
    print("| Network | Original | Converted | Recovered | One epoch more | Error of the sums |")
    for build in (small_convnext, small_efficientnet, small_mobilenet):
        keras.utils.set_random_seed(0)
        original = build()
        for layer in original.layers:
            layer.momentum = 0.9  # the batch norms' own is made for far longer runs
        rate = keras.optimizers.schedules.CosineDecay(4e-3, EPOCHS * len(x) // 64)
        original.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
        original.fit(x, y, 64, EPOCHS, verbose=0)
        model = hxzoo.convert(original, preprocess=lambda images: images)
        scores = [accuracy(original), accuracy(model)]
        model.recover(x, verbose=0)
        scores.append(fidelity(model))
        model.fit(x, y, verbose=0)
        why = model.explain(held_x[:64])
        evidence = why.logits - why.bias
        error = np.abs(why.contributions.sum((2, 3)) - evidence).max() / np.abs(evidence).max()
        row = [build.__name__.removeprefix("small_"), *scores, fidelity(model), f"{error:.0e}"]
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
