"""Figures, and reports in HTML."""

from hxzoo.drawing.atlases import plot_atlases
from hxzoo.drawing.explanations import picture_grid
from hxzoo.drawing.notebook import notebook_html
from hxzoo.report.gallery import side_by_side
from hxzoo.report.page import write_html

__all__ = [
    "notebook_html",
    "picture_grid",
    "plot_atlases",
    "side_by_side",
    "write_html",
]
