"""Figures of explanations."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hxzoo.drawing.overlays import AGAINST, FOR

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PANELS = 600
_GAP, _LINE, _BAR = 0.08, 0.17, 0.62  # inches: between panels, of a title's line, of a colour bar
_LETTERS_AN_INCH = 13


class Panel(NamedTuple):
    """A uint8 picture under a title. With a `limit`, a colour bar from −limit to it lies below."""

    picture: np.ndarray
    title: str
    limit: float | None = None


def on_white(rgba: np.ndarray) -> np.ndarray:
    """RGBA (..., 4) in 0–1, laid on white, as uint8 RGB."""
    return np.rint(255 * (1 + rgba[..., 3:] * (rgba[..., :3] - 1))).astype("uint8")


def heat(contributions: np.ndarray) -> np.ndarray:
    """A map (H, W) as uint8 RGB: red for, blue against, full at the 99.5th percentile."""
    limit = np.percentile(np.abs(contributions), 99.5) or 1
    shares = (contributions / limit).clip(-1, 1)[..., None]
    return on_white(np.concatenate([np.where(shares > 0, FOR, AGAINST) / 255, abs(shares)], -1))


def percent(probability: float) -> str:
    """A probability as people read it. Rounding never makes it certain or impossible."""
    return ">99%" if probability > 0.99 else "<1%" if probability < 0.01 else f"{probability:.0%}"


def picture_grid(
    rows: Sequence[Sequence[Panel | tuple[np.ndarray, str]]], inches: float = 2.2, dpi: float = 110
) -> "Figure":
    """A matplotlib figure of titled pictures, each `inches` wide. No title is read as markup.

    Args:
        rows: of pairs of a uint8 picture (H, W, 3) and its title.
        dpi: the pixels to an inch.
    """
    from matplotlib.figure import Figure

    grid = [[_wrapped(Panel(*panel), inches) for panel in row] for row in rows]
    heights = [inches * max(np.divide(*p.picture.shape[:2]) for p in row) for row in grid]
    above = [_GAP + _LINE * max(p.title.count("\n") + 1.3 for p in row) for row in grid]
    below = [_BAR * any(p.limit is not None for p in row) for row in grid]
    width = (inches + _GAP) * max(map(len, grid)) + _GAP
    size = np.array([width, sum(heights) + sum(above) + sum(below) + _GAP])
    figure, y = Figure(tuple(size), dpi=dpi), _GAP
    for row in reversed(range(len(grid))):
        y += below[row]
        for column, panel in enumerate(grid[row]):
            x = _GAP + column * (inches + _GAP)
            place = np.array([[x, y], [inches, heights[row]]]) / size
            axes = figure.add_axes(tuple(place.ravel()), xticks=[], yticks=[])
            axes.imshow(panel.picture, interpolation="lanczos")
            axes.set_title(panel.title, fontsize=9, pad=4, parse_math=False, y=1)
            axes.spines[:].set(color="0.8", linewidth=0.6)
            if panel.limit is not None:
                place = np.array([[x + 0.12 * inches, y - 0.17], [0.76 * inches, 0.1]]) / size
                _colour_bar(figure, place, panel.limit)
        y += heights[row] + above[row]
    return figure


def _wrapped(panel: Panel, inches: float) -> Panel:
    text = panel.title.encode("utf-8", "backslashreplace").decode()  # a file's name may be no text
    width = round(inches * _LETTERS_AN_INCH)
    lines = (textwrap.fill(line, width, max_lines=4, placeholder="…") for line in text.split("\n"))
    return panel._replace(title="\n".join(lines))


def _colour_bar(figure: "Figure", place: np.ndarray, limit: float) -> None:
    from matplotlib import cm, colors

    shades = np.divide([AGAINST, (255, 255, 255), FOR], 255)
    scale = cm.ScalarMappable(
        colors.Normalize(-1, 1), colors.LinearSegmentedColormap.from_list("evidence", shades)
    )
    bar = figure.colorbar(scale, figure.add_axes(tuple(place.ravel())), orientation="horizontal")
    labels = [f"−{limit:.2g}\nagainst", "0\nlogit per 1% of area", f"+{limit:.2g}\nfor"]
    bar.set_ticks([-1, 0, 1], labels=labels, fontsize=7.5)
    bar.outline.set_linewidth(0.4)
