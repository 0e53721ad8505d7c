"""What the experiments on explanations share: arguments, data, saved rows and Markdown."""

import argparse
import functools
import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import hxzoo

Row = dict[str, Any]

DEFAULT_PRESET = "phbcos_resnet_tiny_n3_imagenette"
TINY = [
    "bcos_resnet_tiny_real_imagenette",
    "phbcos_resnet_tiny_quaternion_imagenette",
    DEFAULT_PRESET,
    "phbcos_resnet_tiny_n6_imagenette",
]
DENSE = [f"phbcos_densenet121_{algebra}_imagenette" for algebra in ("n6", "n3", "quaternion")]
BCOS = [*TINY, "phbcos_resnet_small_n6_imagenette", *DENSE]
TITLES = {
    "bcos": "B-cos",
    "gradient_x_input": "Gradient × input",
    "grad_cam": "Grad-CAM",
    "deeplift": "DeepLIFT",
    "crp": "CRP",
    "lime": "LIME",
    "shap": "SHAP",
}
SAMPLING = ("lime", "shap")

load_preset = functools.cache(hxzoo.from_preset)


def parser(
    description: str | None, presets: Sequence[str], methods: Sequence[str] = ()
) -> argparse.ArgumentParser:
    """The arguments of every experiment."""
    parser, data = argparse.ArgumentParser(description=description), os.environ.get("HXZOO_DATA")
    parser.add_argument("presets", nargs="*", default=presets, help="names or folders")
    parser.add_argument("--data", type=Path, default=data, required=not data, help="$HXZOO_DATA")
    parser.add_argument("--subset", type=int, help="use only this many of the validation images")
    parser.add_argument("--rows", type=Path, help="a file that keeps results, so that runs resume")
    parser.add_argument("--table", action="store_true", help="print what --rows has; run nothing")
    if methods:
        parser.add_argument("--methods", nargs="+", default=methods, choices=methods)
    return parser


def run(
    args: argparse.Namespace,
    measure: Callable[[argparse.Namespace, list[Row]], Iterable[Row]],
    *tables: Callable[[list[Row]], list[list[str]]],
) -> None:
    """Keep the rows that `measure` adds to those so far, and print the tables of them all."""
    saved = args.rows.read_text().splitlines() if args.rows and args.rows.exists() else []
    rows = list(map(json.loads, saved))
    for row in () if args.table else measure(args, rows):
        rows.append(row)
        if args.rows:
            with args.rows.open("a") as file:
                print(json.dumps(row), file=file)
    for header, *body in (tabulate(rows) for tabulate in tables):
        for cells in (header, ["---"] * len(header), *body):
            print("|", " | ".join(cells), "|")
        print()


def having(rows: list[Row], **fields: Any) -> list[Row]:
    return [row for row in rows if fields.items() <= row.items()]


def distinct(rows: list[Row], *names: str) -> list[Any]:
    """The combinations of these fields, in the order in which they first come."""
    return list(dict.fromkeys(tuple(row[name] for name in names) for row in rows))


def with_error(values: Sequence[float], style: str) -> str:
    """The mean, and its standard error if there are several values."""
    mean = format(np.mean(values), style)
    if len(values) < 2:
        return mean
    return f"{mean} ± {np.std(values, ddof=1) / len(values) ** 0.5:{style.lstrip('+')}}"


def validation(model: Any, args: argparse.Namespace) -> Any:
    """Imagenette val, or its `--subset`, with the model's labels and at its size."""
    dataset = model.align(hxzoo.data.load(args.data / "imagenette", "val"))
    return dataset.take(evenly(dataset.num_examples, args.subset or dataset.num_examples))


def evenly(total: int, count: int) -> np.ndarray:
    """At most `count` distinct numbers below `total`, evenly spread."""
    return np.unique(np.linspace(0, total - 1, count).astype(int))


def sample(model: Any, dataset: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`count` images at the model's size, evenly spread through `dataset`, and their classes."""
    part = model.align(dataset).take(evenly(dataset.num_examples, count))
    return np.concatenate(list(part.images())), part.labels
