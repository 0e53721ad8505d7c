"""What the report of a classifier shows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hxzoo.data import Dataset
from hxzoo.data.inputs import as_dataset
from hxzoo.data.labels import as_rows
from hxzoo.drawing import curves
from hxzoo.explanations.checks import explains_pixels
from hxzoo.graph.walk import up_to
from hxzoo.metrics import Predictions, Scores, predictions
from hxzoo.metrics.probing import evenly
from hxzoo.models import Classifier
from hxzoo.report import cards, html
from hxzoo.typing import Images

_MISTAKES, _CLASSES, _EXPLAINED = 6, 30, 3


def describe(
    model: Classifier, images: Images | None, limit: int, layers: Sequence[str] | None = None
) -> dict[str, Any]:
    """The values of `model.html`."""
    if images is None:
        raise ValueError("The report of a classifier needs images: a folder, files or an array.")
    dataset, notes = _scorable(model, as_dataset(images))
    exact = explains_pixels(model)
    if not exact:
        layers = []
        notes.append("This kind of model cannot show what it relied on: it is not a B-cos network.")
    layers = cards.spread_layers(model) if layers is None else layers
    widths = {name: up_to(model, name).output.shape[-1] for name in layers}

    found = predictions(model, dataset)
    scores = None if dataset.labels is None else found.scores()
    facts, chances = _facts(found, scores), found.assessment.probabilities
    doubts = np.array([fact["error"] for fact in facts])
    wrong = np.argsort(-doubts, kind="stable")[: sum(fact["wrong"] for fact in facts)]
    shown = _chosen(len(facts), wrong, limit)
    part = found.dataset.take(shown)
    explained = [facts[row]["explained"] * exact for row in shown]
    for row, pictures in zip(shown, cards.pictures_of(model, part, explained), strict=True):
        facts[row]["pictures"] = pictures
    likeliest = chances[shown].argmax(axis=1)
    return {
        "template": "model.html",
        "names": found.class_names,
        "count": len(facts),
        "notes": notes + found.notes,
        "exact": exact,
        "calibrated": found.assessment.calibrated,
        "calibration": model.reliability.describe(found.class_names),
        "unfamiliar": None if (flags := found.assessment.unfamiliar) is None else flags.sum(),
        "scores": scores,
        "wrong": len(wrong),
        **({} if scores is None else _summary(scores)),
        "mistakes": [facts[row] for row in wrong[:_MISTAKES] if "pictures" in facts[row]],
        "atlases": [
            (name, width, list(cards.units_of(model, part, name, likeliest)))
            for name, width in widths.items()
        ],
        "cards": [facts[row] for row in shown],
    }


def _scorable(model: Classifier, dataset: Dataset) -> tuple[Dataset, list[str]]:
    """The data, without its labels if they are not the model's classes, and a note on that."""
    try:
        return model.align(dataset), []
    except ValueError:
        source = replace(dataset.source, labels=None, class_names=None)
        note = "These images' classes are not the model's, so nothing is scored."
        return Dataset(source, dataset.image_size), [note]


def _facts(found: Predictions, scores: Scores | None) -> list[dict[str, Any]]:
    """For each image: its file, its answers, its true classes, and which of those to explain."""
    assessment, facts = found.assessment, []
    said = as_rows(assessment.decisions, len(found.class_names)) > 0
    truth = said if scores is None else scores.truth
    flags = np.zeros(len(said), bool) if assessment.unfamiliar is None else assessment.unfamiliar
    for row, (file, answers) in enumerate(
        zip(html.short_names(found.dataset), found.answers(), strict=True)
    ):
        chances, errors = assessment.probabilities[row], said[row] != truth[row]
        order = np.lexsort([-chances, ~said[row], ~errors])
        named = (said[row] | truth[row])[order]
        explained = (order[named][:_EXPLAINED] if named.any() else order[:1]).tolist()
        facts.append(
            {
                "file": file,
                "answers": answers,
                "said": np.flatnonzero(said[row]).tolist(),
                "truth": None if scores is None else np.flatnonzero(truth[row]).tolist(),
                "wrong": bool(errors.any()),
                "error": abs(chances - truth[row])[order[0]] if errors.any() else -1,
                "unfamiliar": flags[row],
                "explained": explained,
                "chances": chances[explained],
            }
        )
    return facts


def _chosen(count: int, wrong: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` examples: up to half are the surest mistakes, the rest evenly spread."""
    first = wrong[: limit // 2]
    rest = np.setdiff1d(np.arange(count), first)
    return np.union1d(first, rest[evenly(len(rest), limit - len(first))] if len(rest) else rest)


def _summary(scores: Scores) -> dict[str, Any]:
    """The plots, and the classes that are in the most mistakes, with their confusion matrix."""
    truth, said = scores.truth, scores.said
    present = np.flatnonzero((truth | said).any(axis=0) | (not scores.exclusive))
    blame = (truth != said).sum(axis=0)[present]
    classes = np.sort(present[np.argsort(-blame, kind="stable")[:_CLASSES]])
    return {
        "plots": {name: html.plot(curves.figure([plot])) for name, plot in scores.plots().items()},
        "groups": scores.groups.max() + 1,
        "classes": classes.tolist(),
        "left_out": len(present) - len(classes),
        "matrix": (truth[:, classes].T.astype(int) @ said[:, classes]).tolist(),
        "totals": truth[:, classes].sum(axis=0).tolist(),
    }
