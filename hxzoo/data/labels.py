"""Labels: whole numbers (B,), or rows of targets in 0–1 (B, classes)."""

from typing import Any

import numpy as np


def as_labels(labels: Any, num_classes: int | None = None) -> np.ndarray:
    """Check labels, and return int32 (B,) or float32 (B, classes)."""
    labels = np.asarray(labels)
    if labels.dtype.kind not in "biuf" or labels.ndim not in (1, 2) or not labels.size:
        raise ValueError(
            "Labels must be class numbers (batch,), or one-hot rows (batch, classes). "
            f"Received {labels.dtype} of shape {labels.shape}"
        )
    if num_classes == 1 or (labels.ndim == 2 and labels.shape[1] > 1):
        rows = labels.reshape(len(labels), -1).astype("float32")
        if num_classes not in (None, rows.shape[1]) or not 0 <= rows.min() <= rows.max() <= 1:
            raise ValueError(
                f"Label rows must hold {num_classes or 'only'} targets in 0–1. Received shape "
                f"{labels.shape}, with values from {rows.min():g} to {rows.max():g}"
            )
        return rows
    labels = labels.reshape(-1).astype("float64")
    bad = ~((labels >= 0) & (labels < (num_classes or np.inf)) & (labels == labels.round()))
    if bad.any():
        allowed = f"0 to {num_classes - 1}" if num_classes else "0 up"
        raise ValueError(
            f"Label {labels[bad][0]:g} (example {bad.argmax()}) is out of range: "
            f"labels must be whole numbers from {allowed}."
        )
    return labels.astype("int32")


def as_rows(labels: np.ndarray, num_classes: int) -> np.ndarray:
    """Either kind of labels, as float32 (B, classes)."""
    return labels if labels.ndim == 2 else (labels[:, None] == np.arange(num_classes)).astype("f4")


def balancing_weights(labels: np.ndarray) -> dict[int, float] | None:
    """Weights under which all classes count alike, if one has over 1.25 times another's images."""
    if labels.ndim == 2:
        if labels.shape[1] == 1 or ((labels > 0).sum(axis=1) != 1).any():
            return None
        labels = labels.argmax(axis=1)
    classes, counts = np.unique(labels, return_counts=True)
    if counts.max() <= 1.25 * counts.min():
        return None
    return dict(zip(classes.tolist(), (counts.mean() / counts).tolist(), strict=True))
