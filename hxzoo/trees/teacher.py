"""Reading any Keras image classifier: its feature maps and its answers, in one pass."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from hxzoo.typing import Shape, Tensor

PROBE_SIDE = 224
"""The side of the symbolic image that inspects a teacher which takes any size."""

MAX_CELLS, MIN_CELLS, FEATURE_BUDGET = 8, 4, 8192
"""Maps are pooled to at most 8×8, and as far as 4×4 to stay within 8,192 numbers an image."""

THUMBNAIL_SIDE = 32


@dataclasses.dataclass(frozen=True)
class Layout:
    """What a tree knows about its teacher. Saved with the tree, so loading guesses nothing."""

    image_shape: tuple[int | None, ...]
    feature_layers: tuple[str, ...]
    cells: int
    channels: int
    num_classes: int

    @property
    def colours(self) -> int:
        return (self.image_shape[2] or 1) if len(self.image_shape) == 3 else 1


class TeacherReader(keras.Model):
    """Runs the teacher once, and returns what a tree needs.

    Images (B, H, W[, C]) become a dict of "features" (B, cells², channels), the teacher's
    "outputs", and "thumbnails" (B, 32, 32, colours).
    """

    def __init__(self, teacher: keras.Model, layout: Layout) -> None:
        super().__init__(name="reader", dtype="float32")
        self.teacher = teacher
        self.layout = layout
        self.built = True

    def conform(self, images: Tensor) -> Tensor:
        """Give images the teacher's colours, and its size if it has one: -> (B, H, W, colours)."""
        images = ops.cast(images, "float32")
        if len(images.shape) == 3:
            images = images[..., None]
        colours, size = self.layout.colours, self.layout.image_shape[:2]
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

    def call(self, images: Tensor) -> dict[str, Tensor]:
        layout, maps = self.layout, {}
        images = self.conform(images)
        layers = [layer for layer in walk(self.teacher) if layer.name in layout.feature_layers]
        with _tapped(layers, lambda layer, found: maps.update({layer.name: found})):
            outputs = self.teacher(
                images if len(layout.image_shape) == 3 else images[..., 0], training=False
            )
        pooled = [area_resize(maps[name], layout.cells) for name in layout.feature_layers]
        features = ops.concatenate(pooled, axis=-1)
        return {
            "features": ops.reshape(features, (-1, layout.cells**2, layout.channels)),
            "outputs": ops.cast(keras.tree.flatten(outputs)[0], "float32"),
            "thumbnails": area_resize(images, THUMBNAIL_SIDE),
        }


def walk(model: keras.Layer) -> Iterator[keras.Layer]:
    """The layers of a model, and of the models nested in it."""
    for layer in getattr(model, "layers", ()):
        yield layer
        yield from walk(layer)


def area_resize(maps: Tensor, side: int) -> Tensor:
    """Average over a side × side grid of equal cells: (B, H, W, C) -> (B, side, side, C)."""

    def overlaps(size: Any) -> Tensor:
        pixels = ops.arange(size + 1, dtype="float32")
        pixels = pixels * side / pixels[-1]
        covered = ops.clip(pixels - ops.arange(side, dtype="float32")[:, None], 0, 1)
        return covered[:, 1:] - covered[:, :-1]

    _, height, width, _ = ops.shape(maps)
    rows = ops.einsum("bhwc,ih->biwc", ops.cast(maps, "float32"), overlaps(height))
    return ops.einsum("biwc,jw->bijc", rows, overlaps(width))


def to_logits(outputs: np.ndarray) -> np.ndarray:
    """Logits, probabilities, log-probabilities or one binary score, as centred logits (B, N)."""
    outputs = outputs.reshape(len(outputs), -1).astype("float64")
    probabilities = outputs.min() >= 0 and outputs.max() <= 1
    if outputs.shape[1] == 1:
        outputs = np.hstack([1 - outputs if probabilities else -outputs, outputs])
    if probabilities and np.allclose(outputs.sum(axis=1), 1, atol=0.02):
        outputs = np.log(np.maximum(outputs, outputs[outputs > 0].min()))
    return (outputs - outputs.mean(axis=1, keepdims=True)).astype("float32")


def declared_shape(teacher: keras.Model) -> Shape | None:
    """The shape of one image as the teacher declares it; None if it declares none."""
    shape = getattr(teacher, "input_shape", None)
    if shape is None:
        return None
    if not isinstance(shape, tuple) or len(shape) not in (3, 4):
        raise ValueError(
            "The teacher has no feature map: it must take one batch of images, of shape (batch, "
            f"height, width[, channels]). Received: a teacher with input_shape={shape}"
        )
    return shape[1:]


