"""Images from files and arrays, as the RGB in 0–255 that models take."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from hxzoo.arguments import per_axis, whole
from hxzoo.data.reader import Reader
from hxzoo.typing import Ints, Tensor

SAMPLE_PHOTO = Path(__file__).with_name("sample.jpg")
"""A photo to try things on. Its credit is in `sample.txt` beside it."""

_RESIZED_AT_ONCE = 32

Size = tuple[int, int]
"""Height, then width."""


class CenterCrop(tuple[int, int]):
    """A size that an image reaches as in torchvision: by resizing it, and cropping its centre.

    Args:
        short_side: what the image's shorter side is resized to, before the crop.
    """

    short_side: int

    def __new__(cls, size: Ints, short_side: int) -> Self:
        crop = super().__new__(cls, as_size("size", size))
        crop.short_side = whole("short_side", short_side, least=max(crop))
        return crop

    def __getnewargs__(self) -> tuple[object, ...]:  # type: ignore[override]
        return tuple(self), self.short_side

    def box(self, shape: Sequence[int]) -> tuple[float, float, float, float]:
        """The top, left, bottom and right of what is kept, as shares of an image of this shape."""
        if tuple(shape[:2]) == self:
            return 0, 0, 1, 1
        height, width = (int(self.short_side * side / min(shape[:2])) for side in shape[:2])
        top, left = round((height - self[0]) / 2), round((width - self[1]) / 2)
        return top / height, left / width, (top + self[0]) / height, (left + self[1]) / width


def resize_plane(plane: Image.Image, size: Size) -> np.ndarray:
    """One channel of floats, or a mask, at this size."""
    shares = size.box(plane.size[::-1]) if isinstance(size, CenterCrop) else (0, 0, 1, 1)
    top, left, bottom, right = np.multiply(shares, plane.size[::-1] * 2)
    return np.asarray(
        plane.resize(size[::-1], Image.Resampling.BILINEAR, (left, top, right, bottom))
    )


def as_size(name: str, size: Ints) -> Size:
    if isinstance(size, CenterCrop):
        return size
    height, width = per_axis(name, size, 2)
    return height, width


def resize(image: Image.Image | np.ndarray, size: Size | None) -> np.ndarray:
    """Squash an image, or crop it, to (*size, 3) float32, unrounded, as a model itself does."""
    shape = image.size[::-1] if isinstance(image, Image.Image) else image.shape[:2]
    if size is None or size == shape:
        return np.asarray(image).astype("float32")
    if isinstance(image, Image.Image):
        planes = (image.getchannel(channel).convert("F") for channel in range(3))
    else:
        planes = (Image.fromarray(image[..., channel].astype("float32")) for channel in range(3))
    return np.dstack([resize_plane(plane, size) for plane in planes])


def resize_batch(images: np.ndarray, size: Size | None) -> Iterator[np.ndarray]:
    """Yield it in parts. Resizing here, and not in the model, leaves it one shape to compile."""
    if size in (None, images.shape[1:3]):
        yield images
        return
    for start in range(0, len(images), _RESIZED_AT_ONCE):
        yield np.stack([resize(image, size) for image in images[start : start + _RESIZED_AT_ONCE]])


def read_image(
    path: str | os.PathLike[str], size: Ints | None = None, bit_depth: int | None = None
) -> np.ndarray:
    """Read a file as (H, W, 3) float32 RGB in 0–255, resized if `size` is given.

    Args:
        path: the file.
        size: one number or (height, width).
        bit_depth: the sensor's, for a 16-bit file that does not state it.

    Raises:
        ValueError: naming the file, if it is damaged, too large or of an unknown depth.
    """
    image = Reader(list).with_levels(None, bit_depth)(path)
    return resize(image, None if size is None else as_size("size", size))


def is_paths(inputs: object) -> bool:
    """Whether `inputs` is a path, or a list of paths."""
    if isinstance(inputs, np.ndarray):
        return inputs.ndim == 1 and is_paths(list(inputs[:1]))
    if isinstance(inputs, Sequence) and not isinstance(inputs, str) and len(inputs):
        inputs = inputs[0]
    return isinstance(inputs, str | os.PathLike)


def as_images(images: Tensor | Sequence[Tensor]) -> np.ndarray:
    """Check a batch of RGB or grey images in 0–255, and return it as (B, H, W, 3).

    Raises:
        ValueError: on any other shape, and on values that are plainly not in 0–255.
    """
    if isinstance(images, list | tuple) and len(shapes := {np.shape(x) for x in images}) > 1:
        raise ValueError(
            f"The images of a batch must have one shape. Received: {sorted(shapes)[:3]}. "
            "Resize them, or pass their files."
        )
    images = as_rgb(np.asarray(images))
    check_range(images[..., :1] if images.strides[-1] == 0 else images)
    return images


def as_rgb(images: np.ndarray) -> np.ndarray:
    """Check the shape of a batch, and give grey images three channels."""
    shape = images.shape
    if images.ndim == 3 and shape[-1] > 4:
        images = images[..., None]
    if images.ndim != 4 or images.shape[-1] not in (1, 3) or not images.size:
        hint = " For one image, pass image[None]." if len(shape) in (2, 3) else ""
        if len(shape) == 4 and shape[1] in (1, 3):
            hint = " Put the channels last, as `permute(0, 2, 3, 1)` does."
        raise ValueError(
            "Images must have shape (batch, height, width, 3), or 1 channel if they are grey. "
            f"Received shape {shape}.{hint}"
        )
    return np.broadcast_to(images, (*images.shape[:3], 3)) if images.shape[-1] == 1 else images


def check_range(images: np.ndarray) -> None:
    """Refuse pixels that are plainly not in 0–255. Noise may overshoot it a little."""
    if images.dtype == "uint8":
        return
    if images.dtype.kind in "OSU":
        raise ValueError(f"Images must be numbers. Received: {images.dtype}")
    low, high = float(images.min()), float(images.max())
    scaled = images.dtype.kind not in "iu" and (0 < high <= 1.01 or (low < 0 and high < 10))
    if scaled or not -512 <= low <= high <= 768:
        advice = " Multiply them by 255." if scaled and low >= 0 else ""
        raise ValueError(
            f"Images must be RGB in 0–255, not normalised. Received {images.dtype} values from "
            f"{low:.3g} to {high:.3g}.{advice}"
        )


def to_pillow(image: Image.Image | np.ndarray) -> Image.Image:
    """An 8-bit image."""
    if isinstance(image, Image.Image):
        return image
    return Image.fromarray(
        image if image.dtype == "uint8" else image.clip(0, 255).round().astype("uint8")
    )
