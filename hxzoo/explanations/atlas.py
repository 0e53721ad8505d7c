"""What each unit of a layer responds to: the neuron atlas of the PHB-cos paper's Fig. 2."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import keras
import numpy as np
from keras import ops

from hxzoo.arguments import whole
from hxzoo.backend import hooks
from hxzoo.data.inputs import as_dataset
from hxzoo.drawing.atlases import plot_atlases
from hxzoo.drawing.notebook import notebook_html
from hxzoo.explanations import colour
from hxzoo.explanations.checks import check_model
from hxzoo.explanations.explanation import Explanation
from hxzoo.explanations.linear import explain
from hxzoo.explanations.targets import resolve_targets
from hxzoo.graph.inference import compiled, in_passes
from hxzoo.graph.walk import layers, tap, up_to
from hxzoo.layers import mode
from hxzoo.ops import epsilon
from hxzoo.storage import write_picture
from hxzoo.typing import Images, Targets, Tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_UNITS_SHOWN = 8
_REACH, _SMALLEST_CROP = 5, 20  # a crop's side in deviations of its weights, and at least in pixels


@dataclass(frozen=True, repr=False, eq=False)
class Atlas:
    """The K most activating images of each of U units, strongest first.

    Attributes:
        units: (U,), the channels of `layer`.
        examples: (U, K), where each image is in the data.
        explanation: of U · K images, unit by unit, each at the place where its unit is largest.
    """

    layer: str
    units: np.ndarray
    examples: np.ndarray
    explanation: Explanation

    def __len__(self) -> int:
        return len(self.units)

    def __getitem__(self, rows: int | slice | Sequence[int] | np.ndarray) -> "Atlas":
        """The atlas of some of its rows."""
        rows = np.atleast_1d(np.arange(len(self))[rows])
        flat = np.arange(self.examples.size).reshape(self.examples.shape)[rows].ravel()
        return Atlas(self.layer, self.units[rows], self.examples[rows], self.explanation[flat])

    def __repr__(self) -> str:
        return f"<Atlas of {len(self)} units of {self.layer!r}>"

    @property
    def activations(self) -> np.ndarray:
        """(U, K), each unit's largest value in each of its images."""
        return self.explanation.logits.reshape(self.examples.shape)

    def squares(self) -> list[tuple[slice, ...]]:
        """For each of the U · K images, the rows and the columns that its unit looks at."""
        weights = self.explanation.weights[:, 0]
        return [_square_around(np.square(w, dtype="float64").sum(axis=-1)) for w in weights]

    def serves(self, model: keras.Model, classes: Sequence[int] | None = None) -> np.ndarray:
        """How strongly each unit speaks for each class (U, classes), or if negative, against it.

        That is the part of the class's logit which passes through the unit, in the unit's own K
        images. 1 is what an average unit of the layer gives in favour of their leading class.

        Args:
            model: the one that the atlas was made of.
            classes: class numbers; by default all.
        """
        classes = range(model.output.shape[-1]) if classes is None else classes
        parts = _through_units(model, self.layer, self.explanation.images, list(classes))
        parts = parts.reshape(*self.examples.shape, *parts.shape[1:])
        leading = parts.clip(0).mean(axis=3).max(axis=2).sum(axis=1)
        own = parts[np.arange(len(self)), :, :, self.units].sum(axis=1)
        return own / (leading[:, None] + epsilon.DIVISOR)

    def crops(self) -> list[list[tuple[np.ndarray, np.ndarray]]]:
        """For each unit's images, the square that the unit looks at: RGB in 0–255, and its RGBA."""
        e, crops = self.explanation, []
        rows = zip(e.images, e.weights, e.contributions, self.squares(), strict=True)
        for image, [weights], [plane], box in rows:
            smooth = max(colour.smoothing_for(plane[box].shape), 3)
            crops.append((image[box], colour.to_rgba(weights[box], plane[box], smooth)))
        top = self.examples.shape[1]
        return [crops[start : start + top] for start in range(0, len(crops), top)]

    def plot(self) -> "Figure":
        """A matplotlib figure with each unit's crops above their explanations."""
        return plot_atlases({self.layer: self})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `plot()` to `path`, in the format that its suffix names."""
        write_picture(path, self.plot().savefig)

    def _repr_html_(self) -> str:
        part = self[:_UNITS_SHOWN]
        return notebook_html([(part.plot(), f"{len(part)} of {len(self)} units")])


def _through_units(
    model: keras.Model, name: str, images: np.ndarray, classes: list[int]
) -> np.ndarray:
    """What each unit of a layer gives to each class's logit: (B, classes, units)."""
    [layer] = [x for x in layers(model) if x.name == name][-1:]

    def shares(batch: Tensor, numbers: Tensor) -> Tensor:
        def forward(gates: Tensor) -> Tensor:
            def gated(called: object, _: Tensor, y: Tensor) -> Tensor | None:
                shape = (gates.shape[0], *[1] * (len(y.shape) - 2), -1) if called is layer else None
                return shape and y * ops.cast(ops.reshape(gates, shape), y.dtype)

            with mode.using(gradient="linear"):
                return ops.cast(tap(model, batch, gated), "float32")

        def seeds(logits: Tensor) -> Tensor:
            return ops.one_hot(ops.transpose(numbers), logits.shape[-1], dtype="float32")

        gates = ops.ones((batch.shape[0], layer.output.shape[-1]), "float32")
        return ops.swapaxes(hooks.pull_back(forward, gates, seeds, True)[2], 0, 1)

    run, numbers = compiled(model, ("units", name), shares), np.tile(classes, (len(images), 1))
    return in_passes(run, images, numbers.astype("int32"))[0]


