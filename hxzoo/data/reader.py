"""The reader of a data set's files, to which one stored value means the same in all of them."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image

from hxzoo.arguments import whole
from hxzoo.data import levels, progress
from hxzoo.data.decoding import File, open_image
from hxzoo.data.levels import Extent, Levels


class Reader:
    """Decodes files. The first that states no black and white has all the others measured.

    Args:
        files: lists the data set's files, of all its splits.
        known: levels that need no measuring.
        stated: levels that the user gave, which nothing overrides.
    """

    def __init__(
        self,
        files: Callable[[], Sequence[File]],
        known: Levels | None = None,
        stated: Levels | None = None,
    ) -> None:
        self._files, self._stated = files, dict(stated or {})
        self.levels = {
            kind: list(level) for kind, level in {**(known or {}), **self._stated}.items()
        }
        self._extents: list[Extent] | None = None
        self._lock = threading.Lock()

    def __call__(self, file: File, quick: bool = False) -> Image.Image:
        return open_image(file, quick, self._scale)

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (list(self._files()).copy, self.levels, self._stated)

    def with_levels(self, known: Levels | None, bit_depth: int | None = None) -> "Reader":
        """A reader that goes by these, which is this one if it does so already."""
        stated = self._stated
        if bit_depth is not None:
            stated = {levels.INTEGERS: (0, 2 ** whole("bit_depth", bit_depth) - 1)}
        other = Reader(self._files, {**self.levels, **(known or {})}, stated)
        return self if (other.levels, stated) == (self.levels, self._stated) else other

    def _scale(self, extent: Extent) -> Sequence[float]:
        with self._lock:
            if extent.kind not in self.levels:
                if self._extents is None:
                    self._extents = _measured(self._files())
                alike = [other for other in self._extents if other.kind == extent.kind]
                self.levels[extent.kind] = list(levels.decide(alike or [extent]))
        return levels.holding(extent, self.levels[extent.kind])


def _measured(files: Sequence[File]) -> list[Extent]:
    extents: list[Extent] = []

    def note(extent: Extent) -> Sequence[float]:
        if np.isfinite(extent[1:]).all():
            extents.append(extent)
        raise ValueError("The rest of the decoding is not needed.")

    def measure(file: File) -> None:
        with contextlib.suppress(ValueError, OSError):  # reading a broken file names it
            open_image(file, True, note)

    if len(files) > 1:
        with ThreadPoolExecutor(4) as pool:  # the dataset's own threads are waiting for this
            list(progress.bar("Measuring", len(files), pool.map(measure, files)))
    return extents
