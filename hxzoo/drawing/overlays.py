"""Maps of evidence, laid over an image at its own size."""

import numpy as np
from PIL import Image
from scipy import ndimage

from hxzoo.data.images import resize, to_pillow

FOR, AGAINST = (224, 32, 27), (31, 79, 224)
"""The red and the blue of evidence, in figures and in reports."""

WHOLE = (0.0, 0.0, 1.0, 1.0)
_OPACITY = 0.8  # of the strongest evidence, so that what lies under it still shows


def evidence(contributions: np.ndarray) -> np.ndarray:
    """Maps (..., H, W), lightly smoothed, in logits for each 1% of the area."""
    height, width = contributions.shape[-2:]
    smooth = ndimage.gaussian_filter(contributions, min(height, width) / 64, axes=(-2, -1))
    return smooth * (height * width / 100)


def full_strength(maps: np.ndarray) -> np.ndarray:
    """For each map (..., H, W), the size that its strongest half percent exceeds."""
    sizes = np.abs(maps)
    limits = np.percentile(sizes, 99.5, axis=(-2, -1))
    return np.where(limits > 0, limits, sizes.max(axis=(-2, -1)))


def overlay(
    image: np.ndarray, plane: np.ndarray, limit: float, box: tuple[float, ...] = WHOLE
) -> np.ndarray:
    """The image in grey, as uint8 RGB, under a map that is fully red or blue at ±`limit`.

    Args:
        box: the part of the image that the map covers; the rest is hatched.
    """
    grey = to_pillow(image).convert("L").convert("RGB")
    left, top, right, bottom = _corners(box, grey.size)
    strength = Image.fromarray((plane / (limit or 1)).astype("float32"))
    shares = np.asarray(strength.resize((right - left, bottom - top), Image.Resampling.BICUBIC))
    for sign, colour in ((1, FOR), (-1, AGAINST)):
        mask = to_pillow((sign * shares).clip(0, 1) * (255 * _OPACITY))
        grey.paste(colour, (left, top), mask)
    return _hatched(np.array(grey), box)


def placed(picture: np.ndarray, shape: tuple[int, ...], box: tuple[float, ...]) -> np.ndarray:
    """A uint8 RGB picture of what a network saw, stretched to its `box` in an image of `shape`."""
    canvas = Image.new("RGB", (shape[1], shape[0]), "white")
    left, top, right, bottom = _corners(box, canvas.size)
    canvas.paste(to_pillow(resize(picture, (bottom - top, right - left))), (left, top))
    return _hatched(np.array(canvas), box)


def fitted(image: np.ndarray, side: int) -> np.ndarray:
    """An image as uint8 RGB, in its own proportions, with a longer side of `side` pixels."""
    picture = to_pillow(image)
    size = [max(round(length * side / max(picture.size)), 1) for length in picture.size]
    return np.asarray(picture.resize((size[0], size[1]), Image.Resampling.BICUBIC))


def _corners(box: tuple[float, ...], size: tuple[int, int]) -> tuple[int, int, int, int]:
    top, left, bottom, right = np.rint(np.multiply(box, size[::-1] * 2)).astype(int).tolist()
    return left, top, max(right, left + 1), max(bottom, top + 1)


def _hatched(pixels: np.ndarray, box: tuple[float, ...]) -> np.ndarray:
    """Darken in stripes what the network never saw."""
    if tuple(box) == WHOLE:
        return pixels
    left, top, right, bottom = _corners(box, (pixels.shape[1], pixels.shape[0]))
    rows, columns = np.ogrid[: pixels.shape[0], : pixels.shape[1]]
    stripes = (rows + columns) // max(max(pixels.shape) // 80, 1) % 2
    dimmed = pixels // 3 + (60 * stripes).astype("uint8")[..., None]
    dimmed[top:bottom, left:right] = pixels[top:bottom, left:right]
    return dimmed
