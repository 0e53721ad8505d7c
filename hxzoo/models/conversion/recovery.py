"""Training a converted network to give the original's feature maps and logits, without labels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from keras import ops

from hxzoo import data
from hxzoo.data.augment import Augment
from hxzoo.finetune.compiling import stem_weights
from hxzoo.graph.inference import compiled
from hxzoo.models.checkpoints import fit_resumably
from hxzoo.models.classifier import Classifier
from hxzoo.models.conversion.building import Builder
from hxzoo.models.conversion.fading import FadingHead, FadingNorm
from hxzoo.ops import epsilon
from hxzoo.optimizers.muon import Annealing, Muon
from hxzoo.typing import Tensor

_FADE = 0.3  # the share of the steps over which the original's layers turn into ours
_INNER_STAGES = 3
_LOGIT_WEIGHT = 0.1
_SHORTEST_EPOCH = 100  # steps

# The original labels whatever it is shown, so pictures may be changed past recognition: the
# further they range, the more of what it knows carries over.
_AUGMENT = Augment(min_area=0.12, transforms=1, jitter=0.3, mix=0.4)
_SAME, _GREY = np.eye(3), np.full((3, 3), 1 / 3)
_SWAPS = [_SAME[order] for order in ([1, 2, 0], [2, 1, 0], [0, 2, 1])]
_RECOLOURINGS = np.array([*[_SAME] * 6, _GREY, *_SWAPS], "float32")


@dataclass(frozen=True)
class _Norms:
    """The student's norms, and a model that gives the original's outputs at their places."""

    probe: keras.Model
    layers: Mapping[str, FadingNorm]

    def calibrate(self, images: np.ndarray) -> None:
        """Have each norm, on batch statistics, give what the original gives on this data."""
        if self.probe is None:
            return

        def moments(images: Tensor) -> list[Tensor]:
            maps = keras.tree.flatten(self.probe(images, training=False))
            return [ops.stack(ops.moments(ops.cast(x, "float32"), (0, 1, 2))) for x in maps]

        found = compiled(self.probe, "moments", moments)(images)
        for norm, pair in zip(self.layers.values(), found, strict=True):
            mean, variance = ops.convert_to_numpy(pair)
            norm.calibrate(mean, np.sqrt(np.maximum(variance, 0)))


class Recovery(keras.Model):
    """Images -> how far the student's maps and logits are from the teacher's, for each."""

    def __init__(self, builder: Builder, target: Classifier) -> None:
        super().__init__(dtype="float32", name="recovery")
        fading, original = builder.fading(), builder.original()
        student, teacher = fading.network(), original.network()
        stages = builder.plan.stages()[-_INNER_STAGES - 1 :]
        models = []
        for maker, network in ((fading, student), (original, teacher)):
            outputs = {"maps": [network.maps[name] for name in stages]}
            if builder.plan.head is not None:
                outputs["logits"] = maker.logits(network.features, target)
            models.append(keras.Model(network.images, outputs))
        self.student, self.teacher = models
        self.teacher.trainable = False
        self.fade: Any = fading.fade
        self.step = self.add_weight((), "zeros", trainable=False, name="step")
        self.steps, self._narrow = 1, target.head.conv.compute_dtype == "bfloat16"
        normed = [teacher.maps[name] for name in student.norms]
        self._norms = _Norms(keras.Model(teacher.images, normed) if normed else None, student.norms)
        self.built = True

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        if training:
            self.step.assign_add(1)
            self.fade.share.assign(ops.minimum(self.step.value / (_FADE * self.steps), 1))
        turns = ops.arange(ops.shape(images)[0]) % len(_RECOLOURINGS)
        colours = ops.take(ops.convert_to_tensor(_RECOLOURINGS), turns, axis=0)
        images = ops.einsum("bhwc,bcd->bhwd", ops.cast(images, "float32"), colours)
        wanted = self.teacher(images, training=False)
        given = self.student(images, training=training)
        maps = zip(given["maps"], wanted["maps"], strict=True)
        *inner, last = ((ops.cast(x, "float32"), ops.cast(y, "float32")) for x, y in maps)
        loss = _error(*last) + _error(*(ops.mean(x, axis=(1, 2)) for x in last))
        guidance = ops.maximum(1 - self.step.value / self.steps, 0)  # only the end has to agree
        for pair in inner:
            loss += guidance * _error(*pair) / len(inner)
        if "logits" in given:
            loss += _LOGIT_WEIGHT * _logit_error(given["logits"], wanted["logits"])
        return loss[:, None]

    def run(
        self, dataset: data.Dataset, steps: int, rate: float, folder: Any, **options: Any
    ) -> None:
        """Train for `steps`, rounded up to fill the epochs; resumably if there is a `folder`."""
        settings: dict[str, Any] = {"steps": steps, "rate": rate, "examples": dataset.num_examples}
        settings |= {"batch_size": dataset.batch_size, "image_size": dataset.image_size}
        epochs = max(steps // max(len(dataset), _SHORTEST_EPOCH), 1)
        batches = _repeated(dataset, math.ceil(steps / epochs))
        self.steps = epochs * len(batches)
        self.step.assign(0)
        self._norms.calibrate(batches[0][0])
        muon = Muon(rate, precision="bfloat16" if self._narrow else "float32")
        heads = [layer for layer in self.student.layers if isinstance(layer, FadingHead)]
        muon.set_places(stem=stem_weights(self.student), head=[w for x in heads for w in x.weights])
        self.compile(muon, loss=lambda _, distances: distances)
        callbacks = [Annealing(), keras.callbacks.LambdaCallback(on_epoch_begin=batches.set_epoch)]
        options |= {"epochs": epochs, "shuffle": False}
        options["callbacks"] = [*callbacks, *options.get("callbacks", ())]
        if folder is None:
            self.fit(batches, **options)
        else:
            fit_resumably(self, batches, folder=folder, settings=settings, every=30, **options)

    def hand_over(self, target: Classifier) -> None:
        """Copy the student's weights to the layers of the same names, less those that faded out."""
        trained = {layer.name: layer for layer in self.student.layers}
        for layer in target.layers:
            if layer.name in trained:
                values = {weight.name: weight.numpy() for weight in trained[layer.name].weights}
                if not all(np.isfinite(value).all() for value in values.values()):
                    raise FloatingPointError(
                        f"The recovery diverged in {layer.name!r}. "
                        "Convert the model again, and `recover` it at a lower `learning_rate`."
                    )
                layer.set_weights([values[weight.name] for weight in layer.weights])


