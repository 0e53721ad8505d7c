"""Reading any Keras image classifier: its feature maps and its answers, in one pass."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from hxzoo.graph import walk
from hxzoo.typing import Shape, Tensor

PROBE_SIDE = 224
"""The side of the symbolic image that inspects a teacher which takes any size."""

MIN_GRID, MAX_GRID = 3, 14
THUMBNAIL_SIDE = 32


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a tree reads its teacher. It is saved with the tree, so loading guesses nothing.

    Attributes:
        ranks: for each feature layer, how many later layers have its name but for the number.
            A subclassed teacher numbers its layers anew each time that it is made.
        cells: the side to which the maps are pooled.
        probabilities: whether the teacher gives those. None leaves that to each batch.
    """

    image_shape: tuple[int | None, ...]
    feature_layers: tuple[str, ...]
    ranks: tuple[int, ...]
    cells: int
    channels: int
    num_classes: int
    probabilities: bool | None = None

    @property
    def colours(self) -> int:
        return (self.image_shape[2] or 1) if len(self.image_shape) == 3 else 1

    def conform(self, images: Tensor) -> Tensor:
        """Give images the teacher's colours, and its size if it has one: -> (B, H, W, colours)."""
        images = ops.cast(images, "float32")
        if len(images.shape) == 3:
            images = images[..., None]
        colours, size = self.colours, self.image_shape[:2]
        if len(images.shape) != 4 or (
            images.shape[-1] != colours and {images.shape[-1], colours} != {1, 3}
        ):
            raise ValueError(
                f"Images must have shape (batch, height, width, {colours}). "
                f"Received: shape={tuple(images.shape)}"
            )
        if images.shape[-1] != colours:
            images = ops.repeat(ops.mean(images, axis=-1, keepdims=True), colours, axis=-1)
        if None not in size and tuple(images.shape[1:3]) != size:
            images = ops.image.resize(images, size, antialias=True, data_format="channels_last")
        return images

    def run(self, teacher: keras.Model, images: Tensor) -> tuple[Tensor, Tensor]:
        """Conformed images -> the features (B, cells², channels) and the teacher's outputs."""
        named = zip(self.feature_layers, self.ranks, strict=True)
        maps = {id(namesakes(teacher, name)[rank]): None for name, rank in named}

        def watch(layer: Any, inputs: Any, outputs: Any) -> None:
            if id(layer) in maps:
                maps[id(layer)] = _offered(inputs, outputs)

        outputs = walk.tap(teacher, images if self.image_shape[2:] else images[..., 0], watch)
        features = ops.concatenate([area_resize(x, self.cells) for x in maps.values()], axis=-1)
        return (
            ops.reshape(features, (-1, self.cells**2, self.channels)),
            ops.cast(keras.tree.flatten(outputs)[0], "float32"),
        )


class Cache(NamedTuple):
    """What the teacher made of n images. `fit`, `evaluate` and `symbols` take it for them."""

    features: np.ndarray
    """(n, cells², channels)"""
    logits: np.ndarray
    """(n, classes), centred"""
    thumbnails: np.ndarray
    """(n, 32, 32, colours)"""
    layout: Layout

    def take(self, rows: slice | np.ndarray) -> "Cache":
        """That of the images at these rows."""
        return Cache(self.features[rows], self.logits[rows], self.thumbnails[rows], self.layout)

    @staticmethod
    def join(parts: Sequence["Cache"]) -> "Cache":
        """The `parts`, which are caches of one teacher and layer, as one."""
        features, logits, thumbnails, layouts = zip(*parts, strict=True)
        return Cache(*map(np.concatenate, (features, logits, thumbnails)), layouts[0])  # type: ignore[call-arg, arg-type]


def namesakes(teacher: keras.Model, name: str) -> list[keras.Layer]:
    """The layers that are called `name` but for a final number, from the last to the first."""
    stem = re.sub(r"_\d+$", "", name)
    return [x for x in walk.layers(teacher) if re.sub(r"_\d+$", "", x.name) == stem][::-1]


def _is_map(x: Any) -> bool:
    shape = tuple(getattr(x, "shape", ()))
    return len(shape) == 4 and shape[1:3] != (1, 1)


def _offered(inputs: Any, outputs: Any) -> Tensor | None:
    """A layer's feature map: its output, or failing that its input. A vector is a 1×1 map."""
    rank = len(getattr(inputs, "shape", ()))
    if _is_map(outputs) or rank not in (2, 4):
        return outputs if _is_map(outputs) else None
    return inputs if rank == 4 else inputs[:, None, None]


def area_resize(maps: Tensor, side: int) -> Tensor:
    """Average over a side × side grid of equal cells: (B, H, W, C) -> (B, side, side, C)."""

    def overlaps(size: Any) -> Tensor:
        pixels = ops.arange(size + 1, dtype="float32")
        pixels = pixels * side / pixels[-1]
        covered = ops.clip(pixels - ops.arange(side, dtype="float32")[:, None], 0, 1)
        return covered[:, 1:] - covered[:, :-1]

    maps = ops.cast(maps, "float32")
    if tuple(maps.shape[1:3]) == (side, side):
        return maps
    _, height, width, _ = ops.shape(maps)
    rows = ops.einsum("bhwc,ih->biwc", maps, overlaps(height))
    return ops.einsum("biwc,jw->bijc", rows, overlaps(width))


def are_probabilities(outputs: np.ndarray) -> bool:
    rows = outputs.reshape(len(outputs), -1)
    whole = rows.shape[1] == 1 or np.allclose(rows.sum(axis=1), 1, atol=0.02)
    return bool(whole and rows.min() >= 0 and rows.max() <= 1)


