"""An image classifier: a backbone, a head, the names of its classes, and a recipe."""

import copy
import warnings
from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import keras
import numpy as np
from keras import ops

from hxzoo import data, layers
from hxzoo.arguments import whole
from hxzoo.backend import hooks, private
from hxzoo.backend.hooks import register
from hxzoo.data import distribution, inputs, kinds
from hxzoo.data.images import Size, check_range
from hxzoo.data.labels import is_multi_label
from hxzoo.data.levels import Levels
from hxzoo.explanations import Explanation, explain
from hxzoo.finetune import compiling, fitting
from hxzoo.finetune.examples import Examples
from hxzoo.finetune.recipe import Recipe
from hxzoo.graph.inference import compiled, in_passes, pass_size
from hxzoo.graph.walk import operations, tap
from hxzoo.layers import mode
from hxzoo.models import measuring
from hxzoo.models.head import Head
from hxzoo.models.reliability import Assessment, Reliability, Sensitivity
from hxzoo.saving.record import Record
from hxzoo.saving.writing import save_to_preset
from hxzoo.typing import Images, Labels, Path, Targets, Tensor


class Pending(Protocol):
    """The recovery that a converted classifier has before it."""

    def logits(self, model: "Classifier", images: Tensor) -> Tensor: ...

    def run(
        self, model: "Classifier", images: data.Dataset, steps: int, **options: Any
    ) -> None: ...


def _arguments(variables: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in variables.items() if name not in ("self", "__class__")}


