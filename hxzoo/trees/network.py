"""A tree's settings, weights and forward pass."""

import dataclasses
import itertools
import numbers
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from hxzoo import manifolds
from hxzoo.arguments import whole
from hxzoo.layers import VectorQuantizer
from hxzoo.trees import start
from hxzoo.trees.hierarchy import Hierarchy, ascent
from hxzoo.trees.stages import Decoder, Head, Modulation
from hxzoo.trees.teacher import Layout, TeacherReader, declared_shape, inspect, walk
from hxzoo.typing import Shape, Tensor

FORMAT = 1
"""The version of the saved config. The weights file is keyed by the attributes that `build` sets,
so renaming one of them, or its class, also needs a new version."""

MAX_GRID = 8


class TreeNetwork(keras.Model):
    """Images -> logits, through teacher, modulation, quantiser, edges and head.

    `SurrogateTree` describes the arguments. `shapes` is what `get_config` recorded of the weights.
    """

    def __init__(
        self,
        teacher: keras.Model,
        codebook_sizes: Sequence[int] | None = None,
        dim: int = 16,
        geometry: str = "hyperboloid",
        curvature: float = 1.0,
        feature_layer: str | Sequence[str] | None = None,
        grid: int = 4,
        context: float | None = None,
        commitment: bool = True,
        decoder: bool = True,
        class_names: Sequence[str] | None = None,
        name: str | None = None,
        shapes: tuple[Layout, int, int] | None = None,
    ) -> None:
        super().__init__(name=name, dtype="float32")
        if not isinstance(teacher, keras.Model):
            raise TypeError(f"`teacher` must be a Keras model. Received: teacher={teacher!r}")
        if whole("grid", grid, least=2) > MAX_GRID:
            raise ValueError(f"`grid` must be from 2 to {MAX_GRID}. Received: grid={grid!r}")
        if context is not None and not 0 <= context <= 1:
            raise ValueError(f"`context` must be from 0 to 1. Received: context={context!r}")
        self.teacher = teacher
        self.origin = getattr(teacher, "origin", None)  # A tree's preset inherits its terms.
        self.codebook_sizes: Any = None if codebook_sizes is None else _check_sizes(codebook_sizes)
        self.dim, self.geometry = whole("dim", dim, least=2), geometry
        self.curvature = float(manifolds.get(geometry, curvature).curvature)
        self.feature_layer = [feature_layer] if isinstance(feature_layer, str) else feature_layer
        self.grid, self.context = int(grid), context
        self.commitment, self.has_decoder = bool(commitment), bool(decoder)
        self.class_names: Any = class_names
        self._shapes = shapes
        if image_shape := shapes[0].image_shape if shapes else declared_shape(teacher):
            self.build((None, *image_shape))

    def build(self, input_shape: Shape) -> None:
        if self.built:
            return
        if self._shapes is None:
            layout = inspect(self.teacher, input_shape[1:], self.feature_layer)
            self.codebook_sizes = self.codebook_sizes or start.default_sizes(layout.num_classes)
            _check_top(self.codebook_sizes, layout.num_classes)
            self._shapes = (layout, *start.widths(layout.num_classes, self.codebook_sizes[-1]))
        layout, width, code_dim = self._shapes
        sizes, classes, tokens = self.codebook_sizes, layout.num_classes, self.grid**2
        self.class_names = self._check_names(classes)
        self.reader = TeacherReader(self.teacher, layout)
        self.modulation = Modulation(layout.cells**2, layout.channels, width, tokens, code_dim)
        self.quantizer = VectorQuantizer(
            sizes[0], unit_length=True, codebook_initializer="zeros", name="leaves", dtype="float32"
        )
        self.quantizer.build((None, tokens, code_dim))
        self.hierarchy = Hierarchy(sizes, code_dim, self.dim, self.geometry, self.curvature)
        self.head = Head(tokens, sizes[-1], classes)
        self.decoder = Decoder(self.grid, code_dim, layout.colours) if self.has_decoder else None
        self.class_counts, self.token_counts = (
            self.add_weight((rows, sizes[0]), "zeros", "int32", trainable=False, name=name)
            for rows, name in ((classes, "class_counts"), (tokens, "token_counts"))
        )

    def _check_names(self, classes: int) -> list[str]:
        names = self.class_names
        if names is None:
            inherited = getattr(self.teacher, "class_names", None) or ()
            names = inherited if len(inherited) == classes else range(classes)
        if not len(names) == len(set(names)) == classes:
            raise ValueError(f"The tree needs {classes} distinct class names. Received: {names}")
        return [str(name) for name in names]

    def call(self, inputs: Tensor) -> Tensor:
        leaves = self.quantizer.symbols(self.modulation(self.reader(inputs)["features"]))
        return self.head(ops.take(ascent(self.hierarchy.recorded_routes()), leaves, axis=0))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], len(self.class_names))

    @property
    def fitted(self) -> bool:
        return self.built and bool(self.token_counts.numpy().any())

    @property
    def image_size(self) -> tuple[int, int] | None:
        """The size at which the teacher sees pictures, or None if it does not say."""
        declared: Any = self.reader.layout.image_shape[:2] if self.built else (None, None)
        return getattr(self.teacher, "image_size", None) if None in declared else declared

    # The teacher stays frozen here, with no change to its own `trainable` flags.

    def _split(self, variables: Sequence[keras.Variable], trainable: bool) -> list[keras.Variable]:
        frozen = {id(variable) for variable in self.teacher.variables}
        return [v for v in variables if (v.trainable and id(v) not in frozen) == trainable]

    trainable_variables = property(lambda self: self._split(self.variables, True))
    non_trainable_variables = property(lambda self: self._split(self.variables, False))
    trainable_weights = property(lambda self: self._split(self.weights, True))
    non_trainable_weights = property(lambda self: self._split(self.weights, False))

    def get_config(self) -> dict[str, Any]:
        shapes = None
        if self._shapes:
            layout, width, code_dim = self._shapes
            shapes = {**dataclasses.asdict(layout), "width": width, "code_dim": code_dim}
        return {
            "format": FORMAT,
            "name": self.name,
            "teacher": {
                **keras.saving.serialize_keras_object(self.teacher),
                "compile_config": None,
            },
            "codebook_sizes": self.codebook_sizes and list(self.codebook_sizes),
            "dim": self.dim,
            "geometry": self.geometry,
            "curvature": self.curvature,
            "feature_layer": self.feature_layer and list(self.feature_layer),
            "grid": self.grid,
            "context": self.context,
            "commitment": self.commitment,
            "decoder": self.has_decoder,
            "class_names": self.class_names and list(self.class_names),
            "shapes": shapes,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "TreeNetwork":
        config = dict(config)
        if (version := config.pop("format")) > FORMAT:
            raise ValueError(
                f"This tree has format {version}, and this hxzoo reads up to {FORMAT}. "
                "Upgrade hxzoo."
            )
        teacher = keras.saving.deserialize_keras_object(config.pop("teacher"), custom_objects)
        if shapes := config.pop("shapes"):
            shapes = {k: tuple(v) if isinstance(v, list) else v for k, v in shapes.items()}
            widths = shapes.pop("width"), shapes.pop("code_dim")
            layout = Layout(**shapes)
            if not set(layout.feature_layers) <= {layer.name for layer in walk(teacher)}:
                # A subclassed teacher numbers its layers anew each time that it is made.
                layout = inspect(teacher, layout.image_shape, None)
            config["shapes"] = (layout, *widths)
        return cls(teacher, **config)


def _check_sizes(sizes: Any) -> tuple[int, ...]:
    if (
        not isinstance(sizes, Sequence | np.ndarray)
        or len(sizes) < 2
        or not all(isinstance(size, numbers.Integral) for size in sizes)
        or not all(below >= above > 0 for below, above in itertools.pairwise(sizes))
    ):
        raise ValueError(
            "`codebook_sizes` must be two or more positive integers that fall from the leaves to "
            f"the top, such as (128, 32, 4). Received: codebook_sizes={sizes!r}"
        )
    return tuple(int(size) for size in sizes)


def _check_top(sizes: Sequence[int], classes: int) -> None:
    if sizes[-1] < classes.bit_length():
        raise ValueError(
            f"A class is a set of top symbols, so {classes} classes need a last size of at least "
            f"⌊log₂ {classes}⌋ + 1 = {classes.bit_length()}. "
            f"Received: codebook_sizes={tuple(sizes)}"
        )