def to_logits(outputs: np.ndarray, probabilities: bool | None = None) -> np.ndarray:
    """Logits, probabilities, log-probabilities or one binary score, as centred logits (B, N)."""
    probabilities = are_probabilities(outputs) if probabilities is None else probabilities
    outputs = outputs.reshape(len(outputs), -1).astype("float64")
    if outputs.shape[1] == 1:
        outputs = np.hstack([1 - outputs if probabilities else -outputs, outputs])
    if probabilities:
        outputs = np.log(np.maximum(outputs, 1e-8))
    return (outputs - outputs.mean(axis=1, keepdims=True)).astype("float32")


def declared_shape(teacher: keras.Model) -> Shape | None:
    """The shape of one image as the teacher declares it; None if it declares none."""
    shape = getattr(teacher, "input_shape", None)
    if shape is not None and (not isinstance(shape, tuple) or len(shape) not in (3, 4)):
        raise ValueError(
            "The teacher has no feature map: it must take one batch of images, of shape (batch, "
            f"height, width[, channels]). Received: a teacher with input_shape={shape}"
        )
    return shape and shape[1:]


class _Call(NamedTuple):
    layer: Any
    sources: list[int]
    """The earlier calls whose outputs it takes."""
    shape: Shape
    """Of the map that it offers."""
    makes_map: bool
    has_kernel: bool


def _trace(teacher: keras.Model, shape: Shape) -> tuple[list[_Call], int]:
    """The teacher's calls on a symbolic image, in order, and its number of classes."""
    calls: list[_Call] = []
    results: list[Any] = []

    def watch(layer: Any, inputs: Any, outputs: Any) -> None:
        if not isinstance(layer, keras.Model):
            taken = keras.tree.flatten(inputs)
            makers = {id(result): index for index, result in enumerate(results)}
            sources = [makers[id(x)] for x in taken if id(x) in makers]
            offered = tuple(getattr(_offered(inputs, outputs), "shape", ()))[1:]
            has_kernel = any(len(w.shape) > 1 for w in getattr(layer, "weights", ()))
            calls.append(_Call(layer, sources, offered, _is_map(outputs), has_kernel))
            results.append(outputs)

    class Trace(keras.Layer):
        def call(self, images: Tensor) -> Tensor:
            del calls[:], results[:]  # a backend may trace twice
            return walk.tap(teacher, images, watch)

    probe = keras.KerasTensor((1, *shape))
    if not teacher.built:
        teacher(probe)
    outputs = keras.tree.flatten(Trace().compute_output_spec(probe))
    if len(outputs) != 1 or any(size != 1 for size in outputs[0].shape[1:-1]):
        raise ValueError(
            "The teacher must be a classifier, with one output of shape (batch, classes). "
            f"Received: outputs of shape {[tuple(output.shape) for output in outputs]}"
        )
    return calls, max(outputs[0].shape[-1], 2)


def _stages(calls: Sequence[_Call]) -> list[_Call]:
    """The maps that all later layers depend on alone: after each kernel, the last one of its size.

    Class scores, which no kernel follows, count only where there is nothing else.
    """
    last_use = {source: index for index, call in enumerate(calls) for source in call.sources}
    stages: dict[int, _Call] = {}  # by the number of kernels so far
    kernels, reach = 0, 0
    for index, call in enumerate(calls):
        kernels += call.has_kernel
        whole = call.makes_map and reach <= index and isinstance(call.layer, keras.Layer)
        if whole and kernels and stages.get(kernels, call).shape[:2] == call.shape[:2]:
            stages[kernels] = call
        reach = max(reach, last_use.get(index, 0))
    hidden = [call for count, call in stages.items() if count < kernels] or [*stages.values()]
    return [call for call in hidden if min(call.shape[:2]) >= MIN_GRID] or hidden


def layouts(
    teacher: keras.Model,
    image_shape: Shape,
    size: Sequence[int] = (PROBE_SIDE, PROBE_SIDE),
    names: Sequence[str] | None = None,
    grid: int | None = None,
) -> list[Layout]:
    """The ways to read a teacher, from its first stage to its last; or the one that `names` gives.

    Args:
        size: that of the images, for a teacher that takes any.
        grid: by default a map's own side, pooled by the least whole factor to at most `MAX_GRID`.
    """
    shape = tuple(a or b for a, b in zip(image_shape, (*size, 1), strict=False))
    calls, num_classes = _trace(teacher, shape)
    if not (stages := _stages(calls)):
        raise ValueError(
            "The teacher has no feature map: none of its layers makes a tensor of shape (batch, "
            f"height, width, channels). Received: layers {[x.name for x in teacher.layers]}"
        )
    offers = {c.layer.name: c for c in calls if c.shape and isinstance(c.layer, keras.Layer)}
    chosen = [offers.get(name) for name in dict.fromkeys(names or ())]
    if names is not None and not (all(chosen) and any(c and c.shape[0] > 1 for c in chosen)):
        raise ValueError(
            "`feature_layer` must name a layer of the teacher that has a feature map; the last "
            f"ones are {[c.layer.name for c in stages[-8:]]}. Received: {list(names)}"
        )

    def layout(parts: Sequence[Any]) -> Layout:
        side = max(2, *(min(part.shape[:2]) for part in parts))
        return Layout(
            tuple(image_shape),
            tuple(part.layer.name for part in parts),
            tuple(namesakes(teacher, part.layer.name).index(part.layer) for part in parts),
            grid or side // -(-side // MAX_GRID),
            sum(part.shape[-1] for part in parts),
            num_classes,
        )

    return [layout(chosen)] if chosen else [layout([stage]) for stage in stages]
