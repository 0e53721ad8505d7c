"""A mark planted on roses and not on sunflowers, with and without masks on one image in five."""

import argparse
from collections.abc import Iterator

import numpy as np

import hxzoo
from examples.find_shortcut import fine_tuned, stamp
from training.common import results
from training.common.results import DEFAULT_PRESET, Row

SIDE, IMAGES, EPOCHS = 64, 320, 6


def pair(args: argparse.Namespace, split: str) -> tuple[np.ndarray, np.ndarray]:
    flowers = hxzoo.data.load(args.data / "flowers", split, image_size=SIDE).for_inference()
    roses, sunflowers = map(flowers.class_names.index, ("roses", "sunflowers"))
    both = np.flatnonzero(np.isin(flowers.labels, [roses, sunflowers]))
    part = flowers.take(np.random.default_rng(0).permutation(both)[:IMAGES])
    return np.concatenate(list(part.images())), (part.labels == sunflowers).astype(int)


def measure(args: argparse.Namespace, rows: list[Row]) -> Iterator[Row]:
    (x, y), (test_x, test_y) = pair(args, "train"), pair(args, "val")
    masks = np.full(x.shape[:3], np.nan)
    masks[::5] = np.arange(SIDE)[:, None] >= SIDE // 4
    marked, (same, places) = stamp(x, y == 0)[0], stamp(test_x, test_y == 0)
    runs = {"no mark": (x, None), "mark": (marked, None), "mark and masks": (marked, masks)}
    roses = np.flatnonzero(test_y == 0)
    for title, (images, given) in runs.items():
        model = fine_tuned(images, y, EPOCHS, given)
        evidence = model.explain(same[roses], 0).contributions[:, 0]
        plain, moved = map(model.predict, (test_x, stamp(test_x, test_y == 1)[0]))
        yield {
            "trained": title,
            "images": len(test_x),
            "on_mark": 1 - np.nanmean(hxzoo.metrics.surroundings(evidence, places[roses])),
            "plain": np.mean(plain.argmax(axis=1) == test_y),
            "moved": np.mean(moved.argmax(axis=1) == test_y),
        }


def tabulate(rows: list[Row]) -> list[list[str]]:
    table = [["Trained with", "Evidence on the mark", "Accuracy", "With the mark on sunflowers"]]
    cells = "{trained}|{on_mark:.0%}|{plain:.1%}|{moved:.1%}"
    return table + [cells.format(**row).split("|") for row in rows]


if __name__ == "__main__":
    parser = results.parser(__doc__, [DEFAULT_PRESET])
    results.run(parser.parse_args(), measure, tabulate)
