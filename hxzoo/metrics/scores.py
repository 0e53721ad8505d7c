"""How often a classifier is right, with intervals from resampling groups of images."""

import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hxzoo.arguments import whole
from hxzoo.data.labels import as_rows
from hxzoo.drawing import curves

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OF_A_CLASS = ("sensitivity", "specificity", "ppv", "npv", "f1", "auroc")
_OVERALL = ("accuracy", "balanced_accuracy", "auroc", "calibration_error")
_BINS = 10
_CELLS = 2**22  # resamples × images that are held at once
_TAIL = 0.025


def auroc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive example scores above a negative one; NaN without both kinds."""
    return float(_areas(scores, np.asarray(positive, bool), np.ones((1, len(scores))))[0])


class Scores(dict[str, float]):
    """The headline figures by name. `print` shows all figures, with their intervals.

    The keys are "accuracy", "balanced_accuracy", "auroc" and "calibration_error", and with one or
    two classes, "sensitivity_CLASS" and "specificity_CLASS". Where an image may have any number of
    classes, each is a question of its own, and the first three are means over those.

    Args:
        probabilities: (B, N).
        decisions: class numbers (B,), or booleans (B, N) if the classes are independent.
        labels: class numbers (B,), or rows of targets (B, N).
        class_names: (N,).
        groups: (B,), such as each image's patient. Intervals resample these, or else the images.
        resamples, seed: of the bootstrap behind the intervals.

    Attributes:
        figures: those, and for every class "FIGURE_CLASS" for each of "sensitivity",
            "specificity", "ppv" and "npv" (the predictive values), "f1" and "auroc". One that
            the images cannot give, such as the sensitivity of an absent class, is NaN.
    """

    def __init__(
        self,
        probabilities: np.ndarray,
        decisions: np.ndarray,
        labels: np.ndarray,
        class_names: Sequence[str],
        groups: Sequence[object] | np.ndarray | None = None,
        resamples: int = 1000,
        seed: int = 0,
    ) -> None:
        self.class_names, self.probabilities = list(class_names), probabilities
        self.resamples, self.seed = whole("resamples", resamples), seed
        self.exclusive, count = decisions.ndim == 1, len(class_names)
        rows = as_rows(labels, count)
        self.truth = as_rows(rows.argmax(axis=1), count) > 0 if self.exclusive else rows >= 0.5
        self.said = as_rows(decisions, count) > 0
        groups = np.arange(len(labels)) if groups is None else np.asarray(groups)
        self.groups = np.unique(groups, return_inverse=True)[1]
        self._names = list(_OVERALL[:3])
        self._names += [f"{figure}_{name}" for figure in OF_A_CLASS for name in class_names]
        [values] = self._weighted(np.ones((1, len(labels)))).tolist()
        self.figures = dict(zip(self._names, values, strict=True))
        self.figures["calibration_error"] = _calibration_error(*self._forecasts())
        shown = self._names[: 3 + 2 * count * (count <= 2)]
        super().__init__({name: self.figures[name] for name in [*shown, "calibration_error"]})

    @functools.cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The 95% percentile interval of each figure that has one.

        Resampling cannot vary a share of exactly 0 or 1, so that gets the exact binomial bound for
        its number of groups. The calibration error has `calibration_noise` in place of an interval.
        """
        values = np.concatenate([self._weighted(weights) for weights in self._resampled()])
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all NaN
            ends = np.nanquantile(values, [_TAIL, 1 - _TAIL], axis=0).T.tolist()
        found = {n: (a, b) for n, (a, b) in zip(self._names, ends, strict=True) if a < b}
        for name, counted in self._denominators():
            if self.figures[name] in (0, 1):
                bound = _TAIL ** (1 / len(np.unique(self.groups[counted])))
                found[name] = (bound, 1.0) if self.figures[name] else (0.0, 1 - bound)
        return found

    @functools.cached_property
    def calibration_noise(self) -> float:
        """The calibration error that perfect probabilities exceed on 1 in 20 such samples."""
        rng, (stated, _) = np.random.default_rng(self.seed), self._forecasts()
        errors = [_calibration_error(stated, rng.random(len(stated)) < stated) for _ in range(200)]
        return float(np.quantile(errors, 0.95))

    def plots(self) -> dict[str, curves.Plot]:
        """The ROC, precision-recall and calibration plots, as functions that draw on axes."""
        lines = curves.lines(self.class_names, self.probabilities, self.truth, self.said, self._auc)
        return {
            "roc": functools.partial(curves.draw_roc, lines),
            "precision_recall": functools.partial(curves.draw_precision_recall, lines),
            "calibration": functools.partial(curves.draw_calibration, _binned(*self._forecasts())),
        }

    def plot(self) -> "Figure":
        """A matplotlib figure of the three `plots`."""
        return curves.figure(list(self.plots().values()))

    def to_lines(self) -> str:
        """A line "name<tab>value" for each figure, and for "name_low" and "name_high"."""
        lines = [f"images\t{len(self.groups)}"]
        lines += [f"{name}\t{self.figures[name]:.4f}" for name in _OVERALL]
        lines += [f"{name}\t{self.figures[name]:.3f}" for name in self._names[3:]]
        for name, (low, high) in self.intervals.items():
            lines += [f"{name}_low\t{low:.3f}", f"{name}_high\t{high:.3f}"]
        return "\n".join(lines)

    def __str__(self) -> str:
        def cell(name: str) -> str:
            ends = self.intervals.get(name)
            return f"{self.figures[name]:.3f}" + (" ({:.3f}-{:.3f})".format(*ends) if ends else "")

        width = max(map(len, [*self.class_names, "calibration_error"])) + 2
        rows = [[name, cell(name)] for name in _OVERALL]
        rows += [["", *OF_A_CLASS]]
        rows += [[name, *(cell(f"{f}_{name}") for f in OF_A_CLASS)] for name in self.class_names]
        lines = (row[0].ljust(width) + "".join(c.ljust(21) for c in row[1:]) for row in rows)
        images, groups = len(self.groups), self.groups.max() + 1
        head = f"{images:,} images{f' in {groups:,} groups' * int(groups < images)}; 95% intervals"
        return "\n".join([head, *map(str.rstrip, lines)])

    @property
    def _auc(self) -> list[float]:
        return [self.figures[f"auroc_{name}"] for name in self.class_names]

    def _forecasts(self) -> tuple[np.ndarray, np.ndarray]:
        """Stated probabilities, and whether each came true: the likeliest class's, or all."""
        if not self.exclusive:
            return self.probabilities.ravel(), self.truth.ravel()
        likeliest = np.arange(len(self.truth)), self.probabilities.argmax(axis=1)
        return self.probabilities[likeliest], self.truth[likeliest]

    def _resampled(self) -> Iterator[np.ndarray]:
        """How often each image is drawn, (some resamples, B) at a time."""
        rng, count = np.random.default_rng(self.seed), self.groups.max() + 1
        step = max(_CELLS // len(self.groups), 1)
        for start in range(0, self.resamples, step):
            size = min(step, self.resamples - start)
            yield rng.multinomial(count, np.full(count, 1 / count), size)[:, self.groups] * 1.0

    def _weighted(self, weights: np.ndarray) -> np.ndarray:
        """The figures (R, names) under each of R weightings of the images."""
        truth, said, total = self.truth, self.said, weights.sum(axis=1, keepdims=True)
        hits, positives, alarms = weights @ (truth & said), weights @ truth, weights @ said
        rejections = total - positives - alarms + hits
        columns = zip(self.probabilities.T, truth.T, strict=True)
        areas = np.stack([_areas(scores, positive, weights) for scores, positive in columns], 1)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # 0/0 is NaN
            recall, specificity = hits / positives, rejections / (total - positives)
            values = hits / alarms, rejections / (total - alarms), 2 * hits / (positives + alarms)
            if self.exclusive:
                accuracy, recalls = hits.sum(axis=1) / total[:, 0], recall
            else:
                accuracy = np.mean((hits + rejections) / total, axis=1)
                recalls = np.nanmean([recall, specificity], axis=0)
            means = accuracy, np.nanmean(recalls, axis=1), np.nanmean(areas, axis=1)
        return np.column_stack([*means, recall, specificity, *values, areas])

    def _denominators(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each figure that is a share of some images, and those images."""
        yield "accuracy", np.ones(len(self.truth), bool)
        for name, truth, said in zip(self.class_names, self.truth.T, self.said.T, strict=True):
            for figure, counted in zip(OF_A_CLASS, (truth, ~truth, said, ~said), strict=False):
                yield f"{figure}_{name}", counted


def _areas(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The AUROC under each row of `weights` (R, B). A tie counts a half."""
    negatives = np.flatnonzero(~positive)
    negatives = negatives[np.argsort(scores[negatives])]
    below = np.pad(np.cumsum(weights[:, negatives], axis=1), [(0, 0), (1, 0)])
    ends = (np.searchsorted(scores[negatives], scores[positive], x) for x in ("left", "right"))
    wins = np.sum(weights[:, positive] * sum(below[:, end] for end in ends), axis=1) / 2
    with np.errstate(invalid="ignore"):
        return wins / (weights[:, positive].sum(axis=1) * below[:, -1])


def _binned(stated: np.ndarray, happened: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each of ten equal bins: its count, and its sums of the probabilities and the outcomes."""
    bins = np.minimum(stated * _BINS, _BINS - 1).astype(int)
    return tuple(np.bincount(bins, values, _BINS) for values in (None, stated, happened))


def _calibration_error(stated: np.ndarray, happened: np.ndarray) -> float:
    counts, expected, observed = _binned(stated, happened)
    return float(np.abs(expected - observed).sum() / counts.sum())
