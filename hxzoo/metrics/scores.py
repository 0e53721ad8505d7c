"""How often a classifier is right."""

from typing import Any

import numpy as np
from scipy import stats

from hxzoo.data.labels import as_rows


def auroc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive example scores above a negative one; NaN without both kinds."""
    count = int(positive.sum())
    if count in (0, len(positive)):
        return float("nan")
    wins = stats.rankdata(scores)[positive].sum() - count * (count + 1) / 2
    return float(wins / (count * (len(positive) - count)))


def score(model: Any, dataset: Any) -> dict[str, float]:
    """The accuracy, the mean of the classes' recalls, and the mean AUROC of `model.predict`."""
    dataset = model.align(dataset)
    logits = model.predict(dataset)
    truth = as_rows(dataset.labels, logits.shape[1]) >= 0.5
    if logits.shape[1] == 1:
        logits, truth = np.hstack([-logits, logits]), np.hstack([~truth, truth])
    right = truth[np.arange(len(truth)), logits.argmax(axis=1)]
    if logits.shape[1] == 2:  # the decision rests on their difference
        logits = logits - logits[:, ::-1]
    present = np.flatnonzero(truth.any(axis=0))
    return {
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(np.mean([right[truth[:, c]].mean() for c in present])),
        "auroc": float(np.mean([auroc(logits[:, c], truth[:, c]) for c in present])),
    }
