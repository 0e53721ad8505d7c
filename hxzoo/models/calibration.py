"""From logits to probabilities that can be taken at their word, and from those to decisions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy  # whose parts load when they are first used

from hxzoo.data.labels import as_rows

_UNBALANCED = 2  # the ratio of two classes' counts above which a model may need offsets
_OFFSET_SPREAD = 3  # the standard deviation of their prior, which bounds those of rare classes
_LOG_SCALES = (-7, 7)


def link(logits: np.ndarray, exclusive: bool) -> np.ndarray:
    """The softmax of logits (B, N) if the classes exclude each other, and else their sigmoids."""
    logits = np.asarray(logits, "float64")
    return scipy.special.softmax(logits, axis=1) if exclusive else scipy.special.expit(logits)


@dataclass(frozen=True)
class Calibration:
    """Temperature scaling (Guo et al., 2017): probabilities are those of logits · scale + offsets.

    Attributes:
        offsets: one for each class. They are 0 unless the classes are unbalanced or independent,
            and the images show that the model misjudges how common they are.
        images: how many it was fitted on.
    """

    scale: float
    offsets: list[float]
    images: int

    def __post_init__(self) -> None:
        if not (0 < self.scale < math.inf and np.isfinite(self.offsets).all()):
            raise ValueError("A calibration needs a positive scale, and finite offsets.")

    def __call__(self, logits: np.ndarray, exclusive: bool) -> np.ndarray:
        return link(np.asarray(logits, "float64") * self.scale + self.offsets, exclusive)

    @staticmethod
    def fit(logits: np.ndarray, labels: np.ndarray, exclusive: bool) -> "Calibration":
        """By maximum likelihood, on logits (B, N) of images that the model was not trained on.

        Args:
            labels: class numbers (B,), or rows of targets (B, N).
            exclusive: whether each image has exactly one class.

        Raises:
            ValueError: if the logits are not finite, or the images have only one class.
        """
        logits = np.asarray(logits, "float64")
        count, classes = logits.shape
        rows = as_rows(labels, classes).astype("float64")
        if not np.isfinite(logits).all():
            raise ValueError("The model's logits are not finite, so it cannot be calibrated.")
        if (rows == rows[0]).all():
            raise ValueError("Calibration needs images of more than one class.")
        # Platt's targets: a model that is right on n images has not shown more than 1 − 1/n.
        targets = rows + (1 - rows) / (classes - 1 if exclusive else 1) / (count + 2)
        targets -= rows / (count + 2)

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            scaled, offsets = logits * np.exp(values[0]), values[1:]
            z = scaled + (offsets if len(offsets) else 0)
            total = scipy.special.logsumexp(z, axis=1) if exclusive else np.logaddexp(0, z)
            errors, prior = link(z, exclusive) - targets, offsets / _OFFSET_SPREAD**2
            slopes = np.r_[np.sum(errors * scaled), errors.sum(axis=0)[: len(offsets)] + prior]
            return total.sum() - np.sum(targets * z) + prior @ offsets / 2, slopes

        def best(offsets: int) -> scipy.optimize.OptimizeResult:
            bounds = [_LOG_SCALES, *[(None, None)] * offsets]
            return scipy.optimize.minimize(loss, np.zeros(1 + offsets), jac=True, bounds=bounds)

        found, sizes = best(0), rows.sum(axis=0)[rows.any(axis=0)]
        if not exclusive or sizes.max() > _UNBALANCED * sizes.min():
            shifted = best(classes)
            if found.fun - shifted.fun > (classes - exclusive) * math.log(count) / 2:  # by the BIC
                found = shifted
        return Calibration(math.exp(found.x[0]), found.x[1:].tolist() or [0.0] * classes, count)


@dataclass(frozen=True)
class OperatingPoint:
    """The probability from which a class is the answer, chosen to reach a sensitivity.

    Attributes:
        classes, sensitivities, thresholds: one of each for every class that has a goal.
    """

    classes: list[int]
    sensitivities: list[float]
    thresholds: list[float]

    def __post_init__(self) -> None:
        lengths = {len(self.classes), len(self.sensitivities), len(self.thresholds)}
        if len(lengths) > 1 or not all(0 <= x <= 1 for x in self.thresholds):
            raise ValueError("An operating point needs a threshold in 0–1 for each of its classes.")

    @staticmethod
    def choose(
        probabilities: np.ndarray, labels: np.ndarray, goals: Mapping[int, float]
    ) -> "OperatingPoint":
        """For each class, the highest threshold that finds the share `goals` of its images.

        Each lies halfway to the next image below, so that rounding does not lose the last one.

        Args:
            probabilities: (B, N), of validation images.
            labels: their class numbers (B,), or rows of targets (B, N).
            goals: {class number: sensitivity}.

        Raises:
            ValueError: if all the images have such a class, or none has.
        """
        truth, thresholds = as_rows(labels, probabilities.shape[1]) >= 0.5, []
        for number, goal in goals.items():
            column = probabilities[:, number]
            found = np.sort(column[truth[:, number]])[::-1]
            if len(found) in (0, len(column)):
                raise ValueError("An operating point needs images with its class, and without it.")
            last = found[math.ceil(round(goal * len(found), 9)) - 1]
            thresholds.append(float(last + column[column < last].max(initial=0)) / 2)
        return OperatingPoint(list(goals), list(goals.values()), thresholds)


def decide(
    logits: np.ndarray,
    probabilities: np.ndarray,
    exclusive: bool,
    point: OperatingPoint | None = None,
) -> np.ndarray:
    """Class numbers (B,), or for independent classes booleans (B, N).

    A class with a threshold is the answer from there up. The others go by their logits: the
    largest, or those above 0. So calibration alone changes no answer.
    """
    scores = np.array(logits, "float64")
    if point:
        reached = probabilities[:, point.classes] >= point.thresholds
        scores[:, point.classes] = np.where(reached, np.inf, -np.inf)
    return scores.argmax(axis=1) if exclusive else scores > 0
