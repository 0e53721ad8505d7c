"""What a folder or a table says of its images, before any is opened."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hxzoo.data.masks import Mask


@dataclass(frozen=True)
class Listing:
    """The files of one split, and what is known of each.

    Attributes:
        splits: lists the files of every split that the data has, this one among them.
    """

    files: list[str]
    splits: Callable[[], dict[str, list[str]]]
    labels: np.ndarray | None = None
    class_names: list[str] | None = None
    groups: np.ndarray | None = None
    masks: list[Mask | None] | None = None
    columns: dict[str, list[str]] | None = None
