"""The way back from what a network saw to the image that it was given."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from hxzoo.data import inputs
from hxzoo.data.images import CenterCrop, Size, as_images, to_pillow
from hxzoo.data.levels import Levels
from hxzoo.drawing.overlays import WHOLE
from hxzoo.typing import Images


@dataclass(frozen=True)
class Original:
    """Call it for an image at its own size. `name` is its file, which is read only then."""

    read: Callable[[], Image.Image | np.ndarray]
    name: str | None = None

    def __call__(self) -> np.ndarray:
        return np.asarray(self.read())


def with_originals(
    images: Images, size: Size | None, description: str | None, levels: Levels | None
) -> Iterator[tuple[np.ndarray, list[Original | None]]]:
    """Yield `image_batches`, each with its originals. An array that is not resized needs none."""
    for part in inputs.image_parts(images, levels):
        originals: Iterator[Original | None] = (
            _of_array(as_images(part), size) if isinstance(part, np.ndarray) else _of_dataset(part)
        )
        for batch in inputs.image_batches(part, size, description):
            yield batch, [next(originals) for _ in batch]


def boxes_of(originals: Sequence[Original | None], size: Size | None) -> np.ndarray:
    """The part (B, 4) of each that a model of this `size` sees."""
    if not isinstance(size, CenterCrop):
        return np.tile(WHOLE, (len(originals), 1))
    return np.array([size.box(image().shape[:2]) if image else WHOLE for image in originals])


def _of_array(images: np.ndarray, size: Size | None) -> Iterator[Original | None]:
    resized = size not in (None, images.shape[1:3])
    for image in images:  # copied, as the caller may write to them
        yield Original(to_pillow(np.array(image)).copy) if resized else None


def _of_dataset(dataset: inputs.Dataset) -> Iterator[Original]:
    source = dataset.source
    for key in source.keys:
        yield Original(functools.partial(source.read, key), key if source.kind == "files" else None)
