"""The second stage of a backbone: match the original on broad photos, with aligned explanations."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hxzoo  # before keras, to choose the backend

# isort: split
import keras
import numpy as np
from keras import ops

from hxzoo.models.checkpoints import fit_resumably
from hxzoo.optimizers import Annealing, Muon

AUGMENT = hxzoo.data.Augment(min_area=0.2, jitter=0.25)
BATCH, EXPLAINED, EPOCH = 32, 6, 50
_PER_CLASS, _IMAGEN_REPEATS, _DIVERGENCE = 80, 5, 0.3


@dataclass(frozen=True)
class Distillation:
    """A run of `epochs` of `EPOCH` steps.

    Attributes:
        alignment: the weight of that loss, by the epoch from which it holds. The pictures take
            shape early, and a smaller weight then leaves more room for accuracy.
    """

    epochs: int
    learning_rate: float
    alignment: Mapping[int, float]
    side: int = 160

    def summary(self) -> str:
        weights = (f"{w} from step {epoch * EPOCH}" for epoch, w in self.alignment.items())
        return (
            f"{self.epochs * EPOCH:,} steps of {BATCH} broad photos at {self.side} px, with Muon "
            f"at {self.learning_rate}, which match the original's last feature map and its "
            f"answers under an alignment loss of {' and '.join(weights)}"
        )

    def run(
        self, model: Any, original: Any, photos: list[Path], folder: Path, watcher: Any
    ) -> None:
        """Train the backbone of `model` in place. Its head and its norms' statistics stay."""
        model.head.conv.trainable = original.trainable = False
        pair = _Pair(model, original)

        def weigh(epoch: int, logs: Any) -> None:
            pair.alignment = self.alignment[max(e for e in self.alignment if e <= epoch)]
            pair.make_train_function(force=True)

        muon = Muon(self.learning_rate, rates={"stem": 0.2, "algebra|gamma": 0.3})
        muon.set_places(stem=model.get_layer("stem_conv").weights + model.get_layer("bn1").weights)
        pair.compile(muon, lambda _, loss: loss)
        fit_resumably(
            pair,
            _Batches(photos, self.side, muon),
            epochs=self.epochs,
            folder=folder,
            settings={"recipe": self.summary(), "photos": len(photos)},
            callbacks=[Annealing(), keras.callbacks.LambdaCallback(on_epoch_begin=weigh), watcher],
            shuffle=False,
            verbose=2,
        )
        model.head.conv.trainable = True


def broad_photos(data: Path) -> tuple[list[Path], list[Path]]:
    """Photos to train on, and a fifth of imagen on which to choose settings.

    No class gives more than `_PER_CLASS`. imagen is the nearest to ImageNet, so it is repeated.
    """
    imagen = sorted((data / "imagen").glob("*.jpg"))
    classes = [*(data / "101_ObjectCategories").iterdir(), *(data / "imagenette/train").iterdir()]
    photos = [photo for name in sorted(classes) for photo in sorted(name.iterdir())[:_PER_CLASS]]
    photos += [photo for index, photo in enumerate(imagen) if index % 5] * _IMAGEN_REPEATS
    return [photo for photo in photos if photo.suffix], imagen[::5]


class _Batches(keras.utils.PyDataset):
    """`EPOCH` batches at a time, of an endless run through the photos."""

    def __init__(self, photos: list[Path], side: int, optimizer: Any) -> None:
        super().__init__(workers=0)
        self.optimizer = optimizer  # whose count of steps a checkpoint keeps
        labelled = (photos, np.arange(len(photos)) % 2)
        self.photos = hxzoo.data.load(labelled, augment=AUGMENT).for_training((side, side), BATCH)

    def __len__(self) -> int:
        return EPOCH

    def __getitem__(self, index: int) -> Any:
        start = int(self.optimizer.iterations.numpy()) // EPOCH * EPOCH
        turn, index = divmod(start + index, len(self.photos) - 1)
        self.photos.set_epoch(turn)
        return self.photos[index]


class _Pair(keras.Model):
    """Images -> the loss of each."""

    def __init__(self, student: Any, original: Any) -> None:
        super().__init__()
        self.student, self.original, self.alignment, self.built = student, original, 0.0, True

    def call(self, images: Any) -> Any:
        models = self.student, self.original
        given, wanted = (model.backbone(images, training=False) for model in models)
        pooled = [ops.mean(maps, (1, 2), keepdims=True) for maps in (given, wanted)]
        ours, theirs = (ops.log_softmax(m.head(x)) for m, x in zip(models, pooled, strict=True))
        loss = _error(given, wanted) + _error(*pooled)
        loss += _DIVERGENCE * ops.sum(ops.exp(theirs) * (theirs - ours), axis=1)
        classes = ops.argmax(theirs[:EXPLAINED], axis=1)
        why = hxzoo.differentiable_explanation(
            self.student, images[:EXPLAINED], classes, through_factors=False
        )
        misalignment = ops.mean(hxzoo.finetune.misalignment(why.weights, why.encoded))
        return (loss + self.alignment * misalignment)[:, None]


def _error(given: Any, wanted: Any) -> Any:
    return ops.mean(ops.square(given - wanted), (1, 2, 3)) / ops.mean(ops.square(wanted))
