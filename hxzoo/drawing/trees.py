"""Figures of surrogate trees. A chain is a row of symbol numbers, from a leaf to its top symbol."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from hxzoo.drawing.explanations import heat
from hxzoo.ops import epsilon

_LEVEL_COLOURS = ("#b86e00", "#0b7f86", "#55606e")  # red and blue are kept for evidence
_NODE, _LABEL, _COLUMN, _ROW = 0.92, 0.3, 1.04, 1.62  # inches
_SIDE = 128


def _colour(level: int) -> str:
    return _LEVEL_COLOURS[level % len(_LEVEL_COLOURS)]


def _label(level: int, number: int) -> str:
    return rf"$\zeta^{{{level}}}_{{{number}}}$"


def zoom(plane: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    factors = np.divide(shape, plane.shape)
    return ndimage.zoom(plane, factors, order=3, mode="nearest", grid_mode=True)


def stretch(image: np.ndarray) -> np.ndarray:
    """(H, W, C) in any range -> RGB in 0–1."""
    image = (image - image.min()) / (np.ptp(image) or 1)
    return image if image.shape[-1] == 3 else image.mean(axis=-1, keepdims=True).repeat(3, axis=-1)


def _overlays(maps: Mapping[Any, np.ndarray], image: np.ndarray) -> dict[Any, np.ndarray]:
    """Each symbol's map over a faint copy of the RGB image.

    A pixel map is red for and blue against. Cells, a grid of booleans, show their part of the
    image. A picture is ink if the image is a drawing on black; otherwise it lifts a veil from the
    image, by its share in each pixel.
    """
    from matplotlib.colors import to_rgb

    faint = 0.72 + 0.28 * image.mean(axis=-1, keepdims=True)
    if all(values.dtype == bool for values in maps.values()):
        return {s: np.where(cell_mask(c, image.shape), image, faint) for s, c in maps.items()}
    if next(iter(maps.values())).ndim == 2:
        return {symbol: heat(values) / 255 * faint for symbol, values in maps.items()}
    is_drawing = np.median(image) < 0.1
    image = zoom(image, (_SIDE, _SIDE, 3)).clip(0, 1)
    grey = image.mean(axis=-1, keepdims=True)
    inks = {s: zoom(m.mean(axis=-1), (_SIDE, _SIDE)).clip(0)[..., None] for s, m in maps.items()}
    top = max(level for level, _ in inks)
    whole = np.sum([ink for (level, _), ink in inks.items() if level == top], axis=0)
    painted = {}
    for symbol, ink in inks.items():
        colour = np.array(to_rgb(_colour(symbol[0])))
        if is_drawing:  # The floor keeps blank parts blank.
            paper, paint = 1 - 0.2 * grey, colour
            share = ink / (max(ink.max(), 0.4 * whole.max()) or 1)
        else:
            paper = (0.7 + 0.3 * colour) * (0.9 + 0.1 * grey)
            paint, share = image, ink / (whole + 0.05 * whole.max() + epsilon.DIVISOR)
            share /= share.max() or 1
        painted[symbol] = np.clip(paper + share * (paint - paper), 0, 1)
    return painted


def cell_mask(cells: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """(..., grid, grid) -> the value of each pixel's cell: (..., H, W, 1)."""
    rows, columns = (((np.arange(n) + 0.5) * cells.shape[-1] / n).astype(int) for n in size[:2])
    return cells[..., rows[:, None], columns, None]


