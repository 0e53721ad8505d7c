"""How far a classifier can be trusted: what was measured of it, and for which weights."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import keras
import numpy as np

from hxzoo.backend.hooks import to_numpy
from hxzoo.models.calibration import Calibration, OperatingPoint, decide, link
from hxzoo.models.familiarity import Familiarity

Sensitivity = float | Mapping[str, float]
"""The least sensitivity of some classes, by name. One number is for all independent classes."""

UNCALIBRATED = (
    "These probabilities are not calibrated, so they rank images but are no true chances. "
    "Calibration needs labelled images that the model was not trained on."
)
OUTDATED = (
    "The model's weights or image size have changed since its calibration, operating point and "
    "test for unfamiliar images were measured, so they are not used."
)
_PARTS = {"calibration": Calibration, "operating_point": OperatingPoint, "familiarity": Familiarity}
_ROUNDING = 2e-3  # of a weight's norm: storing it in float16 changes it by less
_ROUNDING_OF_BFLOAT16 = 2e-2


class Assessment(NamedTuple):
    """All that a classifier says of B images, from one pass over them."""

    logits: np.ndarray
    probabilities: np.ndarray
    """(B, N). Rows sum to 1 where the classes exclude each other."""
    decisions: np.ndarray
    """At the operating point: class numbers (B,), or for independent classes booleans (B, N)."""
    unfamiliar: np.ndarray | None
    """(B,), or None if the model has no test for unfamiliar images."""
    calibrated: bool
    notes: tuple[str, ...] = ()
    """What a reader of these figures must be told."""


@dataclass(frozen=True)
class Reliability:
    """A classifier's calibration, operating point and familiarity. Each may be missing.

    They hold only for the weights and the image size that they were measured with.

    Attributes:
        projections: one number for each weight, by which `valid_for` recognises it.
        outdated: whether this stands in for one that no longer holds.
        calibration, operating_point, familiarity: the three parts, or None for each that is
            missing.
        image_size: the (height, width) that they were measured at.
    """

    calibration: Calibration | None = None
    operating_point: OperatingPoint | None = None
    familiarity: Familiarity | None = None
    image_size: list[int] | None = None
    projections: list[float] = field(default_factory=list, repr=False)
    outdated: bool = False

    @staticmethod
    def of(
        model: keras.Model,
        calibration: Calibration | None = None,
        operating_point: OperatingPoint | None = None,
        familiarity: Familiarity | None = None,
    ) -> "Reliability":
        """These parts, as measured of the model as it is now.

        Args:
            calibration, operating_point, familiarity: the parts; None for each that is missing.
        """
        projections = [_projected(weight)[0] for weight in model.weights]
        return Reliability(calibration, operating_point, familiarity, _size(model), projections)

    def valid_for(self, model: keras.Model) -> "Reliability":
        """Itself if the model is, but for rounding, the one that was measured; else nothing."""
        empty = not any(getattr(self, name) for name in _PARTS)
        return self if empty or self._recognises(model) else Reliability(outdated=True)

    def _recognises(self, model: keras.Model) -> bool:
        if (self.image_size, len(self.projections)) != (_size(model), len(model.weights)):
            return False
        present = zip(self.projections, map(_projected, model.weights), strict=True)
        return all(abs(stored - value) <= slack for stored, (value, slack) in present)

    def assess(
        self, logits: np.ndarray, features: np.ndarray | None, exclusive: bool
    ) -> Assessment:
        """From the logits (B, N) and the pooled features (B, C) of some images.

        Args:
            exclusive: whether the classes exclude each other.
        """
        probabilities = (self.calibration or link)(logits, exclusive)
        return Assessment(
            logits,
            probabilities,
            decide(logits, probabilities, exclusive, self.operating_point),
            self.familiarity(features) if self.familiarity and features is not None else None,
            self.calibration is not None,
            (OUTDATED,) * self.outdated + (UNCALIBRATED,) * (self.calibration is None),
        )

    def describe(self, class_names: Sequence[str]) -> str:
        """A few sentences for a model card or a report, with the model's `class_names`."""
        text = "Not calibrated."
        if self.calibration:
            text = f"Calibrated on {self.calibration.images:,} held-out images."
        if point := self.operating_point:
            for number, goal, threshold in zip(*asdict(point).values(), strict=True):
                text += (
                    f" The answer is {class_names[number]} from a probability of "
                    f"{100 * threshold:.3g}%, which found at least {100 * goal:g}% of that class "
                    "among the validation images."
                )
        return text

    def get_config(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> "Reliability":
        parts = {name: kind(**config[name]) for name, kind in _PARTS.items() if config.get(name)}
        return Reliability(**{**config, **parts})


def goals_of(
    sensitivity: Sensitivity | None, class_names: Sequence[str], exclusive: bool
) -> dict[int, float]:
    """Check a `Sensitivity`, and return it by class number."""
    if sensitivity is None:
        return {}
    goals = sensitivity if isinstance(sensitivity, Mapping) else None
    goals = dict.fromkeys(class_names, sensitivity) if goals is None else goals  # type: ignore[arg-type]
    if not all(isinstance(goal, Real) and 0 < goal <= 1 for goal in goals.values()):
        raise ValueError(f"A sensitivity lies above 0, and up to 1. Received: {sensitivity!r}")
    if not set(goals) <= set(class_names) or (exclusive and len(goals) > 1):
        raise ValueError(
            f"`sensitivity` must name {'one' if exclusive else 'some'} of the classes "
            f"{list(class_names)}, as in {{{class_names[-1]!r}: 0.95}}, or "
            f"`--sensitivity {class_names[-1]}=0.95`. Received: {sensitivity!r}"
        )
    return {list(class_names).index(name): float(goal) for name, goal in goals.items()}


def _size(model: keras.Model) -> list[int] | None:
    return model.image_size and list(model.image_size)


def _projected(weight: keras.Variable) -> tuple[float, float]:
    """A fixed projection of a weight, which any training moves, and how far rounding may."""
    matrix = to_numpy(weight.value).astype("float32", copy=False)
    matrix = matrix.reshape(-1, matrix.shape[-1] if matrix.ndim else 1)
    left, right = (np.cos(np.arange(n) ** 2.0).astype("float32") for n in matrix.shape)
    rounding = _ROUNDING_OF_BFLOAT16 if weight.dtype == "bfloat16" else _ROUNDING
    return float(left @ matrix @ right), rounding * float(np.linalg.norm(matrix))
