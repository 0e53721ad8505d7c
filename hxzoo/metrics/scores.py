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
    return score_logits(*answers(model, dataset))


def answers(model: Any, dataset: Any) -> tuple[np.ndarray, np.ndarray]:
    """The logits of a classifier, a tree or any loaded preset, and the labels that index them."""
    dataset = _aligned(model, dataset)
    if dataset.labels is None:
        raise ValueError("These images have no labels. Put them in one folder for each class.")
    if hasattr(model, "class_names"):
        return model.predict(dataset), dataset.labels
    parts = [model.predict_on_batch(images.astype("float32")) for images in dataset.images()]
    return np.concatenate(parts), dataset.labels


def _aligned(model: Any, dataset: Any) -> Any:
    teacher = getattr(model, "teacher", model)
    if hasattr(model, "align"):
        return model.align(dataset)
    facts: Any = model if hasattr(model, "class_names") else getattr(model, "origin", None)
    if not (facts and facts.class_names):
        raise ValueError(
            "This stock Keras model does not name its classes. If it takes RGB in 0–255, save it "
            "as a preset with `class_names=` and `image_size=`."
        )
    known = dataset.relabelled(facts.class_names, getattr(teacher, "class_aliases", {}))
    if known is None:
        raise ValueError(
            f"The data's classes {dataset.class_names} are not the model's {facts.class_names}."
        )
    return known.for_inference(facts.image_size and tuple(facts.image_size))


def score_logits(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """`score`, of the results of `answers`."""
    truth = as_rows(labels, logits.shape[1]) >= 0.5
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
