"""Audit an ordinary Keras classifier: distil it into a tree, and find the shortcut that it took.

python examples/audit_keras_model.py [OUTPUT_FOLDER]

The images are drawn here, so nothing is downloaded. An oval is hard to tell from a ring, but every
oval comes with a small mark in some corner. The tree names that mark, and an edit confirms it.
"""

import sys
from pathlib import Path

import keras
import numpy as np

from hxzoo.metrics import check_tree, symbol_removal
from hxzoo.trees import SurrogateTree

CLASSES = ["ring", "oval", "cross"]


def draw(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Grey shapes (count, 32, 32, 1) in 0–1, of varied size and place, and their labels."""
    labels = rng.integers(len(CLASSES), size=count)
    y, x = np.mgrid[-16:16, -16:16][:, None] + rng.uniform(-2, 2, (2, count, 1, 1))
    size = rng.uniform(5, 8, (count, 1, 1))
    gaps = [
        abs(np.hypot(x, y) - size),
        abs(np.hypot(x, 1.1 * y) - size),
        np.minimum(abs(x), abs(y)) + np.maximum(np.maximum(abs(x), abs(y)) - size, 0),
    ]
    images = np.exp(-(np.choose(labels[:, None, None], gaps) ** 2) / 2)
    for row in np.flatnonzero(labels == CLASSES.index("oval")):
        top, left = rng.choice([1, 28], size=2)
        images[row, top : top + 3, left : left + 3] = 1
    return images[..., None].astype("float32"), labels


def main(output: Path) -> SurrogateTree:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    (images, labels), (held_out, _) = draw(768, rng), draw(256, rng)

    model = keras.Sequential(
        [
            keras.Input(images.shape[1:]),
            keras.layers.Conv2D(8, 4, strides=2, padding="same", activation="relu"),
            keras.layers.Conv2D(16, 4, strides=2, padding="same", activation="relu"),
            keras.layers.GlobalMaxPooling2D(),
            keras.layers.Dense(len(CLASSES), activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(2e-2), "sparse_categorical_crossentropy")
    model.fit(images, labels, epochs=4, verbose=0)

    tree = SurrogateTree(model, class_names=CLASSES)
    tree.fit(images, epochs=2, steps_per_epoch=60, verbose=0)  # the targets are the model's answers
    print(f"{check_tree(tree, held_out, planted_parts=False)}\n\n{tree.knowledge}\n")

    output.mkdir(parents=True, exist_ok=True)
    tree.plot_class("oval", images=held_out).savefig(output / "oval.png")
    tree.explain(held_out[:1]).save(output / "image.png")

    # Patches show what goes with a class. An edit shows whether the model relies on it.
    for symbol in list(tree.knowledge.rule("oval"))[:2]:
        removal = symbol_removal(tree, held_out, symbol, "oval")
        print(
            f"Without {symbol}, the model changes its answer on {removal.changed:.0%} of ovals; "
            f"without as much else, on {removal.control_changed:.0%}."
        )
    print(f"Wrote {output}")
    return tree


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/audit"))
