"""Rows of a network's linear map: its gradient, with every dynamic factor held constant."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any

import keras
import numpy as np
from keras import ops

from hxzoo import layers
from hxzoo.backend import hooks
from hxzoo.data.images import is_paths
from hxzoo.data.inputs import image_batches
from hxzoo.explanations.checks import check_model, check_totals
from hxzoo.explanations.explanation import Explanation
from hxzoo.explanations.originals import boxes_of, with_originals
from hxzoo.explanations.targets import STRONGEST, resolve_targets
from hxzoo.graph.inference import by_targets, compiled, pass_size
from hxzoo.graph.walk import operations, up_to
from hxzoo.layers import mode
from hxzoo.typing import Images, Ints, Targets, Tensor


def explain(
    model: keras.Model, inputs: Images, targets: Targets | None = None, **options: Any
) -> Explanation:
    """Explain outputs of any Keras model that is made of dynamic linear layers, all at once.

    The arguments are those of `explain_batches`.

    Args:
        model: the model to explain.
        **options: the keyword arguments of `explain_batches`.

    Raises:
        ValueError: naming the first layer that is not dynamic linear, or an unknown target.

    Examples:
        >>> why = hxzoo.explain(model, "photo.jpg", targets="all")
        >>> why.save("why.png")
    """
    parts = list(explain_batches(model, inputs, targets, **options))
    if len(parts) == 1:
        return parts[0]
    names = (field.name for field in fields(Explanation))
    return Explanation(*(np.concatenate([getattr(p, name) for p in parts]) for name in names))


def explain_batches(
    model: keras.Model,
    inputs: Images,
    targets: Targets | None = None,
    *,
    layer: str | None = None,
    unit: Targets | None = None,
    position: Ints | None = None,
    weights: bool = True,
    verbose: bool = True,
) -> Iterator[Explanation]:
    """Yield explanations, of files a batch at a time, so that memory does not grow with them.

    Args:
        inputs: a batch or a stream; for a model of images, anything that `hxzoo.data.load` takes.
        targets: None for each input's prediction; "all"; a class's number or name; a list of them,
            all explained for every input; or an array (B, T) with each input's own.
        layer: the name of a layer, to explain its units in place of the classes.
        unit: the units, in any form that `targets` takes.
        position: the place in the layer's feature map; by default where each unit is largest.
        weights: False keeps only the contributions: a seventh of the memory, but no colours.
        verbose: show a progress bar while files take a while.

    Raises:
        ValueError: naming the first layer that is not dynamic linear, or an unknown target.
    """
    if layer is None and (unit is not None or position is not None):
        raise ValueError("`unit` and `position` need `layer`, the name of the layer that has them.")
    if unit is not None and targets is not None:
        raise ValueError("Pass `targets` for classes, or `layer` and `unit` for neurons, not both.")
    explainer = _Explainer(model, layer, weights)
    encoding = explainer.encoding
    if encoding is None and is_paths(inputs):
        raise ValueError("Only a model that starts with a PixelEncoding can explain files.")
    size, progress = encoding and encoding.image_size, "Explaining" if verbose else None
    start, wanted = 0, np.empty((1, 0))
    batches: Iterator[tuple[np.ndarray, Any]]
    if encoding is None:
        batches = ((batch, ()) for batch in image_batches(inputs, pixels=False))
    else:
        batches = with_originals(inputs, size, progress, getattr(model, "levels", None))
    for batch, originals in batches:
        if not start:
            explainer.prepare_for(batch)
            wanted = resolve_targets(targets if unit is None else unit, None, explainer.names)
        own = wanted.repeat(len(batch), 0) if len(wanted) == 1 else wanted[start:][: len(batch)]
        start += len(batch)
        if len(own) < len(batch):
            break
        sources: dict[str, Any] = {"sources": originals, "boxes": boxes_of(originals, size)}
        yield replace(explainer(batch, own, position), **sources)
    if len(wanted) not in (1, start):
        raise ValueError(
            "`targets` must be a list for all inputs, or have a row for each. "
            f"Received shape {wanted.shape}, with {start} inputs read."
        )


class _Explainer:
    """Explains the outputs of one model, or of one of its layers."""

    def __init__(self, model: keras.Model, layer: str | None, weights: bool = True) -> None:
        if hasattr(model, "check_recovered"):  # fresh from `convert`
            model.check_recovered("explained")
        self.model, self.layer, self.weights = model, layer, weights
        self.part = model if layer is None else up_to(model, layer)
        self.encoding = check_model(self.part)
        self.reliability = None if layer else getattr(model, "reliability", None)

    def prepare_for(self, batch: np.ndarray) -> None:
        """Learn the shape of the outputs, and what they are called."""
        if not len(batch):
            raise ValueError("There are no inputs to explain.")
        if self.encoding and self.encoding.image_size and hasattr(self.part, "operations"):
            output = self.part.output
        else:
            output = self.part.compute_output_spec(keras.KerasTensor(batch[:1].shape))
        if keras.tree.is_nested(output):
            raise ValueError("Only a model with one output can be explained; or name a `layer`.")
        *self.grid, width = output.shape[1:]
        if self.layer:
            self.names = [f"{self.layer}[{unit}]" for unit in range(width)]
        else:
            self.names = list(getattr(self.model, "class_names", None) or map(str, range(width)))

    def __call__(self, batch: np.ndarray, targets: np.ndarray, position: Any) -> Explanation:
        place = STRONGEST
        if position is not None:
            position = np.atleast_1d(position)
            if len(position) != len(self.grid) or not all((position >= 0) & (position < self.grid)):
                raise ValueError(f"`position` must lie within {self.grid}. Received: {position}")
            place = int(np.ravel_multi_index(tuple(position), self.grid))
        decides = self.reliability and self.reliability.operating_point and self.model.exclusive
        if decides and (targets == STRONGEST).any():
            targets = np.where(targets == STRONGEST, self.model.decide(batch)[:, None], targets)
            targets = targets.astype("int32")
        run = compiled(self.model, ("explain", self.layer, self.weights), self._rows)
        seen = (self.encoding and self.encoding.image_size) or ()
        results = by_targets(run, batch, targets, np.full_like(targets, place), shared=2, seen=seen)
        images, outputs, units, places, values, offsets, weights, contributions = results
        last = operations(self.part)[-1]
        bias = offsets + (last.bias if isinstance(last, layers.LogitLayer) else 0)
        check_totals(self.part, contributions, values - bias)
        positions = np.stack(np.unravel_index(places, (*self.grid, 1)), -1)[..., :-1]
        names = np.array(self.names)[units]
        found = Explanation(images, units, names, positions, values, bias, weights, contributions)
        found = replace(found, offsets=offsets)
        if self.reliability is None:
            return found
        said = self.reliability.assess(*np.hsplit(outputs, [len(self.names)]), self.model.exclusive)
        return replace(
            found,
            probabilities=np.take_along_axis(said.probabilities, units, axis=1),
            calibrated=np.full(len(found), said.calibrated),
            unfamiliar=found.unfamiliar if said.unfamiliar is None else said.unfamiliar,
        )

    def _rows(self, inputs: Tensor, units: Tensor, places: Tensor) -> list[Tensor]:
        if self.encoding is None:
            x = inputs = ops.cast(inputs, self.model.variable_dtype)
        else:
            inputs = self.encoding.resize(inputs)
            x = self.encoding(inputs)

        # One more channel of ones stands for the constants that layers add, such as positions.
        adds = any(getattr(layer, "adds_offset", False) for layer in operations(self.part))
        start = ops.concatenate([x, ops.ones_like(x[..., :1])], -1) if adds else x

        def forward(x: Tensor) -> Tensor:
            x, ones = (x[..., :-1], ops.reshape(x, (x.shape[0], -1))[:, -1]) if adds else (x, None)
            with mode.using(gradient="linear", encoded=x if self.encoding else None, offsets=ones):
                given = inputs if self.encoding else x
                if self.reliability is None:
                    y = self.part(given, training=False)
                else:  # the features ride behind the logits, and are never seeded
                    y, features = self.model.head.tap(self.model, given)
                    y = ops.concatenate([y, ops.cast(ops.stop_gradient(features), y.dtype)], -1)
            return ops.cast(ops.reshape(y, (y.shape[0], -1, y.shape[-1])), x.dtype)

        large, seeding = pass_size(x.shape[1:-1]) <= 2, _seeds_of(units, places, len(self.names))
        y, seeds, weights = hooks.pull_back(forward, start, seeding, large)
        seeds, weights = ops.swapaxes(seeds, 0, 1), ops.swapaxes(weights, 0, 1)
        last = weights[(..., *[-1] * (len(x.shape) - 1))]
        weights, offsets = (weights[..., :-1], last) if adds else (weights, ops.zeros_like(last))
        contributions = weights * x[:, None]
        return [
            inputs,
            y[:, 0],
            ops.argmax(ops.max(seeds, axis=2), axis=-1),
            ops.argmax(ops.max(seeds, axis=3), axis=-1),
            ops.sum(seeds * y[:, None], axis=(2, 3)),
            offsets,
            weights if self.weights else weights[..., :0],
            ops.sum(contributions, axis=-1) if len(x.shape) > 2 else contributions,
        ]


def _seeds_of(units: Tensor, places: Tensor, width: int) -> Callable[[Tensor], Tensor]:
    """From outputs (B, places, units), make the one-hot cotangents (T, B, places, units).

    Only the first `width` units can be the strongest.
    """

    def pick(wanted: Tensor, scores: Tensor) -> Tensor:
        strongest = ops.cast(ops.argmax(scores, axis=-1), wanted.dtype)
        chosen = ops.where(wanted == STRONGEST, strongest, wanted)
        return ops.cast(ops.equal(chosen[..., None], ops.arange(scores.shape[-1])), scores.dtype)

    def seeds(y: Tensor) -> Tensor:
        peaks = ops.where(ops.arange(y.shape[-1]) < width, ops.max(y, axis=1), -np.inf)
        unit = pick(ops.transpose(units), peaks[None])[:, :, None]
        return unit * pick(ops.transpose(places), ops.sum(unit * y, axis=-1))[..., None]

    return seeds
