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
    grey = to_pillow(image).convert("L").convert("RGBA")
    grey.alpha_composite(Image.fromarray(tint(plane, limit, image.shape, box)))
    return np.array(grey.convert("RGB"))


def tint(
    plane: np.ndarray, limit: float, shape: tuple[int, ...], box: tuple[float, ...] = WHOLE
) -> np.ndarray:
    """What `overlay` lays over an image of this `shape`, as uint8 RGBA."""
    layer, rows, columns = _hatched(shape, box)
    strength = Image.fromarray((plane / (limit or 1)).astype("float32"))
    seen = layer[rows, columns]
    shares = np.asarray(strength.resize(seen.shape[1::-1], Image.Resampling.BICUBIC))
    seen[..., :3] = np.array([AGAINST, FOR], "uint8")[(shares > 0).view("uint8")]
    seen[..., 3] = np.rint(np.abs(shares).clip(0, 1) * (255 * _OPACITY))
    return layer


def placed(picture: np.ndarray, shape: tuple[int, ...], box: tuple[float, ...]) -> np.ndarray:
    """A uint8 RGB picture of what a network saw, stretched to its `box` in an image of `shape`."""
    canvas, rows, columns = _hatched(shape, box)
    canvas[rows, columns, :3] = np.rint(resize(picture, canvas[rows, columns].shape[:2]))
    return canvas[..., :3]


def fitted(image: np.ndarray, side: int) -> np.ndarray:
    """An image as uint8 RGB, in its own proportions, with a longer side of `side` pixels."""
    picture = to_pillow(image)
    size = [max(round(length * side / max(picture.size)), 1) for length in picture.size]
    return np.asarray(picture.resize((size[0], size[1]), Image.Resampling.BICUBIC))


def _hatched(shape: tuple[int, ...], box: tuple[float, ...]) -> tuple[np.ndarray, slice, slice]:
    """RGBA stripes for what the network never saw, and the rows and columns that it did see."""
    top, left, bottom, right = np.rint(np.multiply(box, shape[:2] * 2)).astype(int).tolist()
    layer = np.zeros((*shape[:2], 4), "uint8")
    if tuple(box) != WHOLE:
        diagonals = np.add.outer(np.arange(shape[0]), np.arange(shape[1]))
        layer[..., :3] = 30 + 80 * (diagonals // max(max(shape[:2]) // 80, 2) % 2)[..., None]
        layer[..., 3] = 170
    return layer, slice(top, max(bottom, top + 1)), slice(left, max(right, left + 1))