def _repeated(dataset: data.Dataset, batches: int) -> data.Dataset:
    """An epoch of exactly `batches` augmented batches, under the one label that mixing needs."""
    order = np.random.default_rng(dataset.seed).permutation(dataset.num_examples)
    source = dataset.source.take(np.resize(order, batches * dataset.batch_size))
    source = replace(source, labels=np.zeros(len(source), "int32"), class_names=["a", "b"])
    options = {"shuffle": True, "seed": dataset.seed, "workers": dataset.workers}
    return data.Dataset(source, dataset.image_size, dataset.batch_size, _AUGMENT, **options)


def _error(given: Tensor, wanted: Tensor) -> Tensor:
    """Each example's squared error, as a share of the batch's mean square."""
    errors = ops.mean(ops.square(given - wanted), axis=tuple(range(1, len(given.shape))))
    return errors / (ops.mean(ops.square(wanted)) + epsilon.DIVISOR)


def _logit_error(given: Tensor, wanted: Tensor) -> Tensor:
    """The divergence of the probabilities, and an error in which unlikely classes count too."""
    if given.shape[-1] == 1:
        given, wanted = (ops.concatenate([x, ops.zeros_like(x)], -1) for x in (given, wanted))
    logs = ops.log_softmax(wanted)
    divergence = ops.sum(ops.exp(logs) * (logs - ops.log_softmax(given)), axis=-1)
    return divergence + _error(*(x - ops.mean(x, -1, keepdims=True) for x in (given, wanted)))
