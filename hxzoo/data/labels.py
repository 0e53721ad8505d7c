"""Labels: whole numbers (B,), or rows of targets in 0–1 (B, classes)."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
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
            f"labels must be whole numbers from {allowed}, or names given as strings."
        )
    return labels.astype("int32")


def as_rows(labels: np.ndarray, num_classes: int) -> np.ndarray:
    """Either kind of labels, as float32 (B, classes)."""
    return labels if labels.ndim == 2 else (labels[:, None] == np.arange(num_classes)).astype("f4")


def first_class(labels: np.ndarray) -> np.ndarray:
    """Each example's class; its first, where it has several."""
    return labels if labels.ndim == 1 else labels.argmax(axis=1)


def class_counts(labels: np.ndarray, num_classes: int) -> np.ndarray:
    """How many examples have each class."""
    return (
        (labels >= 0.5).sum(0) if labels.ndim == 2 else np.bincount(labels, minlength=num_classes)
    )


def is_multi_label(labels: np.ndarray) -> bool:
    """Whether an image may have several classes, or none."""
    return labels.shape[1:] > (1,) and not np.allclose(labels.sum(axis=1), 1, atol=0.01)


def balancing_weights(labels: np.ndarray, ratio: float = 1.25) -> dict[int, float] | None:
    """Weights under which all classes count alike, if one has over `ratio` times another's images.

    A single logit's targets (B, 1) count as the classes 0 and 1.
    """
    if labels.shape[1:] == (1,):
        labels = (labels[:, 0] >= 0.5).astype(int)
    elif labels.ndim == 2:
        if ((labels > 0).sum(axis=1) != 1).any():
            return None
        labels = labels.argmax(axis=1)
    classes, counts = np.unique(labels, return_counts=True)
    if counts.max() <= ratio * counts.min():
        return None
    return dict(zip(classes.tolist(), (counts.mean() / counts).tolist(), strict=True))


def name_of(label: object) -> str:
    """The class name of a string or a number; "" for None and NaN."""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    text = label.decode() if isinstance(label, bytes) else str(label)
    return (
        "" if not isinstance(label, str) and text in ("None", "nan", "<NA>") else clean_name(text)
    )


def places_in(class_names: Sequence[str], wanted: Iterable[str]) -> np.ndarray:
    """Where each wanted name stands, or -1. "01" also fits a "1", unless other names are 1 too."""
    names, wanted = [clean_name(n) for n in class_names], [clean_name(n) for n in wanted]
    places = {name: place for place, name in enumerate(names)}
    theirs, ours = (Counter(map(_number, set(side))) for side in (names, wanted))
    by_value = {
        value: place
        for place, value in enumerate(map(_number, names))
        if value is not None and value.is_integer() and theirs[value] == ours[value] == 1
    }
    return np.array([places.get(n, by_value.get(_number(n), -1)) for n in wanted], "int32")  # type: ignore[arg-type]


def by_name_or_number(labels: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """Bare numbers are places among `class_names`, unless they can only be those names."""
    if labels.ndim == 2 or len(class_names) == 1:
        return labels
    values, inverse = np.unique(labels, return_inverse=True)
    places = places_in(class_names, map(str, values))
    if (places < 0).any() or (places == values).all():
        return labels
    if values.max() < len(class_names):
        raise ValueError(
            f"The labels {values[:5].tolist()} may be the names of the classes {class_names[:12]}, "
            "or their places in that list. Pass names as strings, or places as "
            "`hxzoo.data.load((images, labels), class_names=model.class_names)`."
        )
    return places[inverse]


def _number(name: str) -> float | None:
    return float(name) if re.fullmatch(r"[-+]?\d{1,15}(\.\d+)?", name) else None


def clean_name(text: str) -> str:
    """A class's name as it reads, whatever a file system or an export did to its characters."""
    text = text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    visible = re.sub(r"\x1b\[[\d;]*m|[\0-\x08\x0e-\x1f\x7f\u200b\ufeff]", "", text)
    return " ".join(unicodedata.normalize("NFC", visible).split())


def fold(text: str) -> str:
    """The same for all spellings that differ only in case, width or a closing full stop."""
    return unicodedata.normalize("NFKC", text).casefold().rstrip(". ")


def refuse_lookalikes(names: Iterable[str], where: object) -> None:
    """A "Cat" beside a "cat" is a slip far more often than a class. Single letters may stay."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        if len(name) > 1 and seen.setdefault(fold(name), name) != name:
            raise ValueError(
                f"{where} has both {seen[fold(name)]!r} and {name!r} as classes. "
                "Spell them alike if they are one, or name them apart if they are two."
            )


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted, by value if they are all numbers."""
    names = sorted(set(names))
    return names if None in map(_number, names) else sorted(names, key=float)


def encode(examples: Sequence[Sequence[str]], class_names: Sequence[str]) -> np.ndarray:
    """The labels of each example's names: class numbers if all have exactly one, else rows."""
    places = {name: place for place, name in enumerate(class_names)}
    if all(len(names) == 1 for names in examples):
        return np.array([places[name] for (name,) in examples], "int32")
    rows = np.zeros((len(examples), len(places)), "float32")
    for row, names in zip(rows, examples, strict=True):
        row[[places[name] for name in names]] = 1
    return rows
