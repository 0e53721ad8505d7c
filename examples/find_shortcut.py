"""Plant a shortcut in training data, find it by the explanations, and mend it with masks.

python examples/find_shortcut.py photos/ [OUTPUT_FOLDER]

Every training image of the first class gets a small mark, as a hospital's scans might carry its
stamp. Held-out images with the same flaw would score well and show nothing. The explanations do.
Then one image in five gets a mask that leaves the mark out, and the same `fit` runs again.
"""

import sys
from pathlib import Path

import hxzoo  # before keras, to choose the backend

# isort: split
import keras
import numpy as np

PRESET = "phbcos_resnet_tiny_n3_imagenette"
MAGENTA = (255, 0, 255)


def stamp(images: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Copies of `images` with a square on the `chosen` ones, and its place along the top edge."""
    rng, side = np.random.default_rng(0), images.shape[1] // 6
    stamped, places = images.copy(), np.zeros(images.shape[:3], bool)
    for row, left in enumerate(rng.integers(images.shape[2] - side, size=len(images))):
        places[row, side // 4 : side + side // 4, left : left + side] = True
    stamped[places & chosen[:, None, None]] = MAGENTA
    return stamped, places


def fine_tuned(images: np.ndarray, labels: np.ndarray, epochs: int, masks=None) -> keras.Model:
    keras.utils.set_random_seed(0)
    dataset = hxzoo.data.load((images, labels), masks=masks)
    model = hxzoo.from_preset(PRESET, num_classes=dataset.num_classes, image_size=images.shape[1])
    model.fit(dataset, epochs=epochs, verbose=2)
    return model


def audit(folder: Path, output: Path, size: int = 96, epochs: int = 8) -> dict[str, dict]:
    """Train on up to 400 images of `folder`'s first two classes, and examine a held-out fifth."""
    dataset = hxzoo.data.load(folder, image_size=size)
    pair = np.random.default_rng(0).permutation(np.flatnonzero(dataset.labels < 2))[:500]
    (x, y), (test_x, test_y) = (
        (np.concatenate(list(part.for_inference().images())), part.labels)
        for part in dataset.take(pair).hold_out(0.2)
    )
    marked = stamp(x, y == 0)[0]
    masks = np.full(x.shape[:3], np.nan)  # NaN throughout: this image has no mask
    masks[::5] = np.arange(size)[:, None] >= size // 4  # the evidence lies below the top quarter
    models = {
        "never saw the mark": fine_tuned(x, y, epochs),
        "saw the mark": fine_tuned(marked, y, epochs),
        "saw the mark, with masks": fine_tuned(marked, y, epochs, masks),
    }

    (same, places), (moved, _) = stamp(test_x, test_y == 0), stamp(test_x, test_y == 1)
    output.mkdir(parents=True, exist_ok=True)
    hxzoo.report.side_by_side(models, same[test_y == 0][:6], 0).savefig(output / "shortcut.png")
    figures = {}
    for title, model in models.items():
        evidence = model.explain(same[test_y == 0], 0).contributions[:, 0]
        elsewhere = hxzoo.metrics.surroundings(evidence, places[test_y == 0]).mean()
        plain, swapped = model.predict(test_x), model.predict(moved)
        figures[title] = {
            "evidence on the mark": 1 - elsewhere,
            "logits that the mark is worth": np.diff(plain - swapped)[test_y == 1].mean(),
            "accuracy without the mark": np.mean(plain.argmax(1) == test_y),
            "accuracy with it on the other class": np.mean(swapped.argmax(1) == test_y),
        }
    return figures


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    output = Path(sys.argv[2] if len(sys.argv) == 3 else "runs/shortcut")
    for title, shares in audit(Path(sys.argv[1]), output).items():
        print(f"The model that {title}:", *(f"{v:7.2f}  {k}" for k, v in shares.items()), sep="\n")
    print(f"See {output / 'shortcut.png'}")
