"""Do PH networks look at an object's surroundings more than the real one, which comes first?

Classes: the share of the true class's positive contributions outside the object. The object is
where the models' mean Grad-CAM is above half its peak, so it is the same for each of them.
Units: the spread of each unit's contributions, on its three most activating images.
"""

import argparse
from collections.abc import Iterator, Sequence

import numpy as np

import hxzoo
from hxzoo import metrics
from training.common import results as common
from training.common.results import Row, evenly, having, sample, with_error

LAYERS = ["block1_conv2", "block3_conv2", "block5_conv2"]


def _objects(judges: Sequence[str], images: np.ndarray, classes: np.ndarray) -> np.ndarray:
    def scaled(maps: np.ndarray) -> np.ndarray:
        return maps / (maps.max(axis=(2, 3), keepdims=True) + 1e-12)

    maps = [metrics.attribute(common.load_preset(j), images, classes, "grad_cam") for j in judges]
    return scaled(sum(map(scaled, maps))) > 0.5


def measure(args: argparse.Namespace, rows: list[Row]) -> Iterator[Row]:
    objects = None
    for preset in args.presets:
        if having(rows, preset=preset):
            continue
        model = common.load_preset(preset)
        dataset = common.validation(model, args)
        images, labels = sample(model, dataset, args.images)
        objects = _objects(args.presets, images, labels[:, None]) if objects is None else objects
        outside = metrics.surroundings(metrics.attribute(model, images, labels[:, None]), objects)
        row = {"preset": preset, "area": 1 - objects.mean(), "outside": outside.ravel().tolist()}
        for layer in LAYERS:
            units = evenly(model.get_layer(layer).filters, args.units)
            maps = hxzoo.atlas(model, dataset, layer, units).explanation.contributions
            row[layer] = metrics.spread(maps).reshape(len(units), -1).mean(axis=1).tolist()
        yield row


def tabulate(rows: list[Row]) -> list[list[str]]:
    """Means with their standard errors, over images or over units."""
    outside = f"Outside the object ({rows[0]['area']:.2f} of the area)"
    table = [["Preset", outside, "Less the real model's", *(f"Spread, `{x}`" for x in LAYERS)]]
    for row in rows:
        more = with_error(np.subtract(row["outside"], rows[0]["outside"]), "+.3f")
        cells = [with_error(row["outside"], ".3f"), "" if row is rows[0] else more]
        table.append([f"`{row['preset']}`", *cells, *(with_error(row[x], ".2f") for x in LAYERS)])
    return table


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__, common.TINY)
    parser.add_argument("--images", type=int, default=300, help="for the classes")
    parser.add_argument("--units", type=int, default=48, help="of each layer")
    common.run(parser.parse_args(argv), measure, tabulate)


if __name__ == "__main__":
    main()
