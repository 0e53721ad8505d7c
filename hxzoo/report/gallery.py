"""Figures that set things side by side: the units of an atlas, and several models."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

import hxzoo
from hxzoo.data.images import to_pillow
from hxzoo.report.explanations import MAX_PANELS, on_white, picture_grid

_TILE, _GAP, _UNITS_A_ROW = 96, 3, 4


def mosaic(crops: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """One unit of an atlas as uint8 RGB: its crops, each above its explanation."""

    def tile(picture: np.ndarray) -> np.ndarray:
        square = to_pillow(picture).resize((_TILE, _TILE), Image.Resampling.BICUBIC)
        return np.pad(np.asarray(square), [(0, _GAP), (0, _GAP), (0, 0)], constant_values=255)

    columns = [np.vstack([tile(image), tile(on_white(rgba))]) for image, rgba in crops]
    return np.hstack(columns)[:-_GAP, :-_GAP]


def plot_atlases(atlases: Mapping[str, Any]) -> Any:
    """A matplotlib figure of titled atlases: a column for each, or rows of four for only one."""
    if not 0 < sum(map(len, atlases.values())) <= MAX_PANELS:
        raise ValueError(
            f"A figure holds 1 to {MAX_PANELS} units. Plot a part of an atlas, such as atlas[:16]."
        )
    columns = [
        [(mosaic(crops), f"{title}, unit {n}") for n, crops in zip(a.units, a.crops(), strict=True)]
        for title, a in atlases.items()
    ]
    if len(columns) == 1:
        starts = range(0, len(columns[0]), _UNITS_A_ROW)
        return picture_grid([columns[0][start : start + _UNITS_A_ROW] for start in starts])
    if len(set(map(len, columns))) > 1:
        raise ValueError("Atlases that stand side by side need the same number of units.")
    return picture_grid([list(row) for row in zip(*columns, strict=True)])


def side_by_side(models: Mapping[str, Any], images: Any, targets: Any = None) -> Any:
    """A matplotlib figure with a row of images, and under it a row for each titled B-cos model.

    Args:
        images: as in `hxzoo.explain`.
        targets: one class for all images, or an array (B, 1); by default each model's prediction.
    """
    rows: list[list[tuple[np.ndarray, str]]] = []
    for title, model in models.items():
        e = hxzoo.explain(model, images, targets)
        if e.logits.shape[1] > 1 or len(e) * (len(models) + 1) > MAX_PANELS:
            raise ValueError(
                f"A figure shows one class an image, in at most {MAX_PANELS} panels. "
                f"Received: {len(e)} images with {e.logits.shape[1]} targets each"
            )
        rows = rows or [[(np.asarray(to_pillow(image)), "") for image in e.images]]
        titles = (f"{title}: {name}" for name in e.names[:, 0])
        rows.append(list(zip(on_white(e.to_rgba()[:, 0]), titles, strict=True)))
    if not rows:
        raise ValueError("There are no models. Pass them as {title: model}.")
    return picture_grid(rows)