def plot_patches(rows: Mapping[str, Sequence[Any]], title: str) -> Any:
    """Labelled rows of patches, each over its place in its image, or over its pixel map.

    Args:
        rows: {label: [(image, (top, left, bottom, right), pixel map or None)]}.
    """
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    columns = max([1, *map(len, rows.values())])
    figure = Figure((2.0 + 0.95 * columns, 0.5 + 1.5 * len(rows)), dpi=150)
    width, height = figure.get_size_inches()
    figure.text(0.1 / width, 1 - 0.25 / height, title, va="center", fontsize=10, parse_math=False)

    def show(picture: np.ndarray, left: float, top: float, side: float) -> Any:
        place = left / width, 1 - (top + side) / height, side / width, side / height
        axes = figure.add_axes(place, xticks=[], yticks=[])
        axes.imshow(picture, interpolation="lanczos", aspect="auto")
        axes.spines[:].set(color="0.7", linewidth=0.5)
        return axes

    for row, (label, patches) in enumerate(rows.items()):
        y = 0.5 + 1.5 * row
        figure.text(0.1 / width, 1 - (y + 0.45) / height, label, va="center", fontsize=8)
        for column, (image, (top, left, bottom, right), values) in enumerate(patches):
            x, image, window = 2.0 + 0.95 * column, stretch(image), np.s_[top:bottom, left:right]
            show(image[window], x, y, 0.9)
            outline = Rectangle((left - 0.5, top - 0.5), right - left, bottom - top, fill=False)
            show(image, x, y + 0.92, 0.44).add_patch(outline).set_color("#ffd400")
            if values is not None:
                show(heat(values)[window] / 255, x + 0.46, y + 0.92, 0.44)
    return figure


def _edge(low: np.ndarray, high: np.ndarray, share: float, dashed: bool) -> Any:
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path

    middle = (low[1] + high[1]) / 2
    corners = np.array([low, (low[0], middle), (high[0], middle), high])
    curve = Path(corners, [Path.MOVETO, Path.CURVE4, Path.CURVE4, Path.CURVE4])
    style = "--" if dashed else "-"
    return PathPatch(curve, fill=False, color="0.5", linewidth=0.6 + 3.5 * share, linestyle=style)


def plot_tree(
    chains: np.ndarray,
    counts: np.ndarray,
    maps: Mapping[Any, np.ndarray],
    image: np.ndarray,
    linked: Collection[int],
    title: str,
) -> Any:
    """A tree with a picture on each node, under `image` (H, W, C).

    Args:
        chains: (n, levels), with the children of a symbol next to each other.
        counts: (n,), how often each was taken, which sets the width of its edges.
        maps: {(level, number): a picture (h, w, C), a pixel map (H, W), or cells}.
        linked: the top symbols that support the root. The others get a dashed edge.
    """
    from matplotlib.figure import Figure

    levels, columns = chains.shape[1], max(len(chains), 5)
    size = np.array([columns * _COLUMN + 0.2, levels * _ROW + _NODE + 0.45])
    figure = Figure((size[0], size[1]), dpi=150)
    canvas = figure.add_axes((0, 0, 1, 1), xlim=(0, size[0]), ylim=(0, size[1]))
    canvas.set_axis_off()
    image = stretch(image)

    def place(level: int, under: np.ndarray) -> np.ndarray:
        column = np.flatnonzero(under).mean() - (len(chains) - 1) / 2
        return np.array([size[0] / 2 + column * _COLUMN, 0.35 + _NODE / 2 + level * _ROW])

    def draw(centre: np.ndarray, picture: np.ndarray, colour: str) -> None:
        axes = figure.add_axes((*(centre - _NODE / 2) / size, *_NODE / size), xticks=[], yticks=[])
        axes.imshow(picture, interpolation="lanczos", aspect="auto")
        axes.spines[:].set(color=colour, linewidth=1.2)

    root = np.array([size[0] / 2, 0.35 + _NODE / 2 + levels * _ROW])
    draw(root, image, "0.2")
    canvas.text(root[0] + 0.6 * _NODE, root[1], title, va="center", fontsize=9, parse_math=False)
    up = np.array([0, 1])
    for (level, number), overlay in _overlays(maps, image).items():
        under = chains[:, level] == number
        centre = place(level, under)
        draw(centre, overlay, _colour(level))
        below = centre - up * (_NODE / 2 + _LABEL / 2)
        canvas.text(below[0], below[1], _label(level, number), ha="center", va="center")
        is_top, end = level == levels - 1, root
        if not is_top:
            parents = chains[:, level + 1]
            end = place(level + 1, parents == parents[under][0]) - up * _LABEL
        share, dashed = counts[under].sum() / counts.sum(), is_top and number not in linked
        canvas.add_patch(_edge(centre + up * _NODE / 2, end - up * _NODE / 2, share, dashed))
    return figure