def inspect(teacher: keras.Model, image_shape: Shape, names: Sequence[str] | None) -> Layout:
    """Trace the teacher symbolically, and choose its feature maps unless `names` does.

    The choice is the last map larger than 1×1. If hidden layers or a maximum follow it, the output
    layer's input joins it, so that the logits are linear in what the tree reads. If it holds only
    class scores, as in B-cos networks, the last wider map joins it.
    """
    seen: dict[str, Shape] = {}  # What each layer offers, in the order in which they run.
    kernels: list[str] = []

    def note(layer: keras.Layer, found: Tensor) -> None:
        if any(len(weight.shape) > 1 for weight in layer.weights):
            kernels.append(layer.name)
        if kernels:  # Before the first kernel, a map is still the image.
            seen.pop(layer.name, None)
            seen[layer.name] = tuple(found.shape[1:])

    class Trace(keras.Layer):
        def call(self, images: Tensor) -> Tensor:
            with _tapped(list(walk(teacher)), note):
                return teacher(images, training=False)

    defaults = (PROBE_SIDE, PROBE_SIDE, 1)
    probe = keras.KerasTensor((1, *(a or b for a, b in zip(image_shape, defaults, strict=False))))
    if not teacher.built:
        teacher(probe)
    outputs = keras.tree.flatten(Trace().compute_output_spec(probe))
    if len(outputs) != 1 or any(size != 1 for size in outputs[0].shape[1:-1]):
        raise ValueError(
            "The teacher must be a classifier, with one output of shape (batch, classes). "
            f"Received: outputs of shape {[tuple(output.shape) for output in outputs]}"
        )
    num_classes = max(outputs[0].shape[-1], 2)
    maps = [name for name, shape in seen.items() if shape[:2] != (1, 1)]
    if not maps:
        raise ValueError(
            "The teacher has no feature map: none of its layers makes a tensor of shape (batch, "
            f"height, width, channels). Received: layers {[x.name for x in teacher.layers]}"
        )
    if names is None:
        last = next(layer for layer in walk(teacher) if layer.name == maps[-1])
        head = [name for name in list(seen)[list(seen).index(last.name) + 1 :] if name in kernels]
        is_linear = len(head) < 2 and not isinstance(last, keras.layers.GlobalMaxPooling2D)
        names = [last.name, *([] if is_linear else head[-1:])]
        if seen[last.name][-1] <= num_classes:
            names += [name for name in maps if seen[name][-1] > num_classes][-1:]
    if not set(names) <= set(seen) or not set(names) & set(maps):
        raise ValueError(
            "`feature_layer` must name a layer of the teacher that has a feature map; the last "
            f"ones are {maps[-8:]}. Received: feature_layer={list(names)}"
        )
    channels = sum(seen[name][-1] for name in names)
    affordable = max(MIN_CELLS, min(MAX_CELLS, int((FEATURE_BUDGET / channels) ** 0.5)))
    cells = min(affordable, max(max(seen[name][:2]) for name in names))
    return Layout(tuple(image_shape), tuple(names), cells, channels, num_classes)


@contextlib.contextmanager
def _tapped(
    layers: Sequence[keras.Layer], report: Callable[[keras.Layer, Tensor], None]
) -> Iterator[None]:
    """Report each layer's feature map as it runs: its output, or failing that its input.

    An input vector counts as a 1×1 map. Unlike cutting a functional graph, this reaches into nested
    and subclassed models.
    """

    def shape_of(x: Any) -> Shape:
        return tuple(getattr(x, "shape", ()))

    def tap(layer: keras.Layer, call: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def tapped_call(*args: Any, **kwargs: Any) -> Tensor:
            outputs = call(*args, **kwargs)
            rank = len(shape_of(args[0])) if args and not isinstance(layer, keras.Model) else 0
            if len(shape_of(outputs)) == 4 and shape_of(outputs)[1:3] != (1, 1):
                report(layer, outputs)
            elif rank in (2, 4):
                report(layer, args[0] if rank == 4 else args[0][:, None, None])
            return outputs

        return tapped_call

    unique = list({id(layer): layer for layer in layers}.values())
    own_calls = [vars(layer).get("call") for layer in unique]
    for layer in unique:
        vars(layer)["call"] = tap(layer, layer.call)
    try:
        yield
    finally:
        for layer, own_call in zip(unique, own_calls, strict=True):
            del vars(layer)["call"]
            if own_call is not None:
                vars(layer)["call"] = own_call
