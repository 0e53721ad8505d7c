"""Masks that physicians drew: crops of Kvasir-SEG (Jha et al., 2020) with and without a polyp.

DATA/Kvasir-SEG holds {train,validation,test}/{images,masks}. Each image gives a crop around its
polyp, with the mask, and one beside it, whose mask is the whole crop.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import hxzoo  # before keras, to choose the backend

# isort: split
import keras
import numpy as np
from PIL import Image

from training.common import results
from training.common.results import DEFAULT_PRESET, Row, having

SIDE, EPOCHS = 64, 6


def crops(*folders: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Images, labels and masks, in pairs: a crop with no polyp, then one that is 10–60% polyp."""
    rng, images, masks = np.random.default_rng(0), [], []
    for path in (path for folder in folders for path in sorted((folder / "images").iterdir())):
        photo, mask = Image.open(path), Image.open(path.parents[1] / "masks" / path.name)
        polyp, side = np.asarray(mask.convert("L")) > 127, int(0.4 * min(photo.size))
        margin = side // 4  # keeps clear of the black frame
        corners = rng.integers(margin, np.subtract(photo.size, side + margin), (100, 2))
        shares = np.array([polyp[y : y + side, x : x + side].mean() for x, y in corners])
        kinds = [corners[shares == 0], corners[(shares > 0.1) & (shares < 0.6)]]
        for label, found in enumerate(kinds if all(map(len, kinds)) else ()):
            box = (*found[0], *found[0] + side)
            images.append(np.asarray(photo.convert("RGB").resize((SIDE, SIDE), box=box)))
            inside = np.asarray(mask.convert("L").resize((SIDE, SIDE), box=box)) > 127
            masks.append(inside | (label == 0))
    return np.stack(images), np.arange(len(images)) % 2, np.stack(masks)


def measure(args: argparse.Namespace, rows: list[Row]) -> Iterator[Row]:
    root = args.data / "Kvasir-SEG"
    x, y, masks = (part[: args.images] for part in crops(root / "train"))
    test_x, test_y, test_masks = crops(root / "validation", root / "test")
    polyps, inside = test_x[1::2], test_masks[1::2]
    others = np.roll(test_x[::2], 1, axis=0)  # healthy tissue of another image
    for share in (0, 0.1, 1):
        if having(rows, share=share):
            continue
        keras.utils.set_random_seed(0)
        known = np.arange(len(x)) < share * len(x)
        given = np.where(known[:, None, None], masks, np.nan) if share else None
        model = hxzoo.from_preset(args.presets[0], num_classes=2, image_size=SIDE)
        model.fit(hxzoo.data.load((x, y), masks=given), epochs=EPOCHS, verbose=0)

        def chance(images: np.ndarray, model: keras.Model = model) -> np.ndarray:
            return 1 / (1 + np.exp(model.predict(images) @ [1, -1]))

        evidence, before = model.explain(polyps, 1).contributions[:, 0], chance(polyps)
        moved = {
            name: float(np.abs(chance(np.where(keep[..., None], polyps, others)) - before).mean())
            for name, keep in (("outside", inside), ("polyp", ~inside))
        }
        yield moved | {
            "share": share,
            "images": [len(x), len(test_x)],
            "accuracy": float(np.mean(model.predict(test_x).argmax(axis=1) == test_y)),
            "inside": float(1 - hxzoo.metrics.surroundings(evidence, inside).mean()),
            "area": float(inside.mean()),
        }


def tabulate(rows: list[Row]) -> list[list[str]]:
    inside = f"Evidence inside the polyp ({rows[0]['area']:.0%} of the area)"
    table = [["With a mask", "Accuracy", inside, "Outside replaced", "Polyp replaced"]]
    cells = "{share:.0%}|{accuracy:.1%}|{inside:.0%}|{outside:.2f}|{polyp:.2f}"
    return table + [cells.format(**row).split("|") for row in rows]


if __name__ == "__main__":
    parser = results.parser(__doc__, [DEFAULT_PRESET])
    parser.add_argument("--images", type=int, default=600, help="to train on")
    results.run(parser.parse_args(), measure, tabulate)
