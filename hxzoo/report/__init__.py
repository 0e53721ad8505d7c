"""Pictures and HTML, from plain arrays."""

from hxzoo.report.explanations import picture_grid, plot_explanations

__all__ = ["picture_grid", "plot_explanations"]
