"""What the report of a classifier shows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from hxzoo import data
from hxzoo.data.inputs import as_dataset
from hxzoo.data.labels import as_rows
from hxzoo.drawing.atlases import mosaic
from hxzoo.drawing.explanations import heat, on_white
from hxzoo.explanations import Atlas, atlas, explain, explain_batches
from hxzoo.explanations.checks import explains_pixels
from hxzoo.explanations.contrast import difference
from hxzoo.metrics.probing import class_numbers, evenly
from hxzoo.report.html import picture, short_names

_MISTAKES, _CLASSES, _UNITS = 12, 30, 8
_LARGE = {"side": 320, "budget": 24_000}


def describe(
    model: Any, images: Any, limit: int, layers: Sequence[str] | None = None
) -> dict[str, Any]:
    """The values of `model.html`."""
    if images is None:
        raise ValueError("The report of a classifier needs images: a folder, files or an array.")
    dataset = as_dataset(images)
    dataset, truth, notes = _labelled(model, dataset)
    exact = explains_pixels(model)
    if not exact:
        layers = []
        notes.append("This is not a B-cos network, so there are no explanations and no atlas.")
    layers = _spread_layers(model) if layers is None else [model.get_layer(x).name for x in layers]

    logits, names, files = model.predict(dataset), model.class_names, short_names(dataset)
    if not np.isfinite(logits).all():
        raise ValueError("The model's outputs are not finite, so there is nothing to report.")
    predicted, chances = logits.argmax(axis=1), expit(logits.max(axis=1))
    wrong = np.flatnonzero(truth != predicted) if truth is not None else np.empty(0, int)
    wrong = wrong[np.argsort(-logits[wrong].max(axis=1), kind="stable")]
    shown = _chosen(len(logits), wrong, limit)
    if len(shown) < len(logits):
        notes.append(f"The pictures are of {len(shown):,} of the {len(logits):,} images.")

    def card(row: int, pictures: list[str]) -> dict[str, Any]:
        facts = {"file": files[row], "predicted": predicted[row], "chance": chances[row]}
        return facts | {"truth": None if truth is None else truth[row], "pictures": pictures}

    part, worst = dataset.take(shown), wrong[: min(_MISTAKES, limit) * exact]
    panels = _mistakes(model, dataset, worst, predicted, truth)
    return {
        "template": "model.html",
        "names": names,
        "count": len(logits),
        "notes": notes,
        "exact": exact,
        "scores": None if truth is None else _confusion(truth, predicted),
        "mistakes": list(map(card, worst, panels)),
        "atlases": {layer: _units(atlas(model, part, layer, limit=_UNITS)) for layer in layers},
        "cards": list(map(card, shown, _pictures(model, part, exact))),
    }


def _labelled(model: Any, dataset: data.Dataset) -> tuple[data.Dataset, Any, list[str]]:
    """The data at the model's size, its true classes if they can be judged, and else why not."""
    plain = dataset.for_inference(model.image_size)
    if dataset.labels is None:
        return plain, None, []
    if dataset.relabelled(model.class_names, model.class_aliases) is None:
        return plain, None, ["The folder's classes are not the model's, so nothing is scored."]
    dataset = model.align(dataset)
    if model.num_classes == 1 or np.any(as_rows(dataset.labels, model.num_classes).sum(1) != 1):
        return plain, None, ["Nothing is scored: that needs one of several classes an image."]
    return dataset, class_numbers(dataset), []


def _chosen(count: int, wrong: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` examples: up to half are the surest mistakes, the rest evenly spread."""
    first = wrong[: limit // 2]
    rest = np.setdiff1d(np.arange(count), first)
    return np.union1d(first, rest[evenly(len(rest), limit - len(first))] if len(rest) else rest)


def _spread_layers(model: Any) -> list[str]:
    """An early, a middle and the last convolution before the head."""
    found = [x for x in model.backbone.layers if hasattr(x, "kernel")]
    found = [x for x in found if max(getattr(x, "kernel_size", [1])) > 1] or found
    return list(dict.fromkeys(found[(len(found) * k - 1) // 3].name for k in (1, 2, 3) if found))


def _units(found: Atlas) -> dict[int, str]:
    crops = zip(found.units, found.crops(), strict=True)
    return {unit: picture(mosaic(squares), **_LARGE) for unit, squares in crops}


def _pictures(model: Any, dataset: data.Dataset, exact: bool) -> Iterator[list[str]]:
    """Each image, and the explanation of its prediction."""
    if not exact:
        yield from ([picture(image)] for batch in dataset.images("Reading") for image in batch)
        return
    for e in explain_batches(model, dataset):
        for image, [rgba] in zip(e.images, e.to_rgba(), strict=True):
            yield [picture(image), picture(on_white(rgba))]


def _mistakes(
    model: Any, dataset: data.Dataset, rows: np.ndarray, predicted: np.ndarray, truth: np.ndarray
) -> Iterator[list[str]]:
    """Each image, the explanations of its predicted and its true class, and their difference."""
    if not len(rows):
        return
    e = explain(model, dataset.take(rows), np.stack([predicted[rows], truth[rows]], axis=1))
    leads = difference(e).contributions[:, 0]
    for image, both, lead in zip(e.images, on_white(e.to_rgba()), leads, strict=True):
        yield [picture(pixels, **_LARGE) for pixels in (image, *both, heat(lead))]


def _confusion(truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """The scores, and the confusion matrix of the classes that are in the most mistakes."""
    right, both = truth == predicted, np.stack([truth, predicted])
    present = np.unique(both)
    blame = np.bincount(both[:, ~right].ravel(), minlength=present[-1] + 1)[present]
    classes = np.sort(present[np.argsort(-blame, kind="stable")[:_CLASSES]])
    rows, columns = both[..., None] == classes
    return {
        "accuracy": right.mean(),
        "balanced": np.mean([right[truth == number].mean() for number in np.unique(truth)]),
        "wrong": int(np.sum(~right)),
        "classes": classes.tolist(),
        "left_out": len(present) - len(classes),
        "matrix": (rows.T.astype(int) @ columns).tolist(),
        "totals": rows.sum(axis=0).tolist(),
    }
