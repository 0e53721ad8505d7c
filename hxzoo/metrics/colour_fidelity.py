"""How far an explanation shows things in their own colours."""

from typing import NamedTuple

import numpy as np

from hxzoo.data import Dataset
from hxzoo.data.labels import as_rows
from hxzoo.explanations import Explanation, explain_batches
from hxzoo.metrics.probing import class_numbers, spread_sample
from hxzoo.models import Classifier
from hxzoo.ops import epsilon
from hxzoo.typing import Images


class ColourFidelity(NamedTuple):
    """Mean colour fidelities. An explanation that only copies its image scores high on both."""

    true_class: float
    wrong_class: float
    """The control: the same for a class that the image does not have."""


def colour_fidelity(explanation: Explanation, smooth: int | None = None) -> np.ndarray:
    """The Pearson correlation of each colour picture with its image, weighted by opacity: (B, T).

    It runs over all pixels and the three channels together. `smooth` is that of `to_rgba`.
    """
    rgba = explanation.to_rgba(smooth)
    axes = (2, 3, 4)
    opacity = rgba[..., 3:] / (3 * rgba[..., 3:].sum(axes, keepdims=True) + epsilon.DIVISOR)

    def centred(values: np.ndarray) -> np.ndarray:
        return values - (opacity * values).sum(axes, keepdims=True)

    shown, seen = centred(rgba[..., :3]), centred(explanation.images[:, None])
    spread = np.sqrt((opacity * shown**2).sum(axes) * (opacity * seen**2).sum(axes))
    return (opacity * shown * seen).sum(axes) / (spread + epsilon.DIVISOR)


def true_and_wrong(dataset: Dataset, classes: int, seed: int = 0) -> np.ndarray:
    """Each example's class, and one at random that it does not have: (B, 2)."""
    absent = as_rows(np.asarray(dataset.labels), classes) < 0.5
    wrong = (absent * np.random.default_rng(seed).uniform(1, 2, absent.shape)).argmax(axis=1)
    return np.stack([class_numbers(dataset), wrong], axis=1)


def controlled_colour_fidelity(
    model: Classifier, dataset: Images, images: int = 100, seed: int = 0
) -> ColourFidelity:
    """A `model`'s means for the true class and for a wrong one, which `seed` draws for each image.

    They are over `images` that are evenly spread through `dataset`.

    Raises:
        ValueError: if the images have no labels, or the model has no exact explanations.
    """
    sample = spread_sample(model, dataset, images)
    absent = as_rows(np.asarray(sample.labels), model.num_classes) < 0.5
    batches = explain_batches(model, sample, true_and_wrong(sample, model.num_classes, seed))
    values = np.concatenate([colour_fidelity(batch) for batch in batches])
    kept = np.stack([~absent.all(axis=1), absent.any(axis=1)], axis=1)  # it has such a class
    return ColourFidelity(*values.mean(axis=0, where=kept).tolist())


def mean_colour_fidelity(model: Classifier, dataset: Images, images: int = 100) -> float:
    """The true class's figure of `controlled_colour_fidelity`. Report it with its control.

    The arguments and the errors are those of `controlled_colour_fidelity`.
    """
    return controlled_colour_fidelity(model, dataset, images).true_class
