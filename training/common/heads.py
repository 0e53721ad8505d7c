"""The last stage of the Imagenette recipes: refit the head, so that its explanations point well.

A network that only ever sees whole pictures may put its evidence against the absent classes in
one place, such as the top edge, and let faint evidence for them stand everywhere else. Beside
another picture, that reads as evidence for the wrong thing. So the head alone is trained again,
with a penalty wherever a place does not speak against an absent class, and another for leaving
its former answers.
"""

from typing import Any, NamedTuple

import hxzoo  # before keras, to choose the backend

# isort: split
import keras
import numpy as np
from keras import ops

from hxzoo.data import Augment
from hxzoo.graph import rebuilt

IMAGES, STEPS, BATCH, RATE = 800, 600, 48, 3e-3
OFF_TARGET, LOYALTY = 0.001, 1.5
SUMMARY = f"a refit of the head on {2 * IMAGES:,} training images"

_HARD = Augment(min_area=0.1, transforms=1, jitter=0.2)  # so that some answers are in doubt


class Penalty(NamedTuple):
    """A place pays `weight` for each logit by which an absent class lies above −`margin`."""

    margin: float = 1
    weight: float = 0.2


def feature_maps(model: Any, dataset: Any) -> tuple[np.ndarray, np.ndarray]:
    """The maps and labels of `IMAGES` cells of 2×2 grids, then of as many augmented pictures."""
    order = np.random.default_rng(0).permutation(dataset.num_examples)[: 2 * IMAGES]
    count, side = len(order) // 8 * 4, model.image_size[0]
    dataset = model.align(dataset)
    plain, rest = dataset.take(order[:count]), dataset.take(order[count:])
    rest = hxzoo.data.Dataset(rest.source, model.image_size, count, _HARD)
    images = np.concatenate(list(plain.images()))
    grids = images.reshape(-1, 2, 2, side, side, 3).swapaxes(2, 3)
    backbone = rebuilt(model, image_size=2 * side).backbone
    whole = backbone.predict(grids.reshape(-1, 2 * side, 2 * side, 3), 4, verbose=0)
    backbone = model.backbone
    alone = np.concatenate([backbone.predict(images, 16, verbose=0) for images in rest.images()])
    cells = whole.reshape(-1, 2, alone.shape[1], 2, *alone.shape[2:]).swapaxes(2, 3)
    features = np.concatenate([cells.reshape(-1, *alone.shape[1:]), alone])
    return features, np.concatenate([plain.labels, rest.labels])


def refit(model: Any, features: np.ndarray, labels: np.ndarray, penalty: Penalty) -> None:
    """Train the head of `model`, in place, on the results of `feature_maps`."""
    conv, last = model.head.conv, model.head.logits
    kernel = conv.components.numpy()
    conv.components.assign(kernel / np.linalg.norm(kernel, axis=2))  # the scale that RATE is for
    head = keras.Sequential([keras.Input(features.shape[1:]), conv])
    factor = last.factor
    before = last(head.predict(features, verbose=0).mean(axis=(1, 2)))
    crossentropy = hxzoo.models.SigmoidCrossentropy(OFF_TARGET)

    def loss(targets: Any, evidence: Any) -> Any:
        rows, before = targets[:, 0], targets[:, 1]
        logits = last(ops.mean(evidence, (1, 2)))
        stray = ops.relu(evidence * factor + penalty.margin) * (1 - rows[:, None, None])
        moved = ops.categorical_crossentropy(ops.softmax(before), logits, from_logits=True)
        return crossentropy(rows, logits) + penalty.weight * ops.mean(stray) + LOYALTY * moved

    rate = keras.optimizers.schedules.CosineDecay(RATE, STEPS)
    head.compile(keras.optimizers.Adam(rate), loss, jit_compile=False)
    targets = np.stack([np.eye(model.num_classes)[labels], ops.convert_to_numpy(before)], axis=1)
    for rows in np.random.default_rng(0).integers(len(labels), size=(STEPS, BATCH)):
        head.train_on_batch(features[rows], targets[rows].astype("float32"))
