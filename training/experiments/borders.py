"""The X-ray model's evidence on borders and on lettering, and what covering them does."""

import argparse
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

import hxzoo
from training.common import results
from training.common.results import Row


def border(images: np.ndarray) -> np.ndarray:
    """The outer tenth of the image on every side."""
    frame, width = np.ones(images.shape[:3], bool), images.shape[1] // 10
    frame[:, width:-width, width:-width] = False
    return frame


def lettering(images: np.ndarray) -> np.ndarray:
    """Thin strokes that are far brighter than their surroundings, with a margin of four pixels."""
    strokes = ndimage.white_tophat(images[..., 0].astype(float), (1, 5, 5)) > 70
    return ndimage.maximum_filter(strokes, (1, 9, 9))


def measure(args: argparse.Namespace, rows: list[Row]) -> Iterator[Row]:
    for preset in args.presets:
        model = results.load_preset(preset)
        test = hxzoo.data.load(args.data / "chest_xray", "test")
        images, _ = results.sample(model, test, args.subset or 100)
        why = model.explain(images, weights=False)
        for region in (border, lettering):
            inside = region(images)
            fill = [x[m].mean() if m.any() else 0 for x, m in zip(images, inside, strict=True)]
            covered = np.where(inside[..., None], np.reshape(fill, (-1, 1, 1, 1)), images)
            outside = hxzoo.metrics.surroundings(why.contributions[:, 0], inside)
            yield {
                "preset": model.origin.name,
                "region": region.__name__,
                "area": inside.mean(),
                "evidence": 1 - np.nanmean(outside),
                "changed": np.mean(model.predict(covered).argmax(axis=1) != why.targets[:, 0]),
            }


def tabulate(rows: list[Row]) -> list[list[str]]:
    table = [["Region", "Area", "Evidence", "Answers that change when it is covered"]]
    cells = "{region}|{area:.1%}|{evidence:.1%}|{changed:.0%}"
    return table + [cells.format(**row).split("|") for row in rows]


if __name__ == "__main__":
    parser = results.parser(__doc__, ["phbcos_resnet_tiny_n3_chest_xray"])
    results.run(parser.parse_args(), measure, tabulate)
