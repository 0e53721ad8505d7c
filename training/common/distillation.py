"""Train a network to match an original's last feature map and answers, and align it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hxzoo  # before keras, to choose the backend

# isort: split
import keras
import numpy as np
from keras import ops

from hxzoo.finetune.compiling import stem_weights
from hxzoo.models.checkpoints import fit_resumably
from hxzoo.optimizers import Annealing, Muon

AUGMENT = hxzoo.data.Augment(min_area=0.2, jitter=0.25)
EPOCH = 50
_EXPLAINED, _IMAGEN_REPEATS, _DIVERGENCE = 3 / 16, 5, 0.3


@dataclass(frozen=True)
class Distillation:
    """A run of `epochs` of `EPOCH` steps.

    Attributes:
        alignment: the weight of that loss, by the epoch from which it holds. The pictures take
            shape early, and a smaller weight then leaves more room for accuracy.
        per_class: the most photos that a class gives.
    """

    epochs: int
    learning_rate: float
    alignment: Mapping[int, float]
    side: int = 160
    batch_size: int = 32
    per_class: int = 80

    def summary(self, photos: str = "broad photos") -> str:
        weights = (f"{w} from step {epoch * EPOCH}" for epoch, w in self.alignment.items())
        return (
            f"{self.epochs * EPOCH:,} steps of {self.batch_size} {photos} at "
            f"{self.side} px, with Muon at {self.learning_rate}, which match the original's last "
            f"feature map and its answers under an alignment loss of {' and '.join(weights)}"
        )

    def run(
        self, model: Any, original: Any, photos: list[Path], folder: Path, channels: Any = None
    ) -> None:
        """Train the backbone of `model` in place. Its head and its norms' statistics stay.

        Where the last feature maps differ in width, `channels` has the original's for each of ours.
        """
        model.head.conv.trainable = original.trainable = False
        pair, batches = _Pair(model, original, channels), _Batches(photos, self)

        def begin(epoch: int, logs: Any) -> None:
            batches.first = epoch * EPOCH
            pair.alignment.assign(self.alignment[max(e for e in self.alignment if e <= epoch)])

        muon = Muon(self.learning_rate, rates={"stem": 0.2, "algebra|gamma": 0.3})
        muon.precision = model.head.conv.compute_dtype
        muon.set_places(stem=stem_weights(model))
        pair.compile(muon, lambda _, loss: loss)
        fit_resumably(
            pair,
            batches,
            epochs=self.epochs,
            folder=folder,
            settings={"recipe": self.summary(), "photos": len(photos)},
            every=30,
            callbacks=[Annealing(), keras.callbacks.LambdaCallback(on_epoch_begin=begin)],
            shuffle=False,
            verbose=2,
        )
        model.head.conv.trainable = True


def broad_photos(data: Path, per_class: int = 0) -> tuple[list[Path], list[Path]]:
    """Photos to train on, and a fifth of imagen on which to choose settings.

    imagen is the nearest to ImageNet, so it is repeated.
    """
    imagen = sorted((data / "imagen").glob("*.jpg"))
    classes = [*(data / "101_ObjectCategories").iterdir(), *(data / "imagenette/train").iterdir()]
    photos = [photo for name in sorted(classes) for photo in sorted(name.iterdir())[:per_class]]
    photos += [photo for index, photo in enumerate(imagen) if index % 5] * _IMAGEN_REPEATS
    return [photo for photo in photos if photo.suffix], imagen[::5]


class _Batches(keras.utils.PyDataset):
    """`EPOCH` batches at a time, of an endless run through the photos."""

    def __init__(self, photos: list[Path], stage: Distillation) -> None:
        super().__init__(workers=0)
        labelled = hxzoo.data.load((photos, np.arange(len(photos)) % 2), augment=AUGMENT)
        self.photos = labelled.cached().for_training((stage.side, stage.side), stage.batch_size)
        self.first = 0

    def __len__(self) -> int:
        return EPOCH

    def __getitem__(self, index: int) -> Any:
        turn, index = divmod(self.first + index, len(self.photos) - 1)
        self.photos.set_epoch(turn)
        return self.photos[index]


class _Pair(keras.Model):
    """Images -> the loss of each."""

    def __init__(self, student: Any, original: Any, channels: Any) -> None:
        super().__init__()
        self.student, self.original, self.channels = student, original, channels
        self.alignment = self.add_weight(shape=(), initializer="zeros", trainable=False)
        self.built = True

    def train_step(self, *args: Any) -> Any:
        with hxzoo.layers.mode.using(kernels={}):
            return super().train_step(*args)

    def call(self, images: Any) -> Any:
        models = self.student, self.original
        given, wanted = (model.backbone(images, training=False) for model in models)
        ours, theirs = (
            ops.log_softmax(m.head(x)) for m, x in zip(models, (given, wanted), strict=True)
        )
        if self.channels is not None:
            wanted = ops.take(wanted, self.channels, axis=-1)
        pooled = [ops.mean(maps, (1, 2), keepdims=True) for maps in (given, wanted)]
        loss = _error(given, wanted) + _error(*pooled)
        loss += _DIVERGENCE * ops.sum(ops.exp(theirs) * (theirs - ours), axis=1)
        first = slice(math.ceil(_EXPLAINED * images.shape[0]))
        classes = ops.argmax(theirs[first], axis=1)
        why = hxzoo.differentiable_explanation(
            self.student, images[first], classes, through_factors=False
        )
        misalignment = ops.mean(hxzoo.finetune.misalignment(why.weights, why.encoded))
        return (loss + self.alignment * misalignment)[:, None]


def _error(given: Any, wanted: Any) -> Any:
    return ops.mean(ops.square(given - wanted), (1, 2, 3)) / ops.mean(ops.square(wanted))