@register
class Classifier(keras.Model):
    """RGB images (B, H, W, 3) in 0–255, of any size -> logits (B, num_classes).

    Args:
        backbone: a functional model from such images, by a `PixelEncoding`, to a feature map.
            Its layers are the classifier's own, so `backbone.trainable = False` freezes them.
        num_classes: the number of logits.
        class_names: one for each class. Without them, the first `fit` takes the data's.
        class_aliases: other names under which data may hold these classes, as {other: ours}.
        b, max_out: those of the head, a 1×1 B-cos convolution under a spatial mean.
            With `b=None` it is a plain convolution.
        temperature: divides the logits.
        dtype, name: the Keras dtype policy of the head, and the model's name.
        use_gain: as in `LogitLayer`. A new head has a gain, which its first `fit` sets.
        adapt_norms: in place of the recipe's.
        linear_head: a plain convolution without a bias, which keeps explanations exact.
        multi_label: whether an image may have any number of labels. `fit` tells from its labels.
        recipe: all that `fit` does by itself; by default that for random weights.
        levels: the `Dataset.levels` by which 16-bit files are read. `fit` takes its data's.

    Attributes:
        head: the `Head`.
        stored_reliability: what `reliability` was last given, whatever the weights are now.
        origin: the record of the trained weights that this came from, for its card alone.
        pending: the recovery, if it is fresh from `convert`.
        compiles_whole: whether it was compiled with `jit_compile=True` on PyTorch.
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
        dtype: str | keras.DTypePolicy | None = None,
        name: str = "classifier",
        use_gain: bool = False,
        adapt_norms: bool | None = None,
        linear_head: bool = False,
        multi_label: bool = False,
        recipe: Recipe | None = None,
        levels: Levels | None = None,
    ) -> None:
        num_classes, features = whole("num_classes", num_classes), backbone.outputs[0]
        last = layers.LogitLayer(temperature, None, use_gain, dtype=dtype, name="head_logits")
        head = Head.build(features.shape[-1], num_classes, b, max_out, linear_head, last, dtype)
        super().__init__(inputs=backbone.inputs[0], outputs=head(features), name=name)
        self.backbone, self.head, self.num_classes = backbone, head, num_classes
        for operation in operations(backbone):
            hooks.quicken(operation)
        self.class_names, self.class_aliases = class_names, UserDict(class_aliases or {})
        self.multi_label, self.recipe = multi_label, copy.deepcopy(recipe or Recipe())
        self.levels = dict(levels or {})
        if adapt_norms is not None:
            self.adapt_norms = adapt_norms
        self._head_options: dict[str, Any] = {"b": b, "max_out": max_out}
        self._head_options |= {"temperature": temperature, "linear_head": linear_head}
        self._compiled_for, self.compiles_whole = compiling.Compiled(), False
        self.stored_reliability = Reliability()
        self.origin: Record | None = None
        self.pending: Pending | None = None

    @property
    def class_names(self) -> list[str]:
        """The name of each logit: "0", "1", … until it is given one."""
        return list(self._class_names or map(str, range(self.num_classes)))

    @class_names.setter
    def class_names(self, names: Sequence[str] | None) -> None:
        names = None if names is None else tuple(map(str, names))
        if names is not None and not len(names) == len(set(names)) == self.num_classes:
            raise ValueError(
                f"The model needs {self.num_classes} distinct names. Received: {list(names)}"
            )
        self._class_names = names

    @property
    def encoding(self) -> layers.PixelEncoding | None:
        """The layer that resizes and encodes the images, if the backbone has one."""
        return next((x for x in operations(self) if isinstance(x, layers.PixelEncoding)), None)

    @property
    def image_size(self) -> Size | None:
        """The size to which images are resized, or None if they are left as they are."""
        if (encoding := self.encoding) is not None:
            return encoding.image_size
        return size if all(size := self.input_shape[1:3]) else None

    @property
    def adapt_norms(self) -> bool:
        """`recipe.adapt_norms`."""
        return self.recipe.adapt_norms

    @adapt_norms.setter
    def adapt_norms(self, adapt: bool) -> None:
        self.recipe.adapt_norms = adapt

    def with_new_head(
        self, num_classes: int | None = None, class_names: Sequence[str] | None = None
    ) -> "Classifier":
        """An uncompiled classifier with this backbone and recipe, under an untrained head.

        Args:
            num_classes, class_names: one of them is enough.
        """
        self.check_recovered("given a new head (but see `convert`'s `num_classes`)")
        count = len(class_names or ()) if num_classes is None else num_classes
        options = {"dtype": self.head.conv.dtype_policy, "use_gain": True, "recipe": self.recipe}
        model = Classifier(self.backbone, count, class_names, **self._head_options, **options)
        model.head.clear()
        model.recipe.sensitivity = None  # which names the former classes
        return model

    def names_for(self, images: Images) -> list[str]:
        """The model's class names, or the data's if the head has no names of its own to lose."""
        names = inputs.class_names_of(images)
        if not names or len(names) != self.num_classes:
            return self.class_names
        if self._class_names is None:
            return names
        known = {self.class_aliases.get(name, name) for name in names} == set(self._class_names)
        return names if self.head.is_blank and not known else self.class_names

    def align(self, images: Images) -> data.Dataset:
        """A dataset of `images`, unshuffled, at this model's size, with labels in its order.

        Raises:
            ValueError: if the images have classes that the model lacks.
        """
        dataset = inputs.as_dataset(images)
        if self._class_names is None and dataset.relabelled(self.class_names, {}) is None:
            names = self.names_for(dataset)
        else:
            names = self.class_names
        aligned = inputs.align(dataset, names, self.class_aliases)
        return aligned.with_levels(self.levels).for_inference(self.image_size)

    def __call__(self, inputs: Tensor, training: bool | None = None, **kwargs: Any) -> Tensor:
        if self._are_maps(inputs):
            return self.head(inputs)
        unchecked = mode.current().gradient == "true"  # `predict` and `explain` have looked
        readable = isinstance(inputs, np.ndarray) or hooks.is_concrete(inputs)
        if unchecked and readable and self.encoding is not None:
            check_range(hooks.to_numpy(inputs))
        kwargs |= self._mode(training)
        return (
            self.pending.logits(self, inputs)
            if self.pending
            else super().__call__(inputs, **kwargs)
        )

    def stateless_call(self, *args: Any, training: bool | None = None, **kwargs: Any) -> Any:
        """As in Keras: the logits for given values of the variables, and their new values.

        Args:
            training: as in a call.
        """
        if self._are_maps(args[2]):
            variables = [*self.trainable_variables, *self.non_trainable_variables]
            with keras.StatelessScope(list(zip(variables, [*args[0], *args[1]], strict=True))):
                return (self.head(args[2]), args[1], [])[: 2 + kwargs.get("return_losses", False)]
        results = super().stateless_call(*args, **kwargs | self._mode(training))
        return (self.pending.logits(self, args[2]), *results[1:]) if self.pending else results

    def _are_maps(self, inputs: Tensor) -> bool:
        """Whether these are a frozen backbone's maps from `fit`, and not a callback's images."""
        return self._compiled_for.on_maps and inputs.shape[-1] != 3

    def _mode(self, training: bool | None) -> dict[str, bool]:
        """The `training` argument of a call. Without one, it is that of any enclosing model."""
        if training:
            self.check_recovered("trained in a loop of your own")
        training = training if self.recipe.adapt_norms else False
        return {} if training is None else {"training": training}

    def compile(
        self,
        optimizer: keras.Optimizer | str | None = None,
        loss: Callable[..., Tensor] | str | None = None,
        loss_weights: Sequence[float] | float | None = None,
        metrics: Sequence[Callable[..., Tensor] | str] | None = ("accuracy",),
        weighted_metrics: Sequence[Callable[..., Tensor] | str] | None = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """As in Keras. By default: the recipe's optimizer, `SigmoidCrossentropy` and `Accuracy`.

        Keras's own losses and metrics are given logits or probabilities, as each needs. On
        PyTorch, `jit_compile=True` makes training, predicting and explaining quicker, after
        minutes of compiling.

        Args:
            optimizer, loss, metrics: as in Keras, in place of those defaults.
            loss_weights, weighted_metrics, run_eagerly, steps_per_execution: as in Keras.
            auto_scale_loss: as in Keras.
        """
        super().compile(**self._compiled_for.arguments(self, _arguments(locals())))

    def compile_from_config(self, config: dict[str, Any]) -> None:
        given = keras.saving.deserialize_keras_object(config)
        self.compile(**given | {"jit_compile": "auto"} if hooks.NAME == "torch" else given)
        self.optimizer.build(self.trainable_variables)

    def apply_recipe(self) -> None:
        """Carry changes to the recipe into the compiled model, as `fit` does by itself."""
        self._compiled_for.update(self)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """As in Keras, and in training with the recipe's `alignment` and `masks`."""
        loss = super().compute_loss(x, y, y_pred, sample_weight, training)
        own = self._compiled_for.losses(self, x, y, y_pred, sample_weight) if training else 0
        return loss + ops.cast(own, loss.dtype)

    def train_step(self, *args: Any) -> Any:
        """Keras's step, which is compiled as a whole if `compiles_whole`."""
        step = self._compiled_for.whole_step(self) if self.compiles_whole else None
        with mode.using(kernels={}):
            return (step or super().train_step)(*args)

    def fit(
        self,
        x: Images | None = None,
        y: Labels | None = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: Images | None = None,
        shuffle: bool = True,
        class_weight: Mapping[int | str, float] | None = None,
        sample_weight: Tensor = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int = 1,
    ) -> keras.callbacks.History:
        """As in Keras, on anything that `hxzoo.data.load` takes, and with what `recipe` lists.

        Args:
            x, y: labelled images; or images, and a class number, a name or a row of targets for
                each.
            batch_size, epochs, verbose, callbacks, shuffle, sample_weight: as in Keras.
            validation_split: a share of each class of a dataset, or the last rows of arrays.
            validation_data: labelled images, on which the model is also calibrated at the end.
            class_weight: by class number or name. By default the recipe balances the classes.
            initial_epoch, steps_per_epoch: as in Keras.
            validation_steps, validation_batch_size, validation_freq: as in Keras.

        Returns:
            The loss and the metrics of each epoch.

        Raises:
            ValueError: before the first step, on bad images or labels, on classes that are not
                those of a trained head, and on validation images that are also trained on.
            FloatingPointError: if training diverges.

        Examples:
            >>> train, held_out = hxzoo.data.load("photos/").hold_out(0.2)
            >>> model.fit(train, validation_data=held_out, epochs=5)
        """
        run = fitting.prepare(self, _arguments(locals()))
        measure = measuring.AfterFit(self, run)
        with self._compiled_for.running(self, run.pairs, run.train.maps is not None):
            history = super().fit(**run.options)
        self.reliability = measure()
        return history

    def recover(
        self,
        images: Images,
        steps: int | None = None,
        *,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        checkpoints: Path | None = None,
        **options: Any,
    ) -> None:
        """After `convert`, fade the cosine factor in and the biases out, matching the original.

        Args:
            images: anything that `hxzoo.data.load` takes or returns. Labels are not used.
            steps: the number of batches; by default `recipe.recovery_steps`.
            batch_size, learning_rate: in place of the dataset's, and of the recovery's own.
            checkpoints: a folder from which the same call resumes, if it is interrupted.
            **options: `verbose` and `callbacks`, as in `fit`.

        Raises:
            ValueError: if the model is not fresh from `convert`.
        """
        if not self.pending:
            raise ValueError("Only a model that is fresh from `convert` has anything to recover.")
        steps = whole("steps", self.recipe.recovery_steps if steps is None else steps)
        dataset = inputs.as_dataset(images).for_training(self.image_size, batch_size)
        self.pending.run(self, dataset, steps, rate=learning_rate, folder=checkpoints, **options)
        self.pending = self._inference = None
        self.train_function = self.test_function = self.predict_function = None

    def check_recovered(self, action: str) -> None:
        """Raise a `ValueError` that names the `action`, if a converted model has yet to recover."""
        if self.pending:
            raise ValueError(
                f"This converted model cannot be {action} yet: it has not recovered from its "
                "conversion. Call `fit(images, labels)`, or `recover(images)` without labels."
            )

    def evaluate(
        self,
        x: Images | None = None,
        y: Labels | None = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Tensor = None,
        steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> list[float] | dict[str, float]:
        """As in Keras, on anything that `hxzoo.data.load` takes.

        Args:
            x, y: as in `fit`.
            batch_size, verbose, sample_weight, steps, callbacks: as in Keras.

        Returns:
            The loss and then each metric, or with `return_dict` the same by name.

        Raises:
            ValueError: on bad images or labels, or on classes that the model lacks.
        """
        with distribution.whole_batches(kwargs):
            if not kwargs.get(private.FROM_FIT):
                examples = Examples.of(self, x, y, sample_weight)
                if examples.is_dataset:
                    examples = Examples(self.align(examples.x), None, examples.weights)
                elif self._class_names:
                    examples.check_order(self, self.class_names)
                several = examples.labels is not None and is_multi_label(examples.labels)
                self._compiled_for.set_task(self, self.multi_label or several)
                x, y, sample_weight = examples.for_keras(self, batch_size)
            return super().evaluate(
                x, y, batch_size, verbose, sample_weight, steps, callbacks, return_dict, **kwargs
            )

    def train_on_batch(self, x: Tensor, y: Labels | None = None, *args: Any, **kwargs: Any) -> Any:
        """As in Keras: one step on images `x` (B, H, W, 3) and labels `y`, with its metrics."""
        batch = Examples.of(self, x, y)
        self.apply_recipe()
        return super().train_on_batch(batch.x, batch.y, *args, **kwargs)

    def test_on_batch(self, x: Tensor, y: Labels | None = None, *args: Any, **kwargs: Any) -> Any:
        """As in Keras: the loss and the metrics of images `x` (B, H, W, 3) and labels `y`."""
        batch = Examples.of(self, x, y)
        return super().test_on_batch(batch.x, batch.y, *args, **kwargs)

    def predict_on_batch(self, x: Tensor) -> np.ndarray:
        """`predict` on `x`, without a progress bar."""
        return self.predict(x, verbose=0)

    def predict(
        self,
        x: Images,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
    ) -> np.ndarray:
        """The logits (B, num_classes) of `x`, which is anything that `hxzoo.data.load` takes.

        Args:
            batch_size, verbose, steps, callbacks: as in Keras.

        Raises:
            ValueError: naming the file or the shape, if an input is no image.

        Examples:
            >>> model.class_names[model.predict("photo.jpg").argmax()]
        """
        if steps or callbacks or keras.distribution.distribution():
            if kinds.is_array(x):
                [x] = inputs.image_batches(x, pixels=self.encoding is not None)
            elif not kinds.is_stream(x):
                x = inputs.as_dataset(x).with_levels(self.levels).for_inference(self.image_size)
            with distribution.whole_batches():
                return super().predict(x, batch_size, verbose, steps, callbacks)
        ours = type(self) is Classifier and self.encoding is not None and not self.pending
        call = partial(tap, self) if ours else partial(self, training=False)
        run = compiled(self, ("predict", ours), call)
        return self.passes(run, x, batch_size, "Predicting" if verbose else None)[0]

    @property
    def exclusive(self) -> bool:
        """Whether each image has exactly one of several classes."""
        return self.num_classes > 1 and not self.multi_label

    @property
    def reliability(self) -> Reliability:
        """The calibration, operating point and familiarity that hold for the present weights."""
        return self.stored_reliability.valid_for(self)

    @reliability.setter
    def reliability(self, reliability: Reliability) -> None:
        self.stored_reliability = reliability

    def assess(self, images: Images) -> Assessment:
        """The logits, probabilities, decisions and flags of some images, from one pass."""
        return self.reliability.assess(*self.logits_and_features(images), self.exclusive)

    def logits_and_features(self, images: Images) -> tuple[np.ndarray, np.ndarray]:
        """The logits (B, num_classes), and the pooled features that `unfamiliar` goes by."""
        return measuring.logits_and_features(self, images, "Predicting")

    def probabilities(self, images: Images) -> np.ndarray:
        """Calibrated probabilities (B, num_classes). A model without a calibration warns.

        Rows sum to 1 where the classes exclude each other.
        """
        found = self.assess(images)
        for note in found.notes:
            warnings.warn(note, stacklevel=2)
        return found.probabilities

    def decide(self, images: Images) -> np.ndarray:
        """Class numbers (B,) at the operating point; for independent classes, booleans (B, N).

        Raises:
            ValueError: if the weights have changed since the operating point was chosen.
        """
        return measuring.assessed(self, images, needs="operating_point").decisions

    def unfamiliar(self, images: Images) -> np.ndarray:
        """Whether each image (B,) is unlike those that the model was trained on.

        Raises:
            ValueError: if the model has no such test for its present weights.
        """
        return np.asarray(measuring.assessed(self, images, needs="familiarity").unfamiliar)

    def calibrate(self, images: Images, sensitivity: Sensitivity | None = None) -> None:
        """Calibrate on labelled images that it was not trained on, as `fit` does at its end.

        Args:
            sensitivity: the share of some classes' images that the decisions must find.

        Raises:
            ValueError: if the images have no labels, or only one class.

        Examples:
            >>> model.calibrate(held_out, sensitivity={"PNEUMONIA": 0.95})
        """
        self.reliability = measuring.calibrated(self, images, sensitivity)

    def fit_familiarity(self, images: Images, held_out: Images | None = None) -> None:
        """Learn what training `images` are like, so that 98% of them and of `held_out` pass.

        Raises:
            ValueError: on fewer than ten images.
        """
        self.reliability = measuring.familiarised(self, images, held_out)

    def passes(
        self,
        run: Callable[[Tensor], Tensor],
        images: Images,
        batch_size: int | None = None,
        description: str | None = None,
    ) -> list[np.ndarray]:
        """The results of a `compiled` function on `images`, which are read a batch at a time.

        Args:
            run: from a batch to an array, or to several.
            batch_size: the most images in one pass.
            description: the title of a progress bar; None for no bar.
        """
        options: dict[str, Any] = {"pixels": self.encoding is not None, "levels": self.levels}
        parts = [
            in_passes(run, batch, size=batch_size and min(batch_size, pass_size(batch.shape[1:3])))
            for batch in inputs.image_batches(images, self.image_size, description, **options)
        ]
        return [*map(np.concatenate, zip(*parts, strict=True))]

    def explain(
        self, images: Images, targets: Targets | None = None, **options: Any
    ) -> Explanation:
        """Explain this model's answers.

        The arguments and the errors are those of `hxzoo.explanations.explain`.
        """
        return explain(self, images, targets, **options)

    def save_to_preset(self, folder: Path, **facts: Any) -> Record:
        """Save a folder for `hxzoo.from_preset`.

        The arguments and the errors are those of `hxzoo.presets.save_to_preset`.
        """
        return save_to_preset(self, folder, **facts)

    def save_weights(self, *args: Any, **kwargs: Any) -> None:
        """As in Keras. A converted model that has not recovered raises a `ValueError`."""
        self.check_recovered("saved")
        super().save_weights(*args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        self.check_recovered("saved")
        return {
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "num_classes": self.num_classes,
            "class_names": self._class_names and list(self._class_names),
            "class_aliases": dict(self.class_aliases),
            **self._head_options,
            "dtype": keras.dtype_policies.serialize(self.head.conv.dtype_policy),
            "name": self.name,
            "use_gain": self.head.logits.gain is not None,
            "multi_label": self.multi_label,
            "levels": {kind: list(pair) for kind, pair in self.levels.items()},
            "recipe": self.recipe.get_config(),
            "reliability": self.stored_reliability.get_config(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Classifier":
        backbone = keras.saving.deserialize_keras_object(config["backbone"], custom_objects)
        recipe = Recipe.from_config(config.get("recipe", {}))
        arguments: dict[str, Any] = config | {"backbone": backbone, "recipe": recipe}
        reliability = Reliability.from_config(arguments.pop("reliability", {}))
        model = cls(**arguments)
        model.reliability = reliability
        return model
