"""How often a classifier is right."""

import keras
import numpy as np
from scipy import stats

from hxzoo.data import Dataset
from hxzoo.data.inputs import align
from hxzoo.data.labels import as_rows
from hxzoo.metrics.probing import labelled
from hxzoo.typing import Images


def auroc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive example scores above a negative one; NaN without both kinds."""
    count = int(positive.sum())
    if count in (0, len(positive)):
        return float("nan")
    wins = stats.rankdata(scores)[positive].sum() - count * (count + 1) / 2
    return float(wins / (count * (len(positive) - count)))


def score(model: keras.Model, dataset: Images) -> dict[str, float]:
    """The accuracy, the mean of the classes' recalls, and the mean AUROC of `model.predict`."""
    return score_logits(*answers(model, dataset))


def answers(model: keras.Model, images: Images) -> tuple[np.ndarray, np.ndarray]:
    """The logits of a classifier, a tree or any loaded preset, and the labels that index them."""
    dataset = _aligned(model, labelled(images))
    if hasattr(model, "class_names"):
        return model.predict(dataset), np.asarray(dataset.labels)
    parts = [model.predict_on_batch(images.astype("float32")) for images in dataset.images()]
    return np.concatenate(parts), np.asarray(dataset.labels)


def _aligned(model: keras.Model, dataset: Dataset) -> Dataset:
    facts = model if hasattr(model, "class_names") else getattr(model, "origin", None)
    if not (facts and facts.class_names):
        raise ValueError(
            "This stock Keras model does not name its classes. If it takes RGB in 0–255, save it "
            "as a preset with `class_names=` and `image_size=`."
        )
    aliases = getattr(getattr(model, "teacher", model), "class_aliases", None)
    size = facts.image_size and tuple(facts.image_size)
    return align(dataset, facts.class_names, aliases).for_inference(size)


def score_logits(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """`score`, of the results of `answers`."""
    rows = as_rows(labels, logits.shape[1])
    truth = rows >= 0.5
    if logits.shape[1] == 1 or not np.allclose(rows.sum(axis=1), 1):  # each is a yes or a no
        right = truth == (logits > 0)
        sides = [right[truth[:, c] == x, c] for c in range(rows.shape[1]) for x in (True, False)]
    else:
        right = rows.argmax(axis=1) == logits.argmax(axis=1)
        sides = [right[column] for column in truth.T]
        if logits.shape[1] == 2:  # the decision rests on their difference
            logits = logits - logits[:, ::-1]
    areas = [auroc(z, y) for z, y in zip(logits.T, truth.T, strict=True) if 0 < y.mean() < 1]
    return {
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(np.mean([side.mean() for side in sides if len(side)])),
        "auroc": float(np.mean(areas or np.nan)),
    }
