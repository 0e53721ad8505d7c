"""A start for a new head, where a `fit` is too short to train it."""

from typing import Any

import keras
import numpy as np

from hxzoo import data
from hxzoo.models.frozen import Frozen, in_passes, pass_size
from hxzoo.models.objective import SigmoidCrossentropy
from hxzoo.optimizers.muon import Annealing, Muon

STEPS = 200
"""About what a random B-cos head needs: its cosines start near zero, and so do its gradients."""

_BATCH, _RATE, _MOST_IMAGES = 32, 0.1, 512


def train_head(model: Any, dataset: data.Dataset, class_weight: dict[int, float] | None) -> None:
    """Train a classifier's head alone, on feature maps that are computed once."""
    rng = np.random.default_rng(0)
    sample = dataset.take(rng.permutation(dataset.num_examples)[:_MOST_IMAGES])
    sample = sample.for_inference(model.image_size)
    run = Frozen.of(model).compile("features", lambda x: model.backbone(x, training=False))
    features = np.concatenate(
        [
            results[0]
            for images in sample.images()
            for _, results in in_passes(run, pass_size(images.shape[1:3]), images)
        ]
    )
    labels = np.asarray(sample.labels)
    head = keras.Sequential([keras.Input(features.shape[1:]), *model.layers[-3:]])
    head.compile(Muon(_RATE), SigmoidCrossentropy())
    classes = labels if labels.ndim == 1 else labels.argmax(axis=1)
    weights = np.array([(class_weight or {}).get(c, 1) for c in classes], "float32")
    rows = rng.integers(len(labels), size=(STEPS, _BATCH))
    head.fit(
        ((features[batch], labels[batch], weights[batch]) for batch in rows),
        steps_per_epoch=STEPS,
        callbacks=[Annealing()],
        shuffle=False,
        verbose=0,
    )
