"""An image classifier: a backbone, a head, and the names of its classes."""

import itertools
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from hxzoo import data, layers
from hxzoo.arguments import whole
from hxzoo.backend import hooks
from hxzoo.data import distribution
from hxzoo.data.images import Size, check_range, is_paths
from hxzoo.data.labels import as_labels, balancing_weights
from hxzoo.explanations import explain
from hxzoo.graph.inference import compiled, in_passes, pass_size
from hxzoo.layers import mode
from hxzoo.models import head_start, streams
from hxzoo.models.blocks import Blocks
from hxzoo.models.checkpoints import StopIfDiverged, random_states
from hxzoo.models.objective import Accuracy, SigmoidCrossentropy
from hxzoo.optimizers.muon import Annealing, Muon
from hxzoo.saving.writing import save_to_preset

_HEAD_GAIN = 100  # the logit of features of unit size that align fully with a class


@keras.saving.register_keras_serializable(package="hxzoo")
class Classifier(keras.Model):
    """RGB pictures (B, H, W, 3) in 0–255, of any size -> logits (B, num_classes).

    Args:
        backbone: a functional model from such pictures, by a `PixelEncoding`, to a feature map.
            Its layers are the classifier's own, so `backbone.trainable = False` freezes them.
        class_names: one for each class. `fit` takes them from data that has them.
        class_aliases: other names under which data may hold these classes, as {other: ours}.
        b, max_out: those of the head, a 1×1 B-cos convolution under a spatial mean.
            With `b=None` it is a plain convolution.
        temperature: divides the logits.
        use_gain: as in `LogitLayer`. A new head has a gain, which its first `fit` sets.
        adapt_norms: whether batch norms go by the batch in training. False runs the backbone as in
            inference, so they keep their statistics. Set the attribute before `compile`.
    """

    def __init__(
        self,
        backbone: keras.Model,
        num_classes: int,
        class_names: Sequence[str] | None = None,
        class_aliases: Mapping[str, str] | None = None,
        b: float | None = 2,
        max_out: int = 1,
        temperature: float = 1,
        dtype: Any = None,
        name: str = "classifier",
        use_gain: bool = False,
        adapt_norms: bool = True,
    ) -> None:
        num_classes = whole("num_classes", num_classes)
        parts = Blocks(b=b, max_out=max_out, dtype=dtype)
        plain = {"use_bias": True} if b is None else {}
        x = parts.conv(backbone.outputs[0], num_classes, 1, "head_conv", _HEAD_GAIN, **plain)
        wide = layers.LogitLayer(temperature, None, use_gain, dtype=dtype, name="head_logits")
        x = keras.layers.GlobalAveragePooling2D(
            "channels_last", dtype=wide.dtype, name="head_pool"
        )(x)
        super().__init__(inputs=backbone.inputs[0], outputs=wide(x), name=name)
        self.backbone, self.num_classes = backbone, num_classes
        self.class_names, self.adapt_norms = class_names, adapt_norms
        self.__dict__["class_aliases"] = dict(class_aliases or {})
        self._head = (b, max_out, temperature)
        self._untrained_head = self._head_digest() if use_gain else None
        self.origin: Any = None  # the record of the trained weights that this started from

    @property
    def class_names(self) -> list[str]:
        """The name of each logit: "0", "1", … until it is given one."""
        return list(self._class_names or map(str, range(self.num_classes)))

    @class_names.setter
    def class_names(self, names: Sequence[str] | None) -> None:
        if names is not None and not len(names) == len(set(names)) == self.num_classes:
            raise ValueError(
                f"The model needs {self.num_classes} distinct names. Received: {names}"
            )
        self.__dict__["_class_names"] = None if names is None else tuple(map(str, names))

    @property
    def image_size(self) -> Size | None:
        """The size to which pictures are resized, or None if they are left as they are."""
        return next(x.image_size for x in self.layers if isinstance(x, layers.PixelEncoding))

    def with_new_head(
        self, num_classes: int | None = None, class_names: Sequence[str] | None = None
    ) -> "Classifier":
        """An uncompiled classifier that shares this backbone, under an untrained head."""
        count = len(class_names or ()) if num_classes is None else num_classes
        dtype = self.get_layer("head_conv").dtype_policy
        options = {"dtype": dtype, "use_gain": True, "adapt_norms": self.adapt_norms}
        return Classifier(self.backbone, count, class_names, None, *self._head, **options)

    def _head_digest(self) -> int:
        return zlib.crc32(self.get_layer("head_conv").components.numpy().tobytes())

    def __call__(self, inputs: Any, training: Any = None, **kwargs: Any) -> Any:
        unchecked = mode.current().gradient == "true"  # `predict` and `explain` have looked
        if unchecked and (isinstance(inputs, np.ndarray) or hooks.is_concrete(inputs)):
            check_range(hooks.to_numpy(inputs))
        return super().__call__(inputs, **kwargs | self._mode(training))

    def stateless_call(self, *args: Any, training: Any = None, **kwargs: Any) -> Any:
        return super().stateless_call(*args, **kwargs | self._mode(training))

    def _mode(self, training: Any) -> dict[str, Any]:
        """The `training` argument of a call. Without one, it is that of any enclosing model."""
        training = training if self.adapt_norms else False
        return {} if training is None else {"training": training}

    def start_from(self, origin: Any) -> None:
        """Note that the weights are the trained ones of this record, and compile to fine-tune.

        Trained features rest on the statistics that they were learned with, so the norms keep
        those, unless dropout or its like needs the backbone in training mode.
        """
        self.origin = origin
        self.adapt_norms = origin is None or bool(random_states(self))
        self.compile()

    def compile(self, optimizer: Any = None, loss: Any = None, *args: Any, **kwargs: Any) -> None:
        """As in Keras. By default: `default_optimizer()`, `SigmoidCrossentropy`, `Accuracy`."""
        if len(args) < 2:
            kwargs.setdefault("metrics", [Accuracy()])
        optimizer = optimizer or self.default_optimizer()
        super().compile(optimizer, loss or SigmoidCrossentropy(), *args, **kwargs)

    def default_optimizer(self) -> Muon:
        """Large steps for random weights, and small ones for a preset's.

        Adam moves all of a filter's weights together, and the stem's pixels have a large mean. At
        one rate, the stem would shake trained features seven times as much as a whole stage does.
        """
        if self.origin is None:
            return Muon(0.04, rates={"algebra|gamma": 0.3})
        if any(getattr(layer, "n", 1) > 1 for layer in self.layers):  # fewer weights move further
            return Muon(0.008, rates={"stem": 0.015, "algebra|gamma": 0.1})
        return Muon(0.004, rates={"stem": 0.03, "gamma": 0.2, "head": 2})

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in Keras, on checked data, with a learning rate that anneals over the epochs.

        Unbalanced classes are weighted to count alike, unless `class_weight` (`{}` for none) or
        `sample_weight` is given.
        """
        kwargs |= zip(("batch_size", "epochs", "verbose", "callbacks"), args, strict=False)
        callbacks = list(kwargs.get("callbacks") or [])
        x, y = self._checked(x, y, training=True)
        labels = y
        if isinstance(x, data.Dataset):
            labels = x.labels
            if share := kwargs.pop("validation_split", 0):
                x, kwargs["validation_data"] = x.hold_out(share)
            shuffle = bool(x.shuffle or kwargs.get("shuffle", True))
            x = x.for_training(self.image_size, kwargs.pop("batch_size", None), shuffle)
            callbacks.append(keras.callbacks.LambdaCallback(on_epoch_begin=x.set_epoch))
            kwargs["shuffle"] = False  # it shuffles itself, alike in a resumed run
        if (held := kwargs.get("validation_data")) is not None:
            if isinstance(held, tuple | list):
                kwargs["validation_data"] = (*self._checked(*held[:2]), *held[2:])
            else:
                kwargs["validation_data"] = held = self._checked(held, None)[0]
                if isinstance(held, data.Dataset):
                    held.check()
        unweighted = kwargs.get("class_weight") is None and kwargs.get("sample_weight") is None
        if labels is not None and unweighted:
            kwargs["class_weight"] = balancing_weights(labels)
        kwargs["class_weight"] = kwargs.get("class_weight") or None
        x = self._start_head(x, y, kwargs)
        if not any(isinstance(c, keras.callbacks.LearningRateScheduler) for c in callbacks):
            callbacks.append(Annealing())
        if not any(
            isinstance(c, StopIfDiverged | keras.callbacks.TerminateOnNaN) for c in callbacks
        ):
            callbacks.insert(0, StopIfDiverged())
        return super().fit(x, y, **kwargs | {"callbacks": callbacks})

    def _start_head(self, x: Any, y: Any, options: dict[str, Any]) -> Any:
        """Give a new head on a trained backbone its first weights. Returns `x`, still whole."""
        untouched = self._untrained_head == self._head_digest()
        if not (untouched and self.origin and self.get_layer("head_conv").trainable):
            return x
        if isinstance(x, data.Dataset):
            batches, weights = head_start.sample(x, self.image_size)
        elif y is not None:
            known = np.arange(int(len(y) * (1 - options.get("validation_split", 0))))
            if (given := options.get("sample_weight")) is not None:
                known = known[hooks.to_numpy(given)[known].reshape(len(known), -1).any(axis=1)]
            batches, weights = head_start.sample(data.load((x, y)).take(known), self.image_size)
        else:
            x, first = streams.peek(x, head_start.IMAGES)
            batches, weights = iter(first), np.ones(1)
        head_start.start(self, batches, weights, options["class_weight"])
        return x

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in Keras, on checked data."""
        with distribution.whole_batches(kwargs):
            if not kwargs.get("_use_cached_eval_dataset"):  # set by `fit`, which has checked it
                x, y = self._checked(x, y)
            return super().evaluate(x, y, *args, **kwargs)

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().train_on_batch(*self._checked(x, y), *args, **kwargs)

    def test_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().test_on_batch(*self._checked(x, y), *args, **kwargs)

    def predict_on_batch(self, x: Any) -> np.ndarray:
        return self.predict(x, verbose=0)

    def predict(
        self, x: Any, batch_size: int | None = None, verbose: Any = "auto", **kwargs: Any
    ) -> np.ndarray:
        """The logits (B, num_classes) of an array, files, a folder or any data that Keras takes."""
        if is_paths(x):
            x = data.load(x)
        if isinstance(x, data.Dataset):
            x = x.for_inference(self.image_size)
        elif _is_array(x):
            x = data.as_images(hooks.to_numpy(x))
        else:
            return super().predict(self._checked_stream(x), batch_size, verbose, **kwargs)
        if any(kwargs.values()) or keras.distribution.distribution():
            with distribution.whole_batches():
                return super().predict(x, batch_size, verbose, **kwargs)
        run = compiled(self, "predict", lambda images: self(images, training=False))
        logits = []
        for images in x.images(verbose and "Predicting") if isinstance(x, data.Dataset) else [x]:
            size = pass_size(images.shape[1:3], self.image_size or ())
            passes = in_passes(run, min(size, batch_size or size), images)
            logits += [results[0] for _, results in passes]
        return np.concatenate(logits)

    def explain(self, images: Any, targets: Any = None, **options: Any) -> Any:
        """Explain this model's answers: see `hxzoo.explain`."""
        return explain(self, images, targets, **options)

    def save_to_preset(self, folder: str | os.PathLike[str], **facts: Any) -> Any:
        """Save a folder for `hxzoo.from_preset`: see `hxzoo.save_to_preset`."""
        return save_to_preset(self, folder, **facts)

    def align(self, dataset: data.Dataset) -> data.Dataset:
        """`dataset` unshuffled, at this model's size, with labels that index `class_names`."""
        return self._checked(dataset, None)[0]

    def _checked(self, x: Any, y: Any, training: bool = False) -> tuple[Any, Any]:
        if is_paths(x):
            x, y = data.load(x if y is None else (x, y)), None
        if isinstance(x, data.Dataset):
            return self._checked_dataset(x, training), y
        if not _is_array(x):
            return self._checked_stream(x), y
        if y is None:
            raise ValueError("These images come without labels: pass them as `y`.")
        x, y = data.as_images(hooks.to_numpy(x)), as_labels(hooks.to_numpy(y), self.num_classes)
        if (distribution.replicas() if training else distribution.shards()) > 1:  # to divide evenly
            return data.load((x, y), image_size=x.shape[1:3], augment="none", shuffle=False), None
        return x, y

    def _checked_dataset(self, dataset: data.Dataset, training: bool) -> data.Dataset:
        count, names = dataset.num_classes, dataset.class_names
        known = dataset.relabelled(self.class_names, self.class_aliases)
        if known is None:
            if count != self.num_classes or (self._class_names and not training):
                raise ValueError(
                    f"The data's classes {names} are not the model's {self.class_names}. "
                    f"To learn them, load the model with num_classes={count}."
                )
            if training:
                self.class_names = names
                self.class_aliases.clear()
            known = dataset
        as_labels(known.labels, self.num_classes)
        return known if training else known.for_inference(self.image_size)

    def _checked_stream(self, batches: Any) -> Any:
        """Check each batch of a generator as it comes, and the first of any other stream."""

        def check(batch: Any) -> Any:
            images, labels, _ = keras.utils.unpack_x_y_sample_weight(batch)
            data.as_images(hooks.to_numpy(images))
            if labels is not None:
                as_labels(hooks.to_numpy(labels), self.num_classes)
            return batch

        if isinstance(batches, Iterator):
            return (check(batch) for batch in batches)
        for batch in itertools.islice(batches, 1):
            check(batch)
        return batches

    def get_config(self) -> dict[str, Any]:
        return {
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "num_classes": self.num_classes,
            "class_names": self._class_names and list(self._class_names),
            "class_aliases": dict(self.class_aliases),
            **dict(zip(("b", "max_out", "temperature"), self._head, strict=True)),
            "dtype": keras.dtype_policies.serialize(self.get_layer("head_conv").dtype_policy),
            "name": self.name,
            "adapt_norms": self.adapt_norms,
            "use_gain": self.get_layer("head_logits").gain is not None,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Classifier":
        backbone = keras.saving.deserialize_keras_object(config["backbone"], custom_objects)
        model = cls(**config | {"backbone": backbone})
        model._untrained_head = None  # whatever its weights will be, they are not to be replaced
        return model


def _is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray | list | tuple) or keras.ops.is_tensor(x)
