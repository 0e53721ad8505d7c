"""The NIPS 2017 development set: 1,000 photos under CC BY 2.0, with their ImageNet classes.

It lies in the data folder as `nips/images/` and `nips/images.csv`. No recipe trains or tunes on it.
"""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import hxzoo

IMAGENETTE_CLASSES = (0, 217, 482, 491, 497, 566, 569, 571, 574, 701)


def nips(
    data: Path, names: list[str], classes: Sequence[int] = range(1000)
) -> tuple[Any, list[str]]:
    """The photos of these ImageNet `classes`, which get these `names`, and the credit of each."""
    rows = csv.DictReader((data / "nips/images.csv").read_text("utf-8").splitlines())
    kept = [row for row in rows if int(row["TrueLabel"]) - 1 in classes]
    photos = [data / "nips/images" / f"{row['ImageId']}.png" for row in kept]
    labels = np.array([classes.index(int(row["TrueLabel"]) - 1) for row in kept])
    credits = [
        f"{_unescaped(row['Author'])}, CC BY 2.0, {row['OriginalLandingURL']}" for row in kept
    ]
    return hxzoo.data.load((photos, labels), class_names=names), credits


def _unescaped(name: str) -> str:
    """The file writes bytes beyond ASCII in octal."""
    return name.encode().decode("unicode_escape").encode("latin-1").decode()
