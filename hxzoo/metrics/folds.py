"""Cross-validation: every image is answered by a model that never saw its group."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hxzoo.data import Dataset
from hxzoo.metrics.answers import Predictions, beside, own_columns
from hxzoo.metrics.probing import labelled
from hxzoo.models import Classifier
from hxzoo.models.reliability import Assessment
from hxzoo.typing import Images


def cross_validate(
    build: Callable[[], Classifier],
    images: Images,
    folds: int = 5,
    validation_split: float = 0.2,
    **options: Any,
) -> Predictions:
    """Fit a new model for each of `folds` grouped, stratified folds, and predict out of fold.

    Args:
        build: returns a new, unfitted classifier each time that it is called.
        folds: at least 2.
        validation_split: the share of each fold's training images that calibrates its model and
            sets its operating point. The fold's own images have no part in either.
        **options: those of `fit`.

    Returns:
        Each image's answer from the model that did not see it.

    Raises:
        ValueError: if `build` gives the same weights twice, or there are fewer groups than folds.

    Examples:
        >>> build = lambda: hxzoo.models.ResNet(num_classes=2, image_size=16, widths=(8,))
        >>> print(hxzoo.metrics.cross_validate(build, "scans.csv", folds=2).scores())
    """
    seen: list[object] = []

    def fitted(fold: int, train: Dataset, validation: Dataset | None) -> Classifier:
        model = build()
        if any(model.weights[0] is weight for weight in seen):
            raise ValueError(
                "`build` must make a new model for each fold. This one shares its weights with an "
                "earlier fold's, and so has been trained on the images that it would be tested on."
            )
        seen.append(model.weights[0])
        model.fit(train, validation_data=validation, **options)
        return model

    return out_of_fold(fitted, images, folds, validation_split)


def out_of_fold(
    fitted: Callable[[int, Dataset, Dataset | None], Classifier],
    images: Images,
    folds: int = 5,
    validation_split: float = 0.2,
) -> Predictions:
    """`cross_validate`, with a function of your own from (fold, train, validation) to a model.

    The result's table has a column "fold", which counts from 1.

    The other arguments are those of `cross_validate`.

    Args:
        fitted: returns a model that is trained on those two datasets.
    """
    given = labelled(images)
    dataset = copy.copy(given)
    dataset.source = replace(given.source, indices=None)  # so that its parts count from its start
    pairs = dataset.folds(folds)
    plans = [with_validation(rest, validation_split) for rest, _ in pairs]
    parts = []
    for number, (plan, (_, held_out)) in enumerate(zip(plans, pairs, strict=True), 1):
        model = fitted(number, *plan)
        parts.append(model.assess(held_out))
    order = np.argsort(np.concatenate([held_out.indices for _, held_out in pairs]))

    def joined(arrays: Any) -> Any:
        return None if any(array is None for array in arrays) else np.concatenate(arrays)[order]

    logits, probabilities, decisions, unfamiliar, calibrated, notes = zip(*parts, strict=True)
    arrays = map(joined, (logits, probabilities, decisions, unfamiliar))
    found = Assessment(*arrays, all(calibrated), tuple(dict.fromkeys(sum(notes, ()))))  # type: ignore[call-arg]
    numbers = joined([[k] * held_out.num_examples for k, (_, held_out) in enumerate(pairs, 1)])
    dataset = model.align(given)
    columns = beside(own_columns(dataset), {"fold": numbers.tolist()})
    return Predictions(dataset, model.class_names, found, columns)


def with_validation(dataset: Dataset, share: float) -> tuple[Dataset, Dataset | None]:
    """`hold_out`, of up to half where the share would be less than a group for each class."""
    if not share:
        return dataset, None
    groups = dataset.num_examples if dataset.groups is None else len(np.unique(dataset.groups))
    return dataset.hold_out(max(share, min(dataset.num_classes / groups, 0.5)))
