"""The passes over images from which a classifier's `Reliability` is made."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import keras
import numpy as np

from hxzoo.backend.hooks import to_numpy
from hxzoo.data import inputs, kinds
from hxzoo.data.labels import as_labels, as_rows
from hxzoo.finetune.examples import Examples
from hxzoo.finetune.fitting import Run
from hxzoo.graph.inference import compiled, in_passes
from hxzoo.models.calibration import Calibration, OperatingPoint
from hxzoo.models.familiarity import LEAST_IMAGES, Familiarity
from hxzoo.models.reliability import OUTDATED, Assessment, Reliability, Sensitivity, goals_of
from hxzoo.typing import Images

if TYPE_CHECKING:
    from hxzoo.models.classifier import Classifier

TRAINING_IMAGES, VALIDATION_IMAGES = 512, 2048
"""The most that `fit` measures. An operating point takes all validation images."""


class Outputs(NamedTuple):
    logits: np.ndarray
    features: np.ndarray
    labels: np.ndarray | None = None


def logits_and_features(
    model: "Classifier", images: Images, description: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The logits (B, N), and the features of `Head.tap`."""
    model.check_recovered("assessed")
    run = compiled(model, "assess", lambda batch: list(model.head.tap(model, batch)))
    logits, features = model.passes(run, images, None, description)
    return logits, features


def assessed(model: "Classifier", images: Images, needs: str) -> Assessment:
    """`model.assess`, unless the part that it `needs` is outdated, or is a missing familiarity."""
    reliability = model.reliability
    if reliability.outdated and getattr(model.stored_reliability, needs):
        raise ValueError(f"{OUTDATED} Call `calibrate` and `fit_familiarity` again, or `fit`.")
    if needs == "familiarity" and not reliability.familiarity:
        raise ValueError(
            "This model has no test for unfamiliar images. `fit` makes one from at least "
            f"{LEAST_IMAGES} images, and so does `model.fit_familiarity(training_images)`."
        )
    return reliability.assess(*model.logits_and_features(images), model.exclusive)


def goals(model: "Classifier", sensitivity: Sensitivity | None = None) -> dict[int, float]:
    """Those given, or else the recipe's, or else those of the model's last operating point."""
    wanted = model.recipe.sensitivity if sensitivity is None else sensitivity
    if wanted is None and (point := model.stored_reliability.operating_point):
        return dict(zip(point.classes, point.sensitivities, strict=True))
    return goals_of(wanted or None, model.class_names, model.exclusive)


def calibrated(model: "Classifier", images: Images, sensitivity: Sensitivity | None) -> Reliability:
    """The model's reliability, with a new calibration and operating point."""
    wanted, dataset = goals(model, sensitivity), model.align(images)
    if dataset.labels is None:
        raise ValueError("Calibration needs labelled images that the model was not trained on.")
    return _with_calibration(
        model, model.reliability, outputs_of(model, Examples(dataset)), wanted, True
    )


def familiarised(model: "Classifier", images: Images, held_out: Images | None) -> Reliability:
    """The model's reliability, with a new familiarity."""
    train, held = outputs_of(model, Examples(inputs.as_dataset(images)), TRAINING_IMAGES), None
    if held_out is not None:
        held = outputs_of(model, Examples(inputs.as_dataset(held_out)), VALIDATION_IMAGES)
    kept = model.reliability
    return Reliability.of(
        model, kept.calibration, kept.operating_point, _familiarity(model, train, held)
    )


def _with_calibration(
    model: "Classifier", base: Reliability, held: Outputs, wanted: dict[int, float], scale: bool
) -> Reliability:
    """`base`, with a calibration if `scale`, and with an operating point for what is `wanted`."""
    labels = as_labels(held.labels, model.num_classes)
    calibration = Calibration.fit(held.logits, labels, model.exclusive) if scale else None
    base = Reliability.of(model, calibration, None, base.familiarity)
    probabilities = base.assess(held.logits, None, model.exclusive).probabilities
    point = OperatingPoint.choose(probabilities, labels, wanted) if wanted else None
    return replace(base, operating_point=point)


