"""Start a B-cos network from a trained one with the same layers, in another algebra and width.

Layer by layer, the student's kernel is the least-squares fit of the teacher's responses on real
images. It is fitted to the student's own inputs, so it makes up for some of the earlier errors.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hxzoo  # before keras, to choose the backend

# isort: split
import keras
import numpy as np
from keras import ops

from hxzoo.layers.hypercomplex import resolve_algebra
from hxzoo.optimizers import Annealing, Muon
from training.common.distillation import Distillation
from training.common.from_scratch import Recipe

_PATCHES, _BATCH, _TILE, _TILES = 20_000, 16, 32, 8000
_IMAGES, _SIDE, _NOISE = 400, 160, 0.15


@dataclass(frozen=True, kw_only=True)
class Projected(Recipe):
    """`project` the preset `teacher`, then distil it. The epochs are those of a `Distillation`."""

    teacher: str

    @property
    def distillation(self) -> Distillation:
        settings = {0: self.alignment}, self.crops[0], self.batch_size
        return Distillation(self.epochs, self.learning_rate, *settings)

    def summary(self) -> str:
        return (
            f"A least-squares fit of each layer to the same one of the original, `{self.teacher}`, "
            f"on {_IMAGES} crops; then {self.distillation.summary('crops')}"
        )

    def fit(self, dataset: Any, folder: Path, split: str, processes: int) -> Any:
        teacher, start = hxzoo.from_preset(self.teacher), folder / "projected"
        if not (start / "preset.json").exists():
            model = hxzoo.graph.rebuilt(self.build(dataset), "float32", _SIDE)
            crops, _ = dataset.for_training((_SIDE, _SIDE), _IMAGES)[0]
            project(model, hxzoo.graph.rebuilt(teacher, "float32", _SIDE), crops)
            model.save_to_preset(start)
        stage, model = self.distillation, hxzoo.from_preset(start)
        model.origin = None  # that folder is only a checkpoint
        model, teacher = (hxzoo.graph.rebuilt(m, "auto", stage.side) for m in (model, teacher))
        stage.run(model, teacher, dataset.paths, folder / "distilled", origins(model, teacher))
        return hxzoo.graph.rebuilt(model, "float32", self.image_size)


def project(student: Any, teacher: Any, images: np.ndarray) -> None:
    """Set all the weights of `student`. A layer's spare channels repeat the teacher's first."""
    rng = np.random.default_rng(0)
    ours, theirs = ({id(model.backbone.input): images} for model in (student, teacher))
    for layer, twin in zip(student.backbone.layers[1:], teacher.backbone.layers[1:], strict=True):
        given, wanted, output = _inputs(layer, ours), _inputs(twin, theirs), layer.output
        if layer.weights:
            (_fit_stem if layer.name == "stem_conv" else solve)(layer, twin, given, wanted, rng)
        ours[id(output)], theirs[id(twin.output)] = _apply(layer, given), _apply(twin, wanted)
        ours, theirs = (dict(list(maps.items())[-3:]) for maps in (ours, theirs))  # a dense layer's
    features = ours[id(student.backbone.output)], theirs[id(teacher.backbone.output)]
    solve(student.head.conv, teacher.head.conv, *features, rng)


def origins(student: Any, teacher: Any) -> np.ndarray:
    """For each channel of the student's last feature map, the teacher's that it stands for."""
    found = {id(student.backbone.input): np.arange(3)}
    for layer, twin in zip(student.backbone.layers[1:], teacher.backbone.layers[1:], strict=True):
        if isinstance(layer, keras.layers.Concatenate):
            old, new = _inputs(layer, found)
            channels = np.concatenate([old, new + twin.input[0].shape[-1]])
        else:
            channels = np.arange(layer.output.shape[-1]) % twin.output.shape[-1]
        found[id(layer.output)] = channels
    return channels


def solve(
    layer: Any, twin: Any, given: np.ndarray, wanted: np.ndarray, rng: np.random.Generator
) -> None:
    """Have a convolution of stride 1 respond to the maps `given` as `twin` does to `wanted`.

    A learned algebra starts as the cyclic one. There, as in the quaternions, the n outputs that
    share a filter all have its norm, and every such filter has the same normal equations.
    """
    places = rng.permutation(np.prod(given.shape[:3]))[:_PATCHES]
    inputs, theirs = (_patches(maps, layer.kernel_size[0], places) for maps in (given, wanted))
    kernel = ops.convert_to_numpy(twin.kernel).reshape(theirs.shape[1], -1)
    kernel = kernel / np.linalg.norm(kernel, axis=0) * (twin.scale / layer.scale) ** 0.5
    *_, rows, columns = layer.components.shape
    responses = (theirs @ kernel)[:, np.arange(columns) % kernel.shape[1]]
    n, algebra = resolve_algebra(layer.n, layer.algebra)
    if algebra is None:
        algebra = np.stack([np.roll(np.eye(n), shift, axis=0) for shift in range(n)])
    if layer.matrices is not None:
        layer.matrices.assign(algebra)
    size, split = inputs.shape[1], (np.prod(layer.kernel_size), n, rows)
    moments = (inputs.T @ inputs).reshape(*split, *split)
    left = np.einsum("kab,lac,pbiqcj->pikqjl", algebra, algebra, moments, optimize=True)
    right = np.einsum("kab,pbiao->piko", algebra, (inputs.T @ responses).reshape(*split, n, -1))
    filters = _unit_solutions(left.reshape(size, size), right.reshape(size, -1))
    layer.components.assign(filters.reshape(layer.components.shape))


def _unit_solutions(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve left · f = right, each column under the ridge that gives it unit norm.

    A filter that is shorter even without a ridge stays so. Its layer then responds too strongly.
    """
    values, vectors = np.linalg.eigh(left)
    values, right = values[:, None], vectors.T @ right
    low, high = (np.full(right.shape[1], values.mean() * end) for end in (1e-4, 1e4))
    for _ in range(30):
        ridge = np.sqrt(low * high)
        long = np.linalg.norm(right / (values + ridge), axis=0) > 1
        low, high = np.where(long, ridge, low), np.where(long, high, ridge)
    return vectors @ (right / (values + ridge))


