"""A new head's first weights, in closed form.

Gradient steps are slow to train a random B-cos head: its cosines start near zero, and so do its
gradients. And a backbone's features may be too faint for any head of unit norm to answer firmly.
So the head is initialised by a ridge regression, under the gain that suits it best.
"""

import itertools
from collections.abc import Iterable, Iterator

import keras
import numpy as np
import scipy  # whose parts load when they are first used
from keras import ops

from hxzoo import data
from hxzoo.backend.hooks import to_numpy
from hxzoo.data import distribution
from hxzoo.data.images import Size
from hxzoo.data.labels import as_labels, as_rows, first_class
from hxzoo.finetune.objective import SigmoidCrossentropy
from hxzoo.graph.inference import compiled
from hxzoo.ops import epsilon

IMAGES = 1024
"""The most that it looks at."""

_RIDGE = 0.3  # of the features' mean power
_GAINS = (1, 64)
_MAPS = 256  # whole feature maps that are kept, to find the gain
_BATCH = 32

Batch = tuple[np.ndarray, np.ndarray]


def choose(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Examples that take the classes in turn, and how many examples each stands for."""
    classes = _classes(labels)
    order = np.random.default_rng(0).permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    turns = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    chosen = order[np.argsort(turns, kind="stable")][:IMAGES]
    stands_for = (
        np.bincount(classes)[classes[chosen]] / np.bincount(classes[chosen])[classes[chosen]]
    )
    return chosen, stands_for


def sample(dataset: data.Dataset, size: Size | None) -> tuple[Iterator[Batch], np.ndarray]:
    """Batches of the examples that `choose` gives, and its weights."""
    chosen, stands_for = choose(np.asarray(dataset.labels))
    source, size = dataset.source.take(chosen), dataset.image_size or size
    return iter(data.Dataset(source, size, _BATCH, workers=dataset.threads)), stands_for


def feature_maps(model: keras.Model, batches: Iterable[Batch]) -> Iterator[Batch]:
    """The batches, with the backbone's maps for images, and the norms as in the steps to come."""
    adapt = model.adapt_norms
    run = compiled(model, ("maps", adapt), lambda x: model.backbone(x, training=adapt))
    for images, labels in batches:
        with distribution.alone():
            maps = to_numpy(run(images))
        yield maps, labels


def initialise(
    model: keras.Model,
    batches: Iterable[Batch],
    weights: np.ndarray,
    class_weight: dict[int, float] | None,
) -> None:
    """Set the head of a classifier from batches of (maps, labels), with a weight an example."""
    maps: list[np.ndarray] = []
    means, targets = [], []
    for found, labels in batches:
        means.append(found.mean(axis=(1, 2), dtype="float64"))
        maps += list(found[: max(_MAPS - len(maps), 0)])
        targets.append(as_rows(as_labels(labels, model.num_classes), model.num_classes))
    x, rows = np.concatenate(means), np.concatenate(targets)
    weights = weights * np.array([(class_weight or {}).get(c, 1) for c in _classes(rows)])
    if not np.isfinite(x).all() or not weights.sum() > 0:  # `fit` reports these itself
        return
    conv, last = model.head.conv, model.head.logits
    kernel = _ridge(x, 2 * rows - 1, weights / weights.sum())
    if hasattr(conv, "max_out"):
        kernel = np.repeat(
            kernel / (scipy.linalg.norm(kernel, axis=0) + epsilon.DIVISOR), conv.max_out, 1
        )
    conv.components.assign(np.reshape(kernel, conv.components.shape))

    with distribution.alone():
        alike = (np.stack(list(group)) for _, group in itertools.groupby(maps, np.shape))
        evidence = np.concatenate([to_numpy(conv(group)).mean(axis=(1, 2)) for group in alike])
        loss, kept = SigmoidCrossentropy(), slice(len(evidence))

        def error(log_gain: float) -> float:
            logits = evidence * np.exp(log_gain) / last.temperature + last.bias
            return float(ops.convert_to_numpy(loss(rows[kept], logits, weights[kept])))

        best = scipy.optimize.minimize_scalar(error, bounds=np.log(_GAINS), options={"xatol": 0.01})
    if last.gain is not None:
        last.gain.assign(np.exp(best.x))


def _classes(labels: np.ndarray) -> np.ndarray:
    """Each example's `first_class`. One logit tells two classes."""
    return (labels[:, 0] >= 0.5).astype(int) if labels.shape[1:] == (1,) else first_class(labels)


def _ridge(x: np.ndarray, targets: np.ndarray, shares: np.ndarray) -> np.ndarray:
    gram = (x.T * shares) @ x
    ridge = (_RIDGE * np.trace(gram) / len(gram) + epsilon.DIVISOR) * np.eye(len(gram))
    return scipy.linalg.solve(gram + ridge, (x.T * shares) @ targets, assume_a="pos")