def _square_around(mass: np.ndarray) -> tuple[slice, ...]:
    """The square, within an image, that holds most of `mass` (H, W)."""
    mass = mass / (mass.sum() or 1)
    places = np.indices(mass.shape).reshape(2, -1)
    centre = places @ mass.ravel()
    deviation = np.sqrt((places - centre[:, None]) ** 2 @ mass.ravel()).max()
    side = min(max(round(_REACH * deviation), _SMALLEST_CROP), *mass.shape)
    corner = np.clip(np.rint(centre - (side - 1) / 2), 0, np.subtract(mass.shape, side))
    return tuple(slice(int(start), int(start) + side) for start in corner)


def atlas(
    model: keras.Model,
    images: Images,
    layer: str,
    units: Targets | None = None,
    top: int = 3,
    limit: int | None = None,
) -> Atlas:
    """Find and explain each unit's `top` most activating images, reading each image once.

    Only images that are among some unit's best so far are held in memory.

    Args:
        layer: the name of a layer of a B-cos network.
        units: the numbers of its channels; by default all.
        limit: keep only this many units: those whose best images stand out most from their others.

    Raises:
        ValueError: if there is no such layer, or the model has no exact explanations of images.
    """
    top, part = whole("top", top), up_to(model, layer)
    encoding = check_model(part)
    if encoding is None:
        raise ValueError("An atlas needs a model of images, which starts with a PixelEncoding.")
    names = [f"{layer}[{unit}]" for unit in range(part.output.shape[-1])]
    [units] = resolve_targets("all" if units is None else units, 1, names)
    dataset = as_dataset(images)

    def peaks(batch: Tensor) -> Tensor:
        y = part(batch, training=False)
        return ops.max(ops.reshape(y, (y.shape[0], -1, y.shape[-1])), axis=1)

    run = compiled(model, ("peaks", layer), peaks)
    best = _Best(top, len(units))
    for batch in dataset.for_inference(encoding.image_size).images("Searching"):
        best.add(batch, in_passes(run, batch)[0][:, units])
    kept = slice(None) if limit is None else np.argsort(-best.prominence())[: whole("limit", limit)]
    units, examples = units[kept], best.examples.T[kept]
    chosen = np.stack([best.images[example] for example in examples.flat])
    wanted = np.repeat(units, examples.shape[1])[:, None]
    return Atlas(layer, units, examples, explain(model, chosen, layer=layer, unit=wanted))


class _Best:
    """The largest values (top, units) so far, with their images, and the moments of all values."""

    def __init__(self, top: int, units: int) -> None:
        self.top, self.count, self.moments = top, 0, np.zeros((2, units))
        self.values, self.examples = np.empty((0, units)), np.empty((0, units), int)
        self.images: dict[int, np.ndarray] = {}

    def add(self, images: Iterable[np.ndarray], values: np.ndarray) -> None:
        numbers = self.count + np.indices(values.shape)[0]
        self.images |= dict(enumerate(map(np.copy, images), self.count))
        self.count += len(values)
        self.moments += [values.sum(axis=0), np.square(values, dtype="float64").sum(axis=0)]
        values, numbers = np.vstack([self.values, values]), np.vstack([self.examples, numbers])
        order = np.argsort(-values, axis=0, kind="stable")[: self.top]
        self.values, self.examples = (np.take_along_axis(x, order, 0) for x in (values, numbers))
        self.images = {number: self.images[number] for number in np.unique(self.examples).tolist()}

    def prominence(self) -> np.ndarray:
        """How many standard deviations each unit's last kept value lies above its mean."""
        mean, square = self.moments / self.count
        return (self.values[-1] - mean) / (np.sqrt((square - mean**2).clip(0)) + epsilon.DIVISOR)
