"""Masks, which say where in an image the evidence for its label belongs."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from PIL import Image, ImageOps

from hxzoo.data import decoding, pixels

Box: TypeAlias = tuple[float, ...]
"""Left, top, right and bottom, in pixels or as shares of the image's width and height."""

Mask: TypeAlias = str | np.ndarray | list[Box]
"""A file, an array (H, W), or boxes."""

_LOSSY = ("JPEG", "MPO", "WEBP", "AVIF")
_NUMBER = r"-?\d+(?:\.\d*)?"


def listed(masks: Iterable[Any]) -> list[Mask | None]:
    """What a user gave for each image, with None where that stands for no mask."""
    return [_one(mask) for mask in masks]


def _one(mask: Any) -> Mask | None:
    if mask is None or isinstance(mask, str | os.PathLike):
        return os.path.expanduser(mask) if mask else None
    values = _inside(mask) if isinstance(mask, Image.Image) else np.asarray(mask)
    if not values.size or (np.isnan(values.flat[0]) and np.isnan(values).all()):
        return None
    if values.shape[-1:] == (4,) and (values.ndim == 1 or isinstance(mask, list | tuple)):
        return [tuple(box) for box in values.reshape(-1, 4).tolist()]
    return values[..., 0] if values.shape[2:] == (1,) else values


def boxes_in(text: str) -> list[Box] | None:
    """The boxes of a cell such as "8 8 40 32; 0 0 5 5", or None if it holds anything else."""
    numbers = [float(number) for number in re.findall(_NUMBER, text)]
    if len(numbers) % 4 or re.sub(rf"{_NUMBER}|[\s,;|()\[\]]", "", text):
        return None
    return [tuple(numbers[i : i + 4]) for i in range(0, len(numbers), 4)]


def read(mask: Mask, image: Image.Image | np.ndarray, name: str) -> Image.Image:
    """The mask of the image called `name`, as floats in 0–1 at that image's size."""
    size = image.size if isinstance(image, Image.Image) else image.shape[1::-1]
    what = f"The mask {mask} of {name}" if isinstance(mask, str) else f"The mask of {name}"
    if isinstance(mask, list):
        return Image.fromarray(_filled(mask, size, what))
    if isinstance(mask, str):
        mask = _of_file(mask)
    if mask.ndim != 2 or not mask.min() >= 0:
        raise ValueError(
            f"{what} must be (height, width), and either NaN throughout or nowhere NaN or "
            f"negative. Received shape {mask.shape}, with a least value of {mask.min()}"
        )
    drawn = Image.fromarray((mask if mask.max() <= 1 else _marked(mask)).astype("float32"))
    found = drawn.size
    if found != size and isinstance(image, Image.Image):  # drawn before the image was turned
        drawn = pixels.upright(drawn, image.info.get(pixels.TURNED))
    if drawn.size != size:
        raise ValueError(
            f"{what} is {found[0]} x {found[1]} pixels, but the image is {size[0]} x {size[1]}."
        )
    return drawn


def looks_like_one(path: str) -> bool:
    """Whether a file is nearly all of a few flat colours, as no photo or scan is."""
    try:
        with decoding.opened(path, "a mask") as file:
            counts = decoding.undecoded(file).convert("L").histogram()
    except (ValueError, FileNotFoundError):  # `check` names it
        return True
    return sum(sorted(counts)[-8:]) > 0.8 * sum(counts)


def _of_file(path: str) -> np.ndarray:
    with decoding.opened(path, "a mask") as file:
        return _inside(decoding.undecoded(file))


def _inside(image: Image.Image) -> np.ndarray:
    """Where a drawing is painted: what is opaque, or else what is not black."""
    lossy, image = image.format in _LOSSY, ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        alpha = np.asarray(image.convert("RGBA"))[..., 3]
        if not alpha.all():
            return alpha > alpha.max() / 2
    coloured = image.mode == "P" or len(image.getbands()) > 1
    values = np.asarray(image.convert("RGB")).max(axis=2) if coloured else np.asarray(image)
    if image.mode == "P" and (values.all() or not values.any()):  # the background is not black
        values = np.asarray(image)
    return _marked(values, lossy)


def _marked(values: np.ndarray, lossy: bool = False) -> np.ndarray:
    """Every label but 0 is inside. Values just under white betray a mask that was once a JPEG."""
    noisy = lossy or (values.max() <= 255 and ((values > 240) & (values < 255)).any())
    return values > (values.max() / 2 if noisy else 0)


def _filled(boxes: Sequence[Box], size: Sequence[int], what: str) -> np.ndarray:
    mask = np.zeros(size[::-1], "float32")
    for box in boxes:
        corners = np.reshape(box, (2, 2)) * (size if max(box) <= 1 else 1)
        overhang = max(-corners.min(), (corners - size).max())
        if not ((corners[0] < corners[1]).all() and overhang <= 1 + max(size) / 20):
            raise ValueError(
                f"{what} has the box {list(box)}, which is not a left, top, right and bottom "
                f"within its {size[0]} x {size[1]} pixels."
            )
        (left, top), (right, bottom) = corners.clip(0).round().astype(int)
        mask[top : max(bottom, top + 1), left : max(right, left + 1)] = 1
    return mask
