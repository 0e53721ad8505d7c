"""Names for the types that no one library owns."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    Tensor: TypeAlias = Any  # three backends' operators share no static type
else:

    class Tensor(Protocol):
        """A tensor of the active backend, a symbolic Keras tensor, or a NumPy array."""

        shape: tuple[int | None, ...]


Shape: TypeAlias = tuple[Any, ...]
"""A static shape; an unknown size is None."""

Path: TypeAlias = str | os.PathLike[str]

Images: TypeAlias = Tensor | Path | Iterable[object]
"""An array (B, H, W, 3), files, a folder, a table, a dataset, or a stream of batches."""

Labels: TypeAlias = Tensor | Sequence[int] | Sequence[str]
"""A class number or name for each image, or rows (B, classes) of targets in 0–1."""

Targets: TypeAlias = int | str | Sequence[int | str] | Tensor
"""A class's number or name, a list of them, "all", or an array (B, T) with each image's own."""

Ints: TypeAlias = int | Sequence[int]
"""One number for all axes, or one for each."""
