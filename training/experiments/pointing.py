"""The grid pointing game on Imagenette val, for our maps and the baselines."""

import argparse
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import hxzoo
from training.common import results as common
from training.common.calibration import outputs
from training.common.results import SAMPLING, TITLES, Row, distinct, having

GRIDS, IMAGES = 500, 3925


@functools.cache
def _answered(preset: str, **data: Any) -> tuple[Any, Any, np.ndarray]:
    model = common.load_preset(preset)
    dataset = common.validation(model, argparse.Namespace(**data))
    return model, dataset, outputs(model, dataset, Path("runs/outputs"))[0]


def _game(preset: str, side: int, args: argparse.Namespace) -> Any:
    model, dataset, logits = _answered(preset, data=args.data, subset=args.subset)
    grids = round(GRIDS * dataset.num_examples / IMAGES)  # a subset gives as choosy a draw
    return hxzoo.metrics.PointingGame(model, dataset, side, grids, dtype=args.dtype, logits=logits)


def _scores(rows: list[Row], **fields: Any) -> list[float]:
    """The score of each grid so far."""
    return [score for row in having(rows, **fields) for score in row["scores"]]


def measure(args: argparse.Namespace, rows: list[Row]) -> Iterator[Row]:
    for side in args.sides:
        for preset in args.presets:
            game = _game(preset, side, args)
            for method in args.methods:
                key = {"side": side, "preset": preset, "method": method}
                count = args.grids or (
                    500 if method == "bcos" else 20 if method in SAMPLING else 100
                )
                for scores in game.play(method, slice(len(_scores(rows, **key)), count)):
                    yield key | {"scores": scores.mean(axis=1).tolist()}


def tabulate(rows: list[Row]) -> list[list[str]]:
    """Each cell is a mean with its number of grids. The last compares on the same grids."""
    table = [["Grid", "Preset", *TITLES.values(), "Least lead of B-cos"]]
    for side, preset in sorted(distinct(rows, "side", "preset"), key=lambda key: key[0]):
        scores = {name: _scores(rows, side=side, preset=preset, method=name) for name in TITLES}
        cells = [f"{np.mean(s):.3f} ({len(s)})" if s else "" for s in scores.values()]
        ours = scores.pop("bcos")
        leads = [[a - b for a, b in zip(ours, s, strict=False)] for s in scores.values()]
        least = min(filter(None, leads), key=np.mean, default=None)
        lead = common.with_error(least, "+.3f") if least else ""
        table.append([f"{side}×{side}", f"`{preset}`", *cells, lead])
    return table


def main(argv: Sequence[str] | None = None) -> None:
    parser = common.parser(__doc__, common.BCOS, list(TITLES))
    parser.add_argument("--sides", type=int, nargs="+", default=[2, 3])
    parser.add_argument("--grids", type=int, help="of the 500 (all; LIME and SHAP 20; others 100)")
    parser.add_argument("--dtype", help="of the model that sees the grids (float32)")
    common.run(parser.parse_args(argv), measure, tabulate)


if __name__ == "__main__":
    main()
