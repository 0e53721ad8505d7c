"""Figures of explanations."""

from typing import Any

import numpy as np

MAX_PANELS = 600
_INCHES = 2.2


def on_white(rgba: np.ndarray) -> np.ndarray:
    """RGBA (..., 4) in 0–1, laid on white, as uint8 RGB."""
    return np.rint(255 * (1 + rgba[..., 3:] * (rgba[..., :3] - 1))).astype("uint8")


def heat(contributions: np.ndarray) -> np.ndarray:
    """A map (H, W) as uint8 RGB: red for, blue against, full at the 99.5th percentile."""
    from matplotlib import colormaps

    limit = np.percentile(np.abs(contributions), 99.5) or 1
    return colormaps["bwr"](0.5 + contributions / (2 * limit), bytes=True)[..., :3]


def picture_grid(rows: list[list[tuple[np.ndarray, str]]]) -> Any:
    """A matplotlib figure of titled uint8 pictures. Titles are never read as markup."""
    from matplotlib.figure import Figure

    columns = max(map(len, rows))
    aspect = rows[0][0][0].shape[0] / rows[0][0][0].shape[1]
    gap, title = 0.08, 0.3
    cell = np.array([_INCHES + gap, _INCHES * aspect + title])
    size = cell * (columns, len(rows)) + gap
    figure = Figure(size, dpi=110)
    for row, panels in enumerate(reversed(rows)):
        for column, (picture, text) in enumerate(panels):
            corner, extent = cell * (column, row) + gap, cell - (gap, title)
            axes = figure.add_axes((*corner / size, *extent / size), xticks=[], yticks=[])
            axes.imshow(picture, interpolation="lanczos")
            axes.set_title(text, fontsize=9, pad=4, parse_math=False, y=1)
            axes.spines[:].set(color="0.8", linewidth=0.6)
    return figure


def plot_explanations(
    images: np.ndarray,
    rgba: np.ndarray,
    contributions: np.ndarray,
    names: np.ndarray,
    logits: np.ndarray,
) -> Any:
    """A row for each image (B, H, W, 3): itself, then each target's colours and contributions."""
    if 2 * logits.size + len(logits) > MAX_PANELS:
        raise ValueError(
            f"{logits.size} explanations are too many for one figure of at most {MAX_PANELS} "
            "panels. Plot a part of them, such as explanation[:8]."
        )
    rows = []
    for row, image in enumerate(images):
        panels = [(image.clip(0, 255).round().astype("uint8"), "input")]
        for column, name in enumerate(names[row]):
            panels.append((on_white(rgba[row, column]), f"{name}: {logits[row, column]:.1f}"))
            panels.append((heat(contributions[row, column]), "for (red), against (blue)"))
        rows.append(panels)
    return picture_grid(rows)
