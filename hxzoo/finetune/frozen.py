"""A frozen backbone gives an unchanged image the same map in every epoch: compute it once."""

import math
from dataclasses import replace

import keras
import numpy as np
from keras import ops

from hxzoo import data
from hxzoo.backend import private
from hxzoo.finetune.examples import Examples
from hxzoo.graph.inference import compiled
from hxzoo.graph.walk import tap
from hxzoo.typing import Tensor

_MOST_BYTES = 2**30


def keeps_maps(model: keras.Model, *parts: Examples) -> bool:
    """Whether the head may train on stored maps of these examples, which are not augmented."""
    shape = model.backbone.outputs[0].shape[1:]
    own_code = not type(model).__module__.startswith("hxzoo")  # its loss may look at the images
    if model.backbone.trainable or own_code or private.random_states(model):
        return False
    if not all(shape) or shape[-1] == 3 or keras.distribution.distribution():
        return False
    if any(part.labels is None or part.weights is not None for part in parts):
        return False
    return 4 * math.prod(shape) * sum(len(part.dataset().source) for part in parts) <= _MOST_BYTES


def with_maps(model: keras.Model, examples: Examples, verbose: object) -> Examples:
    """The examples with the backbone's feature maps (B, h, w, C), and the head's features."""

    def both(images: Tensor) -> list[Tensor]:
        maps = tap(model.backbone, ops.cast(images, "float32"))
        return [maps, model.head.features(maps, images)]

    run = compiled(model, "frozen", both)
    maps, features = model.passes(run, examples.x, None, "Computing features" if verbose else None)
    return replace(examples, maps=maps, features=features)


class MapBatches(keras.utils.PyDataset):
    """The batches of `dataset`, with each image's map in its place."""

    def __init__(self, dataset: data.Dataset, maps: Tensor) -> None:
        super().__init__(workers=0)
        self.dataset, self.maps = dataset, maps

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        rows = self.dataset.rows(index)
        return self.maps[rows], np.asarray(self.dataset.labels)[rows]
