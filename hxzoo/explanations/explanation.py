"""What `explain` returns."""

import os
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from hxzoo.drawing.explanations import plot_explanations
from hxzoo.drawing.notebook import notebook_html
from hxzoo.explanations import colour

_ROWS_SHOWN, _TARGETS_SHOWN = 8, 3


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """T outputs for each of B inputs, each as a row of the network's one linear map.

    For a model that takes no pictures, the input's own axes stand in place of (H, W, 6).

    Attributes:
        images: (B, H, W, 3), the pictures that the network saw, RGB in 0–255.
        targets: (B, T), the classes or units that are explained.
        names: (B, T), their names.
        positions: (B, T, axes), where a unit lies in its feature map. A class has no axes.
        logits: (B, T), their values.
        bias: (B, T), the constant in each value.
        weights: (B, T, H, W, 6), on the channels [r, g, b, 1 − r, 1 − g, 1 − b].
        contributions: (B, T, H, W), weights · input at each pixel. They sum to logits − bias.
    """

    images: np.ndarray
    targets: np.ndarray
    names: np.ndarray
    positions: np.ndarray
    logits: np.ndarray
    bias: np.ndarray
    weights: np.ndarray
    contributions: np.ndarray

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Any) -> "Explanation":
        """The explanations of some inputs. One number keeps the batch axis."""
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        return replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self)})

    def __repr__(self) -> str:
        return f"<Explanation of {len(self)} inputs, weights {self.weights.shape}>"

    @property
    def has_colours(self) -> bool:
        """Whether the weights are those of the six-channel encoding of pictures."""
        return self.weights.ndim == 5 and self.weights.shape[-1] == 6

    def to_rgba(self, smooth: int | None = None, percentile: float = 99.5) -> np.ndarray:
        """Colour pictures (B, T, H, W, 4) in 0–1: the weights' colour, as opaque as they are large.

        Args:
            smooth: the side of the box that smooths the opacity; by default 15 at 224 px, 9 at 160.
            percentile: the opacity at this percentile of a picture becomes 1.
        """
        if not self.has_colours:
            raise ValueError(
                "Colour pictures need a model of the six-channel encoding, with weights "
                f"(B, T, H, W, 6). These have shape {self.weights.shape}; use `contributions`."
            )
        return colour.to_rgba(self.weights, self.contributions, smooth, percentile)

    def plot(self) -> Any:
        """A matplotlib figure with a row for each picture: itself, then each target's two maps."""
        return plot_explanations(*self._panels())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `plot()` to a file, in the format that its suffix names."""
        self.plot().savefig(path)

    def _repr_html_(self) -> str | None:
        """In a notebook, the figure of the first few inputs and targets."""
        if not self.has_colours:
            return None
        shown = {f.name: getattr(self, f.name)[:_ROWS_SHOWN, :_TARGETS_SHOWN] for f in fields(self)}
        part = replace(self, **shown | {"images": self.images[:_ROWS_SHOWN]})
        note = "{} of {} images, {} of {} targets".format(
            *np.ravel([part.logits.shape, self.logits.shape], "F")
        )
        return notebook_html([(part.plot(), note)])

    def _panels(self) -> tuple[np.ndarray, ...]:
        return self.images, self.to_rgba(), self.contributions, self.names, self.logits
