"""Audit an ordinary Keras classifier: distil it into a tree, check the tree, and read it.

python examples/audit_keras_model.py [OUTPUT_FOLDER]

The pictures are drawn here, so nothing is downloaded. They offer the model a shortcut: every cross
comes with a small mark in a corner. The tree shows the mark, and an edit tests whether it counts.
"""

import sys
from pathlib import Path

import keras
import numpy as np

from hxzoo.metrics import check_tree
from hxzoo.trees import SurrogateTree

CLASSES = ["ring", "cross", "bars"]


def draw(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Grey shapes (count, 24, 24, 1) in 0–1, of varied size and place, and their labels."""
    labels = rng.integers(len(CLASSES), size=count)
    y, x = np.mgrid[-12:12, -12:12][:, None] + rng.uniform(-2, 2, (2, count, 1, 1))
    size = rng.uniform(4, 7, (count, 1, 1))
    reach = np.maximum(np.maximum(abs(x), abs(y)) - size, 0)
    gaps = [
        abs(np.hypot(x, y) - size),
        np.minimum(abs(x), abs(y)) + reach,
        abs(abs(x) - size) + reach,
    ]
    images = np.exp(-(np.choose(labels[:, None, None], gaps) ** 2) / 2)
    images[labels == CLASSES.index("cross"), 1:4, 1:4] = 1
    return images[..., None].astype("float32"), labels


def main(output: Path) -> SurrogateTree:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    (images, labels), (held_out, _) = draw(1024, rng), draw(256, rng)

    model = keras.Sequential(
        [
            keras.Input(images.shape[1:]),
            keras.layers.Conv2D(8, 3, strides=2, padding="same", activation="relu"),
            keras.layers.Conv2D(16, 3, strides=2, padding="same", activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(len(CLASSES), activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(5e-3), "sparse_categorical_crossentropy")
    model.fit(images, labels, epochs=2, verbose=0)

    tree = SurrogateTree(model, codebook_sizes=(24, 8, 3), class_names=CLASSES)
    tree.fit(images, epochs=1, verbose=0)  # No labels: the model's own answers are the targets.
    print(check_tree(tree, held_out))

    print(f"\nThe rules of a cross:\n{tree.knowledge.class_tree('cross').to_text()}")
    output.mkdir(parents=True, exist_ok=True)
    tree.plot_class("cross").savefig(output / "cross.png")  # The mark is one of its parts.
    tree.explain(held_out[:1]).save(output / "image.png")
    print(f"Wrote {output}")

    # A picture shows what goes with a symbol. An edit shows whether the model relies on it.
    marked = held_out.copy()
    marked[:, 1:4, 1:4] = 1
    for name, batch in (("as they are", held_out), ("all marked", marked)):
        crosses = np.mean(tree.predict(batch).argmax(axis=1) == CLASSES.index("cross"))
        print(f"Called a cross, {name}: {crosses:.0%}")
    return tree


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/audit"))
