"""From the arguments of a classifier's `fit`, by its recipe, to those of Keras's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from hxzoo import data
from hxzoo.backend.hooks import to_numpy
from hxzoo.data import inputs
from hxzoo.data.labels import as_labels, is_multi_label
from hxzoo.data.levels import Levels
from hxzoo.finetune import frozen, head_init
from hxzoo.finetune.divergence import StopIfDiverged
from hxzoo.finetune.examples import Examples, class_weights
from hxzoo.finetune.masks import Swapped
from hxzoo.optimizers import Annealing

_STREAMED_IMAGES = 2048  # the most of a stream that a recovery learns from


@dataclass
class Run:
    """One `fit`.

    Attributes:
        train, held_out: its examples, with the model's classes.
        options: the arguments for Keras's `fit`, with any `train.maps` in place of the images.
        pairs: the masked images that each batch gains, each with a swapped copy.
    """

    train: Examples
    held_out: Examples | None
    options: dict[str, Any]
    pairs: int


def prepare(model: keras.Model, options: dict[str, Any]) -> Run:
    """Check everything, and only then name the classes, recover, and initialise the head."""
    recipe = model.recipe
    recipe.check()
    train = Examples.of(model, options["x"], options["y"], options["sample_weight"])
    names = model.names_for(train.x)
    train = train.aligned(model, names, model.levels)
    levels = train.x.levels if train.is_dataset else model.levels
    train, held_out = _split(model, train, names, levels, options)
    needs_head = recipe.initialise_head and model.head.is_blank and model.head.conv.trainable
    if train.labels is None:
        count = _STREAMED_IMAGES if model.pending else head_init.IMAGES if needs_head else 1
        stream, seen = inputs.peek(train.x, count)
        train, labels = replace(train, x=stream), as_labels(seen.labels, model.num_classes)
    else:
        seen, labels = None, train.labels

    model.class_names, model.levels = names, dict(levels)
    model.multi_label = is_multi_label(labels) or (model.multi_label and labels.ndim == 2)
    balance = recipe.balance if train.weights is None else None
    weights = class_weights(model, options["class_weight"], train.labels, balance)
    if model.pending:
        if options["verbose"]:
            print("First, recovering the original's features in the converted layers.")
        settings = {name: options[name] for name in ("batch_size", "verbose")}
        model.recover(seen or train.dataset(), **settings)
    fed, callbacks = train.sharded(training=True), _callbacks(model, options["callbacks"])
    options = options | {"x": fed.x, "y": fed.y, "sample_weight": fed.weights}
    options |= {"class_weight": weights, "callbacks": callbacks, "validation_split": 0.0}
    if held_out:
        size = options["validation_batch_size"] or options["batch_size"]
        x, y, sample_weight = held_out.for_keras(model, size)
        options["validation_data"] = x if y is None else (x, y, sample_weight)
    swapped = batches = None
    if fed.is_dataset:
        shuffle = bool(fed.x.shuffle or options["shuffle"])
        size = options["batch_size"]
        batches = fed.x.for_training(model.image_size, size, shuffle, augment=recipe.augment)
        callbacks.append(_Epochs(batches))
        swapped = Swapped(batches) if recipe.masks and batches.has_mask is not None else None
        # It shuffles itself, alike in a resumed run.
        options |= {"x": swapped or batches, "batch_size": None, "shuffle": False}
    varies = swapped or (batches and batches.augment) or options["steps_per_epoch"]
    if not varies and frozen.keeps_maps(model, *filter(None, [train, held_out])):
        train = frozen.with_maps(model, train, options["verbose"])
        options["x"] = frozen.MapBatches(batches, train.maps) if batches else train.maps
        if held_out:
            held_out = frozen.with_maps(model, held_out, options["verbose"])
            options["validation_data"] = held_out.maps, held_out.labels
    if needs_head and train.maps is not None:
        rows, stands_for = head_init.choose(labels)
        head_init.initialise(model, [(train.maps[rows], labels[rows])], stands_for, weights)
    elif needs_head:
        sample, stands_for = head_init.sample(seen or train.dataset(), model.image_size)
        if swapped:  # on the images as they are, a head would take up their shortcuts at once
            sample, stands_for = swapped.sample(len(stands_for))
        head_init.initialise(model, head_init.feature_maps(model, sample), stands_for, weights)
    return Run(train, held_out, options, swapped.pairs if swapped else 0)


def _split(
    model: keras.Model,
    train: Examples,
    names: Sequence[str],
    levels: Levels,
    options: dict[str, Any],
) -> tuple[Examples, Examples | None]:
    given = options["validation_data"]
    if given is None:
        share = options["validation_split"]
        return train.split(share) if share else (train, None)
    is_batch = isinstance(given, tuple | list) and not inputs.is_paths(given[-1:])
    held_out = Examples.of(model, *(given if is_batch else [given]))
    held_out = held_out.aligned(model, names, levels)
    if model.recipe.refuse_overlap and model.encoding is not None:
        if train.labels is not None and held_out.labels is not None:
            inputs.refuse_overlap(train.dataset(), held_out.dataset())
        elif given is options["x"]:
            raise ValueError("The validation data is the training data. Hold some images out.")
    return train, held_out


def _callbacks(model: keras.Model, given: Any) -> list[keras.callbacks.Callback]:
    callbacks = keras.tree.flatten(getattr(given, "callbacks", given) or [])

    def has(kind: Any) -> bool:
        return any(isinstance(callback, kind) for callback in callbacks)

    if model.recipe.anneals and not has(keras.callbacks.LearningRateScheduler):
        callbacks.append(Annealing())
    if model.recipe.stop_on_divergence and not has(StopIfDiverged | keras.callbacks.TerminateOnNaN):
        callbacks.insert(0, StopIfDiverged())
    return callbacks


class _Epochs(keras.callbacks.Callback):
    """Numbers a dataset's epochs, so that a resumed run repeats them and a second fit does not."""

    def __init__(self, dataset: data.Dataset) -> None:
        super().__init__()
        self.dataset = dataset

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        steps = int(to_numpy(optimizer.iterations)) * (optimizer.gradient_accumulation_steps or 1)
        self.dataset.set_epoch(max(epoch, int(np.ceil(steps / self.params["steps"]))))
