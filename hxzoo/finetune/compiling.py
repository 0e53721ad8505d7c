"""From a classifier's recipe, and the arguments of its `compile`, to those of Keras's."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

from hxzoo.backend import hooks, private
from hxzoo.explanations.checks import explains_pixels
from hxzoo.finetune.alignment import alignment_loss
from hxzoo.finetune.masks import swap_loss
from hxzoo.finetune.objective import Accuracy, SigmoidCrossentropy
from hxzoo.finetune.recipe import OPTIMIZER_PARTS
from hxzoo.finetune.stock import OnProbabilities, loss_on_logits, metric_on_logits
from hxzoo.graph.inference import engine_of
from hxzoo.graph.walk import operations
from hxzoo.layers import UncenteredBatchNorm
from hxzoo.optimizers.muon import muons_of
from hxzoo.typing import Tensor


def stem_weights(model: keras.Model) -> list[keras.Variable]:
    """The weights of a model's first layer with a kernel, and of the norm that follows it."""
    weighted = [layer for layer in operations(model) if getattr(layer, "weights", None)]
    kernels = [any(len(w.shape) > 1 for w in layer.weights) for layer in weighted]
    first = kernels.index(True)
    end = first + 1 + (kernels[first + 1 : first + 2] == [False])
    return [weight for layer in weighted[:end] for weight in layer.weights]


class Losses(NamedTuple):
    """The recipe's own terms of the training loss. `pairs` is that of `Swapped` batches."""

    alignment: float = 0
    masks: float = 0
    pairs: int = 0

    def __call__(
        self, model: keras.Model, x: Tensor, y: Tensor, logits: Tensor, weights: Tensor
    ) -> Tensor:
        total = self.masks * swap_loss(logits, self.pairs) if self.pairs else 0.0
        if self.alignment:
            total += self.alignment * alignment_loss(model, x, y, logits, weights, 2 * self.pairs)
        return total


class Compiled:
    """What a classifier was last compiled with, so that a change to its recipe can be followed."""

    def __init__(self) -> None:
        self.given: dict[str, Any] = {}
        self.recipe: dict[str, Any] = {}
        self.losses, self.on_maps = Losses(), False
        self._step: tuple[Any, Any] = None, None

    def arguments(self, model: keras.Model, given: dict[str, Any]) -> dict[str, Any]:
        """The arguments of Keras's `compile`, for those that a user gave to the classifier's."""
        policy = model.head.conv.dtype_policy
        precision = "bfloat16" if policy.compute_dtype == "bfloat16" else "float32"
        optimizer = keras.optimizers.get(given["optimizer"] or model.recipe.optimizer(precision))
        for muon in muons_of(optimizer):
            muon.set_places(stem=stem_weights(model), head=model.head.conv.weights)
        scaled = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
        if given["auto_scale_loss"] and policy.name == "mixed_float16" and not scaled:
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer, name="loss_scale_optimizer")
        loss = keras.tree.map_structure(loss_on_logits, given["loss"] or SigmoidCrossentropy())
        metrics = {
            name: given[name] and keras.tree.map_structure(metric_on_logits, given[name])
            for name in ("metrics", "weighted_metrics")
        }
        self.given = given | metrics | {"loss": loss}
        self.recipe = copy.deepcopy(model.recipe.get_config())
        self.set_task(model, model.multi_label)
        model.compiles_whole = hooks.NAME == "torch" and given["jit_compile"] is True
        own = {"jit_compile": False} if model.compiles_whole else {}
        return self.given | {"optimizer": optimizer} | own

    def whole_step(self, model: keras.Model) -> Callable[..., Any] | None:
        """The training step as one program, unless the model draws at random or has own code."""
        engine = engine_of(model)
        if not engine.pure or private.random_states(model) or keras.distribution.distribution():
            return None
        key = engine, model.train_function, [*map(id, model.trainable_variables)]
        if self._step[0] != key:
            self._step = key, hooks.whole.train_step(model)
        return self._step[1]

    def set_task(self, model: keras.Model, multi_label: bool) -> None:
        """Tell the metrics whether an image may have any number of labels."""
        metrics = [self.given.get(name) for name in ("metrics", "weighted_metrics")]
        for metric in keras.tree.flatten(metrics):
            if isinstance(metric, Accuracy | OnProbabilities) and metric.multi_label != multi_label:
                metric.multi_label = multi_label
                model.train_function = model.test_function = None

    def update(self, model: keras.Model, pairs: int = 0) -> None:
        """Follow the recipe. A change to its optimizer's parts replaces a `Muon` with a new one."""
        now = copy.deepcopy(model.recipe.get_config())
        if self.given and now != self.recipe:
            changed = [part for part in OPTIMIZER_PARTS if now[part] != self.recipe[part]]
            if changed and not muons_of(model.optimizer):
                raise ValueError(
                    f"`recipe.{changed[0]}` is for the default optimizer, and this model was "
                    "compiled with another. Change that optimizer, or call `compile()` again."
                )
            if changed:
                model.compile(**self.given | {"optimizer": None})
            self.recipe, model.train_function = now, None
        self.set_task(model, model.multi_label)
        # A head alone cannot change the weights' colours, so its steps stay cheap.
        aligns = model.recipe.alignment and model.backbone.trainable_weights
        alignment = model.recipe.alignment if aligns and explains_pixels(model) else 0
        if (losses := Losses(alignment, model.recipe.masks, pairs)) != self.losses:
            self.losses, model.train_function = losses, None

    @contextlib.contextmanager
    def running(self, model: keras.Model, pairs: int, on_maps: bool) -> Iterator[None]:
        """The scope of a `fit`. However that ends, the learning rate is the peak again.

        New batch norms take their first batch's variance whole. That of a B-cos layer can be
        thousands of times under their initial 1, which a short run would never average away.
        """
        self.update(model, pairs)
        norms = [x for x in operations(model) if isinstance(x, UncenteredBatchNorm) and x.trainable]
        variances = [norm.moving_variance for norm in norms if model.recipe.adapt_norms]
        _replace_constant(variances, 1, 0)
        try:
            self.on_maps = on_maps
            yield
        finally:
            self.on_maps = False
            for muon in muons_of(model.optimizer):
                muon.anneal(0, 0)
        _replace_constant(variances, 0, 1)  # if there was no step


def _replace_constant(variables: list[keras.Variable], old: float, new: float) -> None:
    for variable in variables:
        if (variable.numpy() == old).all():
            variable.assign(np.full(variable.shape, new))
