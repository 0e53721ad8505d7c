"""Plant a shortcut in training data, fine-tune on it, and let the explanations find it.

python examples/find_shortcut.py photos/ [OUTPUT_FOLDER]

Every training image of the first class gets a small mark, as a hospital's scans might carry its
stamp. Held-out images with the same flaw would score well and show nothing. The explanations do.
"""

import sys
from pathlib import Path

import hxzoo  # before keras, to choose the backend

# isort: split
import keras
import numpy as np

from hxzoo.metrics.probing import sample

PRESET = "phbcos_resnet_tiny_n3_imagenette"
MAGENTA = (255, 0, 255)
RATE = 0.015  # above the default, since the run is only a few dozen steps


def stamp(images: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Copies of `images` with a magenta square somewhere, and masks of where it is."""
    side = images.shape[1] // 6
    stamped, masks = images.copy(), np.zeros(images.shape[:3], bool)
    for row, (top, left) in enumerate(rng.integers(images.shape[1] - side, size=(len(images), 2))):
        box = np.s_[row, top : top + side, left : left + side]
        stamped[box], masks[box] = MAGENTA, True
    return stamped, masks


def audit(
    folder: Path, output: Path, image_size: int = 96, images: int = 400, epochs: int = 4
) -> dict[str, float]:
    """Train on `images` of `folder`'s classes, and examine the model on a held-out fifth."""
    keras.utils.set_random_seed(0)
    rng, dataset = np.random.default_rng(0), hxzoo.data.load(folder)
    model = hxzoo.from_preset(PRESET, class_names=dataset.class_names, image_size=image_size)
    training, held_out = dataset.hold_out(0.2)

    x, y = sample(model, training, images)
    x[y == 0] = stamp(x[y == 0], rng)[0]
    model.optimizer.learning_rate = RATE
    model.fit(x, y, epochs=epochs, batch_size=16, verbose=2)

    x, y = sample(model, held_out, images // 4)
    stamped, masks = stamp(x, rng)
    why = model.explain(stamped[y == 0], 0)
    on_mark = 1 - hxzoo.metrics.surroundings(why.contributions[:, 0], masks[y == 0]).mean()

    def called_first(pictures: np.ndarray) -> float:
        return np.mean(model.predict(pictures).argmax(axis=1) == 0)

    output.mkdir(parents=True, exist_ok=True)
    why[:4].save(output / "shortcut.png")
    return {
        "the mark's share of the area": masks.mean(),
        "the mark's share of the positive contributions": on_mark,
        "first class found, with the mark": called_first(stamped[y == 0]),
        "first class found, without it": called_first(x[y == 0]),
        "other classes taken for it, with the mark": called_first(stamped[y != 0]),
        "other classes taken for it, without": called_first(x[y != 0]),
    }


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    output = Path(sys.argv[2] if len(sys.argv) == 3 else "runs/shortcut")
    for name, share in audit(Path(sys.argv[1]), output).items():
        print(f"{share:7.1%}  {name}")
    print(f"See {output / 'shortcut.png'}")
