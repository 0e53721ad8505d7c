"""Deletion, insertion and the check with random weights, for true classes of Imagenette val."""

import argparse
from collections.abc import Iterator, Sequence

from hxzoo import metrics
from training.common import results as common
from training.common.results import Row, having, sample

TITLES = common.TITLES | {"random": "Random map"}


def measure(args: argparse.Namespace, rows: list[Row]) -> Iterator[Row]:
    for preset in args.presets:
        model = common.load_preset(preset)
        dataset = common.validation(model, args)
        images, labels = sample(model, dataset, args.images)
        few, their_labels = sample(model, dataset, args.random_images)
        for method in args.methods:
            if having(rows, preset=preset, method=method):
                continue
            row = {"preset": preset, "method": method, "images": len(images)}
            row |= metrics.deletion_insertion(model, images, labels[:, None], method).areas
            for layers in ("head", "all") if method != "random" else ():
                likeness = metrics.random_weights_check(
                    model, few, their_labels[:, None], method, layers
                )
                row[layers] = float(abs(likeness).mean())
            yield row


def tabulate(rows: list[Row]) -> list[list[str]]:
    columns = {
        "deletion": "Deletion ↓",
        "insertion": "Insertion ↑",
        "head": "Random head",
        "all": "Random network",
    }
    table = [["Preset", "Method", "Images", *columns.values()]]
    for row in rows:
        cells = [f"{row[name]:.3f}" if name in row else "" for name in columns]
        table.append([f"`{row['preset']}`", TITLES[row["method"]], str(row["images"]), *cells])
    return table


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__, [common.DEFAULT_PRESET], list(TITLES))
    parser.add_argument("--images", type=int, default=50, help="for the curves")
    parser.add_argument("--random-images", type=int, default=10, help="for the random weights")
    common.run(parser.parse_args(argv), measure, tabulate)


if __name__ == "__main__":
    main()
