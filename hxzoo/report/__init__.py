"""Figures, and reports in HTML."""

from hxzoo.report.explanations import picture_grid, plot_explanations
from hxzoo.report.gallery import plot_atlases, side_by_side
from hxzoo.report.html import notebook_html
from hxzoo.report.page import write_html

__all__ = [
    "notebook_html",
    "picture_grid",
    "plot_atlases",
    "plot_explanations",
    "side_by_side",
    "write_html",
]
