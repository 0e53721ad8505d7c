"""Which outputs to explain."""

import difflib
from collections.abc import Sequence
from typing import Any

import numpy as np

from hxzoo.typing import Targets

STRONGEST = -1
"""Stands for the largest output, which only the forward pass knows."""


def resolve_targets(targets: Targets | None, count: int | None, names: Sequence[str]) -> np.ndarray:
    """Turn None, "all", a number, a name, a list of them or a (B, T) array into int32 (B, T).

    Without `count`, which is B, targets that all inputs share come as one row.
    """
    if targets is None:
        return np.full((count or 1, 1), STRONGEST, "int32")
    if isinstance(targets, str) and targets == "all":
        targets = range(len(names))
    given = np.atleast_2d(np.array(targets, object))
    count = count or len(given)
    if given.ndim != 2 or len(given) not in (1, count) or not given.size:
        raise ValueError(
            f"`targets` must be a list for all inputs, or have shape ({count}, T). "
            f"Received shape {given.shape}"
        )
    numbers = np.array([_number(target, names) for target in given.flat], "int32")
    return np.broadcast_to(numbers.reshape(given.shape), (count, given.shape[1]))


def _number(target: Any, names: Sequence[str]) -> int:
    if isinstance(target, str):
        if target not in names:
            nearest = difflib.get_close_matches(target, names, 10, 0)
            raise ValueError(f"There is no class {target!r}. The nearest are {nearest}")
        return names.index(target)
    if not isinstance(target, int | np.integer) or not 0 <= target < len(names):
        raise ValueError(
            f"A target must be a name or lie in 0–{len(names) - 1}. Received: {target!r}"
        )
    return int(target)
