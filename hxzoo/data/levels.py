"""Black and white for files that state neither, decided once for all the files of a data set."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

INTEGERS, FLOATS = "integers", "floats"

Levels: TypeAlias = Mapping[str, Sequence[float]]
"""The values of black and white for "integers", for "floats", and for units such as "CT units"."""

_WHITES = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
_OVERSHOOT = 0.1  # resampling takes floats a little past black and white


class UnknownDepthError(ValueError):
    """A file is intact, but needs a model's levels or a `bit_depth`."""


class Extent(NamedTuple):
    """The least and the greatest of the values of one kind, in a file or in many."""

    kind: str
    low: float
    high: float


Scale: TypeAlias = Callable[[Extent], Sequence[float]]
"""Gives black and white to a file that has this extent."""


def extent_of(samples: np.ndarray) -> Extent:
    """That of plain samples. Those widened from 8 bits to 16 reach white, however dark they are."""
    low, high = float(samples.min()), float(samples.max())
    if samples.dtype.kind == "f":
        return Extent(FLOATS, low, high)
    widened = not (samples % np.uint16(257)).any() and len(np.unique(samples)) > 2
    return Extent(INTEGERS, low, max(high, _WHITES[-1]) if widened else high)


def decide(extents: Sequence[Extent]) -> tuple[float, float]:
    """The least usual depth that holds all these files; for physical units, their whole range."""
    kind, high = extents[0].kind, max(extent.high for extent in extents)
    if kind not in (INTEGERS, FLOATS):
        return min(extent.low for extent in extents), high
    whites = [1] if kind == FLOATS and high < 10 else _WHITES
    white = next((w for w in whites if high <= w * (1 + _slack(kind))), whites[-1])
    # Most sensors have 12 bits or more, and one dark image of theirs would pass for 8 or 10.
    if kind == INTEGERS and len(extents) == 1 and white < 4095 and 0 < high < 0.98 * white:
        raise UnknownDepthError(
            f"its greatest value is {high:g}, and it does not state its depth, so it may be a dark "
            "image of 12 bits or a bright one of fewer. Pass `bit_depth` (--bit-depth) to "
            "`hxzoo.data.load` or `read_image`."
        )
    return 0, white


def alone(extent: Extent) -> Sequence[float]:
    """The scale of a file that belongs to no data set."""
    return holding(extent, decide([extent]))


def holding(extent: Extent, level: Sequence[float]) -> Sequence[float]:
    """`level`, unless a file lies outside it. Physical units are clipped, as by a window."""
    kind, low, high = extent
    margin = level[1] * _slack(kind)
    if kind in (INTEGERS, FLOATS) and not -margin <= low <= high <= level[1] + margin:
        advice = "Save it with floats in 0–1, or with unsigned integers of up to 16 bits."
        if kind == INTEGERS and low >= 0 and high <= _WHITES[-1]:
            advice = "Give its depth with `bit_depth` (--bit-depth)."
        raise ValueError(
            f"its {kind} run from {low:g} to {high:g}, where black is 0 and white is "
            f"{level[1]:g}. {advice}"
        )
    return level


def _slack(kind: str) -> float:
    return _OVERSHOOT if kind == FLOATS else 0
