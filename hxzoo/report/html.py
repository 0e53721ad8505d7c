"""Pages that hold all that they show. Templates escape every value, so names stay text."""

import base64
import functools
import io
import os
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure

import hxzoo
from hxzoo.data import Dataset
from hxzoo.data.images import to_pillow
from hxzoo.drawing.explanations import percent

PICTURE_BYTES = 7_500
"""The most that a picture takes by default."""


def picture(pixels: np.ndarray, side: int = 176, budget: int = PICTURE_BYTES) -> str:
    """RGB or RGBA in 0–255 as a WebP data address, at most `side` long, coarsened to fit."""
    image, quality = to_pillow(pixels).copy(), 80
    while True:
        image.thumbnail((side, side))
        image.save(file := io.BytesIO(), "WEBP", quality=quality, alpha_quality=quality, method=2)
        if file.tell() <= budget:
            return _address("webp", file)
        side, quality = (side, quality - 20) if quality > 40 else (side * 3 // 4, quality)


def plot(figure: Figure) -> str:
    """A matplotlib figure as a data address."""
    figure.savefig(file := io.BytesIO(), format="png", dpi=220)
    return _address("png", file)


def _address(kind: str, file: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("hxzoo.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["chance"] = percent
    return templates


def render(template: str, **values: object) -> str:
    return _templates().get_template(template).render(version=hxzoo.__version__, **values)


def destination(path: str | os.PathLike[str]) -> Path:
    """`path`, checked before the work starts. Its suffix keeps a slip from overwriting an input."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise ValueError(f"A report is written to a file that ends in .html. Received: {path}")
    return path


def short_names(dataset: Dataset) -> list[str]:
    """Each example's file, without the folders that they all share; or else its number."""
    if dataset.paths is None:
        return [f"image {number}" for number in range(dataset.num_examples)]
    paths = [Path(os.path.abspath(path)) for path in dataset.paths]
    root = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(root).as_posix() for path in paths]
