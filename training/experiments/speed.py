"""Each method's processor time for the map of one image and class, after a run to warm up."""

import argparse
import time
from collections.abc import Iterator, Sequence

import hxzoo
from training.common import results as common
from training.common.results import SAMPLING, TITLES, Row, distinct, having, sample


def measure(args: argparse.Namespace, rows: list[Row]) -> Iterator[Row]:
    for preset in args.presets:
        model = common.load_preset(preset)
        dataset = hxzoo.data.load(args.data / "imagenette", "val")
        for method in args.methods:
            images, labels = sample(model, dataset, 1 if method in SAMPLING else 8)
            for options in ({"samples": 20} if method in SAMPLING else {}, {}):
                start = time.process_time()
                hxzoo.metrics.attribute(model, images, labels[:, None], method, **options)
            seconds = (time.process_time() - start) / len(images)
            yield {"preset": preset, "method": method, "seconds": seconds}


def tabulate(rows: list[Row]) -> list[list[str]]:
    table = [["Preset", *TITLES.values()]]
    for (preset,) in distinct(rows, "preset"):
        times = {row["method"]: row["seconds"] for row in having(rows, preset=preset)}
        cells = [f"{1000 * times[name]:,.0f} ms" if name in times else "" for name in TITLES]
        table.append([f"`{preset}`", *cells])
    return table


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__, [common.DEFAULT_PRESET], list(TITLES))
    common.run(parser.parse_args(argv), measure, tabulate)


if __name__ == "__main__":
    main()
