"""Figures in a notebook's output."""

import base64
import html
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FIGURE = (
    '<div><img src="data:image/png;base64,{}" alt="" style="max-width: 100%">'
    '<pre style="opacity: 0.7; max-height: 14em; overflow: auto">{}</pre></div>'
)


def notebook_html(figures: Sequence[tuple["Figure", str]]) -> str:
    """Matplotlib figures, each above its text, for a `_repr_html_`."""
    parts = []
    for figure, text in figures:
        figure.savefig(file := io.BytesIO(), format="png")
        parts.append(_FIGURE.format(base64.b64encode(file.getvalue()).decode(), html.escape(text)))
    return "\n".join(parts)
