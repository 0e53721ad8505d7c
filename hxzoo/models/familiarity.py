"""Whether an image is like those that a model was trained on."""

import math
from dataclasses import dataclass, replace

import numpy as np

LEAST_IMAGES = 10
_FALSE_ALARMS = 0.02
_DIRECTIONS, _FOLDS = 32, 5
_SMALLEST_CLASS = 5  # the centre of fewer images would say too much of each
_DECIMALS, _LEAST_VARIANCE = 6, 1e-9


@dataclass(frozen=True, repr=False)
class Familiarity:
    """The Mahalanobis distance of an image's pooled features from the nearest class's centre.

    Features are scaled to unit length. Their covariance is kept in full along its main directions,
    and as one variance across them. It holds statistics of many images, and nothing of any one.

    Attributes:
        mean: (C,), of the features.
        directions: (K, C), their principal directions.
        whitening: (K, K), which gives the classes unit variance along those.
        centres: (classes, K), whitened.
        variance: that of any other direction.
        threshold: the distance that 2% of familiar images exceed.
        images: how many it was fitted on.
    """

    mean: list[float]
    directions: list[list[float]]
    whitening: list[list[float]]
    centres: list[list[float]]
    variance: float
    threshold: float
    images: int

    def __repr__(self) -> str:
        return f"<Familiarity of {self.images} images, with a threshold of {self.threshold:.3g}>"

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Whether each row of features (B, C) is unfamiliar. One that is not finite is."""
        return ~(self.distances(features) <= self.threshold)

    def distances(self, features: np.ndarray) -> np.ndarray:
        """The squared distance (B,) for each dimension, which is about 1 for a familiar image.

        Args:
            features: the pooled features (B, C) of some images.
        """
        x, directions = _unit(features) - self.mean, np.array(self.directions)
        along, centres = x @ directions.T, np.array(self.centres)
        across = np.sum((x - along @ directions) ** 2, axis=1) / self.variance
        along = along @ np.transpose(self.whitening)
        nearest = np.min(np.sum(centres**2, axis=1) - 2 * along @ centres.T, axis=1)
        return (np.sum(along**2, axis=1) + nearest + across) / x.shape[1]

    @staticmethod
    def fit(
        features: np.ndarray, classes: np.ndarray, held_out: np.ndarray | None = None
    ) -> "Familiarity":
        """From the `features` (B, C) of training images, and the `classes` (B,) given to them.

        The threshold passes 98% of them, each measured by a fit that left it out, and also 98% of
        the features `held_out`, which are of other familiar images.

        Raises:
            ValueError: on fewer than ten images, or features that are not finite.
        """
        if len(features) < LEAST_IMAGES or not np.isfinite(features).all():
            raise ValueError(
                f"Familiarity needs the finite features of at least {LEAST_IMAGES} images. "
                f"Received: {len(features)}"
            )
        folds = np.arange(len(features)) % _FOLDS
        unseen = [
            _described(features[folds != k], classes[folds != k]).distances(features[folds == k])
            for k in range(_FOLDS)
        ]
        whole, threshold = _described(features, classes), _bound(np.concatenate(unseen))
        if held_out is not None:
            threshold = max(threshold, _bound(whole.distances(held_out)))
        return replace(whole, threshold=threshold)


def _unit(features: np.ndarray) -> np.ndarray:
    features = np.asarray(features, "float64")
    lengths = np.linalg.norm(features, axis=1, keepdims=True)
    return features / np.where(lengths > 0, lengths, 1)


def _described(features: np.ndarray, classes: np.ndarray) -> Familiarity:
    x = _unit(features)
    (count, width), mean = x.shape, x.mean(axis=0).round(_DECIMALS)
    kept = max(min(_DIRECTIONS, width // 2, count // 4), 1)
    directions = np.linalg.svd(x - mean, full_matrices=False)[2][:kept].round(_DECIMALS)
    along = (x - mean) @ directions.T
    variance = np.sum((x - mean - along @ directions) ** 2) / (count * max(width - kept, 1))
    variance = max(float(variance), _LEAST_VARIANCE)
    _, groups, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    centres = np.zeros((len(sizes), kept))  # a small class has the centre of all images
    for group in np.flatnonzero(sizes >= _SMALLEST_CLASS):
        centres[group] = along[groups == group].mean(axis=0)
    within = along - centres[groups]
    covariance = within.T @ within / count + variance * np.eye(kept)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).round(_DECIMALS)
    centres = np.unique(centres @ whitening.T, axis=0).round(_DECIMALS)
    lists = (array.tolist() for array in (mean, directions, whitening, centres))
    return Familiarity(*lists, variance, math.inf, count)  # type: ignore[call-arg]


def _bound(distances: np.ndarray) -> float:
    """The conformal quantile: a new image of the same kind exceeds it with the chance allowed."""
    rank = math.ceil((len(distances) + 1) * (1 - _FALSE_ALARMS))
    return float(np.sort(distances)[min(rank, len(distances)) - 1])
