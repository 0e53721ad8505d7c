"""Checks of arguments, with one wording for their errors."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any


def whole(name: str, value: Any, least: int = 1) -> int:
    """Return `value` as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(
            f"`{name}` must be a whole number of at least {least}. Received: {value!r}"
        )
    return int(value)


def per_axis(name: str, value: Any, rank: int, least: int = 1) -> tuple[int, ...]:
    """Return a whole number for each of `rank` axes, from one number or from `rank` of them."""
    values = value if isinstance(value, Sequence) else (value,) * rank
    if len(values) != rank:
        raise ValueError(f"`{name}` must be one number or {rank} of them. Received: {value!r}")
    return tuple(whole(name, item, least) for item in values)


def one_of(name: str, value: Any, choices: Collection[Any]) -> Any:
    """Return `value`, if it is among `choices`."""
    if value not in list(choices):
        raise ValueError(f"`{name}` must be one of {list(choices)}. Received: {value!r}")
    return value


def real(name: str, value: object, low: float = 0, high: float = math.inf) -> float:
    """Return `value` as a float, if it is a finite number from `low` to `high`."""
    if not (isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high):
        bounds = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
        raise ValueError(f"`{name}` must be a number {bounds}. Received: {value!r}")
    return float(value)


def positive(name: str, value: object) -> float:
    """Return `value` as a float, if it is a finite number above 0."""
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ValueError(f"`{name}` must be a positive number. Received: {value!r}")
    return float(value)
