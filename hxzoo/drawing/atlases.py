"""Figures of the units of an atlas."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
from PIL import Image

from hxzoo.data.images import to_pillow
from hxzoo.drawing.explanations import MAX_PANELS, on_white, picture_grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TILE, _GAP, _UNITS_A_ROW = 96, 3, 4


class Units(Protocol):
    """What a figure needs of an `Atlas`."""

    @property
    def units(self) -> np.ndarray: ...

    def crops(self) -> list[list[tuple[np.ndarray, np.ndarray]]]: ...


def mosaic(crops: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """One unit of an atlas as uint8 RGB: its crops, each above its explanation."""

    def tile(picture: np.ndarray) -> np.ndarray:
        square = to_pillow(picture).resize((_TILE, _TILE), Image.Resampling.BICUBIC)
        return np.pad(np.asarray(square), [(0, _GAP), (0, _GAP), (0, 0)], constant_values=255)

    columns = [np.vstack([tile(image), tile(on_white(rgba))]) for image, rgba in crops]
    return np.hstack(columns)[:-_GAP, :-_GAP]


def plot_atlases(atlases: Mapping[str, Units]) -> "Figure":
    """A matplotlib figure of titled atlases: a column for each, or rows of four for only one.

    Raises:
        ValueError: on over 600 units, or atlases with different numbers of them.
    """
    if not 0 < sum(len(a.units) for a in atlases.values()) <= MAX_PANELS:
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
