"""What `explain` returns."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import TYPE_CHECKING, Literal

import numpy as np

from hxzoo.arguments import whole
from hxzoo.data.images import to_pillow
from hxzoo.drawing import overlays
from hxzoo.drawing.explanations import MAX_PANELS, Panel, on_white, percent, picture_grid
from hxzoo.drawing.notebook import notebook_html
from hxzoo.explanations import colour
from hxzoo.ops import epsilon
from hxzoo.storage import write_picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Scale = Literal["shared", "each"] | float
"""What is fully red or blue: the strongest evidence of all maps, that of each, or this value."""

_ROWS_SHOWN, _TARGETS_SHOWN = 8, 3
_INCHES, _SIDES, _MAX_PIXELS = 3.2, (320, 1024), 2**26  # a panel, its default pixels, all panels'
_OF_AN_IMAGE = ("images", "sources", "boxes", "calibrated", "unfamiliar")


def _unknown() -> np.ndarray:
    return np.empty(0)


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """T outputs for each of B inputs, each as a row of the network's one linear map.

    For a model that takes no images, the input's own axes stand in place of (H, W, 6).

    Attributes:
        images: (B, H, W, 3), the images as the network saw them, RGB in 0–255.
        targets: (B, T), the classes or units that are explained.
        names: (B, T), their names.
        positions: (B, T, axes), where a unit lies in its feature map. A class has no axes.
        logits: (B, T), their values.
        bias: (B, T), the constant in each value.
        weights: (B, T, H, W, 6), on the channels [r, g, b, 1 − r, 1 − g, 1 − b].
        contributions: (B, T, H, W), weights · input at each pixel. They sum to logits − bias.
        sources: (B,), for each input None, or a callable that gives the original RGB array and has
            a `name`, which is its file or None.
        boxes: (B, 4), the part of each original that the network saw: top, left, bottom and right,
            as shares of its height and width.
        probabilities: (B, T), those of the classes, as `model.probabilities` gives them; or NaN.
        calibrated: (B,), whether they are calibrated.
        unfamiliar: (B,), whether the model flagged the input as unlike its training images.
        offsets: (B, T), the part of `bias` that a transformer's positions give.
    """

    images: np.ndarray
    targets: np.ndarray
    names: np.ndarray
    positions: np.ndarray
    logits: np.ndarray
    bias: np.ndarray
    weights: np.ndarray
    contributions: np.ndarray
    sources: np.ndarray = field(default_factory=_unknown)
    boxes: np.ndarray = field(default_factory=_unknown)
    probabilities: np.ndarray = field(default_factory=_unknown)
    calibrated: np.ndarray = field(default_factory=_unknown)
    unfamiliar: np.ndarray = field(default_factory=_unknown)
    offsets: np.ndarray = field(default_factory=_unknown)

    def __post_init__(self) -> None:
        defaults = {
            "sources": np.full(len(self), None),
            "boxes": np.tile(overlays.WHOLE, (len(self), 1)),
            "probabilities": np.full(self.logits.shape, np.nan),
            "calibrated": np.zeros(len(self), bool),
            "unfamiliar": np.zeros(len(self), bool),
            "offsets": np.zeros_like(self.logits),
        }
        for name, default in defaults.items():  # also where `replace` has changed the targets
            if np.shape(given := getattr(self, name)) == default.shape:
                default[...] = given
            object.__setattr__(self, name, default)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: int | slice | Sequence[int] | np.ndarray) -> "Explanation":
        """The explanations of some inputs. One number keeps the batch axis."""
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        return replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self)})

    def __repr__(self) -> str:
        return f"<Explanation of {len(self)} inputs, weights {self.weights.shape}>"

    @property
    def has_colours(self) -> bool:
        """Whether the weights are those of the six-channel encoding of images."""
        return self.weights.ndim == 5 and self.weights.shape[-1] == 6

    @property
    def offset_share(self) -> np.ndarray:
        """(B, T), the share of each value that comes from positions, and that no map shows."""
        sizes = np.abs([self.offsets, self.logits - self.bias])
        return sizes[0] / (sizes.sum(axis=0) + epsilon.DIVISOR)

    def to_rgba(self, smooth: int | None = None, percentile: float = 99.5) -> np.ndarray:
        """Colour pictures (B, T, H, W, 4) in 0–1: the weights' colour, as opaque as they are large.

        Args:
            smooth: the side of the box that smooths the opacity; by default 15 at 224 px, 9 at 160.
            percentile: the opacity at this percentile of a picture becomes 1.

        Raises:
            ValueError: if the model has no `PixelEncoding`, or `weights=False` left them out.
        """
        if not self.has_colours:
            raise ValueError(
                "Colour pictures need a model of the six-channel encoding, with weights "
                f"(B, T, H, W, 6). These have shape {self.weights.shape}; use `contributions`."
            )
        return colour.to_rgba(self.weights, self.contributions, smooth, percentile)

    def original(self, index: int) -> np.ndarray:
        """The input at `index` as uint8 (H, W, 3), at its own size. A file is read again."""
        source = self.sources[index]
        return np.asarray(to_pillow(self.images[index] if source is None else source()))

    def overlay(self, index: int = 0, target: int = 0, scale: Scale = "each") -> np.ndarray:
        """An input in grey under its evidence, red for and blue against: uint8 (H, W, 3).

        It has the original's size and proportions. What the network did not see is hatched.

        Args:
            index: which of the B inputs.
            target: which of this input's T explanations.
            scale: "shared" puts all maps here on one scale, so that weak evidence looks weak.
        """
        self._need_images()
        plane = overlays.evidence(self.contributions[index, target])
        limit = overlays.full_strength(plane) if scale == "each" else self._limits(scale).max()
        return overlays.overlay(self.original(index), plane, float(limit), tuple(self.boxes[index]))

    def panels(self, size: int, scale: Scale = "shared") -> list[list[Panel]]:
        """The rows of `plot`, as titled pictures whose longer side is `size` pixels.

        Args:
            scale: as in `plot`.

        Raises:
            ValueError: if the inputs are not images.
        """
        self._need_images()
        limits = self._limits(scale)
        rows = []
        for index in range(len(self)):
            image, box = overlays.fitted(self.original(index), size), tuple(self.boxes[index])
            rows.append([Panel(image, self._name(index))])
            for target, limit in enumerate(limits[index]):
                at, title = (index, target), self._title(index, target)
                plane = overlays.evidence(self.contributions[at])
                if self.has_colours:  # which show only the evidence in favour
                    rgba = colour.to_rgba(self.weights[at], self.contributions[at])
                    rgba[..., 3] *= min(overlays.full_strength(plane.clip(0)) / (limit or 1), 1)
                    rows[-1].append(Panel(overlays.placed(on_white(rgba), image.shape, box), title))
                    title = f"evidence for and against {self.names[at]}"
                if self.offsets[at]:
                    title += f"\nnot shown: {self.offset_share[at]:.0%} from positions"
                rows[-1].append(Panel(overlays.overlay(image, plane, limit, box), title, limit))
        return rows

    def plot(self, size: int | None = None, scale: Scale = "shared") -> "Figure":
        """A matplotlib figure with a row for each image: itself, then each target's two maps.

        Args:
            size: the longer side of a panel, in pixels. By default the first image's own, from 320
                to 1,024.
            scale: by default all maps share one, so that weak evidence looks weak. "each" gives
                every map its own, and a number is the value that is fully red or blue.

        Raises:
            ValueError: if the inputs are no images, or the figure would have over 600 panels.
        """
        count = 2 * self.logits.size + len(self)
        if count > MAX_PANELS:
            raise ValueError(
                f"{self.logits.size} explanations are too many for one figure of at most "
                f"{MAX_PANELS} panels. Plot a part of them, such as explanation[:8]."
            )
        self._need_images()
        largest = math.isqrt(_MAX_PIXELS // count)
        if size is None:
            size = min(int(np.clip(max(self.original(0).shape), *_SIDES)), largest)
        if whole("size", size, 32) > largest:
            raise ValueError(
                f"With {count} panels, `size` can be up to {largest}. Received: {size}"
            )
        rows = self.panels(size, scale)
        width = max(row[0].picture.shape[1] for row in rows)
        return picture_grid(rows, _INCHES * max(width / size, 0.7), size / _INCHES)

    def save(
        self, path: str | os.PathLike[str], size: int | None = None, scale: Scale = "shared"
    ) -> None:
        """Write `plot(size, scale)` to `path`, in the format that its suffix names."""
        write_picture(path, self.plot(size, scale).savefig)

    def _repr_html_(self) -> str | None:
        """In a notebook, the figure of the first few inputs and targets."""
        if not self.has_colours:
            return None
        part = self[:_ROWS_SHOWN]
        of_a_target = (f.name for f in fields(self) if f.name not in _OF_AN_IMAGE)
        part = replace(part, **{n: getattr(part, n)[:, :_TARGETS_SHOWN] for n in of_a_target})
        note = "{} of {} images, {} of {} targets".format(
            *np.ravel([part.logits.shape, self.logits.shape], "F")
        )
        return notebook_html([(part.plot(_SIDES[0]), note)])

    def _need_images(self) -> None:
        if self.contributions.ndim != 4 or self.images.shape[-1] != 3:
            raise ValueError(
                "Only the explanations of RGB images can be drawn. These inputs have shape "
                f"{self.images.shape}; use `contributions`."
            )

    def _limits(self, scale: Scale) -> np.ndarray:
        """The evidence (B, T) that is fully red or blue in each map."""
        fixed = isinstance(scale, Real) and 0 < float(scale) < math.inf
        if not fixed and scale not in ("shared", "each"):
            raise ValueError(
                f"`scale` must be 'shared', 'each' or a positive number. Received: {scale!r}"
            )
        own = overlays.full_strength(overlays.evidence(self.contributions))
        return own if scale == "each" else np.full_like(own, scale if fixed else own.max())

    def _name(self, index: int) -> str:
        file = getattr(self.sources[index], "name", None)
        flag = "\nUNFAMILIAR: do not trust the answer" if self.unfamiliar[index] else ""
        return (os.path.basename(file) if file else "input") + flag

    def _title(self, index: int, target: int) -> str:
        name, probability = self.names[index, target], self.probabilities[index, target]
        if np.isnan(probability):
            kind = "activation" if self.positions.shape[-1] else "logit"
            return f"{name}: {kind} {self.logits[index, target]:.1f}"
        return f"{name}: {percent(probability)}" + " (uncalibrated)" * (not self.calibrated[index])
