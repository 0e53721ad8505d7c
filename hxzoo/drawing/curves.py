"""ROC, precision-recall and calibration plots. They are in greys: colours stand for evidence."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import stats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Plot = Callable[["Axes"], None]

_STYLES: Any = (("0", "-", "o"), ("0.45", "--", "s"), ("0.2", ":", "^"))  # shade, line and marker
_CLASSES, _NAME, _INCHES = 30, 22, 3.9


class Line(NamedTuple):
    """One class's rates as its threshold falls, and at the model's own decisions."""

    name: str
    area: float
    rates: np.ndarray
    """(3, thresholds): the false positive rate, the sensitivity and the precision."""
    decided: np.ndarray
    """(3,)."""


def lines(
    names: Sequence[str],
    probabilities: np.ndarray,
    truth: np.ndarray,
    said: np.ndarray,
    areas: Sequence[float],
) -> list[Line]:
    """The lines of the classes that have an AUROC, the lowest first. The arrays are (B, N)."""
    found = []
    for number in [n for n in np.argsort(np.round(areas, 9), kind="stable") if areas[n] >= 0]:
        order = np.argsort(-probabilities[:, number])
        positive, ours = truth[order, number], said[order, number]
        steps = np.flatnonzero(np.diff(probabilities[order, number], append=-1))
        hits = np.r_[np.cumsum(positive)[steps], np.sum(positive & ours)]
        alarms = np.r_[steps + 1, ours.sum()]
        with np.errstate(invalid="ignore"):
            rates = np.array([alarms - hits, hits, hits]) / np.broadcast_arrays(
                np.sum(~positive), positive.sum(), alarms
            )
        start = [0, 0, rates[2, 0]]
        found.append(Line(names[number], areas[number], np.c_[start, rates[:, :-1]], rates[:, -1]))
        if len(found) == _CLASSES:
            break
    return found


def draw_roc(found: Sequence[Line], axes: "Axes") -> None:
    axes.plot([0, 1], [0, 1], color="0.8", linewidth=0.8)
    _draw(found, axes, [0, 1], "lower right", lambda line: f": AUROC {line.area:.3f}")
    _frame(axes, "ROC", "False positive rate (1 − specificity)", "Sensitivity")


def draw_precision_recall(found: Sequence[Line], axes: "Axes") -> None:
    _draw(found, axes, [1, 2], "lower left", lambda line: "", drawstyle="steps-pre")
    _frame(
        axes, "Precision-recall", "Sensitivity (recall)", "Positive predictive value (precision)"
    )


def draw_calibration(bins: Sequence[np.ndarray], axes: "Axes") -> None:
    """From each bin's count, and its sums of the probabilities and of the outcomes."""
    counts, expected, observed = (x[bins[0] > 0] for x in bins)
    x, y = expected / counts, observed / counts
    tests = (stats.binomtest(round(k), n) for k, n in zip(observed, counts, strict=True))
    ends = np.transpose([test.proportion_ci(method="wilson") for test in tests])
    axes.plot([0, 1], [0, 1], color="0.7", linewidth=0.8, label="perfect calibration")
    style: dict[str, Any] = {"color": "0", "ecolor": "0.55", "elinewidth": 1, "markersize": 4}
    axes.errorbar(x, y, abs(ends - y), fmt="o", label="with a 95% interval", **style)
    for place, count in zip(x, counts, strict=True):
        axes.text(min(place, 0.97), 0.02, f"n = {count}", rotation=90, ha="center", size=7)
    axes.legend(loc="upper left", fontsize=8, frameon=False)
    _frame(axes, "Calibration", "Stated probability", "Share that came true")


def figure(plots: Sequence[Plot]) -> "Figure":
    """A matplotlib figure of these plots in a row."""
    from matplotlib.figure import Figure

    result = Figure((_INCHES * len(plots), _INCHES), dpi=130, layout="constrained")
    for plot, axes in zip(plots, result.subplots(1, len(plots), squeeze=False)[0], strict=True):
        plot(axes)
    return result


def _draw(
    found: Sequence[Line],
    axes: "Axes",
    rows: list[int],
    corner: Any,
    remark: Callable[[Line], str],
    **options: Any,
) -> None:
    """The weakest classes by name, each with a mark at the model's decisions, over the others."""
    from matplotlib.lines import Line2D

    handles, labels = [], []
    for line, (shade, dashes, marker) in zip(found, _STYLES, strict=False):
        axes.plot(*line.rates[rows], color=shade, linestyle=dashes, linewidth=1.4, **options)
        axes.plot(*line.decided[rows], marker, color=shade, markeredgecolor="white", markersize=8)
        handles.append(Line2D([], [], color=shade, linestyle=dashes, marker=marker))
        labels.append(line.name[:_NAME] + "…" * (len(line.name) > _NAME) + remark(line))
    for line in found[len(_STYLES) :]:
        others = axes.plot(*line.rates[rows], color="0.8", linewidth=0.7, zorder=1, **options)
    if len(found) > len(_STYLES):
        handles, labels = handles + others, [*labels, "classes with a higher AUROC"]
    for text in axes.legend(handles, labels, loc=corner, fontsize=8, frameon=False).get_texts():
        text.set_parse_math(False)


def _frame(axes: "Axes", title: str, x: str, y: str) -> None:
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=x, ylabel=y, title=title, aspect=1)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:.0%}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