def flatten(points: Sequence[np.ndarray], chains: np.ndarray) -> list[np.ndarray]:
    """Complex places at the true radii. Above two dimensions, angles follow the tree."""
    if points[0].shape[1] == 2:
        return [level @ np.array([1, 1j]) for level in points]
    turns = np.arange(len(chains)) + np.cumsum(np.diff(chains[:, -1], prepend=-1) != 0) * 2
    angles = 2 * np.pi * turns / (turns[-1] + 1)
    places = []
    for level, numbers in zip(points, chains.T, strict=True):
        totals = np.bincount(numbers, angles, len(level))
        mean = totals / np.maximum(np.bincount(numbers, minlength=len(level)), 1)
        places.append(np.linalg.norm(level, axis=1) * np.exp(1j * mean))
    return places


def geodesic(a: complex, b: complex, curved: bool) -> np.ndarray:
    """The shortest path from a to b, in the unit disc or else in the plane."""
    steps = np.linspace(0, 1, 24)
    if not curved:
        return a + steps * (b - a)
    from_origin = steps * (b - a) / (1 - np.conj(a) * b)
    return (from_origin + a) / (1 + np.conj(a) * from_origin)


def plot_disc(
    points: Sequence[np.ndarray],
    chains: np.ndarray,
    classes: np.ndarray,
    class_names: Sequence[str],
    radius: float | None,
) -> Any:
    """The symbols of `chains` at their places, joined by geodesics.

    Args:
        points: (Mᵢ, d) for each level, in a Poincaré ball of this `radius`, or flat if it is None.
        classes: (n,), the class that takes each chain most often.
    """
    from matplotlib import colormaps
    from matplotlib.figure import Figure
    from matplotlib.patches import Circle

    places = flatten(points, chains)
    scale = radius or 1.05 * max(abs(level).max() for level in places)
    places = [level / scale for level in places]
    figure = Figure((7.6, 6.2), dpi=150)
    axes = figure.add_axes((0, 0.04, 0.78, 0.96), xlim=(-1.04, 1.04), ylim=(-1.04, 1.04), aspect=1)
    axes.set_axis_off()
    if radius:
        axes.add_patch(Circle((0, 0), 1, facecolor="0.985", edgecolor="0.3", linewidth=1))
    for level, (below, above) in enumerate(itertools.pairwise(places)):
        for child, parent in np.unique(chains[:, level : level + 2], axis=0):
            path = geodesic(below[child], above[parent], curved=bool(radius))
            axes.plot(path.real, path.imag, color="0.6", linewidth=0.5 + 0.4 * level, zorder=1)
    palette = colormaps["tab10" if len(class_names) <= 10 else "tab20"]
    for number in np.unique(classes):
        leaves = places[0][chains[classes == number, 0]]
        colour, name = palette(number % palette.N), class_names[number]
        axes.scatter(leaves.real, leaves.imag, 24, color=colour, label=f" {name}", linewidths=0)
    for level in range(1, len(places) - 1):
        middle = places[level][np.unique(chains[:, level])]
        axes.scatter(middle.real, middle.imag, 26 * level, "white", edgecolors="0.25", zorder=2)
    for number in np.unique(chains[:, -1]):
        top, ring = places[-1][number], {"boxstyle": "circle,pad=0.2", "fc": "white", "ec": "0.2"}
        axes.text(
            top.real, top.imag, _label(len(places) - 1, number), ha="center", va="center", bbox=ring
        )
    if len(class_names) <= palette.N:
        legend = figure.legend(title="a leaf's main class", loc="center right", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    if (dim := points[0].shape[1]) > 2:
        note = f"Radii are those in {dim} dimensions; angles follow the order of the tree."
        figure.text(0.39, 0.02, note, ha="center", fontsize=8, color="0.35")
    return figure