def _patches(maps: np.ndarray, size: int, places: np.ndarray) -> np.ndarray:
    """The windows around flat `places`, over the roots of their norms: at B = 2, an output is the
    signed square of the response to that."""
    padded = np.pad(maps, [(0, 0), *[(size // 2, size // 2)] * 2, (0, 0)]) if size > 1 else maps
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(1, 2))
    found = np.moveaxis(windows, 3, -1)[np.unravel_index(places, maps.shape[:3])]
    found = found.reshape(len(places), -1)
    return found / np.sqrt(np.linalg.norm(found, axis=1, keepdims=True))


def _fit_stem(layer: Any, twin: Any, pixels: np.ndarray, _: Any, rng: np.random.Generator) -> None:
    """Six input channels leave a filter so little room that it takes gradient descent.

    Noise on each channel also shows it the weights that no image reveals. They colour explanations.
    """
    tiles = ops.convert_to_numpy(ops.image.extract_patches(pixels, _TILE))
    tiles = rng.permutation(tiles.reshape(-1, _TILE, _TILE, pixels.shape[-1]))[:_TILES]
    tiles += _NOISE * rng.standard_normal(tiles.shape, "float32")
    wanted = _apply(twin, tiles)[..., np.arange(layer.filters) % twin.filters]
    stem = keras.Sequential([keras.Input(tiles.shape[1:]), layer])
    stem.compile(Muon(0.05, adam=""), "mse")
    stem.fit(tiles, wanted, batch_size=_BATCH, epochs=3, callbacks=[Annealing()], verbose=2)


def _inputs(layer: Any, maps: dict[int, np.ndarray]) -> Any:
    return keras.tree.map_structure(lambda tensor: maps[id(tensor)], layer.input)


def _apply(layer: Any, inputs: Any) -> np.ndarray:
    starts = range(0, len(keras.tree.flatten(inputs)[0]), _BATCH)
    batches = (keras.tree.map_structure(lambda x, i=i: x[i : i + _BATCH], inputs) for i in starts)
    return np.concatenate([ops.convert_to_numpy(layer(batch)) for batch in batches])