def _familiarity(model: "Classifier", train: Outputs, held: Outputs | None) -> Familiarity:
    classes = train.logits.argmax(axis=1) if model.num_classes > 1 else train.logits[:, 0] > 0
    return Familiarity.fit(train.features, classes, held.features if held else None)


def outputs_of(model: "Classifier", examples: Examples, limit: int | None = None) -> Outputs:
    """Of a seeded sample of a dataset or of arrays, or of the start of a stream."""
    if (maps := examples.maps) is not None and examples.features is not None:
        rows = _sampled(np.arange(len(maps)), limit)
        [logits] = in_passes(compiled(model, "head", lambda x: model.head(x)), maps[rows])
        return Outputs(logits, examples.features[rows], np.asarray(examples.labels)[rows])
    if examples.is_dataset:
        part = examples.x.take(_sampled(np.arange(examples.x.num_examples), limit))
        return Outputs(*logits_and_features(model, part), part.labels)
    if examples.y is not None:
        weights = np.ones(len(examples.y)) if examples.weights is None else examples.weights
        rows = _sampled(np.flatnonzero(weights.reshape(len(weights), -1).any(axis=1)), limit)
        return Outputs(*logits_and_features(model, examples.x[rows]), examples.y[rows])
    parts, count = [], 0
    for batch in examples.x:
        images, labels, _ = keras.utils.unpack_x_y_sample_weight(batch)
        parts.append((*logits_and_features(model, images), to_numpy(labels).copy()))
        if limit and (count := count + len(labels)) >= limit:
            break
    return Outputs(*map(np.concatenate, zip(*parts, strict=True)))


def _sampled(rows: np.ndarray, limit: int | None) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(rows)[:limit])


class AfterFit:
    """The last step of a `fit`. Made before it, so that a goal which cannot be met fails early."""

    def __init__(self, model: "Classifier", run: Run) -> None:
        self.model, self.wanted = model, goals(model)
        if self.wanted and run.held_out is None and model.recipe.sensitivity:
            raise ValueError(
                "`recipe.sensitivity` is reached on validation images. Pass `validation_data` or "
                "`validation_split`."
            )
        if run.held_out and run.held_out.labels is not None:
            counts = (as_rows(run.held_out.labels, model.num_classes) >= 0.5).mean(axis=0)
            if lacking := [model.class_names[n] for n in self.wanted if counts[n] in (0, 1)]:
                raise ValueError(
                    f"An operating point needs validation images with {lacking}, and without."
                )
        recipe, self.train, self.held_out = model.recipe, None, None
        if recipe.familiarity:
            self.train = _kept(run.train, run.options, "x")
        if run.held_out and (recipe.calibrate or recipe.familiarity or self.wanted):
            self.held_out = _kept(run.held_out, run.options, "validation_data")

    def __call__(self) -> Reliability:
        model, found = self.model, Reliability()
        endless = self.held_out is not None and kinds.is_endless(self.held_out.x)
        limit = None if self.wanted and not endless else VALIDATION_IMAGES
        held = None if self.held_out is None else outputs_of(model, self.held_out, limit)
        train = None if self.train is None else outputs_of(model, self.train, TRAINING_IMAGES)
        if not all(np.isfinite(part.logits).all() for part in (train, held) if part):
            return found
        if train and len(train.logits) >= LEAST_IMAGES:
            found = Reliability.of(model, familiarity=_familiarity(model, train, held))
        if held and len(np.unique(np.asarray(held.labels), axis=0)) > 1:
            found = _with_calibration(model, found, held, self.wanted, model.recipe.calibrate)
        elif self.wanted:
            warnings.warn(
                "The operating point was that of the former weights, and is gone. Choose a new "
                "one with `model.calibrate(validation_images, sensitivity=...)`.",
                stacklevel=3,
            )
        return found


def _kept(examples: Examples, options: dict[str, Any], name: str) -> Examples:
    """The examples, in a form that can be read after Keras has. A generator's first are held."""
    if not isinstance(options[name], Iterator):
        return examples
    options[name], first = inputs.peek(options[name], TRAINING_IMAGES)
    return Examples(first)
